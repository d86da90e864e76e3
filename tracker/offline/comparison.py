"""A replay's errors against the ground truth."""

from dataclasses import dataclass

import numpy as np

from mlda_engine.errors import InputError
from tracker.logs.series import AttitudeLog, compute_gravity_vectors
from tracker.offline.alignment import Alignment
from tracker.offline.fix_table import FixTable


@dataclass(frozen=True)
class Accuracy:
    """Over the valid fixes that the ground truth covers."""

    compared_frames: int
    median_error_deg: float
    p95_error_deg: float
    max_error_deg: float
    max_error_time_s: float
    roll_bias_deg: float
    pitch_bias_deg: float | None  # None where pitch was not compared
    within_two_sigmas_percent: float


@dataclass(frozen=True)
class Comparison:
    """The ground truth at each frame, and each fix's error, in radians. NaN where unknown."""

    roll: np.ndarray
    pitch: np.ndarray
    error: np.ndarray  # of the valid fixes
    coasting_error: np.ndarray
    accuracy: Accuracy | None  # None without a valid fix to compare


def compare_with_ground_truth(fixes: FixTable, alignment: Alignment[AttitudeLog]) -> Comparison:
    """The error is the angle between the gravity directions, or between the rolls if either side lacks pitch."""
    roll, pitch = alignment.log.interpolate_attitude(fixes["time_s"] + alignment.offset_s)
    if alignment.offset_source == "given" and np.isnan(roll).all():
        start_s, end_s = alignment.log.time_s[[0, -1]]
        raise InputError(
            f"the log runs from {start_s:.2f} s to {end_s:.2f} s, so --truth-offset-s {alignment.offset_s:g} puts no "
            "frame in it: give the log's time at the video's time 0"
        )
    roll_error = (fixes["roll"] - roll + np.pi) % (2 * np.pi) - np.pi
    pitch_error = fixes["pitch"] - pitch
    chord = np.linalg.norm(
        compute_gravity_vectors(fixes["roll"], fixes["pitch"]) - compute_gravity_vectors(roll, pitch), axis=1
    )
    error = np.where(np.isnan(pitch_error), abs(roll_error), 2 * np.arcsin(np.minimum(chord / 2, 1)))
    error, coasting_error = np.where(fixes.valid, error, np.nan), np.where(fixes.valid, np.nan, error)
    return Comparison(
        roll=roll,
        pitch=pitch,
        error=error,
        coasting_error=coasting_error,
        accuracy=_compute_accuracy(fixes, error, roll_error, pitch_error),
    )


def _compute_accuracy(
    fixes: FixTable, error: np.ndarray, roll_error: np.ndarray, pitch_error: np.ndarray
) -> Accuracy | None:
    compared = np.isfinite(error)
    if not compared.any():
        return None
    with_pitch = compared & np.isfinite(pitch_error)
    roll_within = (abs(roll_error) <= 2 * fixes["roll_sigma"])[compared]
    pitch_within = (abs(pitch_error) <= 2 * fixes["pitch_sigma"])[with_pitch]
    median, p95, maximum = np.degrees(np.percentile(error[compared], [50, 95, 100])).tolist()
    return Accuracy(
        compared_frames=int(compared.sum()),
        median_error_deg=median,
        p95_error_deg=p95,
        max_error_deg=maximum,
        max_error_time_s=float(fixes["time_s"][np.nanargmax(error)]),
        roll_bias_deg=float(np.degrees(np.median(roll_error[compared]))),
        pitch_bias_deg=float(np.degrees(np.median(pitch_error[with_pitch]))) if with_pitch.any() else None,
        within_two_sigmas_percent=100 * float(np.concatenate([roll_within, pitch_within]).mean()),
    )
