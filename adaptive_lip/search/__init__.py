"""Branch and bound: the largest value of a function over a region, from bounds on boxes."""
