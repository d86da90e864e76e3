"""Roll and pitch as functions of the gravity direction, in forward-right-down body axes."""

import math
from collections.abc import Iterable

from mlda_engine.types import Vector

EARTH_RADIUS_M = 6_371_000.0
REFRACTION = 0.13  # the standard coefficient: air bends a level ray by this fraction of the earth's curvature


def compute_gravity(roll: float, pitch: float) -> Vector:
    return -math.sin(pitch), math.sin(roll) * math.cos(pitch), math.cos(roll) * math.cos(pitch)


def compute_roll_and_pitch(down: Iterable[float]) -> tuple[float, float]:
    x, y, z = down
    return math.atan2(y, z), math.atan2(-x, math.hypot(y, z))


def compute_angle_between(a: Iterable[float], b: Iterable[float]) -> float:
    """Radians between two unit vectors."""
    return 2 * math.asin(min(1.0, math.dist(tuple(a), tuple(b)) / 2))


def compute_horizon_dip(altitude_m: float) -> float:
    """Radians by which the horizon lies below level, seen from this height above the terrain."""
    radius = EARTH_RADIUS_M / (1 - REFRACTION)
    return math.acos(radius / (radius + altitude_m))
