"""Corners followed through a video, as pairs of frames far enough apart to show the lens's perspective."""

from typing import NamedTuple

import cv2
import numpy as np

from tracker.drawing import downscale_image

WORKING_WIDTH = 480  # lengths here are pixels at this width, or at the frame's if that is less
MAX_CORNER_COUNT, MIN_CORNER_COUNT = 150, 25
CORNER_QUALITY, CORNER_SPACING = 0.002, 16  # a low quality admits clouds, which have no parallax
WINDOW = (13, 13)
MAX_ROUND_TRIP_ERROR = 0.3
MIN_SHIFT, TARGET_SHIFT = 0.015, 0.07  # median, as a fraction of the width
MAX_INTERVAL_S = 0.6


class FramePair(NamedTuple):
    first_index: int
    points: np.ndarray  # (n, 2, 2): x and y in each frame, from 0 at one border to 1 at the opposite one


class CornerTracker:
    def __init__(self) -> None:
        self.pairs: list[FramePair] = []
        self._grey: np.ndarray = np.zeros((0, 0), np.uint8)
        self._first: np.ndarray = np.zeros((0, 2), np.float32)
        self._points = self._first
        self._first_index, self._first_time_s = 0, 0.0

    def add_frame(self, image: np.ndarray, index: int, time_s: float, masked: np.ndarray, can_start: bool) -> None:
        """`masked` is a boolean grid over the frame. A pair starts only at a frame with `can_start`."""
        previous, grey = self._grey, cv2.cvtColor(downscale_image(image, WORKING_WIDTH), cv2.COLOR_BGR2GRAY)
        self._grey = grey
        if len(self._points) and previous.shape == grey.shape:
            points, is_found = _track_points(previous, grey, self._points)
            if is_found.sum() >= MIN_CORNER_COUNT:
                self._first, self._points = self._first[is_found], points[is_found]
                if self._compute_shift() < TARGET_SHIFT and 0 < time_s - self._first_time_s < MAX_INTERVAL_S:
                    return
            if self._compute_shift() >= MIN_SHIFT:
                fractions = (np.stack([self._first, self._points], axis=1) + 0.5) / grey.shape[::-1]
                self.pairs.append(FramePair(first_index=self._first_index, points=fractions))
        self._points = self._points[:0]
        if can_start:
            usable = cv2.resize((~masked).astype(np.uint8), grey.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            corners = cv2.goodFeaturesToTrack(grey, MAX_CORNER_COUNT, CORNER_QUALITY, CORNER_SPACING, mask=usable)
            if corners is not None:
                self._first = self._points = corners.reshape(-1, 2)
                self._first_index, self._first_time_s = index, time_s

    def _compute_shift(self) -> float:
        return float(np.median(np.linalg.norm(self._points - self._first, axis=1))) / self._grey.shape[1]


def _track_points(first: np.ndarray, second: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points in `second`, and whether each lies inside it and tracks back to where it was."""
    forward, is_found, _ = cv2.calcOpticalFlowPyrLK(first, second, points, points.copy(), winSize=WINDOW)
    back, is_found_back, _ = cv2.calcOpticalFlowPyrLK(second, first, forward, points.copy(), winSize=WINDOW)
    is_inside = ((forward > WINDOW[0] / 2) & (forward < np.array(second.shape[::-1]) - WINDOW[0] / 2 - 1)).all(axis=1)
    is_consistent = np.linalg.norm(back - points, axis=1) < MAX_ROUND_TRIP_ERROR
    return forward, np.logical_and(is_found, is_found_back).ravel() & is_inside & is_consistent
