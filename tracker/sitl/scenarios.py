"""What happens to the aircraft and its sensors. Times are relative to the handover to the controller."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.random import Generator

from mlda_engine.errors import InputError
from tracker.simulator.landscape import Landscape
from tracker.simulator.sampling import choose_uniform
from tracker.simulator.scenery.land import LAND_GENERATORS
from tracker.simulator.scenery.skies import PALETTES

type GyroState = Literal["absent", "healthy", "stuck", "biased", "reversed"]

STEEPEST_UPSET_DEG = 60.0


@dataclass(frozen=True)
class Scenario:
    """Level flight for `level_s`, a forced rotation to (`roll_deg`, `pitch_deg`), a hold, and then the handover."""

    name: str = "custom"
    seed: int = 0  # of the scenery, the gusts and the sensor noise
    roll_deg: float = 0.0
    pitch_deg: float = 0.0
    heading_deg: float = 0.0
    height_m: float = 300.0
    level_s: float = 1.0
    rotation_s: float = 1.5  # 0 starts the flight in the upset
    hold_s: float = 0.0
    min_duration_s: float = 0.0  # the flight continues at least this long after the handover
    landscape: Landscape = Landscape()
    wind_m_s: tuple[float, float] = (0.0, 0.0)  # north, east
    gust_m_s: float = 0.5  # RMS on each axis
    gyro: GyroState = "absent"  # a fault begins at the handover
    cloud_s: float = 0.0  # the view is opaque for this long from the handover
    link_noise: float = 0.0  # as in `horizon simulate`
    dropout_fraction: float = 0.0  # of frames, lost in bursts
    delay_s: float = 0.0  # of the video, in addition to one frame period

    @property
    def entry_s(self) -> float:
        """The duration of the prescribed flight before the handover."""
        return self.level_s + self.rotation_s + self.hold_s


def build_scenario(name: str, seed: int = 0) -> Scenario:
    """The scenario `name` with the attitude, wind, scenery and weather that `seed` selects."""
    if name not in SCENARIOS:
        raise InputError(f"scenario must be one of {', '.join(SCENARIOS)}, not {name!r}")
    rng = np.random.default_rng([seed, 5])
    landscape = Landscape(choose_uniform(rng, [*LAND_GENERATORS, "sea"]), choose_uniform(rng, list(PALETTES)))
    speed, direction = rng.uniform(0, 8), rng.uniform(0, math.tau)
    base = Scenario(
        name=name,
        seed=seed,
        roll_deg=rng.uniform(-180, 180),
        pitch_deg=max(rng.uniform(-75, STEEPEST_UPSET_DEG), -STEEPEST_UPSET_DEG),  # one in nine is the steepest dive
        heading_deg=rng.uniform(0, 360),
        landscape=landscape,
        wind_m_s=(speed * math.cos(direction), speed * math.sin(direction)),
    )
    return SCENARIOS[name](base, rng)


def _build_dive(base: Scenario, rng: Generator) -> Scenario:
    return replace(base, roll_deg=base.roll_deg / 3, pitch_deg=rng.uniform(-75, -55), hold_s=1.5)


def _build_cloud(base: Scenario, rng: Generator) -> Scenario:
    return replace(_limit_attitude(base), level_s=8.0, gyro="healthy", cloud_s=4.0, min_duration_s=5.5)


def _build_lossy_link(base: Scenario, rng: Generator) -> Scenario:
    return replace(_limit_attitude(base), link_noise=1.0, dropout_fraction=0.2, delay_s=0.1, min_duration_s=4.0)


def _build_gyro_failure(base: Scenario, rng: Generator) -> Scenario:
    faults: list[GyroState] = ["stuck", "biased", "reversed"]
    return replace(_limit_attitude(base), gyro=choose_uniform(rng, faults), min_duration_s=4.0)


def _limit_attitude(base: Scenario) -> Scenario:
    """A bank of 30° to 90°, with the horizon in view."""
    roll_deg = math.copysign(30, base.roll_deg) + base.roll_deg / 3
    return replace(base, roll_deg=roll_deg, pitch_deg=base.pitch_deg / 3)


SCENARIOS: dict[str, Callable[[Scenario, Generator], Scenario]] = {
    "upset": lambda base, rng: base,
    "dive": _build_dive,
    "cloud": _build_cloud,
    "lossy_link": _build_lossy_link,
    "gyro_failure": _build_gyro_failure,
}
