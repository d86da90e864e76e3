"""Prescribed attitude histories, and the kinematic trajectory that follows one."""

import math
from collections.abc import Callable

import numpy as np

from tracker.attitude import compute_roll_and_pitch
from tracker.camera.mount import build_rotation_matrix
from tracker.simulator.camera import Pose

type Manoeuvre = Callable[[float], tuple[float, float]]  # seconds to roll and pitch, in degrees

AIRSPEED_M_S = 22.0
GRAVITY_M_S2 = 9.81
STEP_S = 0.02


def ease_cosine(time_s: float, start_s: float, end_s: float) -> float:
    """A step from 0 at `start_s` to 1 at `end_s`, with a continuous derivative."""
    return (1 - math.cos(math.pi * min(max((time_s - start_s) / (end_s - start_s), 0), 1))) / 2


def _ramp_smoothly(time_s: float, corner_s: float = 0.3) -> float:
    """max(0, `time_s`), with the corner rounded over `corner_s`."""
    return time_s if time_s > corner_s / 2 else max(time_s + corner_s / 2, 0) ** 2 / (2 * corner_s)


def level(time_s: float) -> tuple[float, float]:
    return 0.0, 0.0


def turns(time_s: float) -> tuple[float, float]:
    """Gentle S-turns that repeat every 8 s."""
    phase = math.tau * time_s / 8
    return 24 * math.sin(phase) + 3 * math.sin(3 * phase), -4 + 6 * math.sin(2 * phase + 1)


def aerobatics(time_s: float) -> tuple[float, float]:
    """Every 9 s: a full roll to the right at 180°/s, then a dive 60° steep."""
    t = time_s % 9
    roll = 180 * (_ramp_smoothly(t - 1.5) - _ramp_smoothly(t - 3.5)) - 20 * (
        ease_cosine(t, 6.5, 8) - ease_cosine(t, 8, 9)
    )
    return roll, 10 * ease_cosine(t, 0, 1.5) - 14 * ease_cosine(t, 1.5, 4) - 56 * ease_cosine(
        t, 4.3, 5.7
    ) + 60 * ease_cosine(t, 6.1, 7.6)


MANOEUVRES: dict[str, Manoeuvre] = {"turns": turns, "aerobatics": aerobatics, "level": level}


class Trajectory:
    """Constant airspeed along the body x axis, with a yaw rate proportional to sin(roll)."""

    def __init__(self, manoeuvre: Manoeuvre, seconds: float, heading: float) -> None:
        self._manoeuvre = manoeuvre
        self._times = np.arange(-10, seconds / STEP_S + 10) * STEP_S
        roll, pitch = np.radians([manoeuvre(time_s) for time_s in self._times]).T
        self._yaw = heading + np.cumsum(GRAVITY_M_S2 / AIRSPEED_M_S * np.sin(roll)) * STEP_S
        velocity = [np.cos(pitch) * np.cos(self._yaw), np.cos(pitch) * np.sin(self._yaw), np.sin(pitch)]
        self._displacement = AIRSPEED_M_S * STEP_S * np.cumsum(velocity, axis=1)

    def get_world_from_body(self, time_s: float) -> np.ndarray:
        roll, pitch = map(math.radians, self._manoeuvre(time_s))
        return build_rotation_matrix(roll, pitch, float(np.interp(time_s, self._times, self._yaw)))

    def get_displacement_m(self, time_s: float) -> tuple[float, float, float]:
        """North, east and up from the start."""
        north, east, up = (float(np.interp(time_s, self._times, axis)) for axis in self._displacement)
        return north, east, up

    def get_pose(self, time_s: float, start_height_m: float) -> Pose:
        rotation = self.get_world_from_body(time_s)
        roll, pitch = compute_roll_and_pitch(rotation[2].tolist())
        north_m, east_m, climb_m = self.get_displacement_m(time_s)
        yaw = math.atan2(rotation[1, 0], rotation[0, 0])
        return Pose(roll=roll, pitch=pitch, yaw=yaw, north_m=north_m, east_m=east_m, height_m=start_height_m + climb_m)

    def get_body_rates(self, time_s: float) -> tuple[float, float, float]:
        """Body rates (p, q, r) in rad/s, by central difference."""
        step_s = 1e-4
        rotation = self.get_world_from_body(time_s - step_s).T @ self.get_world_from_body(time_s + step_s)
        skew = ((rotation - rotation.T) / (4 * step_s)).tolist()
        return skew[2][1], skew[0][2], skew[1][0]
