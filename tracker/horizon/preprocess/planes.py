"""The planes of the working image."""

import numpy as np

from mlda_engine.runtime.jit import f32, inline
from tracker.horizon.projection import SIDE

LUMA, CHROMA_BLUE_RED, CHROMA_GREEN = range(3)  # opponent colours
HIGH_FREQUENCY_X, HIGH_FREQUENCY_Y = 3, 4  # mean absolute differences of neighbouring subsamples
WEIGHT = 5  # 1 for scenery, 0 for what is masked
PLANE_COUNT = 6
PLANE_SIZE = (SIDE + 2) * SIDE  # with spare rows, because gradients read ahead


@inline
def to_opponent_colours(blue: float, green: float, red: float) -> tuple[float, float, float]:
    return (blue + green + green + red) * f32(0.25), (blue - red) * f32(0.75), green - (blue + red) * f32(0.5)


@inline
def mask_around(planes: np.ndarray, line: int, is_row: bool) -> None:
    """Zero the WEIGHT of row or column `line` and of its two neighbours."""
    for neighbour in range(max(line - 1, 0), min(line + 2, SIDE)):
        for i in range(SIDE):
            planes[WEIGHT, neighbour if is_row else i, i if is_row else neighbour] = 0
