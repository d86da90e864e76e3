"""Colour and texture statistics in a coarse grid of cells, and the priors' features."""

from typing import Any

import numpy as np

from mlda_engine.runtime.gathers import gather_columns
from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import NATIVE_LANE_COUNT, load, reinterpret, splat, store
from mlda_engine.sphere import dot
from mlda_engine.types import Vector
from tracker.horizon.preprocess import planes as plane
from tracker.horizon.projection import RAY_STEPS, SIDE, ProjectionTable

CELL_SIDE = 4  # working pixels a side
GRID_SIDE = SIDE // CELL_SIDE
CELL_COUNT = GRID_SIDE * GRID_SIDE

# The rows of a (STATISTIC_COUNT, CELL_COUNT) array. All but WEIGHT are means over the cell's unmasked pixels.
WEIGHT, LUMA, CHROMA_BLUE_RED, CHROMA_GREEN = range(4)
HIGH_FREQUENCY, GRADIENT, COLOUR_GRADIENT = 4, 5, 6
ORIENTATION_COS2, ORIENTATION_SIN2 = 7, 8  # the gradient times the cosine and the sine of twice its direction
SKY_LOG_ODDS, NEGATIVE_LOG_LIKELIHOOD = 9, 10  # filled in by the priors
EDGE_STRENGTH = 11  # saturated oriented gradient energy: large on a sharp edge, small on cloud
CONTRAST = 12  # of the cell's luma with its neighbours'
SMOOTHNESS = 13
STATISTIC_COUNT = 16

# The priors' features. Features 2 and 3 are the two chromaticities, and 4 and 5 the same relative to the frame's.
ABSOLUTE_LUMA, RELATIVE_LUMA = range(2)
RELATIVE_HIGH_FREQUENCY, RELATIVE_GRADIENT, GRADIENT_TO_LUMA, GRADIENT_TO_HIGH_FREQUENCY, CONTRAST_TO_LUMA = range(
    6, 11
)
PRIOR_FEATURE_COUNT = 11
_LANE_COUNT = NATIVE_LANE_COUNT
_CELL_OFFSETS = np.arange(0, CELL_SIDE * _LANE_COUNT, CELL_SIDE, dtype=np.uint32)


@kernel
def measure_cells(planes: np.ndarray, cells: np.ndarray) -> None:
    """Fill `cells` (STATISTIC_COUNT, CELL_COUNT) from the working `planes`, in grey levels."""
    zero = splat(f32(0), _LANE_COUNT)
    sums = np.empty((ORIENTATION_SIN2 + 1, SIDE), np.float32)  # of each column of pixels in a row of cells
    for cell_row in range(GRID_SIDE):
        for x in range(0, SIDE, _LANE_COUNT):
            count = luma = blue = green = high_frequency = gradient = colour_gradient = cos2 = sin2 = zero
            for row in range(CELL_SIDE):
                index = (cell_row * CELL_SIDE + row) * SIDE + x
                weight = _load_plane(planes, plane.WEIGHT, index) * _load_plane(planes, plane.WEIGHT, index + 1)
                weight *= _load_plane(planes, plane.WEIGHT, index + SIDE)
                dx, dy = _compute_gradient(planes, plane.LUMA, index)
                blue_dx, blue_dy = _compute_gradient(planes, plane.CHROMA_BLUE_RED, index)
                magnitude = abs(dx) + abs(dy)
                normalized_weight = weight / (magnitude + 0.1)
                count += weight
                luma += weight * _load_plane(planes, plane.LUMA, index)
                blue += weight * _load_plane(planes, plane.CHROMA_BLUE_RED, index)
                green += weight * _load_plane(planes, plane.CHROMA_GREEN, index)
                high_frequency += weight * (
                    _load_plane(planes, plane.HIGH_FREQUENCY_X, index)
                    + _load_plane(planes, plane.HIGH_FREQUENCY_Y, index)
                )
                gradient += weight * magnitude
                colour_gradient += weight * (abs(blue_dx) + abs(blue_dy))
                cos2 += normalized_weight * (dx * dx - dy * dy)
                sin2 += normalized_weight * dx * dy
            for k, summed in enumerate(
                (count, luma, blue, green, high_frequency, gradient, colour_gradient, cos2, sin2 * 2)
            ):
                store(sums, k * SIDE + x, summed)
        for x in range(0, SIDE, CELL_SIDE * _LANE_COUNT):
            first, pixel_counts = cell_row * GRID_SIDE + x // CELL_SIDE, _sum_by_cell(sums, x)
            store(cells, WEIGHT * CELL_COUNT + first, pixel_counts / CELL_SIDE**2)
            for k in range(LUMA, len(sums)):
                store(cells, k * CELL_COUNT + first, _sum_by_cell(sums, k * SIDE + x) / max(pixel_counts, 1))
    _compare_neighbours(cells)


@kernel
def extract_prior_features(cells: np.ndarray, features: np.ndarray) -> None:
    """Fill `features` (PRIOR_FEATURE_COUNT, CELL_COUNT): colour and texture, absolute and relative."""
    luma, blue, green = (
        compute_frame_mean(cells, LUMA),
        compute_frame_mean(cells, CHROMA_BLUE_RED),
        compute_frame_mean(cells, CHROMA_GREEN),
    )
    high_frequency, gradient = compute_frame_mean(cells, HIGH_FREQUENCY), compute_frame_mean(cells, GRADIENT)
    for i in range(CELL_COUNT):
        features[ABSOLUTE_LUMA, i] = cells[LUMA, i] * f32(1 / 128) - f32(1)
        features[RELATIVE_LUMA, i] = _compare(cells[LUMA, i], luma, 10)
    for k, mean in ((CHROMA_BLUE_RED, blue), (CHROMA_GREEN, green)):
        for i in range(CELL_COUNT):
            features[k, i] = cells[k, i] / (cells[LUMA, i] + f32(30))
        for i in range(CELL_COUNT):
            features[k + 2, i] = features[k, i] - mean / (luma + f32(30))
    for i in range(CELL_COUNT):
        features[RELATIVE_HIGH_FREQUENCY, i] = _compare(cells[HIGH_FREQUENCY, i], high_frequency, 1)
        features[RELATIVE_GRADIENT, i] = _compare(cells[GRADIENT, i], gradient, 1)
    for i in range(CELL_COUNT):
        features[GRADIENT_TO_LUMA, i] = _compare(cells[GRADIENT, i], f32(0.05) * cells[LUMA, i] + f32(1), 1)
        features[GRADIENT_TO_HIGH_FREQUENCY, i] = _compare(cells[GRADIENT, i], cells[HIGH_FREQUENCY, i], 1)
    for i in range(CELL_COUNT):
        features[CONTRAST_TO_LUMA, i] = _compare(cells[CONTRAST, i], f32(0.02) * cells[LUMA, i] + f32(1), 1)


@inline
def compute_frame_mean(cells: np.ndarray, statistic: int) -> float:
    summed, weight = f32(0), f32(1e-6)
    for i in range(CELL_COUNT):
        summed, weight = summed + cells[WEIGHT, i] * cells[statistic, i], weight + cells[WEIGHT, i]
    return summed / weight


@inline
def compute_cell_distance(projection: ProjectionTable, i: int, gravity: Vector) -> float:
    """Return the approximate distance of cell `i` from the horizon, in working pixels, positive on the ground."""
    stride = RAY_STEPS // GRID_SIDE
    row, column = i // GRID_SIDE * stride + stride // 2, i % GRID_SIDE * stride + stride // 2
    ray = projection.rays[row, column, 0], projection.rays[row, column, 1], projection.rays[row, column, 2]
    return dot(ray, gravity) / projection.radians_per_working_pixel


@inline
def _compare_neighbours(cells: np.ndarray) -> None:
    """Fill SMOOTHNESS, EDGE_STRENGTH and CONTRAST. The last is a second difference, which ignores smooth gradients."""
    luma, weights, contrast = cells[LUMA], cells[WEIGHT], cells[CONTRAST]
    for i in range(CELL_COUNT):
        contrast[i] = 0
        cells[SMOOTHNESS, i] = f32(30) / (f32(1) + cells[GRADIENT, i] / (f32(0.02) * luma[i] + f32(0.5)))
    for i in range(CELL_COUNT):
        energy = cells[ORIENTATION_COS2, i] ** 2 + cells[ORIENTATION_SIN2, i] ** 2
        cells[EDGE_STRENGTH, i] = f32(30) * energy / (energy + (f32(0.05) * luma[i] + f32(3)) ** 2)
    for step in (1, GRID_SIDE):
        for i in range(step, CELL_COUNT - step):
            before, middle, after = np.uint64(i - step), np.uint64(i), np.uint64(i + step)
            inside = f32((step == GRID_SIDE) | ((i - 1) % GRID_SIDE < GRID_SIDE - 2))
            curvature = abs(luma[middle] - f32(0.5) * (luma[before] + luma[after]))
            contrast[middle] += inside * weights[before] * weights[after] * curvature


@inline
def _compare(value: float, reference: float, floor: float) -> float:
    """A bounded approximation of half the log of `value` / `reference`."""
    return (value - reference) / (value + reference + f32(floor))


@inline
def _load_plane(planes: np.ndarray, plane_index: int, index: int) -> Any:
    return load(planes, plane_index * plane.PLANE_SIZE + index, _LANE_COUNT)


@inline
def _compute_gradient(planes: np.ndarray, plane_index: int, index: int) -> tuple[Any, Any]:
    current = _load_plane(planes, plane_index, index)
    return _load_plane(planes, plane_index, index + 1) - current, _load_plane(
        planes, plane_index, index + SIDE
    ) - current


@inline
def _sum_by_cell(sums: np.ndarray, start: int) -> Any:
    a, b, c, d = gather_columns(sums, start, _CELL_OFFSETS, 0, _LANE_COUNT)
    return (reinterpret(a, np.float32) + reinterpret(b, np.float32)) + (
        reinterpret(c, np.float32) + reinterpret(d, np.float32)
    )
