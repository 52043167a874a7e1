"""The strategy for a simulator with no known constants, and its parts."""
