"""The process that writes flight recordings."""
