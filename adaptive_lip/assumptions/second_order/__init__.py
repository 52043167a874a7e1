"""Limits on second derivatives: weighted means of the samples, give or take a bend."""
