"""Bounds on the largest error of a surrogate over the domain."""
