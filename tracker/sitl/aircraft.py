"""Flight dynamics: airframe.xml in JSBSim, behind SI units."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.types import Vector
from tracker.attitude import compute_gravity
from tracker.camera.mount import build_rotation_matrix
from tracker.leveller import Controls
from tracker.simulator.camera import Pose

try:
    import jsbsim
except ImportError:
    raise InputError("the closed-loop simulation needs JSBSim: pip install 'mav-horizon[sitl]'") from None

FOOT_M = 0.3048
MAX_STEP_S = 1 / 240


class AircraftState(NamedTuple):
    """The ground truth at `time_s`, which is 0 when the controller takes over. `rates` are (p, q, r) in rad/s."""

    time_s: float
    pose: Pose
    rates: Vector
    airspeed_m_s: float

    @property
    def down(self) -> Vector:
        return compute_gravity(self.pose.roll, self.pose.pitch)

    @property
    def tilt(self) -> float:
        """The angle from level in radians, which combines roll and pitch."""
        return math.acos(self.down[2])


class Aircraft:
    """Starts at `state`, with no angle of attack or sideslip in `wind` (north, east, down; m/s)."""

    def __init__(self, state: AircraftState, wind: np.ndarray, period_s: float) -> None:
        jsbsim.FGJSBBase().debug_lvl = 0  # its banner would go to standard output
        self._model = model = jsbsim.FGFDMExec(None)
        directory = str(Path(__file__).parent)
        model.load_model_with_paths("airframe", directory, directory, directory, False)
        self._origin, self._step_count = state.pose, math.ceil(period_s / MAX_STEP_S)
        model.set_dt(period_s / self._step_count)
        attitude = state.pose[:3]
        velocity = (state.airspeed_m_s, 0, 0) + wind @ build_rotation_matrix(*attitude)
        model["ic/lat-gc-deg"] = model["ic/long-gc-deg"] = 0.0
        model["ic/h-sl-ft"] = state.pose.height_m / FOOT_M
        self._set_vector("ic/{}-rad", ("phi", "theta", "psi-true"), np.array(attitude))
        self._set_vector("ic/{}-fps", ("u", "v", "w"), velocity / FOOT_M)
        self._set_vector("ic/{}-rad_sec", ("p", "q", "r"), np.array(state.rates))
        model.run_ic()

    def advance(self, controls: Controls, wind: np.ndarray, time_s: float) -> AircraftState:
        """Integrate over one period with constant `controls` and `wind`, and return the state at its end, `time_s`."""
        if not all(map(math.isfinite, controls)):
            raise InputError(f"the controller must return finite values, not {controls}")
        model = self._model
        self._set_vector("fcs/{}-cmd-norm", ("aileron", "elevator", "rudder"), np.clip(controls[:3], -1, 1))
        model["fcs/throttle"] = min(max(controls.throttle, 0), 1)
        self._set_vector("atmosphere/wind-{}-fps", ("north", "east", "down"), wind / FOOT_M)
        for _ in range(self._step_count):
            model.run()
        pose = Pose(
            roll=model["attitude/phi-rad"],
            pitch=model["attitude/theta-rad"],
            yaw=model["attitude/psi-rad"],
            north_m=self._origin.north_m + FOOT_M * model["position/from-start-neu-n-ft"],
            east_m=self._origin.east_m + FOOT_M * model["position/from-start-neu-e-ft"],
            height_m=model["position/h-sl-meters"],
        )
        p, q, r = (model[f"velocities/{axis}-rad_sec"] for axis in "pqr")
        airspeed_m_s = FOOT_M * model["velocities/vt-fps"]
        return AircraftState(time_s=time_s, pose=pose, rates=(p, q, r), airspeed_m_s=airspeed_m_s)

    def _set_vector(self, pattern: str, axes: tuple[str, str, str], values: np.ndarray) -> None:
        for axis, value in zip(axes, values.tolist(), strict=True):
            self._model[pattern.format(axis)] = value
