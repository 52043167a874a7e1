"""A network as a graph of layers, with the enclosures that built-in and imported ones share."""
