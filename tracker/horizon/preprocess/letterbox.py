"""Masking of letterboxes and caption bars at the frame's borders, whose edges are perfect false horizons."""

import math

import numpy as np

from mlda_engine.runtime.jit import inline, kernel
from mlda_engine.runtime.simd import convert, load, store
from tracker.horizon.preprocess.frame_view import FrameView, convert_sums_to_bgr, get_column_offset, get_row_offset
from tracker.horizon.preprocess.planes import CHROMA_BLUE_RED, CHROMA_GREEN, LUMA, mask_around
from tracker.horizon.projection import SIDE

MAX_BLACK_LUMA = 20.0  # grey levels; video black is 16 where the range was not stretched
MAX_BAR_RANGE = 8.0  # between the darkest and the brightest pixel of a bar
MAX_BAR_DIFFERENCE = 4.0  # between the colours of two bars
UNIFORM_TOLERANCE = 2  # no sky is this uniform, unless overexposed
RINGING_TOLERANCE = 10  # compression artefacts beside a bar's edge
PROBE_COUNT = 16  # along a line of the full frame


@kernel
def mask_bars(frame: FrameView, planes: np.ndarray) -> None:
    """Zero the WEIGHT of `planes` under each bar of `frame`."""
    for edge in range(4):
        is_row, is_far = edge < 2, edge % 2 == 0
        for depth in range(
            max(_measure_letterbox(planes, is_row, is_far), _measure_caption_bar(frame, is_row, is_far))
        ):
            mask_around(planes, SIDE - 2 - depth if is_far else depth + 1, is_row)  # its edge blurs over two more lines


@inline
def _measure_letterbox(planes: np.ndarray, is_row: bool, is_far: bool) -> int:
    """Count the uniform lines that are black or match the opposite border's colour, as sky and ground never do."""
    opposite = 0 if is_far else SIDE - 1
    is_pair = _is_flat(planes, opposite, is_row)
    for depth in range(SIDE // 3):
        line = SIDE - 1 - depth if is_far else depth
        is_black = _get_pixel(planes[LUMA], line, 0, is_row) <= MAX_BLACK_LUMA
        if not (
            (is_black or (is_pair and _have_same_colour(planes, line, opposite, is_row)))
            and _is_flat(planes, line, is_row)
        ):
            return depth
    return SIDE // 3


@inline
def _measure_caption_bar(frame: FrameView, is_row: bool, is_far: bool) -> int:
    """Return the depth in working pixels of a grey bar, perhaps with text, that ends exactly on a line of pixels."""
    line_count = frame.height if is_row else frame.width
    outermost, inwards = (line_count - 1, -1) if is_far else (0, 1)
    probes = _read_probes(frame, outermost, is_row)
    grey = np.int64(probes[0, 0])
    if _count_matches(probes, grey, UNIFORM_TOLERANCE) < PROBE_COUNT:
        return 0
    for depth in range(line_count // 4, 0, -1):
        line = outermost + inwards * depth
        if _count_matches(_read_probes(frame, line, is_row), grey, RINGING_TOLERANCE) == PROBE_COUNT:
            count = _count_matches(_read_probes(frame, line + 2 * inwards, is_row), grey, RINGING_TOLERANCE)
            return (depth + 1) * SIDE // line_count if count <= PROBE_COUNT // 2 else 0
    return 0


@kernel
def _read_probes(frame: FrameView, line: int, is_row: bool) -> np.ndarray:
    """(3, PROBE_COUNT): B, G and R."""
    samples, probes = np.empty((3, PROBE_COUNT), np.int32), np.empty((3, PROBE_COUNT), np.int32)
    for channel in range(3):
        for probe in range(PROBE_COUNT):
            i = (2 * probe + 1) * (frame.width if is_row else frame.height) // (2 * PROBE_COUNT)
            x, y = (i, line) if is_row else (line, i)
            offset = get_row_offset(frame, channel, y) + get_column_offset(frame, channel, x)
            samples[channel, probe] = frame.channels[channel][offset]
    first, second = load(samples, 0, PROBE_COUNT), load(samples, PROBE_COUNT, PROBE_COUNT)
    colours = convert_sums_to_bgr(frame, first, second, load(samples, 2 * PROBE_COUNT, PROBE_COUNT), 1)
    for channel in range(3):
        store(probes, channel * PROBE_COUNT, convert(colours[channel] + 0.5, np.int32))
    return probes


@kernel
def _count_matches(probes: np.ndarray, grey: np.int64, tolerance: int) -> int:
    count = 0
    for probe in range(PROBE_COUNT):
        is_near = True
        for channel in range(3):
            is_near &= abs(probes[channel, probe] - grey) <= tolerance
        count += is_near
    return count


@inline
def _get_pixel(plane: np.ndarray, line: int, i: int, is_row: bool) -> float:
    return plane[line if is_row else i, i if is_row else line]


@kernel
def _is_flat(planes: np.ndarray, line: int, is_row: bool) -> bool:
    darkest, brightest = math.inf, 0.0
    for i in range(SIDE):
        luma = _get_pixel(planes[LUMA], line, i, is_row)
        darkest, brightest = min(darkest, luma), max(brightest, luma)
        if brightest - darkest > MAX_BAR_RANGE:
            return False
    return True


@kernel
def _have_same_colour(planes: np.ndarray, line: int, other: int, is_row: bool) -> bool:
    difference = 0.0
    for plane in (LUMA, CHROMA_BLUE_RED, CHROMA_GREEN):
        difference += abs(
            _get_pixel(planes[plane], line, SIDE // 2, is_row) - _get_pixel(planes[plane], other, SIDE // 2, is_row)
        )
    return difference <= MAX_BAR_DIFFERENCE
