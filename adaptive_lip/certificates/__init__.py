"""The statement that a reviewer signs, and the evidence that goes with it."""
