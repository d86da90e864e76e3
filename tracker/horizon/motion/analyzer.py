"""All that successive frames show: the camera's motion, faults of the video, fixed regions and the focal length."""

import math

import numpy as np

from mlda_engine.types import Vector
from tracker.horizon.motion.cuts import CutDetector
from tracker.horizon.motion.estimator import Motion, MotionEstimator
from tracker.horizon.motion.fixed_regions import FixedRegionMask
from tracker.horizon.motion.freeze import FreezeDetector
from tracker.horizon.motion.lens_check import LensCheck
from tracker.horizon.motion.polarity import PolarityCheck
from tracker.horizon.motion.sync import SyncMonitor
from tracker.horizon.preprocess.planes import LUMA, WEIGHT
from tracker.horizon.projection import ProjectionTable
from tracker.horizon.rotation import ZERO_VECTOR

FROZEN, SYNC_LOST = "the video is frozen", "video sync is lost"
MIN_INTERVAL_S, MAX_INTERVAL_S = 1e-3, 1.1  # between two frames that are compared
MIN_ROTATION_SIGMAS = 4.0  # for a rotation to count as evidence of fixed regions
SCENE_MATCH_COUNT = 45  # more matches than an obstruction's outline gives
# With no attitude, the scene is taken for a plane that faces the camera. Translation then mimics rotation, and the
# covariance says so.
UNKNOWN_GRAVITY: Vector = (0.0, 0.0, 1.0)


class MotionAnalyzer:
    """For one lens and frame size. `usable` (SIDE, SIDE) is the user's mask."""

    def __init__(self, projection: ProjectionTable, usable: np.ndarray) -> None:
        self.fixed_regions, self.lens_check = FixedRegionMask(projection, usable), LensCheck()
        self._estimator, self._usable = MotionEstimator(projection), usable
        self._sync_monitor, self._freeze_detector = SyncMonitor(), FreezeDetector()
        self.cut_detector, self._polarity_check = CutDetector(), PolarityCheck()
        self._time_s = self._reference_time_s = -math.inf
        self._is_parked = False

    def analyze_frame(
        self, planes: np.ndarray, time_s: float, rates: Vector, gravity: Vector | None, is_horizon_still: bool | None
    ) -> tuple[Motion | None, str | None]:
        """Returns the motion since the last frame that had no fault, and this frame's fault.

        `rates` and `gravity` are the filter's at that frame. `is_horizon_still` is None if it had no horizon.
        """
        estimator, dt, motion = self._estimator, time_s - self._reference_time_s, None
        estimator.load_image(planes[LUMA], planes[WEIGHT])
        frame_interval_s, self._time_s = min(abs(time_s - self._time_s), MAX_INTERVAL_S), time_s
        if self._sync_monitor.is_sync_lost(planes[LUMA], planes[WEIGHT], self._usable, frame_interval_s):
            self._reference_time_s = -math.inf
            return None, SYNC_LOST
        normal = gravity or UNKNOWN_GRAVITY
        if self._freeze_detector.is_stopped:
            motion = estimator.estimate_motion(min(max(dt, MIN_INTERVAL_S), 0.1), ZERO_VECTOR, normal, False)
        elif MIN_INTERVAL_S <= dt <= MAX_INTERVAL_S:
            motion = estimator.estimate_motion(dt, rates, normal, is_horizon_still is not None)
        if self._freeze_detector.is_repeat(motion, dt, time_s):
            return None, FROZEN
        if not MIN_INTERVAL_S <= dt <= MAX_INTERVAL_S:
            motion = None
        self.cut_detector.add_step(motion, estimator.match_count)
        if motion and gravity and is_horizon_still is not None:
            self.lens_check.add_motion(estimator, motion, gravity)
        rotation = translation = ZERO_VECTOR
        if motion and math.hypot(*motion.rotation) > MIN_ROTATION_SIGMAS * math.sqrt(motion.variance):
            rotation, translation = motion.rotation, motion.translation
        elif is_horizon_still is False and (
            not motion or (motion.is_still and motion.inlier_count < SCENE_MATCH_COUNT)
        ):
            # The horizon alone shows the rotation.
            rotation = rates[0] * frame_interval_s, rates[1] * frame_interval_s, rates[2] * frame_interval_s
        self.fixed_regions.update_mask(estimator.pyramid, frame_interval_s, rotation, translation, normal)
        estimator.keep_image()
        self._reference_time_s = time_s

        # All that is left to match may be text or dirt on the lens, so a still image needs a still horizon.
        is_still = motion is not None and motion.is_still
        self._is_parked = is_still and (self._is_parked if is_horizon_still is None else is_horizon_still)
        return (None if is_still and not self._is_parked else motion), None

    def check_polarity(self, gravity: Vector, motion: Motion | None) -> PolarityCheck:
        """`gravity` is the line, and `motion` the result, of the frame that was analyzed last."""
        self._polarity_check.add_line(gravity, self._time_s, self._estimator, motion)
        return self._polarity_check
