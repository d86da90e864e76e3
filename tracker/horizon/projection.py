"""The lens as two look-up tables, so that the kernels are independent of the lens model.

Kernels use working coordinates: (0, 0) is the frame's top-left corner and (SIDE, SIDE) its bottom-right corner.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mlda_engine.runtime.jit import f32, inline
from mlda_engine.runtime.simd import extract_lane, load, make_shuffle, store
from mlda_engine.sphere import normalize_vector
from mlda_engine.types import Vector
from tracker.camera import Camera, Lens

SIDE = 128  # of the working image; frames are resized to a square, so a 90° rotation changes nothing
RAY_STEPS = 64
POINT_STEPS = 128
MAX_RAY_ANGLE = math.radians(115)  # from the optical axis
FAR_OUTSIDE = -1e6
LANE_COUNT = 32  # points per SIMD vector
DEFAULT_CAMERA = Camera.from_fov(70)  # used when the lens is unknown; roll and the line do not depend on it

_left, _right = make_shuffle([0, 1]), make_shuffle([2, 3])


class ProjectionTable(NamedTuple):
    rays: np.ndarray  # (RAY_STEPS + 1, RAY_STEPS + 1, 4) on a grid of working coordinates
    points: np.ndarray  # (POINT_STEPS + 1, POINT_STEPS + 1, 2) on a grid of the rays' stereographic projection
    max_radius: float  # half the width of that grid
    # As a unit of length (wpx), a working pixel is isotropic: the side of a square with one working pixel's area.
    # These two are that length in working coordinates along x and along y.
    working_pixel_x: float
    working_pixel_y: float
    radians_per_working_pixel: float  # at the image centre


def build_projection_table(lens: Lens) -> tuple[ProjectionTable, np.ndarray]:
    """The projection, and a (SIDE, SIDE) mask of the working pixels that the lens model describes."""
    size = np.array(lens.size)
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, RAY_STEPS + 1)] * 2), axis=-1)
    rays = lens.rays(grid * size - 0.5)
    is_valid = rays[..., 2] > math.cos(MAX_RAY_ANGLE)
    is_covered = is_valid[1:, 1:] & is_valid[1:, :-1] & is_valid[:-1, 1:] & is_valid[:-1, :-1]
    rays = np.pad(np.where(is_valid[..., None], rays, 0), ((0, 0), (0, 0), (0, 1)))

    max_radius = 1.1 * math.tan(math.acos(rays[is_valid, 2].min(initial=0.9999)) / 2)
    u, v = np.meshgrid(*[np.linspace(-max_radius, max_radius, POINT_STEPS + 1)] * 2)
    points = (lens.pixels(np.stack([2 * u, 2 * v, 1 - u * u - v * v], axis=-1)) + 0.5) * SIDE / size

    mean_side = math.sqrt(lens.width * lens.height)
    scales = mean_side / lens.width, mean_side / lens.height, mean_side / SIDE / math.sqrt(lens.fx * lens.fy)
    projection = ProjectionTable(rays.astype(np.float32), points.astype(np.float32), max_radius, *scales)
    return projection, is_covered.repeat(SIDE // RAY_STEPS, axis=0).repeat(SIDE // RAY_STEPS, axis=1)


@inline
def unproject_pixel(projection: ProjectionTable, x: float, y: float) -> Vector:
    """The unit ray, in optical axes, through the working coordinates (x, y); extrapolated outside the frame."""
    x, y = x * (RAY_STEPS / SIDE), y * (RAY_STEPS / SIDE)
    column, row = min(max(int(x), 0), RAY_STEPS - 1), min(max(int(y), 0), RAY_STEPS - 1)
    index, row_stride = 4 * (row * (RAY_STEPS + 1) + column), 4 * (RAY_STEPS + 1)
    left = load(projection.rays, index, 4) * (row + 1 - y) + load(projection.rays, index + row_stride, 4) * (y - row)
    right = load(projection.rays, index + 4, 4) * (row + 1 - y) + load(projection.rays, index + row_stride + 4, 4) * (
        y - row
    )
    ray = left + (right - left) * (x - column)
    return normalize_vector(
        (np.float64(extract_lane(ray, 0)), np.float64(extract_lane(ray, 1)), np.float64(extract_lane(ray, 2)))
    )


@inline
def project_rays(projection: ProjectionTable, x: Any, y: Any, z: Any, points: np.ndarray) -> None:
    """Fill `points` (2, LANE_COUNT) with the working coordinates of SIMD vectors of unit rays.

    A ray that the table does not cover gets FAR_OUTSIDE.
    """
    scale = (z + 1) * (projection.max_radius * 2 / POINT_STEPS)
    u, v = x / scale + POINT_STEPS / 2, y / scale + POINT_STEPS / 2
    store(points, 0, u)
    store(points, LANE_COUNT, v)
    for i in range(LANE_COUNT):
        u_i, v_i = points[0, i], points[1, i]
        points[0, i] = points[1, i] = FAR_OUTSIDE
        if 0 <= u_i < POINT_STEPS and 0 <= v_i < POINT_STEPS:
            column, row = np.int32(u_i), np.int32(v_i)
            index = 2 * (row * (POINT_STEPS + 1) + column)
            upper = load(projection.points, index, 4)
            pair = upper + (load(projection.points, index + 2 * (POINT_STEPS + 1), 4) - upper) * (v_i - f32(row))
            point = _left(pair) + (_right(pair) - _left(pair)) * (u_i - f32(column))
            if extract_lane(point, 0) == extract_lane(point, 0):
                points[0, i], points[1, i] = extract_lane(point, 0), extract_lane(point, 1)
