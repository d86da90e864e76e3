"""The a contrario test of a segment: how many this well supported would the image's texture give by chance?

The segment is divided into disjoint atoms. An atom supports it if its Mahalanobis distance exceeds a threshold, and its
step has the sign of the segment's mean step. The probability p of that is measured on atoms of the same direction all
over the image. For k supporting atoms of n, the number of false alarms is NFA = tests x P(Binomial(n, p) >= k).
"""

import math
from typing import NamedTuple

import numpy as np

from mlda_engine.graph.line_atoms import MEASUREMENT_COUNT, STEP, TEXTURE, measure_atoms
from mlda_engine.runtime.jit import inline

THRESHOLDS = (1.0, 3.0, 9.0, 27.0)  # of the distance; the first one decides a segment's extent
MIN_NOISE = 6.0  # grey levels
MEDIAN_STEP_FACTOR = 2.0  # above the peak of a periodic pattern, which is 1.4 times its median
SECTOR_COUNT, SAMPLES_PER_SECTOR = 12, 192


class BackgroundModel(NamedTuple):
    """What atoms measure where they lie by chance, for each sector of direction."""

    noise_variances: np.ndarray  # (SECTOR_COUNT, 3) for each channel, in grey levels squared
    probabilities: np.ndarray  # (SECTOR_COUNT, len(THRESHOLDS)) that an atom supports a line


def estimate_background(planes: np.ndarray) -> BackgroundModel:
    """Measure atoms in all directions, at the points of a low-discrepancy sequence."""
    indices = np.arange(SECTOR_COUNT * SAMPLES_PER_SECTOR)
    centres = indices[:, None] * np.array([0.7548776662, 0.5698402910]) % 1 * planes.shape[1::-1]
    angles = indices // SAMPLES_PER_SECTOR * math.pi / SECTOR_COUNT
    measurements = np.empty((len(indices), MEASUREMENT_COUNT, 4), np.float32)
    measure_atoms(planes, np.c_[centres, np.cos(angles), np.sin(angles)], measurements)
    steps, textures = (measurements[:, kind, :3].reshape(SECTOR_COUNT, -1, 3) for kind in (STEP, TEXTURE))
    median_steps = np.sort(np.abs(steps), axis=1)[:, SAMPLES_PER_SECTOR // 2].astype(float)
    noise_variances = MIN_NOISE**2 + (MEDIAN_STEP_FACTOR * median_steps) ** 2
    distances = (steps**2 / (noise_variances[:, None] + textures)).sum(axis=2)
    counts = (distances[..., None] > np.array(THRESHOLDS)).sum(axis=1)
    # A sector's few samples may miss a rare event, so the mean over all sectors is a lower bound. The sign halves it.
    probabilities = (np.maximum(counts, counts.mean(axis=0)) + 0.5) / (SAMPLES_PER_SECTOR + 1) / 2
    return BackgroundModel(noise_variances=noise_variances, probabilities=probabilities)


@inline
def compute_significance(distances: np.ndarray, probabilities: np.ndarray, pixel_count: int) -> float:
    """-log10 NFA of a segment whose atoms have these `distances`: 0 for the wrong sign, and negative if masked."""
    log_probability = 0.0
    for level in range(len(THRESHOLDS)):
        trial_count = success_count = 0
        for distance in distances:
            trial_count += distance >= 0
            success_count += distance > THRESHOLDS[level]
        log_probability = min(log_probability, compute_log_tail(trial_count, success_count, probabilities[level]))
    # The tests: every pair of pixels as the ends, at every threshold.
    return -log_probability - 2 * math.log10(pixel_count) - math.log10(len(THRESHOLDS))


@inline
def compute_log_tail(trial_count: int, success_count: int, probability: float) -> float:
    """log10 P(Binomial(trial_count, probability) >= success_count)."""
    n, k = trial_count, success_count
    if k <= n * probability:
        return 0.0  # an upper bound: the tail is at least a half
    log_first = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    log_first += k * math.log(probability) + (n - k) * math.log1p(-probability)
    term = total = 1.0
    for successes in range(k, n):
        term *= (n - successes) / (successes + 1) * probability / (1 - probability)
        total += term
    return (log_first + math.log(total)) / math.log(10)
