"""The newest fix of each camera in, one fix out. It has no clock and no I/O."""

import dataclasses
import itertools
import math
from typing import Literal, NamedTuple

import numpy as np

from tracker.attitude import compute_gravity
from tracker.fix import Fix, Status
from tracker.fusion.estimates import Observation, align_observations, combine_estimates, has_full_attitude
from tracker.fusion.voting import Voter

MAX_MEASUREMENT_LAG_S = 0.1  # behind the newest accepted input; an older measurement does not make the output valid
DISAGREEMENT_REASON = "the cameras disagree"

type InputState = Status | Literal["silent", "no_lens", "rejected"]


class FusedFix(NamedTuple):
    fix: Fix
    capture_time_s: float
    input_states: tuple[InputState, ...]


class Fuser:
    """Fuses `input_count` cameras on one airframe. Their fixes are in body axes, and expire after `max_age_s`."""

    def __init__(self, input_count: int, max_age_s: float = 0.2) -> None:
        self._input_count, self._max_age_s = input_count, max_age_s
        self._observations: dict[int, Observation] = {}
        self._voter = Voter(input_count)
        self._last_attitude_time_s = -math.inf

    def add_fix(self, index: int, fix: Fix, capture_time_s: float) -> None:
        self._observations[index] = Observation(fix=fix, capture_time_s=capture_time_s)

    def fuse(self, now_s: float) -> FusedFix | None:
        """The fused fix, or None if its attitude would be no newer than the last one returned."""
        fresh = {
            index: observation
            for index, observation in self._observations.items()
            if now_s - observation.capture_time_s <= self._max_age_s
        }
        candidates = {index: observation for index, observation in fresh.items() if has_full_attitude(observation.fix)}
        accepted = self._select_inputs(candidates, now_s) if candidates else {}
        states = tuple(
            "rejected" if index in candidates and index not in accepted else _get_input_state(fresh.get(index))
            for index in range(self._input_count)
        )
        if not accepted:
            return FusedFix(fix=_build_invalid_fix(states, now_s), capture_time_s=now_s, input_states=states)
        reference = _select_reference(list(accepted.values()))
        if reference.capture_time_s <= self._last_attitude_time_s:
            return None
        self._last_attitude_time_s = reference.capture_time_s
        fix = _build_fix(list(accepted.values()), reference)
        return FusedFix(fix=fix, capture_time_s=reference.capture_time_s, input_states=states)

    def _select_inputs(self, candidates: dict[int, Observation], now_s: float) -> dict[int, Observation]:
        observations = list(candidates.values())
        estimates = align_observations(observations, max(observation.capture_time_s for observation in observations))
        is_measured = np.array([observation.fix.valid for observation in observations])
        is_accepted = self._voter.select_inputs(np.array(list(candidates)), estimates, is_measured, now_s)
        return dict(itertools.compress(candidates.items(), is_accepted))


def _select_reference(observations: list[Observation]) -> Observation:
    """The input whose time and status the output takes: the newest recent measurement, or else the newest input."""
    oldest_s = max(observation.capture_time_s for observation in observations) - MAX_MEASUREMENT_LAG_S
    return max(observations, key=lambda o: (o.fix.valid and o.capture_time_s >= oldest_s, o.capture_time_s))


def _build_fix(observations: list[Observation], reference: Observation) -> Fix:
    attitude = combine_estimates(align_observations(observations, reference.capture_time_s))
    return dataclasses.replace(
        reference.fix,
        **attitude._asdict(),
        down=compute_gravity(attitude.roll, attitude.pitch),
        time_s=reference.capture_time_s,
        line=None,  # this and `suggested_hfov` describe one camera
        suggested_hfov=None,
        age_s=None,
    )


def _build_invalid_fix(states: tuple[InputState, ...], now_s: float) -> Fix:
    if "rejected" in states:
        return Fix(status="no_horizon", time_s=now_s, reason=DISAGREEMENT_REASON)
    if "no_lens" in states:
        return Fix(status="no_horizon", time_s=now_s, reason="fusion needs each camera's lens")
    if "no_horizon" in states:
        return Fix(status="no_horizon", time_s=now_s, reason="no camera sees the horizon")
    return Fix(status="no_video", reason="no camera has fresh video")


def _get_input_state(observation: Observation | None) -> InputState:
    if observation is None:
        return "silent"
    fix = observation.fix
    return "no_lens" if fix.status in ("tracking", "coasting") and not has_full_attitude(fix) else fix.status
