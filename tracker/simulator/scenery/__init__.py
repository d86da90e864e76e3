"""Textures for worlds: procedural skies and land, and photos."""
