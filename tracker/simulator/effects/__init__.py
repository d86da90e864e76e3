"""Image degradations between the world and the tracker. No effect modifies its input."""
