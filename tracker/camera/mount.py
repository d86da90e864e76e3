"""The camera's orientation on the airframe."""

import math
from dataclasses import dataclass

import numpy as np

from mlda_engine.errors import InputError

FORWARD_RIGHT_DOWN_FROM_OPTICAL = np.array([[0.0, 0.0, 1.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]])


def build_rotation_matrix(roll: float, pitch: float, yaw: float) -> np.ndarray:
    """The matrix from a frame at these angles (radians; yaw, then pitch, then roll) to its parent frame."""
    (sr, cr), (sp, cp), (sy, cy) = ((math.sin(angle), math.cos(angle)) for angle in (roll, pitch, yaw))
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
    )


@dataclass(frozen=True)
class Mount:
    """The camera's attitude in the body frame: tilted up is positive pitch, turned right is positive yaw."""

    roll_deg: float = 0.0
    pitch_deg: float = 0.0
    yaw_deg: float = 0.0

    def __post_init__(self) -> None:
        for name, angle in vars(self).items():
            if not abs(angle) <= 360:
                raise InputError(f"the mount's {name} must be between -360 and 360, not {angle}")

    @property
    def body_from_optical(self) -> np.ndarray:
        return (
            build_rotation_matrix(*np.radians([self.roll_deg, self.pitch_deg, self.yaw_deg]))
            @ FORWARD_RIGHT_DOWN_FROM_OPTICAL
        )
