"""From the frame to the working planes, in one pass that reads at most 512 of the frame's rows.

Each working pixel is the mean of 2 x 2 subsamples, each a sum of 2 x 2 pixels. Averaging every pixel would take
longer than the rest of the tracker. A new frame is in no cache, so each row is prefetched while the last is read.
"""

from typing import Any

import numpy as np

from mlda_engine.runtime.gathers import gather_bytes, gather_columns, gather_words
from mlda_engine.runtime.jit import inline, kernel
from mlda_engine.runtime.simd import NATIVE_LANE_COUNT, convert, load, prefetch, splat, store
from tracker.horizon.preprocess.frame_view import FrameView, convert_sums_to_bgr, get_column_offset, get_row_offset
from tracker.horizon.preprocess.planes import (
    HIGH_FREQUENCY_X,
    HIGH_FREQUENCY_Y,
    PLANE_SIZE,
    WEIGHT,
    to_opponent_colours,
)
from tracker.horizon.projection import SIDE

SUBSAMPLE_COUNT = 2 * SIDE  # across the frame
CACHE_LINE_BYTES = 64
_LANE_COUNT = NATIVE_LANE_COUNT


@kernel
def downsample_frame(frame: FrameView, usable: np.ndarray, planes: np.ndarray) -> None:
    """Fill `planes` from `frame`. `usable` is the WEIGHT."""
    columns = np.empty((2, 2, SIDE), np.uint32)  # byte offsets in a row: luma or chroma, left or right subsample
    for x in range(SIDE):
        for side in range(2):
            first = _get_pair_start(2 * x + side, frame.width)
            columns[0, side, x] = get_column_offset(frame, 0, first)
            columns[1, side, x] = get_column_offset(frame, 1, first + side)  # of the outer pixel
    if frame.is_bgr:
        _downsample_bgr(frame, columns, planes)
    else:
        _downsample_yuv(frame, columns, planes)
    for index in range(0, SIDE * SIDE, _LANE_COUNT):
        store(planes, WEIGHT * PLANE_SIZE + index, load(usable, index, _LANE_COUNT))


@inline
def _downsample_bgr(frame: FrameView, columns: np.ndarray, planes: np.ndarray) -> None:
    samples, stride = frame.channels[0], frame.strides[0]
    line_count = (stride * _LANE_COUNT // SIDE + CACHE_LINE_BYTES - 1) // CACHE_LINE_BYTES  # for each vector of pixels
    pairs = np.empty((2, stride + 2), np.int16)  # a subsample is read as 8 elements, of which it has 6
    for y in range(SIDE):
        for half in range(2):
            _add_rows(samples, _get_pair_start(2 * y + half, frame.height) * stride, stride, pairs, half * (stride + 2))
        next_upper, next_lower = _get_pair_start(2 * y + 2, frame.height), _get_pair_start(2 * y + 3, frame.height)
        for x in range(0, SIDE, _LANE_COUNT):
            first = x * stride // SIDE
            for line in range(line_count):
                for row in (next_upper, next_upper + 1, next_lower, next_lower + 1):
                    prefetch(samples, row * stride + first + line * CACHE_LINE_BYTES)
            a, b = _read_bgr(pairs, 0, columns, x), _read_bgr(pairs, 0, columns, SIDE + x)
            c, d = _read_bgr(pairs, stride + 2, columns, x), _read_bgr(pairs, stride + 2, columns, SIDE + x)
            blue_red = a[0] + b[0] + c[0] + d[0]
            blue, red = convert(blue_red & 0xFFFF, np.float32), convert(blue_red >> 16, np.float32)
            green = convert(a[1] + b[1] + c[1] + d[1], np.float32)
            _store_pixels(planes, y * SIDE + x, (blue, green, red), (a[2], b[2], c[2], d[2]), 1 / 16)


@inline
def _add_rows(samples: np.ndarray, start: int, stride: int, pairs: np.ndarray, target: int) -> None:
    """Sum the two rows from `start` into `pairs` from `target`. The last cache line may overlap the one before it."""
    for line in range((stride + CACHE_LINE_BYTES - 1) // CACHE_LINE_BYTES):
        i = min(line * CACHE_LINE_BYTES, stride - CACHE_LINE_BYTES)
        upper, lower = load(samples, start + i, CACHE_LINE_BYTES), load(samples, start + stride + i, CACHE_LINE_BYTES)
        store(pairs, target + i, convert(upper, np.int16) + convert(lower, np.int16))


@inline
def _read_bgr(pairs: np.ndarray, start: int, columns: np.ndarray, index: int) -> tuple[Any, Any, Any]:
    """Return SIMD vectors of the subsamples' sums: blue and red as the halves of a word, green, and 4 times luma."""
    blue_green, red_blue, green_red, _ = gather_columns(pairs, start, columns, index, _LANE_COUNT)
    blue, green = (blue_green & 0xFFFF) + (red_blue >> 16), (blue_green >> 16) + (green_red & 0xFFFF)
    red = (red_blue & 0xFFFF) + (green_red >> 16)
    return blue + (red << 16), green, blue + green + green + red


@inline
def _downsample_yuv(frame: FrameView, columns: np.ndarray, planes: np.ndarray) -> None:
    """Any frame but BGR. A subsample has the chroma of its outer column, and of its outer row if rows share it."""
    first, second, third = frame.channels
    (stride, chroma_stride), step, matrix = frame.strides, frame.steps[0], frame.colour_matrix
    pitch, chroma_pitch = (stride + SIDE // 2) // SIDE, (chroma_stride + SIDE // 2) // SIDE  # bytes per working pixel
    luma_gain = to_opponent_colours(matrix[0, 0], matrix[0, 1], matrix[0, 2])[0] / 4
    for y in range(SIDE):
        upper, lower = _get_pair_start(2 * y, frame.height), _get_pair_start(2 * y + 1, frame.height)
        next_upper, next_lower = _get_pair_start(2 * y + 2, frame.height), _get_pair_start(2 * y + 3, frame.height)
        outer = get_row_offset(frame, 1, upper), get_row_offset(frame, 1, lower + 1)
        next_outer = get_row_offset(frame, 1, next_upper), get_row_offset(frame, 1, next_lower + 1)
        inner = get_row_offset(frame, 1, upper + 1), get_row_offset(frame, 1, lower)
        for x in range(0, SIDE, _LANE_COUNT):
            for row in (next_upper, next_upper + 1, next_lower, next_lower + 1):
                prefetch(first, row * stride + x * pitch)
                prefetch(first, row * stride + x * pitch + CACHE_LINE_BYTES)
            for start in next_outer:
                prefetch(second, start + x * chroma_pitch)
                prefetch(third, start + x * chroma_pitch)
            a, b = (
                _read_luma(first, upper, stride, step, columns, x),
                _read_luma(first, upper, stride, step, columns, SIDE + x),
            )
            c, d = (
                _read_luma(first, lower, stride, step, columns, x),
                _read_luma(first, lower, stride, step, columns, SIDE + x),
            )
            u, v = _read_chroma(second, outer, columns, x), _read_chroma(third, outer, columns, x)
            if frame.chroma_shifts[1]:
                u, v = u + u, v + v
            else:
                u, v = u + _read_chroma(second, inner, columns, x), v + _read_chroma(third, inner, columns, x)
            colours = convert_sums_to_bgr(frame, a + b + c + d, u + u, v + v, 16)
            _store_pixels(planes, y * SIDE + x, colours, (a, b, c, d), luma_gain)


@inline
def _read_luma(samples: np.ndarray, row: int, stride: int, step: int, columns: np.ndarray, index: int) -> Any:
    """Return a SIMD vector of the subsamples' sums."""
    # A word's unused bytes lie toward the middle of the row, so that none lies outside the buffer.
    leading = 3 - step if index & SIDE // 2 else 0
    above = gather_words(samples, row * stride - leading, columns, index, _LANE_COUNT) >> 8 * leading
    below = gather_words(samples, (row + 1) * stride - leading, columns, index, _LANE_COUNT) >> 8 * leading
    return (above & 0xFF) + (below & 0xFF) + (above >> 8 * step & 0xFF) + (below >> 8 * step & 0xFF)


@inline
def _read_chroma(samples: np.ndarray, starts: tuple[int, int], columns: np.ndarray, x: int) -> Any:
    """Return a SIMD vector of sums over the left and the right subsample, in the rows at both `starts`."""
    summed = splat(np.int32(0), _LANE_COUNT)
    for index in (SUBSAMPLE_COUNT + x, SUBSAMPLE_COUNT + SIDE + x):
        for start in starts:
            summed += convert(gather_bytes(samples, start, columns, index, _LANE_COUNT), np.int32)
    return summed


@inline
def _store_pixels(planes: np.ndarray, index: int, bgr_sums: Any, lumas: Any, luma_gain: float) -> None:
    """`bgr_sums` are over 16 pixels. `lumas` times `luma_gain` are the four subsamples' grey levels, row by row."""
    colours, (a, b, c, d) = to_opponent_colours(*bgr_sums), lumas
    for plane in range(3):
        store(planes, plane * PLANE_SIZE + index, colours[plane] * (1 / 16))
    along_x = abs(convert(a - b, np.float32)) + abs(convert(c - d, np.float32))
    along_y = abs(convert(a - c, np.float32)) + abs(convert(b - d, np.float32))
    store(planes, HIGH_FREQUENCY_X * PLANE_SIZE + index, along_x * (luma_gain / 2))
    store(planes, HIGH_FREQUENCY_Y * PLANE_SIZE + index, along_y * (luma_gain / 2))


@inline
def _get_pair_start(subsample: int, length: int) -> int:
    return min(max(((2 * subsample + 1) * length - SUBSAMPLE_COUNT) // (2 * SUBSAMPLE_COUNT), 0), length - 2)
