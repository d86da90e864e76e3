"""The verifier's view of a refined line: a profile across it, far into sky and ground, for each of its segments.

Trees or a hill may hide the horizon in some segments and not in others, which sums along the whole line cannot show.
"""

import numpy as np

from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import load, store
from tracker.horizon.detect.network import BATCH_WIDTH, compress_signed
from tracker.horizon.detect.skyline_features import OFFSET_BIN_COUNT, ROUGHNESS_ABOVE, ROUGHNESS_BELOW
from tracker.horizon.great_circle import NORMAL_X, NORMAL_Y, SAMPLE_COUNT, X, Y
from tracker.horizon.preprocess import cells as cell
from tracker.horizon.preprocess.cells import CELL_SIDE, GRID_SIDE
from tracker.horizon.preprocess.working_image import read_strip

SEGMENT_COUNT = BATCH_WIDTH  # each has two sample points
POSITIONS = np.linspace(-1, 1, SEGMENT_COUNT, dtype=np.float32)
ROW_OFFSETS_WPX = np.array([-16, -12, -8.5, -6, -4, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 4, 6, 8.5, 12, 16], np.float32)
CELL_OFFSETS_WPX = np.array([-36, -22, -13, -7, -3, 3, 7, 13, 22, 36], np.float32)
RESIDUAL_BIN_EDGES = np.array([-99, -13, -8, -4, -1, 2, 5, 9, 14, 99])  # in offset bins from the line
_BAND_FEATURES = np.array([0, 3, 6, ROUGHNESS_ABOVE, ROUGHNESS_BELOW])  # of the skyline features, at the line
_ROW_COUNT = len(ROW_OFFSETS_WPX)

# A row has its colour step from the row before (the first has the line's colour), and its roughness along the line.
ROW_ROUGHNESS, ROW_FEATURE_COUNT = 3, 4
# A cell has its statistics from WEIGHT to SKY_LOG_ODDS. Luma and orientation are relative to the line's.
CELL_FEATURE_COUNT = cell.SKY_LOG_ODDS + 1
FIRST_CELL = _ROW_COUNT * ROW_FEATURE_COUNT
FIRST_RESIDUAL_BIN = FIRST_CELL + len(CELL_OFFSETS_WPX) * CELL_FEATURE_COUNT  # the localizer's probability in each
FIRST_BAND_FEATURE = FIRST_RESIDUAL_BIN + len(RESIDUAL_BIN_EDGES) - 1
SEGMENT_LENGTH = FIRST_BAND_FEATURE + len(_BAND_FEATURES)
POSITION = SEGMENT_LENGTH + 1
SEGMENT_FEATURE_COUNT = POSITION + 1
# The features that change sign when the image is mirrored.
ODD_FEATURES = [*range(FIRST_CELL + cell.ORIENTATION_SIN2, FIRST_RESIDUAL_BIN, CELL_FEATURE_COUNT), POSITION]


@kernel
def extract_segment_features(
    pixels: np.ndarray,
    cells: np.ndarray,
    sample_points: np.ndarray,
    skyline_features: np.ndarray,
    probabilities: np.ndarray,
    line_bins: np.ndarray,
    features: np.ndarray,
) -> None:
    """Fill `features` (SEGMENT_FEATURE_COUNT, SEGMENT_COUNT). The three arrays before it are the skyline fit's.

    `sample_points` lie on the refined line, which crosses each one's `probabilities` (OFFSET_BIN_COUNT, SAMPLE_COUNT)
    in the bin `line_bins` (SAMPLE_COUNT,).
    """
    flat = features.reshape(-1)
    for i in range(len(flat)):
        flat[i] = 0
    _describe_rows(pixels, sample_points, features)
    for i in range(SAMPLE_COUNT):
        segment, line_bin = i // 2, line_bins[i]
        for k in range(len(RESIDUAL_BIN_EDGES) - 1):
            first, end = line_bin + RESIDUAL_BIN_EDGES[k], line_bin + RESIDUAL_BIN_EDGES[k + 1]
            for offset_bin in range(max(first, 0), min(end, OFFSET_BIN_COUNT)):
                features[FIRST_RESIDUAL_BIN + k, segment] += f32(5) * probabilities[offset_bin, i]
        for k in range(len(_BAND_FEATURES)):
            features[FIRST_BAND_FEATURE + k, segment] += skyline_features[
                _BAND_FEATURES[k], line_bin * SAMPLE_COUNT + i
            ]
    for segment in range(SEGMENT_COUNT):
        _describe_cells(cells, sample_points, segment, features)
        features[POSITION, segment] = POSITIONS[segment]
    compress_signed(features, POSITION * SEGMENT_COUNT)


@inline
def _describe_rows(pixels: np.ndarray, sample_points: np.ndarray, features: np.ndarray) -> None:
    """Average four pixels for each row and segment: at its two sample points, and halfway to the next ones."""
    midpoints, strips = np.empty((5, SAMPLE_COUNT), np.float32), np.empty((2, SAMPLE_COUNT, _ROW_COUNT, 4), np.float32)
    for k in range(NORMAL_Y + 1):
        for i in range(SAMPLE_COUNT):
            midpoints[k, i] = f32(0.5) * (sample_points[k, i] + sample_points[k, min(i + 1, SAMPLE_COUNT - 1)])
    read_strip(pixels, sample_points, ROW_OFFSETS_WPX, strips[0])
    read_strip(pixels, midpoints, ROW_OFFSETS_WPX, strips[1])
    sums, differences = np.empty((_ROW_COUNT, 4), np.float32), np.empty((_ROW_COUNT, 4), np.float32)
    for segment in range(SEGMENT_COUNT):
        for row in range(_ROW_COUNT):
            index, stride = 4 * (2 * segment * _ROW_COUNT + row), 4 * _ROW_COUNT
            a, b = load(strips[0], index, 4), load(strips[1], index, 4)
            c, d = load(strips[0], index + stride, 4), load(strips[1], index + stride, 4)
            store(sums, 4 * row, (a + b + c + d) * 0.25)
            store(differences, 4 * row, (abs(a - b) + abs(b - c) + abs(c - d)) * 0.33)
        for row in range(_ROW_COUNT):
            features[row * ROW_FEATURE_COUNT + ROW_ROUGHNESS, segment] = differences[row, 0] * f32(sums[row, 3] == 1)
            is_visible = f32(sums[row, 3] * sums[max(row - 1, 0), 3] == 1)
            for channel in range(3):
                step = (sums[row, channel] - sums[max(row - 1, 0), channel]) * is_visible
                centre = (sums[_ROW_COUNT // 2 - 1, channel] + sums[_ROW_COUNT // 2, channel]) * f32(0.5)
                features[row * ROW_FEATURE_COUNT + channel, segment] = step if row else centre


@inline
def _describe_cells(cells: np.ndarray, sample_points: np.ndarray, segment: int, features: np.ndarray) -> None:
    """Perspective aligns distant texture with the true horizon, so its signed orientation gives the line's rotation."""
    first = 2 * segment
    dx, dy = (
        sample_points[X, first + 1] - sample_points[X, first],
        sample_points[Y, first + 1] - sample_points[Y, first],
    )
    squared_length = dx * dx + dy * dy + f32(1e-6)
    cosine, sine = (dx * dx - dy * dy) / squared_length, f32(2) * dx * dy / squared_length
    features[SEGMENT_LENGTH, segment] = min(np.sqrt(squared_length), f32(20))
    for row in range(len(CELL_OFFSETS_WPX)):
        start = FIRST_CELL + row * CELL_FEATURE_COUNT
        for i in range(first, first + 2):
            x = (sample_points[X, i] + CELL_OFFSETS_WPX[row] * sample_points[NORMAL_X, i]) * f32(1 / CELL_SIDE)
            y = (sample_points[Y, i] + CELL_OFFSETS_WPX[row] * sample_points[NORMAL_Y, i]) * f32(1 / CELL_SIDE)
            if 0 <= x < GRID_SIDE and 0 <= y < GRID_SIDE:
                index = int(y) * GRID_SIDE + int(x)
                weight = cells[cell.WEIGHT, index]
                features[start + cell.WEIGHT, segment] += weight
                for k in range(cell.LUMA, CELL_FEATURE_COUNT):
                    features[start + k, segment] += weight * cells[k, index]
        weight = features[start + cell.WEIGHT, segment]
        features[start + cell.LUMA, segment] -= weight * features[0, segment]
        for k in range(cell.LUMA, CELL_FEATURE_COUNT):
            features[start + k, segment] *= f32(1) / max(weight, f32(1e-3))
        cos2, sin2 = features[start + cell.ORIENTATION_COS2, segment], features[start + cell.ORIENTATION_SIN2, segment]
        scale = f32(10) / (features[start + cell.GRADIENT, segment] + f32(0.5))
        features[start + cell.ORIENTATION_COS2, segment] = (cos2 * cosine + sin2 * sine) * scale
        features[start + cell.ORIENTATION_SIN2, segment] = (sin2 * cosine - cos2 * sine) * scale
