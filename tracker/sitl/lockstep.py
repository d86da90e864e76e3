"""Sensors that run in simulation time, so that equal arguments give identical flights on any machine load."""

from collections import deque
from dataclasses import replace

from tracker.camera import Camera
from tracker.fix import Fix
from tracker.horizon.tracker import HorizonTracker
from tracker.sitl.aircraft import AircraftState
from tracker.sitl.instruments import Instruments
from tracker.sitl.loop import FPS


class LockstepSensor:
    """Renders each frame and tracks it in this process. A fix arrives one period plus `delay_s` after its capture."""

    def __init__(self, instruments: Instruments, tracker: HorizonTracker | None = None) -> None:
        self._instruments = instruments
        self._tracker = tracker or HorizonTracker(Camera(instruments.lens))
        self._delay_count = 1 + round(instruments.scenario.delay_s * FPS)
        self._pending: deque[Fix | None] = deque([None] * self._delay_count)

    def __call__(self, state: AircraftState) -> Fix | None:
        image, rates = self._instruments.capture_frame(state), self._instruments.read_gyro(state)
        self._pending.append(None if image is None else self._tracker.update(image, state.time_s, rates))
        fix = self._pending.popleft()
        return replace(fix, age_s=self._delay_count / FPS) if fix else None


def observe_ground_truth(state: AircraftState) -> Fix:
    """The ideal sensor: the exact attitude and rates, with no delay."""
    return Fix(
        status="tracking",
        time_s=state.time_s,
        roll=state.pose.roll,
        pitch=state.pose.pitch,
        roll_sigma=0.0,
        pitch_sigma=0.0,
        down=state.down,
        rates=state.rates,
        confidence=1.0,
        age_s=0.0,
    )
