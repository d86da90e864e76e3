"""Lucas-Kanade matching of a grid of patches between two image pyramids, starting from the motion model's prediction.

A pyramid is (2, PYRAMID_ROWS, SIDE): the luma and the weight of each level, one level below another.
"""

import math
from typing import Any

import cv2
import numpy as np

from mlda_engine.runtime.jit import f32, get_python_function, inline, kernel
from mlda_engine.runtime.simd import load, make_shuffle, reduce_sum, splat, store
from mlda_engine.sphere import normalize_vector
from mlda_engine.types import Vector
from tracker.horizon.motion.model import WHITENING, X0, X1, Y0, Y1, predict_ray
from tracker.horizon.projection import LANE_COUNT, RAY_STEPS, SIDE, ProjectionTable, project_rays
from tracker.horizon.rotation import build_scene_rotation

LEVEL_COUNT = 3
PYRAMID_ROWS = 2 * SIDE
GRID_SIDES = (10, 6, 4)  # patches along each side, by level
MAX_MATCH_COUNT = GRID_SIDES[0] ** 2
PATCH = 8  # pixels a side
AREA = PATCH * PATCH
MIN_WEIGHT = 24  # unmasked pixels in a patch
MIN_GRADIENT = 0.25  # RMS grey levels per pixel
MAX_ITERATIONS, CONVERGED_STEP = 5, 0.08  # pixels
MAX_RESIDUAL_SHIFT = 1.0  # a match's residual may be as large as that of a shift by this many pixels
NOISE_GAIN = 6.0  # smoothing correlates the residuals of about this many pixels
MIN_SIGMA = 0.03  # pixels; aliasing and the patch's deformation

_BASELINE = 2  # pixels over which a patch's deformation is predicted
_VALUE, _DX, _DY, _WEIGHT = (AREA * index for index in range(4))  # patches in the scratch buffer
_OFFSETS = np.arange(PATCH, dtype=np.float32) - (PATCH - 1) / 2
_PAIR_WIDTH = 2 * PATCH
_even, _odd = make_shuffle(range(0, _PAIR_WIDTH, 2)), make_shuffle(range(1, _PAIR_WIDTH, 2))


@inline
def get_first_row(level: int) -> int:
    return PYRAMID_ROWS - (PYRAMID_ROWS >> level)


@kernel
def build_pyramid(luma: np.ndarray, weight: np.ndarray, pyramid: np.ndarray) -> None:
    for y in range(SIDE):
        for x in range(SIDE):
            pyramid[0, y, x] = luma[y, x]
        for x in range(SIDE):
            pyramid[1, y, x] = weight[y, x]
    for level in range(1, LEVEL_COUNT):
        for y in range(SIDE >> level):
            source, row = get_first_row(level - 1) + 2 * y, get_first_row(level) + y
            for x in range(0, SIDE >> level, PATCH):
                start = source * SIDE + 2 * x
                pair = load(pyramid, start, _PAIR_WIDTH) + load(pyramid, start + SIDE, _PAIR_WIDTH)
                store(pyramid, row * SIDE + x, (_even(pair) + _odd(pair)) * 0.25)
                start += PYRAMID_ROWS * SIDE
                pair = min(load(pyramid, start, _PAIR_WIDTH), load(pyramid, start + SIDE, _PAIR_WIDTH))
                store(pyramid, (PYRAMID_ROWS + row) * SIDE + x, min(_even(pair), _odd(pair)))


def build_patch_rays(projection: ProjectionTable, level: int) -> np.ndarray:
    """Return (3, n) rays: through each patch's centre, then _BASELINE to its right and below it. n is padded."""
    corners = np.array([get_python_function(_get_corner)(level, index) for index in range(GRID_SIDES[level] ** 2)])
    points = ((corners[:, None] + PATCH // 2 + _BASELINE * np.eye(3, 2, -1)) * (1 << level)).reshape(-1, 2)
    x, y = np.pad(points * (RAY_STEPS / SIDE), ((0, -len(points) % LANE_COUNT), (0, 0))).T.astype(np.float32, order="C")
    rays = cv2.remap(projection.rays, x[None], y[None], cv2.INTER_LINEAR)[0, :, :3].T
    return np.ascontiguousarray(rays / np.maximum(np.linalg.norm(rays, axis=0), 1e-9))


@kernel
def match_patches(
    projection: ProjectionTable,
    patch_rays: np.ndarray,
    previous: np.ndarray,
    current: np.ndarray,
    level: int,
    parameters: tuple[Vector, Vector],
    gravity: Vector,
    matches: np.ndarray,
) -> tuple[int, int]:
    """Fill rows of `matches` (MAX_MATCH_COUNT, MATCH_SIZE). Returns their count, and that of the textured patches.

    `patch_rays` come from `build_patch_rays`, and `parameters` are the predicted rotation and translation.
    """
    predicted = _predict_points(projection, patch_rays, parameters, gravity)
    scratch, scale = np.empty(4 * AREA, np.float32), float(1 << level)
    count = textured_count = 0
    for index in range(GRID_SIDES[level] ** 2):
        left, top = _get_corner(level, index)
        x0, y0 = (left + PATCH / 2) * scale, (top + PATCH / 2) * scale
        x1, y1, to_slope = predicted[0, 3 * index], predicted[1, 3 * index], 1 / (_BASELINE * scale)
        deformation = (
            (predicted[0, 3 * index + 1] - x1) * to_slope - 1,
            (predicted[0, 3 * index + 2] - x1) * to_slope,
            (predicted[1, 3 * index + 1] - y1) * to_slope,
            (predicted[1, 3 * index + 2] - y1) * to_slope - 1,
        )
        x, y = x1 / scale - PATCH / 2, y1 / scale - PATCH / 2
        if not _is_inside(level, x, y):
            continue
        weight, xx, xy, yy = _read_template(previous, current, level, left, top, x, y, deformation, scratch)
        if weight < MIN_WEIGHT or xx + yy < weight * MIN_GRADIENT**2:
            continue
        textured_count += 1
        x, y, variance = _align_patch(current, level, x, y, weight, xx, xy, yy, scratch)
        if not variance * weight < (xx + yy) * MAX_RESIDUAL_SHIFT**2 / 2:
            continue
        matches[count, X0], matches[count, Y0] = x0, y0
        matches[count, X1], matches[count, Y1] = (x + PATCH / 2) * scale, (y + PATCH / 2) * scale

        # The structure tensor's eigenvectors, each over its sigma. Noise has gradients too, which locate nothing.
        radius = math.sqrt((xx - yy) ** 2 / 4 + xy * xy)
        dx, dy = (radius + (xx - yy) / 2 + 1e-9, xy) if xx > yy else (xy, radius + (yy - xx) / 2 + 1e-9)
        norm = scale * math.sqrt(dx * dx + dy * dy)
        for k in range(2):
            signal = max((xx + yy) / 2 + (1 - 2 * k) * radius - 0.3 * weight * variance, 1e-9)
            gain = 1 / (norm * math.sqrt(NOISE_GAIN * (variance + 0.02) / signal + MIN_SIGMA**2))
            matches[count, WHITENING + 2 * k], matches[count, WHITENING + 2 * k + 1] = gain * dx, gain * dy
            dx, dy = -dy, dx
        count += 1
    return count, textured_count


@inline
def _get_corner(level: int, index: int) -> tuple[int, int]:
    grid_side, span = GRID_SIDES[level], (SIDE >> level) - PATCH - 5
    return 2 + index % grid_side * span // (grid_side - 1), 2 + index // grid_side * span // (grid_side - 1)


@inline
def _predict_points(
    projection: ProjectionTable, rays: np.ndarray, parameters: tuple[Vector, Vector], gravity: Vector
) -> np.ndarray:
    """Return (2, n): the working coordinates to which the motion carries `rays` (3, n)."""
    rotation, predicted = build_scene_rotation(parameters[0]), np.empty((2, rays.shape[1]), np.float32)
    targets, points = np.empty((3, LANE_COUNT), np.float32), np.empty((2, LANE_COUNT), np.float32)
    for first in range(0, rays.shape[1], LANE_COUNT):
        for i in range(LANE_COUNT):
            ray = rays[0, np.uint64(first + i)], rays[1, np.uint64(first + i)], rays[2, np.uint64(first + i)]
            targets[0, i], targets[1, i], targets[2, i] = normalize_vector(
                predict_ray(rotation, parameters[1], gravity, ray)
            )
        x, y = load(targets, 0, LANE_COUNT), load(targets, LANE_COUNT, LANE_COUNT)
        project_rays(projection, x, y, load(targets, 2 * LANE_COUNT, LANE_COUNT), points)
        for axis in range(2):
            store(predicted, axis * rays.shape[1] + first, load(points, axis * LANE_COUNT, LANE_COUNT))
    return predicted


@inline
def _is_inside(level: int, x: float, y: float) -> bool:
    limit = (SIDE >> level) - PATCH - 1
    return 1 <= x < limit and 1 <= y < limit


@inline
def _read_template(
    previous: np.ndarray,
    current: np.ndarray,
    level: int,
    left: int,
    top: int,
    x: float,
    y: float,
    deformation: tuple[float, float, float, float],
    scratch: np.ndarray,
) -> tuple[float, float, float, float]:
    """Fill `scratch` with the patch at (left, top), as it should look at (x, y), and its gradients and weights.

    The gradients are weighted and have zero mean, so a change of brightness has no effect.
    Returns the sum of the weights, and the structure tensor (xx, xy, yy).
    """
    start = (get_first_row(level) + top) * SIDE + left
    target = (get_first_row(level) + int(y + 0.5)) * SIDE + int(x + 0.5)
    offsets = load(_OFFSETS, 0, PATCH)
    weights = sum_x = sum_y = xx = xy = yy = splat(f32(0), PATCH)
    smooth_above, slope_above = _filter_row(previous, start - SIDE)
    smooth, slope = _filter_row(previous, start)
    for row in range(PATCH):
        smooth_below, slope_below = _filter_row(previous, start + (row + 1) * SIDE)
        dx, dy = (slope_above + slope * 4 + slope_below) * (1 / 6), (smooth_below - smooth_above) * 0.5
        value = (smooth_above + smooth * 4 + smooth_below) * (1 / 6)
        value -= dx * (offsets * deformation[0] + _OFFSETS[row] * deformation[1])
        value -= dy * (offsets * deformation[2] + _OFFSETS[row] * deformation[3])
        offset = (PYRAMID_ROWS + row) * SIDE
        weight = load(previous, start + offset, PATCH) * load(current, target + offset, PATCH)
        dx, dy = dx * weight, dy * weight
        store(scratch, _VALUE + row * PATCH, value)
        store(scratch, _DX + row * PATCH, dx)
        store(scratch, _DY + row * PATCH, dy)
        store(scratch, _WEIGHT + row * PATCH, weight)
        weights, sum_x, sum_y = weights + weight, sum_x + dx, sum_y + dy
        xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
        smooth_above, slope_above, smooth, slope = smooth, slope, smooth_below, slope_below
    total = np.float64(reduce_sum(weights)) + 1e-9
    mean_x, mean_y = reduce_sum(sum_x) / total, reduce_sum(sum_y) / total
    store(scratch, _DX, load(scratch, _DX, AREA) - load(scratch, _WEIGHT, AREA) * mean_x)
    store(scratch, _DY, load(scratch, _DY, AREA) - load(scratch, _WEIGHT, AREA) * mean_y)
    return (
        total,
        reduce_sum(xx) - total * mean_x * mean_x,
        reduce_sum(xy) - total * mean_x * mean_y,
        reduce_sum(yy) - total * mean_y * mean_y,
    )


@inline
def _filter_row(image: np.ndarray, start: int) -> tuple[Any, Any]:
    """The cubic B-spline's value and slope at PATCH pixel centres."""
    left, right = load(image, start - 1, PATCH), load(image, start + 1, PATCH)
    return (left + load(image, start, PATCH) * 4 + right) * (1 / 6), (right - left) * 0.5


@inline
def _align_patch(
    image: np.ndarray,
    level: int,
    x: float,
    y: float,
    weight: float,
    xx: float,
    xy: float,
    yy: float,
    scratch: np.ndarray,
) -> tuple[float, float, float]:
    """Inverse-compositional steps from the top-left corner (x, y). Returns it, and the residual variance or infinity.

    Bilinear interpolation would overestimate shifts of under half a pixel by up to a fifth; the B-spline does not.
    """
    damping = 0.003 * (xx + yy)  # a straight edge does not determine a shift along itself
    scale = 1 / ((xx + damping) * (yy + damping) - xy * xy)
    for _ in range(MAX_ITERATIONS):
        if not _is_inside(level, x, y):
            break
        start = (get_first_row(level) + int(y) - 1) * SIDE + int(x) - 1
        across, (w0, w1, w2, w3) = _compute_spline_weights(x - int(x)), _compute_spline_weights(y - int(y))
        total = squares = along_x = along_y = a = b = c = splat(f32(0), PATCH)
        for row in range(-3, PATCH):
            d = _interpolate_row(image, start + (row + 3) * SIDE, across)
            if row >= 0:
                error = a * w0 + b * w1 + c * w2 + d * w3 - load(scratch, _VALUE + row * PATCH, PATCH)
                error *= load(scratch, _WEIGHT + row * PATCH, PATCH)
                total, squares = total + error, squares + error * error
                along_x += error * load(scratch, _DX + row * PATCH, PATCH)
                along_y += error * load(scratch, _DY + row * PATCH, PATCH)
            a, b, c = b, c, d
        bx, by = reduce_sum(along_x), reduce_sum(along_y)
        dx, dy = scale * ((yy + damping) * bx - xy * by), scale * ((xx + damping) * by - xy * bx)
        x, y = x - dx, y - dy
        if xx * dx * dx + 2 * xy * dx * dy + yy * dy * dy < (xx + yy) * CONVERGED_STEP**2 / 2:
            residual = reduce_sum(squares) - reduce_sum(total) ** 2 / weight - dx * bx - dy * by
            return x, y, max(residual / weight, 0.0)
    return x, y, math.inf


@inline
def _compute_spline_weights(t: float) -> tuple[float, float, float, float]:
    first, last = (1 - t) ** 3 / 6, t**3 / 6
    second = 2 / 3 - t * t + 3 * last
    return f32(first), f32(second), f32(1 - first - second - last), f32(last)


@inline
def _interpolate_row(image: np.ndarray, start: int, weights: tuple[float, float, float, float]) -> Any:
    near = load(image, start + 1, PATCH) * weights[1] + load(image, start + 2, PATCH) * weights[2]
    return near + load(image, start, PATCH) * weights[0] + load(image, start + 3, PATCH) * weights[3]
