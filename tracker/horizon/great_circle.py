"""Projection and fitting of great circles. A horizon is the great circle whose plane normal is gravity."""

from typing import Any

import numpy as np

from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import load
from mlda_engine.sphere import combine_linearly, cross, fit_plane_normal, normalize_vector
from mlda_engine.types import Vector
from tracker.horizon.projection import LANE_COUNT, SIDE, ProjectionTable, project_rays, unproject_pixel

SAMPLE_COUNT = LANE_COUNT
MIN_ARC_LENGTH_WPX = 12.0

# Rows of `sample_points`: the position and the normal (one working pixel toward the ground), both in working
# coordinates, and the weight in a fit.
X, Y, NORMAL_X, NORMAL_Y, WEIGHT = range(5)

_FRACTIONS = np.linspace(0, 1, SAMPLE_COUNT, dtype=np.float32)


@kernel
def allocate_sample_points() -> np.ndarray:
    return np.zeros((5, SAMPLE_COUNT), np.float32)


@kernel
def sample_great_circle(projection: ProjectionTable, gravity: Vector, sample_points: np.ndarray) -> float:
    """Fill `sample_points` (5, SAMPLE_COUNT) along the visible arc of the great circle normal to `gravity`.

    The sky is on the left. Returns the arc length in working pixels, or 0 if it is below MIN_ARC_LENGTH_WPX.
    """
    centre_ray = normalize_vector(combine_linearly(1.0, (0.0, 0.0, 1.0), -gravity[2], gravity))
    if not centre_ray[2] > 1e-3:
        centre_ray = (1.0, 0.0, 0.0)  # the optical axis is vertical
    tangent = cross(gravity, centre_ray)
    points = np.empty((2, SAMPLE_COUNT), np.float32)
    _project_arc(projection, centre_ray, tangent, -projection.max_radius, projection.max_radius, points)
    first, last = _find_visible_span(points)
    if not first < last:
        return 0.0
    _project_arc(
        projection,
        centre_ray,
        tangent,
        projection.max_radius * (2 * first - 1),
        projection.max_radius * (2 * last - 1),
        points,
    )
    length = f32(0)
    for i in range(SAMPLE_COUNT):
        previous, following = max(i - 1, 0), min(i + 1, SAMPLE_COUNT - 1)
        dx = (points[0, following] - points[0, previous]) * f32(projection.working_pixel_y)
        dy = (points[1, following] - points[1, previous]) * f32(projection.working_pixel_x)
        step = np.sqrt(dx * dx + dy * dy) + f32(1e-9)  # in working pixels: the two scales multiply to 1
        sample_points[X, i], sample_points[Y, i], sample_points[WEIGHT, i] = points[0, i], points[1, i], step < SIDE
        sample_points[NORMAL_X, i], sample_points[NORMAL_Y, i] = (
            -dy / step * f32(projection.working_pixel_x),
            dx / step * f32(projection.working_pixel_y),
        )
        length += sample_points[WEIGHT, i] * step / 2
    return length if length >= MIN_ARC_LENGTH_WPX else 0.0


@kernel
def fit_circle(
    projection: ProjectionTable, sample_points: np.ndarray, offsets: np.ndarray, gravity: Vector, dip: float
) -> Vector:
    """Least-squares plane normal of the circle `dip` radians below level, from the initial estimate `gravity`.

    Each sample point is first moved along its normal by `offsets` (SAMPLE_COUNT,), in working pixels.
    """
    row0 = row1 = row2 = (0.0, 0.0, 0.0)
    for i in range(SAMPLE_COUNT):
        if not sample_points[WEIGHT, i]:
            continue
        x, y = (
            sample_points[X, i] + offsets[i] * sample_points[NORMAL_X, i],
            sample_points[Y, i] + offsets[i] * sample_points[NORMAL_Y, i],
        )
        ray, weight = combine_linearly(1.0, unproject_pixel(projection, x, y), -dip, gravity), sample_points[WEIGHT, i]
        row0 = combine_linearly(1.0, row0, weight * ray[0], ray)
        row1 = combine_linearly(1.0, row1, weight * ray[1], ray)
        row2 = combine_linearly(1.0, row2, weight * ray[2], ray)
    return fit_plane_normal(row0, row1, row2, fit_plane_normal(row0, row1, row2, gravity))


@inline
def offset_sample_points(sample_points: np.ndarray, normal_offset: float, tangent_offset: float) -> tuple[Any, Any]:
    """SIMD vectors of x and y: every sample point, moved toward the ground and along the arc, in working pixels."""
    x, y = load(sample_points, X * SAMPLE_COUNT, SAMPLE_COUNT), load(sample_points, Y * SAMPLE_COUNT, SAMPLE_COUNT)
    dx, dy = (
        load(sample_points, NORMAL_X * SAMPLE_COUNT, SAMPLE_COUNT),
        load(sample_points, NORMAL_Y * SAMPLE_COUNT, SAMPLE_COUNT),
    )
    return x + dx * normal_offset + dy * tangent_offset, y + dy * normal_offset - dx * tangent_offset


@inline
def _project_arc(
    projection: ProjectionTable, centre_ray: Vector, tangent: Vector, first: float, last: float, points: np.ndarray
) -> None:
    """Fill `points` (2, SAMPLE_COUNT), evenly spaced in tan(angle from `centre_ray` / 2) from `first` to `last`."""
    t = load(_FRACTIONS, 0, SAMPLE_COUNT) * (last - first) + first
    cosine, sine = (t * t - 1) / (t * t + 1) * -1, t * 2 / (t * t + 1)
    x, y = cosine * centre_ray[0] + sine * tangent[0], cosine * centre_ray[1] + sine * tangent[1]
    project_rays(projection, x, y, cosine * centre_ray[2] + sine * tangent[2], points)


@inline
def _find_visible_span(points: np.ndarray) -> tuple[float, float]:
    """The fractions of the polyline `points` at which it first enters the frame and last leaves it."""
    first, last = SAMPLE_COUNT, -1
    for i in range(SAMPLE_COUNT):
        if 0 <= points[0, i] <= SIDE and 0 <= points[1, i] <= SIDE:
            first, last = min(first, i), i
    if first > last:
        return 0.0, 0.0
    start, end = (
        first - _compute_inside_fraction(points, first, first - 1),
        last + _compute_inside_fraction(points, last, last + 1),
    )
    return start / (SAMPLE_COUNT - 1), end / (SAMPLE_COUNT - 1)


@inline
def _compute_inside_fraction(points: np.ndarray, inside: int, outside: int) -> float:
    fraction = 1.0 if 0 <= outside < SAMPLE_COUNT else 0.0
    for axis in range(2 if fraction else 0):
        start, end = points[axis, inside], points[axis, outside]
        if not 0 <= end <= SIDE:
            fraction = min(fraction, ((SIDE if end > SIDE else 0) - start) / (end - start))
    return fraction
