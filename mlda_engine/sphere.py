"""3-vector arithmetic for kernels, on tuples, which stay in registers."""

import math

from mlda_engine.runtime.jit import inline
from mlda_engine.types import Vector


@inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def combine_linearly(p: float, a: Vector, q: float, b: Vector) -> Vector:
    """p a + q b."""
    return p * a[0] + q * b[0], p * a[1] + q * b[1], p * a[2] + q * b[2]


@inline
def normalize_vector(a: Vector) -> Vector:
    scale = 1 / math.sqrt(dot(a, a) + 1e-300)
    return a[0] * scale, a[1] * scale, a[2] * scale


@inline
def fit_plane_normal(row0: Vector, row1: Vector, row2: Vector, initial: Vector) -> Vector:
    """The plane normal that best fits rays with this scatter matrix: one inverse iteration from `initial`."""
    normal = dot(cross(row1, row2), initial), dot(cross(row2, row0), initial), dot(cross(row0, row1), initial)
    return normalize_vector(normal) if dot(normal, initial) > 0 else initial
