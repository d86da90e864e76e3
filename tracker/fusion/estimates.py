"""Gravity estimates in body axes, propagated to a common time. Angles are in radians."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlda_engine.types import Vector
from tracker.attitude import compute_gravity, compute_roll_and_pitch
from tracker.fix import Fix

# One standard deviation of what propagation with constant rates leaves out.
RATE_SIGMA = 0.1  # rad/s
RELATIVE_RATE_SIGMA = 0.1
UNKNOWN_RATE_SIGMA = 2.0  # rad/s, for a fix without rates
ACCELERATION_SIGMA = 6.0  # rad/s²
MIN_SIGMA = 1e-4  # bounds the weights


class Observation(NamedTuple):
    fix: Fix
    capture_time_s: float  # on this host's monotonic clock


class Estimates(NamedTuple):
    gravity: np.ndarray  # (n, 3) unit vectors
    covariance: np.ndarray  # (n, 3, 3), in the plane tangent to each vector


class Attitude(NamedTuple):
    roll: float
    pitch: float
    roll_sigma: float
    pitch_sigma: float


def has_full_attitude(fix: Fix) -> bool:
    """False also for a camera without intrinsics, whose roll alone cannot be propagated or compared."""
    return fix.status in ("tracking", "coasting") and None not in (fix.roll, fix.pitch, fix.roll_sigma, fix.pitch_sigma)


def align_observations(observations: Sequence[Observation], time_s: float) -> Estimates:
    """Rotate each observation to `time_s` with its own rates, and add the uncertainty of doing so."""
    vectors = np.array([_propagate(fix, time_s - capture_time_s) for fix, capture_time_s in observations])
    errors = vectors[:, 1:]
    return Estimates(gravity=vectors[:, 0], covariance=errors.transpose(0, 2, 1) @ errors)


def combine_estimates(estimates: Estimates) -> Attitude:
    """The inverse-variance mean along the roll and the pitch direction.

    The cameras see the same terrain and may share a gyro, so the sigma is that of fully correlated errors, which is
    an upper bound for any correlation. The scatter of the inputs about the mean is added to it.
    """
    origin = estimates.gravity[np.einsum("nii->n", estimates.covariance).argmin()]
    basis = np.array(_get_tangent_basis(*compute_roll_and_pitch(origin.tolist())))
    variances = np.maximum(np.einsum("ai,nij,aj->na", basis, estimates.covariance, basis), MIN_SIGMA**2)
    weights = 1 / variances / (1 / variances).sum(axis=0)
    offsets = estimates.gravity @ basis.T
    mean = (weights * offsets).sum(axis=0)
    variance = (weights * np.sqrt(variances)).sum(axis=0) ** 2 + (weights * (offsets - mean) ** 2).sum(axis=0)
    roll, pitch = compute_roll_and_pitch((origin * math.sqrt(max(1 - mean @ mean, 0)) + mean @ basis).tolist())
    lateral_sigma, pitch_sigma = np.sqrt(variance).tolist()
    roll_sigma = min(lateral_sigma / max(math.cos(pitch), 1e-9), math.pi)
    return Attitude(roll=roll, pitch=pitch, roll_sigma=roll_sigma, pitch_sigma=pitch_sigma)


def _propagate(fix: Fix, step_s: float) -> np.ndarray:
    """Return the (3, 3) rows: gravity after `step_s`, and its one-sigma error vectors for roll and for pitch."""
    assert fix.roll is not None and fix.pitch is not None and fix.roll_sigma is not None and fix.pitch_sigma is not None
    rate = math.hypot(*fix.rates or ())
    rate_sigma = RATE_SIGMA + RELATIVE_RATE_SIGMA * rate if fix.rates else UNKNOWN_RATE_SIGMA
    drift = math.hypot(rate_sigma * step_s, ACCELERATION_SIGMA * step_s**2 / 2)
    sigmas = math.hypot(fix.roll_sigma * math.cos(fix.pitch), drift), math.hypot(fix.pitch_sigma, drift)
    vectors = np.array([compute_gravity(fix.roll, fix.pitch), *_get_tangent_basis(fix.roll, fix.pitch)])
    if fix.rates and rate and step_s:  # Rodrigues' formula; gravity rotates opposite to the body
        x, y, z = (component / rate for component in fix.rates)
        skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        vectors += vectors @ (math.sin(rate * step_s) * skew + (1 - math.cos(rate * step_s)) * skew @ skew)
    return vectors * [[1], [sigmas[0]], [sigmas[1]]]


def _get_tangent_basis(roll: float, pitch: float) -> tuple[Vector, Vector]:
    """The unit directions in which gravity moves as roll and as pitch increase."""
    return (0.0, math.cos(roll), -math.sin(roll)), compute_gravity(roll, pitch + math.pi / 2)
