"""Which points to run next, under stated assumptions, with none, or from a pool."""
