"""A camera that freezes, even behind a noisy link. Its motion stops dead, where a parked aircraft's has died away."""

import math
from collections import deque

from tracker.horizon.motion.estimator import Motion

MIN_SPEED = math.radians(1.2)  # rad/s before the stop; slower motion is not told from a hover
STOP_RATIO = 0.15  # of the speed that the last frames predict
NOISE_SIGNIFICANCE = 15.0  # χ² that the link's noise may give to the flow of a frozen frame
MOVING_SIGNIFICANCE = 60.0  # χ² of each frame before the stop
DECELERATION_GROWTH, MAX_DECELERATION = 1.25, math.radians(600)  # from one frame to the next, and in rad/s²
MAX_MOVING_COUNT = 5  # matches that noise or an on-screen clock may shift in a frozen frame
HISTORY_LENGTH = 3
MIN_MATCH_RATIO = 0.6  # of the matches before the stop: with fewer, the scene has gone and only an overlay is left
RELEASE_SHIFT = math.radians(0.15)  # from the frozen frame
UNMATCHED_TIMEOUT_S = 0.2  # for which frames may fail to match the frozen one, as they do in a burst of noise


class FreezeDetector:
    def __init__(self) -> None:
        self._speeds: deque[float] = deque(maxlen=HISTORY_LENGTH)
        self._last_motion: Motion | None = None
        self._matched_time_s = 0.0
        self.is_stopped = False

    def is_repeat(self, motion: Motion | None, dt: float, time_s: float) -> bool:
        """`motion` is from the last frame that was no repeat, `dt` seconds ago."""
        if self.is_stopped:
            if motion and motion.moving_count > MAX_MOVING_COUNT and motion.get_shift() >= RELEASE_SHIFT:
                self.is_stopped = False
            elif motion and self._is_same_scene(motion):
                self._matched_time_s = time_s
            else:
                self.is_stopped = 0 <= time_s - self._matched_time_s < UNMATCHED_TIMEOUT_S
        elif motion and self._is_dead_stop(motion, dt):
            self._matched_time_s, self.is_stopped = time_s, True
        if not self.is_stopped:
            self._last_motion = motion
            if motion and motion.significance > MOVING_SIGNIFICANCE and dt > 0:
                self._speeds.append(motion.get_shift() / dt)
            else:
                self._speeds.clear()
        return self.is_stopped

    def _is_dead_stop(self, motion: Motion, dt: float) -> bool:
        if motion.moving_count > MAX_MOVING_COUNT or not self._last_motion or len(self._speeds) < HISTORY_LENGTH:
            return False
        *_, before, last = self._speeds
        expected = min(*self._speeds, last - min(DECELERATION_GROWTH * (before - last), MAX_DECELERATION * dt))
        # The significance tells a stop, where the shift does not: the prior holds on to the last translation.
        limit = (STOP_RATIO * expected / last) ** 2 * self._last_motion.significance + NOISE_SIGNIFICANCE
        return expected > MIN_SPEED and motion.significance < limit and self._is_same_scene(motion)

    def _is_same_scene(self, motion: Motion) -> bool:
        return self._last_motion is not None and motion.inlier_count >= MIN_MATCH_RATIO * self._last_motion.inlier_count
