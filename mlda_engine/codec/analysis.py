"""Image analysis before encoding: the palette and the edge ramp width."""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from mlda_engine.codec.container import pack_colours
from mlda_engine.codec.fitting import extract_tile, fit_line
from mlda_engine.codec.leaves import Square
from mlda_engine.dictionary import get_dictionary

MAX_PALETTE_SIZE = 64
EDGE_RAMP_WIDTHS = (1, 16, 22, 30, 44)  # from aliased, through a box filter, to blurred
SAMPLE_SIDE, SAMPLE_COUNT = 8, 48


class ImageAnalysis(NamedTuple):
    palette: np.ndarray  # (n,) 0xRRGGBB
    edge_ramp_width: int  # in 1/16 pixel


def analyse_image(image: np.ndarray) -> ImageAnalysis:
    return ImageAnalysis(palette=_find_palette(image), edge_ramp_width=_estimate_edge_ramp_width(image))


@functools.cache
def get_initial_lines() -> np.ndarray:
    """Return the (n, 4) lines of the 16-vertex dictionary in a unit square, those of the 8-vertex one first."""
    lines = get_dictionary(4, 1).discriminants
    return lines[np.argsort((lines % 2).any(axis=1), kind="stable")] / 4


def _find_palette(image: np.ndarray) -> np.ndarray:
    """Return the 0xRRGGBB colours of the largest flat areas, without near duplicates of a more frequent colour."""
    height, width = image.shape[0] // 3 * 3, image.shape[1] // 3 * 3
    centres = image[1:height:3, 1:width:3]
    flat = np.ones(centres.shape, bool)
    for y, x in ((0, 0), (0, 2), (2, 0), (2, 2)):
        flat &= image[y:height:3, x:width:3] == centres
    colours, counts = np.unique(pack_colours(centres[flat.all(axis=2)]), return_counts=True)
    chosen: list[np.ndarray] = []
    for index in np.argsort(-counts, kind="stable")[: 4 * MAX_PALETTE_SIZE]:
        values = colours[index] >> np.array([0, 8, 16]) & 255
        if counts[index] >= 4 and (not chosen or np.abs(chosen - values).max(axis=1).min() > 3):
            chosen.append(values)
    return pack_colours(np.reshape(chosen[:MAX_PALETTE_SIZE], (-1, 3)))


def _estimate_edge_ramp_width(image: np.ndarray) -> int:
    """Return the ramp width, in 1/16 pixel, that best fits a sample of the small squares of highest contrast."""
    window = np.ones((SAMPLE_SIDE, SAMPLE_SIDE), np.uint8)
    contrast = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, window, anchor=(0, 0)).reshape(image.shape)
    contrast = contrast[::SAMPLE_SIDE, ::SAMPLE_SIDE].max(axis=2)
    corners = SAMPLE_SIDE * np.argwhere(contrast >= contrast.max() / 2)
    error_reductions = np.zeros(len(EDGE_RAMP_WIDTHS))
    for y, x in corners[:: -(-len(corners) // SAMPLE_COUNT)]:
        sample = extract_tile(image[y : y + SAMPLE_SIDE, x : x + SAMPLE_SIDE], 0, 0)
        for i, edge_ramp_width in enumerate(EDGE_RAMP_WIDTHS):
            initial_lines = get_initial_lines()
            error_reductions[i] += fit_line(*sample, Square(0, 0, SAMPLE_SIDE), initial_lines, edge_ramp_width)[1]
    return EDGE_RAMP_WIDTHS[error_reductions.argmax()]
