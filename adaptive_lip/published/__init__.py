"""The grid, Voronoi and mesh bounds of Novello and others, and the loops that use them."""
