"""The motion model: the camera rotates, and translates over a plane whose normal is gravity.

Its six parameters, for one frame interval and in the second frame's optical axes, are the rotation vector in radians
and the translation as a fraction of the height above the plane. The sky is at infinity.
"""

import math

import numpy as np

from mlda_engine.runtime.jit import inline, kernel
from mlda_engine.runtime.simd import extract_lane, load, splat, store
from mlda_engine.sphere import combine_linearly, cross, dot, normalize_vector
from mlda_engine.types import Vector
from tracker.horizon.projection import ProjectionTable, unproject_pixel
from tracker.horizon.rotation import Matrix, build_scene_rotation, get_vector, transform_vector

PARAMETER_COUNT = 6
# Columns of `matches`: a point in both frames, in working coordinates, and a 2 x 2 matrix that whitens its error.
X0, Y0, X1, Y1, WHITENING = range(5)
MATCH_SIZE, RAY_SIZE = 8, 12

# The sigma of a point's inverse distance, in units of 1 / height: hills, trees and buildings leave the plane.
RELATIVE_RELIEF, ABSOLUTE_RELIEF = 0.2, 0.02
CAUCHY_SCALE = 2.0  # in sigmas
MIN_SCALE = 0.6  # of the residuals, in the matches' own sigmas
FIXED_MARGIN = 1.0  # χ² by which no shift must explain a match better than the model, for it to lose weight
MIN_FIXED_WEIGHT = 0.1  # a patch without a shift may also be distant scenery, which must still correct a false rotation
MOVING_SIGMAS, MIN_MOVING_FRACTION = 3.0, 0.2
INLIER_SIGMAS, MAX_INLIER_SCALE = 4.0, 2.0

_ROW_SIZE = 8  # of the linearized system: six derivatives, the residual and padding


@inline
def linearize_lens(projection: ProjectionTable, x: float, y: float) -> Matrix:
    """The ray through the working coordinates (x, y), and its derivatives along x and along y."""
    ray = unproject_pixel(projection, x, y)
    return (
        ray,
        combine_linearly(1.0, unproject_pixel(projection, x + 1, y), -1.0, ray),
        combine_linearly(1.0, unproject_pixel(projection, x, y + 1), -1.0, ray),
    )


@inline
def invert_derivatives(along_x: Vector, along_y: Vector) -> tuple[Vector, Vector]:
    """The gradients of x and of y with respect to the ray: the pseudo-inverse of `linearize_lens`'s derivatives."""
    xx, xy, yy = dot(along_x, along_x), dot(along_x, along_y), dot(along_y, along_y)
    scale = 1 / (xx * yy - xy * xy + 1e-30)
    return (
        combine_linearly(yy * scale, along_x, -xy * scale, along_y),
        combine_linearly(xx * scale, along_y, -xy * scale, along_x),
    )


@inline
def predict_ray(rotation: Matrix, translation: Vector, gravity: Vector, ray: Vector) -> Vector:
    """Where the first frame's `ray` is in the second, not normalized. `gravity` is in the first frame's axes."""
    return combine_linearly(1.0, transform_vector(rotation, ray), -max(dot(gravity, ray), 0.0), translation)


@kernel
def lift_matches(projection: ProjectionTable, matches: np.ndarray, count: int, zoom: float, rays: np.ndarray) -> None:
    """Fill `rays` (count, RAY_SIZE) with both rays of each match, and the two rows that whiten an error in the second.

    `zoom` multiplies the focal length.
    """
    centre = (projection.rays.shape[0] - 1.0) * (1 - 1 / zoom)
    for i in range(count):
        first = unproject_pixel(projection, centre + matches[i, X0] / zoom, centre + matches[i, Y0] / zoom)
        second, along_x, along_y = linearize_lens(
            projection, centre + matches[i, X1] / zoom, centre + matches[i, Y1] / zoom
        )
        to_x, to_y = invert_derivatives(along_x, along_y)
        for k in range(3):
            rays[i, k], rays[i, 3 + k] = first[k], second[k]
            rays[i, 6 + k] = zoom * (matches[i, WHITENING] * to_x[k] + matches[i, WHITENING + 1] * to_y[k])
            rays[i, 9 + k] = zoom * (matches[i, WHITENING + 2] * to_x[k] + matches[i, WHITENING + 3] * to_y[k])


@kernel
def fit_motion(
    rays: np.ndarray,
    count: int,
    gravity: Vector,
    prior: np.ndarray,
    iteration_count: int,
    parameters: np.ndarray,
    covariance: np.ndarray,
) -> tuple[int, float, float, int]:
    """Refine `parameters` (6,) by reweighted Gauss-Newton steps on `lift_matches`'s rays, and fill `covariance` (6, 6).

    `prior` (2, 6) has the parameters' prior means and precisions. `gravity` is in the first frame's axes.
    Returns, from before the last step, the inlier count, the χ² of the flow against none and the Cauchy cost;
    then the count of matches that clearly have a shift.
    """
    rows, normal = np.zeros((count, 2, _ROW_SIZE)), np.empty((PARAMETER_COUNT, _ROW_SIZE))
    inlier_count, significance, cost = 0, 0.0, 0.0
    squared_shifts, moving_count = np.empty(count), 0
    for i in range(count):
        squared_shifts[i] = _compute_squared_shift(rays, i)
        moving_count += squared_shifts[i] > MOVING_SIGMAS**2
    is_moving = moving_count > MIN_MOVING_FRACTION * count  # otherwise the camera has stopped, or the video is frozen
    for _ in range(iteration_count):
        rotation, translation = build_scene_rotation(get_vector(parameters, 0)), get_vector(parameters, 3)
        root_sum = 0.0
        for i in range(count):
            root_sum += math.sqrt(math.sqrt(_linearize_match(rays, i, rotation, translation, gravity, rows)))
        scale = max((root_sum / max(count, 1)) ** 2, MIN_SCALE)
        inlier_limit = INLIER_SIGMAS * min(max(scale, 1.0), MAX_INLIER_SCALE)
        inlier_count, significance, cost, product = 0, 0.0, 0.0, 1.0
        for j in range(PARAMETER_COUNT):
            store(normal, j * _ROW_SIZE, splat(0.0, _ROW_SIZE))
        for i in range(count):
            squared = rows[i, 0, 6] ** 2 + rows[i, 1, 6] ** 2
            inlier_count += squared < inlier_limit**2
            product *= 1 + squared / CAUCHY_SCALE**2
            if product > 1e100:
                cost, product = cost + math.log(product), 1.0
            weight = 1 / (scale * scale + squared / CAUCHY_SCALE**2)
            # The likelihood ratio against a patch that is fixed to the camera, such as text that is not yet masked.
            margin = squared - squared_shifts[i] - FIXED_MARGIN
            if margin > 0 and is_moving:
                weight *= max(math.exp(-margin / 2), MIN_FIXED_WEIGHT)
            first, second = load(rows, 2 * i * _ROW_SIZE, _ROW_SIZE), load(rows, (2 * i + 1) * _ROW_SIZE, _ROW_SIZE)
            for j in range(PARAMETER_COUNT):
                term = first * (weight * extract_lane(first, j)) + second * (weight * extract_lane(second, j))
                store(normal, j * _ROW_SIZE, load(normal, j * _ROW_SIZE, _ROW_SIZE) + term)
        cost += math.log(product)
        for j in range(PARAMETER_COUNT):
            for k in range(PARAMETER_COUNT):
                significance += parameters[j] * normal[j, k] * parameters[k]
            significance += 2 * parameters[j] * normal[j, 6]  # a flow that only the prior claims counts against it
            normal[j, j] += prior[1, j]
            normal[j, 6] += prior[1, j] * (prior[0, j] - parameters[j])
            for k in range(PARAMETER_COUNT):
                covariance[j, k] = normal[j, k]
        _invert_in_place(covariance)
        for j in range(PARAMETER_COUNT):
            for k in range(PARAMETER_COUNT):
                parameters[j] += covariance[j, k] * normal[k, 6]
    return inlier_count, significance, cost, moving_count


def compute_relief_cost(rays: np.ndarray, gravity: Vector, translation: np.ndarray | Vector) -> float:
    """The log determinant that `fit_motion`'s cost omits. Without it, a model that overstates the translation wins.

    The Cauchy cost is a third of the negative log likelihood of Student's t with four degrees of freedom.
    """
    relief = RELATIVE_RELIEF * np.maximum(rays[:, :3] @ gravity, 0) + ABSOLUTE_RELIEF
    return np.log1p(relief**2 * np.square(rays[:, 6:].reshape(-1, 2, 3) @ translation).sum(axis=1)).sum() / 6


@inline
def _linearize_match(
    rays: np.ndarray, i: int, rotation: Matrix, translation: Vector, gravity: Vector, rows: np.ndarray
) -> float:
    """Fill rows[i] (2, 8) with the whitened derivatives and residual of match i. Returns the squared residual."""
    first, second = (rays[i, 0], rays[i, 1], rays[i, 2]), (rays[i, 3], rays[i, 4], rays[i, 5])
    a, b = (rays[i, 6], rays[i, 7], rays[i, 8]), (rays[i, 9], rays[i, 10], rays[i, 11])
    inverse_distance = max(dot(gravity, first), 0.0)
    predicted = normalize_vector(predict_ray(rotation, translation, gravity, first))
    # An error in the distance moves the point along the translation's flow: whiten by (I + u uᵀ)^(-1/2).
    relief = RELATIVE_RELIEF * inverse_distance + ABSOLUTE_RELIEF
    u, v = relief * dot(a, translation), relief * dot(b, translation)
    root = math.sqrt(1 + u * u + v * v)
    excess = combine_linearly(u / (root * (root + 1)), a, v / (root * (root + 1)), b)
    error = combine_linearly(1.0, second, -1.0, predicted)
    for k in range(2):
        row = combine_linearly(1.0, b, -v, excess) if k else combine_linearly(1.0, a, -u, excess)
        rows[i, k, 0], rows[i, k, 1], rows[i, k, 2] = cross(row, predicted)
        rows[i, k, 3], rows[i, k, 4], rows[i, k, 5] = combine_linearly(-inverse_distance, row, 0.0, row)
        rows[i, k, 6] = dot(row, error)
    return rows[i, 0, 6] ** 2 + rows[i, 1, 6] ** 2


@inline
def _compute_squared_shift(rays: np.ndarray, i: int) -> float:
    """The χ² of match i against no shift."""
    shift = combine_linearly(1.0, get_vector(rays[i], 3), -1.0, get_vector(rays[i], 0))
    return dot(get_vector(rays[i], 6), shift) ** 2 + dot(get_vector(rays[i], 9), shift) ** 2


@inline
def _invert_in_place(matrix: np.ndarray) -> None:
    """Gauss-Jordan elimination of a positive definite (6, 6) matrix."""
    for pivot in range(PARAMETER_COUNT):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for k in range(PARAMETER_COUNT):
            matrix[pivot, k] *= scale
        for j in range(PARAMETER_COUNT):
            if j != pivot:
                factor, matrix[j, pivot] = matrix[j, pivot], 0.0
                for k in range(PARAMETER_COUNT):
                    matrix[j, k] -= factor * matrix[pivot, k]
