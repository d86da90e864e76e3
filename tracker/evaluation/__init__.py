"""Labelled datasets, and single-frame scores on them."""
