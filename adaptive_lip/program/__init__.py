"""A model as a plain list of tensor operations, from which every deployed form is written."""
