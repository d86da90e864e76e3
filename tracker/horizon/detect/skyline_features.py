"""A thin band of the full frame along a line, and the skyline localizer's features for each offset bin in it.

Arrays are indexed [row, sample point], with rows running from the sky to the ground.
"""

import cmath
import math
from typing import Any

import numpy as np

from mlda_engine.runtime.gathers import gather_bytes, gather_words
from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import NATIVE_LANE_COUNT, convert, load, prefetch, reduce_sum, splat, store
from tracker.horizon.detect.network import compress_signed
from tracker.horizon.great_circle import NORMAL_X, NORMAL_Y, SAMPLE_COUNT, X, Y, offset_sample_points
from tracker.horizon.preprocess.frame_view import FrameView, convert_sums_to_bgr, get_column_offset, get_row_offset
from tracker.horizon.preprocess.planes import to_opponent_colours
from tracker.horizon.preprocess.working_image import PIXEL_SCALE, locate_pixels
from tracker.horizon.projection import SIDE

OFFSET_BIN_COUNT = 40  # at each sample point; each lies between two rows
BIN_WIDTH_WPX = 0.375  # the distance between rows
MARGIN_ROW_COUNT = 8
ROW_COUNT = OFFSET_BIN_COUNT + 2 * MARGIN_ROW_COUNT
# The averaged pixels: working pixels along the line, and rows across it. ROUGHNESS compares the two halves.
TAPS = np.array([(-1.7, -0.4), (-1.0, 0.25), (-0.3, -0.1), (0.3, 0.4), (1.0, -0.25), (1.7, 0.1)], np.float32)

# Features 0 to 14 are the _STEPS. From FIRST_AVERAGE, each of the first steps has a local and a global average.
MAX_STEP_ABOVE, NOISE_ABOVE, ROUGHNESS_ABOVE, ROUGHNESS_BELOW, LUMA_CHANGE, BIN_OFFSET, FIRST_AVERAGE = range(15, 22)
BIN_VISIBILITY, LUMA_ABOVE, CHROMA_ABOVE, CHROMA_CHANGE, LUMA_CHANGE_BELOW, CHROMA_CHANGE_BELOW = range(31, 37)
SKYLINE_FEATURE_COUNT = 37

LUMA, CHROMA_BLUE_RED, CHROMA_GREEN, ROUGHNESS, VISIBILITY = range(PLANE_COUNT := 5)
_ROW_OFFSETS_WPX = (np.arange(ROW_COUNT, dtype=np.float32) + 0.5 - ROW_COUNT / 2) * BIN_WIDTH_WPX
_HALF_TAP_COUNT, _PLANE_SIZE = len(TAPS) // 2, ROW_COUNT * SAMPLE_COUNT
_COLUMN_COUNT = OFFSET_BIN_COUNT * SAMPLE_COUNT
# (plane, rows averaged on each side, shift in rows): the steps at a bin, and just above and below it.
_STEPS = np.array(
    [
        (LUMA, 2, 0),
        (LUMA, 4, 0),
        (LUMA, 8, 0),
        (CHROMA_BLUE_RED, 4, 0),
        (LUMA, 4, -4),
        (CHROMA_BLUE_RED, 4, -4),
        (LUMA, 1, 0),
        (CHROMA_BLUE_RED, 2, 0),
    ]
    + [
        (CHROMA_BLUE_RED, 8, 0),
        (CHROMA_GREEN, 4, 0),
        (LUMA, 1, -1),
        (LUMA, 1, 1),
        (LUMA, 2, -2),
        (LUMA, 2, 2),
        (LUMA, 4, 4),
    ]
)
_AVERAGED_STEP_COUNT = 5  # the first steps, which are also averaged along the line
_LUMA_STEP_ABOVE, _CHROMA_STEP_ABOVE = 4, 5


@kernel
def read_band(frame: FrameView, pixels: np.ndarray, sample_points: np.ndarray, band: np.ndarray) -> None:
    """Fill `band` (PLANE_COUNT, ROW_COUNT, SAMPLE_COUNT) from `frame`, and its VISIBILITY from the working `pixels`."""
    buffers = np.empty((2, 2, len(TAPS), SAMPLE_COUNT), np.uint32)  # for this row and the next, which is prefetched
    indices = np.empty(SAMPLE_COUNT, np.uint32)
    _locate_taps(frame, sample_points, 0, buffers[0])
    for row in range(ROW_COUNT):
        offsets, next_offsets = buffers[row % 2], buffers[1 - row % 2]
        _locate_taps(frame, sample_points, min(row + 1, ROW_COUNT - 1), next_offsets)
        store(indices, 0, locate_pixels(sample_points, _ROW_OFFSETS_WPX[row]))
        for i in range(0, SAMPLE_COUNT, NATIVE_LANE_COUNT):
            _prefetch_taps(frame, next_offsets, i)
            left, right = _sum_taps(frame, offsets, i), _sum_taps(frame, offsets, _HALF_TAP_COUNT * SAMPLE_COUNT + i)
            colours = to_opponent_colours(left[0] + right[0], left[1] + right[1], left[2] + right[2])
            index = row * SAMPLE_COUNT + i
            for plane in range(3):
                store(band, plane * _PLANE_SIZE + index, colours[plane] * (1 / len(TAPS)))
            store(band, ROUGHNESS * _PLANE_SIZE + index, abs(left[1] - right[1]) * 0.5)
            weights = gather_words(pixels, 2, indices, i, NATIVE_LANE_COUNT) >> 16
            store(band, VISIBILITY * _PLANE_SIZE + index, convert(weights, np.float32) * (1 / PIXEL_SCALE))


@kernel
def subtract_interference(interference: np.ndarray, sample_points: np.ndarray, band: np.ndarray) -> None:
    """Subtract from `band` the sinusoid that `remove_interference` found in the working image."""
    kx, ky = interference[3, 0], interference[3, 1]
    for i in range(SAMPLE_COUNT if kx or ky else 0):
        across = kx * sample_points[NORMAL_X, i] + ky * sample_points[NORMAL_Y, i]
        along, tap_gain = kx * sample_points[NORMAL_Y, i] - ky * sample_points[NORMAL_X, i], 0.0
        for tap in range(len(TAPS) // 2):
            tap_gain += math.cos(along * TAPS[tap, 0]) * 2 / len(TAPS)
        phase = kx * (sample_points[X, i] - 0.5) + ky * (sample_points[Y, i] - 0.5) + across * _ROW_OFFSETS_WPX[0]
        wave, phase_step = cmath.rect(tap_gain, phase), cmath.rect(1.0, across * BIN_WIDTH_WPX)
        for row in range(ROW_COUNT):
            for plane in range(3):
                band[plane, row, i] -= interference[plane, 0] * wave.real + interference[plane, 1] * wave.imag
            wave *= phase_step


@kernel
def extract_skyline_features(band: np.ndarray, skyline_features: np.ndarray) -> None:
    """Fill `skyline_features` (SKYLINE_FEATURE_COUNT, OFFSET_BIN_COUNT * SAMPLE_COUNT) from `band`."""
    sums = np.empty((len(band), ROW_COUNT + 1, SAMPLE_COUNT), np.float32)
    for plane in range(len(band)):
        running = splat(f32(0), SAMPLE_COUNT)
        for row in range(ROW_COUNT + 1):
            store(sums, (plane * (ROW_COUNT + 1) + row) * SAMPLE_COUNT, running)
            running += load(band, (plane * ROW_COUNT + min(row, ROW_COUNT - 1)) * SAMPLE_COUNT, SAMPLE_COUNT)
    for k in range(len(_STEPS)):
        plane, row_count, shift = _STEPS[k, 0], _STEPS[k, 1], _STEPS[k, 2]
        for offset_bin in range(OFFSET_BIN_COUNT):
            index = offset_bin + MARGIN_ROW_COUNT + shift
            visibility = max(
                _average_rows(sums, VISIBILITY, index - row_count, row_count)
                + _average_rows(sums, VISIBILITY, index, row_count)
                - 1,
                0,
            )
            _store_feature(
                skyline_features,
                k,
                offset_bin,
                (
                    _average_rows(sums, plane, index, row_count)
                    - _average_rows(sums, plane, index - row_count, row_count)
                )
                * visibility,
            )
    _describe_context(sums, skyline_features)
    _average_along_line(skyline_features)
    compress_signed(skyline_features, skyline_features.size)
    for offset_bin in range(OFFSET_BIN_COUNT):
        visibility = _average_rows(sums, VISIBILITY, offset_bin + MARGIN_ROW_COUNT - 2, 4)
        _store_feature(skyline_features, BIN_VISIBILITY, offset_bin, visibility)


@inline
def _describe_context(sums: np.ndarray, skyline_features: np.ndarray) -> None:
    """The skyline is the first clear departure from the sky, so describe how uniform the band is above each bin."""
    max_step = noise = splat(f32(0), SAMPLE_COUNT)
    for offset_bin in range(OFFSET_BIN_COUNT):
        index = offset_bin + MARGIN_ROW_COUNT
        max_step = max(
            max_step * 0.98,
            abs(_load_feature(skyline_features, _LUMA_STEP_ABOVE, offset_bin))
            + abs(_load_feature(skyline_features, _CHROMA_STEP_ABOVE, offset_bin)),
        )
        noise = _average_rows(sums, ROUGHNESS, 0, index)
        _store_feature(skyline_features, MAX_STEP_ABOVE, offset_bin, max_step)
        _store_feature(skyline_features, NOISE_ABOVE, offset_bin, noise)
        _store_feature(skyline_features, ROUGHNESS_ABOVE, offset_bin, _average_rows(sums, ROUGHNESS, index - 4, 4))
        _store_feature(skyline_features, ROUGHNESS_BELOW, offset_bin, _average_rows(sums, ROUGHNESS, index, 6))
        for plane in range(CHROMA_BLUE_RED + 1):
            above, below = _average_rows(sums, plane, index - 3, 3), _average_rows(sums, plane, index, 3)
            top, bottom = _average_rows(sums, plane, 0, 6), _average_rows(sums, plane, ROW_COUNT - 6, 6)
            _store_feature(skyline_features, LUMA_ABOVE + plane, offset_bin, above)
            _store_feature(skyline_features, CHROMA_CHANGE if plane else LUMA_CHANGE, offset_bin, above - top)
            _store_feature(skyline_features, LUMA_CHANGE_BELOW + plane, offset_bin, bottom - below)
        _store_feature(
            skyline_features, BIN_OFFSET, offset_bin, splat(f32(offset_bin - OFFSET_BIN_COUNT // 2), SAMPLE_COUNT)
        )


@inline
def _average_along_line(skyline_features: np.ndarray) -> None:
    """Average the first steps over 7 sample points and over all, which raises a faint edge above the noise."""
    padded = np.zeros((OFFSET_BIN_COUNT, SAMPLE_COUNT + 8), np.float32)
    for step in range(_AVERAGED_STEP_COUNT):
        for offset_bin in range(OFFSET_BIN_COUNT):  # all before any is read, or each shifted load would stall
            store(padded, offset_bin * padded.shape[1] + 3, _load_feature(skyline_features, step, offset_bin))
        for offset_bin in range(OFFSET_BIN_COUNT):
            near = splat(f32(0), SAMPLE_COUNT)
            for shift in range(7):
                near += load(padded, offset_bin * padded.shape[1] + shift, SAMPLE_COUNT)
            mean = reduce_sum(_load_feature(skyline_features, step, offset_bin)) * f32(1 / SAMPLE_COUNT)
            _store_feature(skyline_features, FIRST_AVERAGE + 2 * step, offset_bin, near * (1 / 7))
            _store_feature(skyline_features, FIRST_AVERAGE + 2 * step + 1, offset_bin, splat(mean, SAMPLE_COUNT))


@inline
def _locate_taps(frame: FrameView, sample_points: np.ndarray, row: int, offsets: np.ndarray) -> None:
    """Fill `offsets` (luma or chroma, tap, SAMPLE_COUNT) with byte offsets in the frame's channels."""
    width, height = frame.width, frame.height
    last_offset = len(frame.channels[0]) - (4 if frame.is_bgr else 1)  # a BGR pixel is read as a word
    for tap in range(len(TAPS)):
        normal_offset = _ROW_OFFSETS_WPX[row] + TAPS[tap, 1] * f32(BIN_WIDTH_WPX)
        x, y = offset_sample_points(sample_points, normal_offset, TAPS[tap, 0])
        column = convert(min(max(x * (width / SIDE), 0), width - 1), np.uint32)
        line = convert(min(max(y * (height / SIDE), 0), height - 1), np.uint32)
        offset = get_row_offset(frame, 0, line) + get_column_offset(frame, 0, column)
        store(offsets, tap * SAMPLE_COUNT, min(offset, last_offset))
        if not frame.is_bgr:
            offset = get_row_offset(frame, 1, line) + get_column_offset(frame, 1, column)
            store(offsets, (len(TAPS) + tap) * SAMPLE_COUNT, offset)


@inline
def _prefetch_taps(frame: FrameView, offsets: np.ndarray, first: int) -> None:
    """Of NATIVE_LANE_COUNT sample points. In chroma, three taps mostly share a cache line."""
    for tap in range(len(TAPS)):
        for i in range(NATIVE_LANE_COUNT):
            prefetch(frame.channels[0], offsets[0, tap, np.uint32(first + i)])
    if not frame.is_bgr:
        for tap in (0, _HALF_TAP_COUNT):
            for i in range(NATIVE_LANE_COUNT):
                prefetch(frame.channels[1], offsets[1, tap, np.uint32(first + i)])
                prefetch(frame.channels[2], offsets[1, tap, np.uint32(first + i)])


@inline
def _sum_taps(frame: FrameView, offsets: np.ndarray, index: int) -> tuple[Any, Any, Any]:
    """Return SIMD vectors of the sums of B, G and R over three taps, the first at `index` in `offsets`."""
    first, second, third = frame.channels
    if frame.is_bgr:
        blue_red = green = splat(np.int32(0), NATIVE_LANE_COUNT)
        for tap in range(_HALF_TAP_COUNT):
            words = gather_words(first, 0, offsets, index + tap * SAMPLE_COUNT, NATIVE_LANE_COUNT)
            blue_red, green = blue_red + (words & 0xFF00FF), green + (words >> 8 & 0xFF)
        return convert(blue_red & 0xFFFF, np.float32), convert(green, np.float32), convert(blue_red >> 16, np.float32)
    y = u = v = splat(np.int32(0), NATIVE_LANE_COUNT)
    for tap in range(_HALF_TAP_COUNT):
        luma, chroma = index + tap * SAMPLE_COUNT, index + (len(TAPS) + tap) * SAMPLE_COUNT
        y += convert(gather_bytes(first, 0, offsets, luma, NATIVE_LANE_COUNT), np.int32)
        u += convert(gather_bytes(second, 0, offsets, chroma, NATIVE_LANE_COUNT), np.int32)
        v += convert(gather_bytes(third, 0, offsets, chroma, NATIVE_LANE_COUNT), np.int32)
    return convert_sums_to_bgr(frame, y, u, v, _HALF_TAP_COUNT)


@inline
def _average_rows(sums: np.ndarray, plane: int, first: int, row_count: int) -> Any:
    index = (plane * (ROW_COUNT + 1) + first) * SAMPLE_COUNT
    return (load(sums, index + row_count * SAMPLE_COUNT, SAMPLE_COUNT) - load(sums, index, SAMPLE_COUNT)) * (
        f32(1) / f32(row_count)
    )


@inline
def _load_feature(skyline_features: np.ndarray, k: int, offset_bin: int) -> Any:
    return load(skyline_features, k * _COLUMN_COUNT + offset_bin * SAMPLE_COUNT, SAMPLE_COUNT)


@inline
def _store_feature(skyline_features: np.ndarray, k: int, offset_bin: int, values: Any) -> None:
    store(skyline_features, k * _COLUMN_COUNT + offset_bin * SAMPLE_COUNT, values)
