"""Masking of a video link's noise bands, whose edges look like horizons. Detail is the high-frequency planes' value."""

import numpy as np

from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import load, reduce_sum, splat, store
from tracker.horizon.preprocess.planes import HIGH_FREQUENCY_X, HIGH_FREQUENCY_Y, LUMA, mask_around
from tracker.horizon.projection import SIDE

SEGMENT_LENGTH = 16  # working pixels
MIN_BAND_DETAIL = 13.0  # grey levels between neighbouring lines, in every segment
STRONG_DETAIL = 18.0  # a wide band needs it, and no line adds more to the frame's detail
MIN_BAND_NOISE = 7.0  # of that, what no edge along the line explains
MIN_RATIO_TO_FRAME = 1.5  # a band's detail against the frame's
MIN_RATIO_TO_NEIGHBOURS = 1.2  # and against that of the lines beside it
DETAIL_PER_EDGE_STEP = 0.65  # an edge's detail, for each grey level between the lines on either side


@kernel
def mask_noise_bands(planes: np.ndarray) -> None:
    """Zero the WEIGHT of the lines of `planes` that are noise from end to end: rows, or columns in rotated video."""
    min_detail, noise = _compute_line_profiles(planes)
    for axis in range(2):
        scene = 0.0
        for line in range(SIDE):
            scene += min(min_detail[axis, line], STRONG_DETAIL) / SIDE
        limit, first = max(MIN_BAND_DETAIL, MIN_RATIO_TO_FRAME * scene), 0
        for line in range(SIDE + 1):
            if line == SIDE or not _bridge_gap(min_detail[axis], line) > limit:
                if line - first >= 2 and _is_noise_band(min_detail[axis], noise[axis], first, line):
                    for masked in range(first, line):
                        mask_around(planes, masked, not axis)
                first = line + 1


@inline
def _compute_line_profiles(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two (rows or columns, SIDE) arrays: the minimum detail of any segment, and the mean detail of no edge."""
    min_detail, noise = np.full((2, SIDE), np.inf, np.float32), np.zeros((2, SIDE), np.float32)
    luma, columns = planes[LUMA], np.empty((2, SIDE + 2), np.float32)
    for top in range(0, SIDE, SEGMENT_LENGTH):
        for left in range(0, SIDE, SEGMENT_LENGTH):
            detail = brightness = splat(f32(0), SEGMENT_LENGTH)
            for y in range(top, top + SEGMENT_LENGTH):
                index, above, below = y * SIDE + left, max(y - 1, 0) * SIDE + left, min(y + 1, SIDE - 1) * SIDE + left
                detail, brightness = (
                    detail + load(planes[HIGH_FREQUENCY_X], index, SEGMENT_LENGTH),
                    brightness + load(luma, index, SEGMENT_LENGTH),
                )
                edge = reduce_sum(load(luma, below, SEGMENT_LENGTH) - load(luma, above, SEGMENT_LENGTH))
                _add_segment(
                    min_detail, noise, 0, y, reduce_sum(load(planes[HIGH_FREQUENCY_Y], index, SEGMENT_LENGTH)), edge
                )
            store(columns, 1 + left, detail)
            store(columns, SIDE + 3 + left, brightness)
        columns[1, 0], columns[1, -1] = columns[1, 1], columns[1, -2]
        for x in range(SIDE):
            _add_segment(min_detail, noise, 1, x, columns[0, x + 1], columns[1, x + 2] - columns[1, x])
    return min_detail, noise


@inline
def _add_segment(min_detail: np.ndarray, noise: np.ndarray, axis: int, line: int, detail: float, edge: float) -> None:
    min_detail[axis, line] = min(min_detail[axis, line], detail * f32(1 / SEGMENT_LENGTH))
    noise[axis, line] += (detail - f32(DETAIL_PER_EDGE_STEP) * abs(edge)) * f32(1 / SIDE)


@inline
def _bridge_gap(min_detail: np.ndarray, line: int) -> float:
    """One line with little detail does not end a band."""
    return max(min_detail[line], min(min_detail[max(line - 1, 0)], min_detail[min(line + 1, SIDE - 1)]))


@inline
def _is_noise_band(min_detail: np.ndarray, noise: np.ndarray, first: int, end: int) -> bool:
    """A level horizon is detail without noise, and rough ground has no sharp end on both sides."""
    detail = max_noise = 0.0
    for line in range(first, end):
        detail, max_noise = detail + min_detail[line] / (end - first), max(max_noise, noise[line])
    beside = max(min_detail[first - 2] if first >= 2 else 0, min_detail[end + 1] if end + 1 < SIDE else 0)
    is_narrow = end - first <= SIDE // 8
    return max_noise > MIN_BAND_NOISE and detail > max(
        MIN_RATIO_TO_NEIGHBOURS * beside, 0 if is_narrow else STRONG_DETAIL
    )
