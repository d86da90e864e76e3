"""Multiresolution linear discriminant analysis: pixels in, geometry out."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `--help` and the client never import Numba or OpenCV.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
