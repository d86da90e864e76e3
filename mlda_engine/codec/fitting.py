"""Least-squares fit of an anti-aliased wedgelet to a square, with a sub-pixel line."""

import math
from typing import Any, NamedTuple

import numpy as np

from mlda_engine.codec.leaves import TILE_SIDE, UNIT, Line, Square, get_channel
from mlda_engine.runtime.jit import inline, kernel
from mlda_engine.runtime.simd import convert, extract_lane, load, reduce_sum, splat

LANE_COUNT = 4
LANE_INDICES = np.arange(float(LANE_COUNT))
MAX_DENSE_SIDE = 8  # up to this side, reading every pixel is faster than locating the ramp
MAX_ITERATION_COUNT = 120
MIN_STEP_ENERGY = 0.02  # step^2 x side, in pixels^3, at which the refinement of any line ends

type Triple = tuple[float, float, float]
type Endpoints = tuple[float, float, float, float]  # x0, y0, x1, y1 in pixels from the tile's corner


class SquareMoments(NamedTuple):
    """Sums over a square of 1, the pixel p, and |p|^2."""

    area: float
    colour: Triple
    energy: float


class CoverageMoments(NamedTuple):
    """Sums over a square of c, c^2 and c p, where c is the fraction of a pixel on the line's left."""

    area: float
    squared: float
    colour: Triple


def disable_reference_counting[Function](function: Function) -> Function:
    """Decorate a kernel that allocates no array: it and its callees skip reference counting, halving encode time."""
    function.targetoptions["_nrt"] = False  # type: ignore[attr-defined]
    return function


def extract_tile(image: np.ndarray, x: int, y: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the BGR planes (3, h, w + LANE_COUNT) of the tile at (`x`, `y`), and their summed-area table."""
    pixels = image[y : y + TILE_SIDE, x : x + TILE_SIDE]
    planes = np.zeros((3, pixels.shape[0], pixels.shape[1] + LANE_COUNT), np.uint8)  # padded for vector loads
    planes[..., :-LANE_COUNT] = pixels.transpose(2, 0, 1)
    return planes, _build_summed_area_table(planes)


@kernel
def _build_summed_area_table(planes: np.ndarray) -> np.ndarray:
    """Return the (h + 1, w + 1, 4) summed-area table of blue, green, red and the squared norm."""
    height, width = planes.shape[1], planes.shape[2] - LANE_COUNT
    table = np.empty((height + 1, width + 1, 4))
    table[0], table[:, 0] = 0, 0
    for y in range(height):
        blue = green = red = energy = 0.0
        for x in range(width):
            b, g, r = float(planes[0, y, x]), float(planes[1, y, x]), float(planes[2, y, x])
            blue, green, red, energy = blue + b, green + g, red + r, energy + b * b + g * g + r * r
            for index, value in enumerate((blue, green, red, energy)):
                table[y + 1, x + 1, index] = table[y, x + 1, index] + value
    return table


@inline
def _get_bounds(table: np.ndarray, square: Square) -> tuple[int, int, int, int]:
    x, y = square.x % TILE_SIDE, square.y % TILE_SIDE
    return x, y, min(x + square.side, table.shape[1] - 1), min(y + square.side, table.shape[0] - 1)


@inline
def _sum_rectangle(table: np.ndarray, x0: int, y0: int, x1: int, y1: int) -> Any:
    """Return the SIMD vector of the table's four sums over a rectangle."""
    top, bottom = 4 * y0 * table.shape[1], 4 * y1 * table.shape[1]
    right = load(table, bottom + 4 * x1, 4) - load(table, top + 4 * x1, 4)
    return right - load(table, bottom + 4 * x0, 4) + load(table, top + 4 * x0, 4)


@inline
def compute_square_moments(table: np.ndarray, square: Square) -> SquareMoments:
    x0, y0, x1, y1 = _get_bounds(table, square)
    sums = _sum_rectangle(table, x0, y0, x1, y1)
    colour = extract_lane(sums, 0), extract_lane(sums, 1), extract_lane(sums, 2)
    return SquareMoments(area=float((x1 - x0) * (y1 - y0)), colour=colour, energy=extract_lane(sums, 3))


@inline
def to_tile_endpoints(line: Line, square: Square) -> Endpoints:
    x, y = square.x - square.x % TILE_SIDE, square.y - square.y % TILE_SIDE
    return line.x0 / UNIT - x, line.y0 / UNIT - y, line.x1 / UNIT - x, line.y1 / UNIT - y


@kernel
def compute_coverage_moments(
    planes: np.ndarray, table: np.ndarray, square: Square, endpoints: Endpoints, edge_ramp_width: int
) -> CoverageMoments:
    """Return the moments of the line's left side. `endpoints` are in pixels, `edge_ramp_width` in 1/16 pixel.

    In a square larger than MAX_DENSE_SIDE, only the pixels on the ramp are read; the rest come from `table`.
    """
    x0, y0, x1, y1 = _get_bounds(table, square)
    dx, dy = endpoints[2] - endpoints[0], endpoints[3] - endpoints[1]
    scale = UNIT / (edge_ramp_width * math.sqrt(dx * dx + dy * dy) + 1e-9)
    slope_x, slope_y = dy * scale if abs(dy) > 1e-9 else 1e-12, -dx * scale
    lanes, plane_size = load(LANE_INDICES, 0, LANE_COUNT), planes.shape[1] * planes.shape[2]
    area = squared = blue = green = red = splat(0.0, LANE_COUNT)
    covered_count, covered_sums = 0, splat(0.0, 4)
    for y in range(y0, y1):
        alpha_at_origin = 0.5 + slope_x * (0.5 - endpoints[0]) + slope_y * (y + 0.5 - endpoints[1])
        x, stop = x0, x1
        if square.side > MAX_DENSE_SIDE:
            zero_crossing, unit_crossing = -alpha_at_origin / slope_x, (1 - alpha_at_origin) / slope_x
            x = math.ceil(min(max(min(zero_crossing, unit_crossing), x0), x1))
            stop = math.ceil(min(max(max(zero_crossing, unit_crossing), x0), x1))
            covered_start, covered_stop = (stop, x1) if slope_x > 0 else (x0, x)
            covered_count += covered_stop - covered_start
            covered_sums += _sum_rectangle(table, covered_start, y, covered_stop, y + 1)
        while x < stop:
            max_alpha = min(splat(float(stop - x), LANE_COUNT) - lanes, 1.0)  # at most 0 from `stop` on
            alpha = max(min((lanes + x) * slope_x + alpha_at_origin, max_alpha), 0.0)
            offset = y * planes.shape[2] + x
            area, squared = area + alpha, squared + alpha * alpha
            blue += alpha * convert(load(planes, offset, LANE_COUNT), np.float64)
            green += alpha * convert(load(planes, offset + plane_size, LANE_COUNT), np.float64)
            red += alpha * convert(load(planes, offset + 2 * plane_size, LANE_COUNT), np.float64)
            x += LANE_COUNT
    colour = (
        reduce_sum(blue) + extract_lane(covered_sums, 0),
        reduce_sum(green) + extract_lane(covered_sums, 1),
        reduce_sum(red) + extract_lane(covered_sums, 2),
    )
    return CoverageMoments(reduce_sum(area) + covered_count, reduce_sum(squared) + covered_count, colour)


@inline
def compute_squared_error(moments: SquareMoments, coverage: CoverageMoments, left: int, right: int) -> float:
    """Return the sum of |p - right - c (left - right)|^2."""
    error = moments.energy
    for index in range(3):
        base = get_channel(right, index)
        contrast = get_channel(left, index) - base
        error += base * (moments.area * base - 2 * moments.colour[index])
        error += contrast * (contrast * coverage.squared - 2 * (coverage.colour[index] - base * coverage.area))
    return error


@inline
def compute_flat_error(moments: SquareMoments) -> float:
    blue, green, red = moments.colour
    return moments.energy - (blue * blue + green * green + red * red) / moments.area


@inline
def fit_colour_contrast(moments: SquareMoments, coverage: CoverageMoments) -> tuple[Triple, float]:
    """Return the least-squares left minus right colour, and the reduction in squared error from a flat leaf."""
    mean = coverage.area / moments.area
    variance = coverage.squared - coverage.area * mean + 1e-3
    blue, green = coverage.colour[0] - mean * moments.colour[0], coverage.colour[1] - mean * moments.colour[1]
    red = coverage.colour[2] - mean * moments.colour[2]
    return (blue / variance, green / variance, red / variance), (blue * blue + green * green + red * red) / variance


@inline
def compute_mean_colour(moments: SquareMoments) -> Triple:
    return moments.colour[0] / moments.area, moments.colour[1] / moments.area, moments.colour[2] / moments.area


@inline
def fit_side_colours(moments: SquareMoments, coverage: CoverageMoments) -> tuple[Triple, Triple]:
    """Return the least-squares left and right BGR colours, clamped to 0..255."""
    mean, contrast = compute_mean_colour(moments), fit_colour_contrast(moments, coverage)[0]
    left_fraction = coverage.area / moments.area
    return _extrapolate_colour(mean, contrast, 1 - left_fraction), _extrapolate_colour(mean, contrast, -left_fraction)


@inline
def _extrapolate_colour(base: Triple, contrast: Triple, alpha: float) -> Triple:
    blue, green, red = base[0] + alpha * contrast[0], base[1] + alpha * contrast[1], base[2] + alpha * contrast[2]
    return min(max(blue, 0.0), 255.0), min(max(green, 0.0), 255.0), min(max(red, 0.0), 255.0)


@inline
def round_half_up(value: float) -> int:
    return math.floor(value + 0.5)


@disable_reference_counting
@kernel
def fit_line(
    planes: np.ndarray, table: np.ndarray, square: Square, initial_lines: np.ndarray, ramp_width: int
) -> tuple[Endpoints, float]:
    """Return the best line, in pixels, and its reduction in squared error from a flat leaf.

    The best of `initial_lines` (n, 4), given in a unit square, is refined by a pattern search over offset and rotation.
    """
    moments = compute_square_moments(table, square)
    x, y, side = square.x % TILE_SIDE, square.y % TILE_SIDE, square.side
    best, max_reduction = (0.0, 0.0, 0.0, 0.0), -1.0
    for line in initial_lines:
        endpoints = x + side * line[0], y + side * line[1], x + side * line[2], y + side * line[3]
        coverage = compute_coverage_moments(planes, table, square, endpoints, ramp_width)
        reduction = fit_colour_contrast(moments, coverage)[1]
        if reduction > max_reduction:
            best, max_reduction = endpoints, reduction
    length = math.hypot(best[2] - best[0], best[3] - best[1])
    normal_x, normal_y = (best[1] - best[3]) / length, (best[2] - best[0]) / length
    step, move, failure_count = side / 8, 0, 0
    for _ in range(MAX_ITERATION_COUNT):
        if step * step * side < MIN_STEP_ENERGY:
            break
        start, end = ((step, step), (-step, -step), (step, -step), (-step, step))[move]
        endpoints = (
            best[0] + start * normal_x,
            best[1] + start * normal_y,
            best[2] + end * normal_x,
            best[3] + end * normal_y,
        )
        coverage = compute_coverage_moments(planes, table, square, endpoints, ramp_width)
        reduction = fit_colour_contrast(moments, coverage)[1]
        if reduction > max_reduction:
            best, max_reduction, failure_count = endpoints, reduction, 0
            continue
        move, failure_count = (move + 1) % 4, failure_count + 1
        if failure_count == 4:
            step, failure_count = step / 2, 0
    return best, max_reduction
