"""The sparse Gaussian process."""
