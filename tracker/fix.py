"""The tracker's result for one frame."""

import math
from dataclasses import dataclass
from typing import Literal

from mlda_engine.types import Line, Vector

Status = Literal["tracking", "coasting", "no_horizon", "no_video"]  # no `type` alias, which get_args cannot read
Propagation = Literal["gyro", "motion"]


@dataclass(frozen=True, slots=True)
class Fix:
    """The aircraft's attitude in radians, in forward-right-down axes. What is not known is None."""

    status: Status
    time_s: float | None = None
    roll: float | None = None
    pitch: float | None = None
    roll_sigma: float | None = None
    pitch_sigma: float | None = None
    down: Vector | None = None
    rates: Vector | None = None
    line: Line | None = None
    confidence: float = 0.0
    reason: str | None = None
    # This frame's own measurement, which neither the filter nor the gyro has affected.
    measured_roll: float | None = None
    measured_pitch: float | None = None
    age_s: float | None = None
    propagation: Propagation | None = None  # while coasting; None is extrapolation from the last rates
    gyro_bias: Vector | None = None  # rad/s, to subtract from the supplied rates
    suggested_hfov: float | None = None  # the field of view from image motion, if it contradicts the stated lens

    @property
    def valid(self) -> bool:
        """Whether the horizon was measured in this frame."""
        return self.status == "tracking"


def format_lens_warning(suggested_hfov: float) -> str:
    return (
        "image motion contradicts the stated lens and suggests a field of view near "
        f"{math.degrees(suggested_hfov):.0f} degrees: run `horizon calibrate VIDEO --estimate-lens LENS.yaml`"
    )
