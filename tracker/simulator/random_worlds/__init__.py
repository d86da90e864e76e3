"""Random worlds for training. The camera looks roughly south, so that any seam is behind it."""
