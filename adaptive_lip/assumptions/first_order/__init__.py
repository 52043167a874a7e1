"""Limits on slopes: cones around the samples."""
