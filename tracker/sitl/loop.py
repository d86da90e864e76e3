"""The control loop. Each period, the sensor observes, the controller commands, and the aircraft advances."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tracker.fix import Fix
from tracker.leveller import Controls, Leveller
from tracker.simulator.manoeuvres import AIRSPEED_M_S, Trajectory, ease_cosine
from tracker.sitl.aircraft import Aircraft, AircraftState
from tracker.sitl.scenarios import Scenario

FPS = 30
PERIOD_S = 1 / FPS
LEVEL_TOLERANCE = math.radians(3)
SETTLING_PERIOD_COUNT = FPS  # consecutive periods within LEVEL_TOLERANCE that make a recovery
TIMEOUT_S = 20.0  # after `min_duration_s`
GUST_TIME_CONSTANT_S = 2.0

type Sensor = Callable[[AircraftState], Fix | None]  # the newest fix, if one is new; its `time_s` is simulation time
type Controller = Callable[[Fix | None, float], Controls | None]  # (fix, now_s); None gives neutral controls


class Sample(NamedTuple):
    """One period of a flight. `controls` is None before the handover, and while the controller is disengaged."""

    state: AircraftState
    fix: Fix | None
    controls: Controls | None


def fly(scenario: Scenario, sensor: Sensor, controller: Controller | None = None) -> list[Sample]:
    """Fly until the aircraft has recovered, hits the ground or times out. The default controller is a `Leveller`."""
    controller = controller or Leveller()
    *entry, state = generate_entry(scenario)
    samples = []
    for entry_state in entry:  # the controller sees the fixes, but has no authority yet
        controller(fix := sensor(entry_state), entry_state.time_s)
        samples.append(Sample(state=entry_state, fix=fix, controls=None))
    winds = _generate_wind(scenario)
    aircraft = Aircraft(state, next(winds), PERIOD_S)
    for index in itertools.count(1):
        fix = sensor(state)
        controls = controller(fix, state.time_s)
        samples.append(Sample(state=state, fix=fix, controls=controls))
        overtime_s = state.time_s - scenario.min_duration_s
        if (overtime_s >= 0 and is_recovered(samples)) or overtime_s >= TIMEOUT_S or state.pose.height_m <= 0:
            break
        state = aircraft.advance(controls or Controls(), next(winds), index / FPS)
    return samples


def is_recovered(samples: list[Sample]) -> bool:
    """Whether the flight ends airborne, after SETTLING_PERIOD_COUNT periods of level flight since the handover."""
    states = (sample.state for sample in samples[-SETTLING_PERIOD_COUNT - 1 :])
    return all(state.time_s >= 0 and state.tilt <= LEVEL_TOLERANCE and state.pose.height_m > 0 for state in states)


def generate_entry(scenario: Scenario) -> Iterator[AircraftState]:
    """The prescribed flight into the upset, one state per period. The last is the handover."""

    def get_attitude_deg(time_s: float) -> tuple[float, float]:
        progress = ease_cosine(time_s - scenario.level_s, 0, scenario.rotation_s) if scenario.rotation_s else 1.0
        return progress * scenario.roll_deg, progress * scenario.pitch_deg

    trajectory = Trajectory(get_attitude_deg, scenario.entry_s, math.radians(scenario.heading_deg))
    for index in range(-round(scenario.entry_s * FPS), 1):
        elapsed_s = scenario.entry_s + index / FPS
        pose = trajectory.get_pose(elapsed_s, scenario.height_m)
        drift_north_m, drift_east_m = (speed * elapsed_s for speed in scenario.wind_m_s)
        pose = pose._replace(north_m=pose.north_m + drift_north_m, east_m=pose.east_m + drift_east_m)
        rates = trajectory.get_body_rates(elapsed_s)
        yield AircraftState(time_s=index / FPS, pose=pose, rates=rates, airspeed_m_s=AIRSPEED_M_S)


def _generate_wind(scenario: Scenario) -> Iterator[np.ndarray]:
    """The steady wind plus first-order Gauss-Markov gusts: (north, east, down) in m/s for each period."""
    rng, gust = np.random.default_rng([scenario.seed, 6]), np.zeros(3)
    decay = math.exp(-PERIOD_S / GUST_TIME_CONSTANT_S)
    while True:
        yield gust + (*scenario.wind_m_s, 0)
        gust = decay * gust + rng.normal(0, scenario.gust_m_s * math.sqrt(1 - decay**2), 3)
