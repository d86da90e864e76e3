"""Rotations of vectors of three numbers, for kernels and, through `get_python_function`, for Python."""

import math

import numpy as np

from mlda_engine.runtime.jit import inline
from mlda_engine.types import Vector

ZERO_VECTOR: Vector = (0.0, 0.0, 0.0)

type Matrix = tuple[Vector, Vector, Vector]  # rows


@inline
def build_scene_rotation(rotation_vector: Vector) -> Matrix:
    """The matrix that carries a direction fixed in the world through a camera rotation by `rotation_vector`."""
    x, y, z = rotation_vector
    angle = math.sqrt(x * x + y * y + z * z) + 1e-12
    s, c = math.sin(angle) / angle, (1 - math.cos(angle)) / (angle * angle)
    return (
        (1 - c * (y * y + z * z), c * x * y + s * z, c * x * z - s * y),
        (c * x * y - s * z, 1 - c * (x * x + z * z), c * y * z + s * x),
        (c * x * z + s * y, c * y * z - s * x, 1 - c * (x * x + y * y)),
    )


@inline
def transform_vector(matrix: Matrix, vector: Vector) -> Vector:
    (a, b, c), (x, y, z) = matrix, vector
    return a[0] * x + a[1] * y + a[2] * z, b[0] * x + b[1] * y + b[2] * z, c[0] * x + c[1] * y + c[2] * z


@inline
def get_vector(array: np.ndarray, start: int) -> Vector:
    return array[start], array[start + 1], array[start + 2]


@inline
def set_vector(array: np.ndarray, start: int, vector: Vector) -> None:
    array[start], array[start + 1], array[start + 2] = vector
