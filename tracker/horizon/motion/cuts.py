"""Cuts, and frames that are lost without a gap in the timestamps: one step has no motion, between two that do.

A corrupt frame is no cut, because it spoils two steps.
"""

from tracker.horizon.motion.estimator import Motion

MIN_INLIER_COUNT = 12  # on both sides of a cut
MAX_MATCH_FRACTION = 0.3  # of those inliers, across it; a fit that fails with more matches was merely weak


class CutDetector:
    def __init__(self) -> None:
        self.is_after_cut = False  # whether the step before the last was a cut
        self._inlier_count = 0
        self._failed_step: tuple[int, int] | None = None  # the inlier count before it, and its own match count

    def add_step(self, motion: Motion | None, match_count: int) -> None:
        """`match_count` includes the matches that do not agree on a `motion`."""
        inlier_count = motion.inlier_count if motion else 0
        before, across = self._failed_step or (0, 0)
        support = min(before, inlier_count)
        self.is_after_cut = support >= MIN_INLIER_COUNT and across <= MAX_MATCH_FRACTION * support
        self._failed_step = None if motion else (self._inlier_count, match_count)
        self._inlier_count = inlier_count
