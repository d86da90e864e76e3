"""Polylines with subpixel precision. (0, 0) is the centre of the top-left pixel."""

import cv2
import numpy as np

from mlda_engine.types import Colour

BLACK: Colour = (0, 0, 0)
SUBPIXEL_BITS = 4
MAX_COORDINATE_PX = 1e6  # OpenCV's fixed-point coordinates overflow not far beyond this


def draw_polylines(
    image: np.ndarray, polylines: np.ndarray, colour: Colour, thickness: int, line_type: int = cv2.LINE_AA
) -> None:
    """Draw `polylines` (n, m, 2) in place, skipping those with a non-finite point."""
    polylines = polylines[np.isfinite(polylines).all(axis=(1, 2))].clip(-MAX_COORDINATE_PX, MAX_COORDINATE_PX)
    fixed_point = np.rint(polylines * 2**SUBPIXEL_BITS).astype(np.int32, order="C")
    cv2.polylines(image, list(fixed_point), False, colour, thickness, line_type, SUBPIXEL_BITS)
