"""The offsets of a line from its ground truth, in working pixels, positive where the true horizon is below the line."""

import math

import numpy as np

from mlda_engine.runtime.jit import kernel
from mlda_engine.sphere import dot
from mlda_engine.types import Vector
from tracker.horizon.great_circle import (
    NORMAL_X,
    NORMAL_Y,
    SAMPLE_COUNT,
    X,
    Y,
    allocate_sample_points,
    sample_great_circle,
)
from tracker.horizon.projection import ProjectionTable, unproject_pixel

MAX_OFFSET_WPX = 99.0


def compute_end_offsets(
    projection: ProjectionTable, plane_normals: np.ndarray, gravity: np.ndarray | None
) -> np.ndarray:
    """Return (2n, 2): the offsets at both ends of each candidate, in both polarities."""
    end_offsets, sample_points = np.full((2 * len(plane_normals), 2), MAX_OFFSET_WPX), allocate_sample_points()
    if gravity is None:
        return end_offsets
    for i, cosine in enumerate((plane_normals @ gravity).tolist()):
        if abs(cosine) > 0.8 and sample_great_circle(
            projection, tuple(plane_normals[i] * np.sign(cosine)), sample_points
        ):
            offsets = compute_offsets(projection, sample_points, tuple(gravity))
            end_offsets[2 * i + (cosine < 0)] = offsets[0], offsets[-1]
    return end_offsets


@kernel
def compute_offsets(projection: ProjectionTable, sample_points: np.ndarray, gravity: Vector) -> np.ndarray:
    """Return each sample point's offset. It is MAX_OFFSET_WPX where the true horizon is far from parallel."""
    offsets = np.empty(SAMPLE_COUNT)
    for i in range(SAMPLE_COUNT):
        x, y = sample_points[X, i], sample_points[Y, i]
        distance = dot(unproject_pixel(projection, x, y), gravity)
        below = unproject_pixel(projection, x + sample_points[NORMAL_X, i], y + sample_points[NORMAL_Y, i])
        slope = dot(below, gravity) - distance
        offset = -distance / slope if slope > 0.2 * projection.radians_per_working_pixel else math.inf
        offsets[i] = min(max(offset, -MAX_OFFSET_WPX), MAX_OFFSET_WPX)
    return offsets
