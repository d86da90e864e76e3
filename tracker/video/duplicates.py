"""Duplicate frame detection. Sensor noise changes much of every frame of a still scene; a duplicate has none."""

import statistics
from collections import deque

import numpy as np

from tracker.yuv import Pixels, get_brightness

SAMPLE_ROWS, SAMPLE_COLUMNS = 36, 48
MAX_DUPLICATE_FRACTION = 0.02  # of changed samples; allows for an on-screen clock
MAX_REENCODED_FRACTION = 0.35  # an encoder refines up to this fraction of a frozen input frame
STOP_RATIO = 0.1  # no aircraft slows to this fraction of its motion from one frame to the next
MOTION_DECAY = 0.9  # after a sudden drop the old motion decays slowly, while an encoder converges
FROZEN_AFTER_S = 0.15
MOVED_LEVELS = 5.0  # a larger mean difference from the frozen frame is not caused by a key frame
NOISY_FOR_S = 1.0  # changes in every frame for this long are sensor noise
BLANK_LEVELS = 8
MIN_MOVING_FPS = 8  # with fewer new frames a second, a file is a slide show


class DuplicateFrameDetector:
    def __init__(self, live: bool) -> None:
        """A live source may be frozen already, so its first frame at each size counts as a duplicate."""
        self.frozen, self._live = False, live
        self._previous = self._last_unique = np.empty((0, 0), np.intp)
        self._motion: deque[float] = deque(maxlen=5)
        self._duplicate_count = 0
        self._unique_s = self._identical_s = 0.0

    def is_duplicate(self, image: Pixels, time_s: float) -> bool:
        height, width = image.shape[:2]
        row_step, column_step = max(height // SAMPLE_ROWS, 1), max(width // SAMPLE_COLUMNS, 1)
        samples = get_brightness(image)[::row_step, ::column_step].astype(np.intp)  # which NumPy sums without a cast
        is_first = samples.shape != self._previous.shape
        is_duplicate = not is_first and self._matches_previous(samples, time_s)
        self._previous = samples
        self._duplicate_count = self._duplicate_count + 1 if is_duplicate else 0
        if not is_duplicate:
            self._last_unique, self._unique_s = samples, time_s
        self.frozen = self._duplicate_count > 1 and (self.frozen or time_s - self._unique_s > FROZEN_AFTER_S)
        return is_duplicate or (is_first and self._live)

    @property
    def reason(self) -> str:
        return "the video is blank" if np.ptp(self._previous) < BLANK_LEVELS else "the video is frozen"

    def _matches_previous(self, samples: np.ndarray, time_s: float) -> bool:
        change = np.abs(samples - self._previous)
        changed_fraction, mean_change = np.count_nonzero(change) / change.size, int(change.sum()) / change.size
        if changed_fraction < MAX_DUPLICATE_FRACTION or not self._duplicate_count:
            self._identical_s = time_s
        if self.frozen:
            self._motion.clear()
            return (
                np.abs(samples - self._last_unique).mean() < MOVED_LEVELS and time_s - self._identical_s < NOISY_FOR_S
            )
        motion = statistics.median_low(self._motion or [0.0])
        stop_threshold = STOP_RATIO * motion
        if changed_fraction < MAX_DUPLICATE_FRACTION or (
            mean_change < 2 * stop_threshold
            if self._duplicate_count
            else mean_change < stop_threshold and changed_fraction < MAX_REENCODED_FRACTION
        ):
            return True
        self._motion.append(mean_change if mean_change >= 2 * stop_threshold else MOTION_DECAY * motion)
        return False


class FileFreezeDetector:
    """Finds where a video file stops moving. Stills and test cards never moved, and so are not frozen."""

    def __init__(self) -> None:
        self._detector = DuplicateFrameDetector(live=False)
        self._unique_s: deque[float] = deque(maxlen=MIN_MOVING_FPS)

    def is_frozen(self, image: np.ndarray, time_s: float) -> bool:
        if not self._detector.is_duplicate(image, time_s):
            self._unique_s.append(time_s)
        return (
            self._detector.frozen
            and len(self._unique_s) == MIN_MOVING_FPS
            and self._unique_s[-1] - self._unique_s[0] < 1
        )
