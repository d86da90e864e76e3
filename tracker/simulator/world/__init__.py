"""A world maps each ray to a colour. It is a list of layers, painted in order."""
