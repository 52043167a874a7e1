"""Which points to run next, and how many it will take."""
