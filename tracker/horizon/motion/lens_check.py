"""Whether image motion agrees with the stated focal length. Only the right one lets a rotation explain the flow."""

import math

from mlda_engine.types import Vector
from tracker.horizon.motion.estimator import Motion, MotionEstimator

STEP = 0.4  # the cost is nearly a parabola in 1 / focal length², which is varied by this fraction
MIN_ROTATION = math.radians(0.15)  # across the optical axis, in one frame
MAX_ROLL_RATIO = 2.0  # a rolling shutter distorts a faster rotation about the optical axis as a longer lens would
MIN_INLIER_COUNT, ITERATION_COUNT = 25, 3
FIRST_INTERVAL, SETTLED_INTERVAL = 3, 45  # suitable frames between samples
MAX_SAMPLE_WEIGHT, MAX_WEIGHT = 4.0, 100.0  # in units of the cost's second difference
PRIOR_WEIGHT = 3.0  # of the stated lens
TOLERANCE = 0.06  # of the log focal length: what relief, distortion and a rolling shutter can simulate
SHRINKAGE = 0.8  # the estimate's measured ratio to the truth: the matches start from the stated lens's prediction
REPORT_LIMIT, REPORT_WEIGHT = 0.13, 25.0


class LensCheck:
    def __init__(self) -> None:
        self._log_zoom, self._weight, self._countdown = 0.0, PRIOR_WEIGHT, 0

    @property
    def relative_error(self) -> float:
        """The part of the stated focal length's error that is significant."""
        return math.sqrt(max(self._log_zoom**2 - TOLERANCE**2, 0.0)) / SHRINKAGE

    @property
    def zoom(self) -> float | None:
        """The true focal length over the stated one, if they clearly differ."""
        is_clear = abs(self._log_zoom) > REPORT_LIMIT and self._weight > REPORT_WEIGHT
        return math.exp(self._log_zoom / SHRINKAGE) if is_clear else None

    def add_motion(self, estimator: MotionEstimator, motion: Motion, gravity: Vector) -> None:
        """One Newton step on the log focal length, averaged with the earlier ones by its curvature."""
        across, about = math.hypot(*motion.rotation[:2]), abs(motion.rotation[2])
        if across < max(MIN_ROTATION, about / MAX_ROLL_RATIO) or motion.inlier_count < MIN_INLIER_COUNT:
            return
        self._countdown -= 1
        if self._countdown > 0:
            return
        self._countdown = SETTLED_INTERVAL if self._weight > MAX_WEIGHT / 2 else FIRST_INTERVAL
        shorter, same, longer = (
            estimator.refit_matches(math.exp(self._log_zoom) / math.sqrt(1 - k * STEP), gravity, ITERATION_COUNT).cost
            for k in (-1, 0, 1)
        )
        slope, curvature = (longer - shorter) / 2, shorter + longer - 2 * same
        weight = min(max(curvature, 0.0), MAX_SAMPLE_WEIGHT)
        self._weight = min(self._weight + weight, MAX_WEIGHT)
        steps = slope / max(curvature, abs(slope) / 2, 1e-9)  # at most two
        self._log_zoom = min(max(self._log_zoom - weight / self._weight * steps * STEP / 2, -1.0), 1.0)
