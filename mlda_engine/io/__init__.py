"""Image files and atomic outputs."""
