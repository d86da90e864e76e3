"""`horizon bench`: the project's speed figures, measured on this machine."""
