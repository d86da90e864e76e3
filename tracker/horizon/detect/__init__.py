"""From a working image to one horizon measurement."""
