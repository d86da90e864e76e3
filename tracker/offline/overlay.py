"""The overlay video: each frame with the tracker's layers on it."""

import math
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from mlda_engine.io.outputs import write_atomically
from tracker.drawing import draw_overlay
from tracker.fix import Fix
from tracker.layers import Layers
from tracker.video.frame import Frame, LostFrame
from tracker.video.writer import AddFrame, open_video_writer

MAX_WIDTH = 1920
ENCODER_PRESET = "ultrafast"  # with any other, encoding takes longer than all the rest of a replay
MIN_FRAME_INTERVAL_S = 0.001  # Matroska timestamps are in milliseconds and must be distinct


class OverlayWriter(ExitStack):
    """The video takes its size from the first image and starts at time 0. A lost frame is black, with its reason."""

    def __init__(self, path: Path, fps: float, show: Collection[str]) -> None:
        super().__init__()
        self._path, self._fps, self._show = path, fps, show
        self._write_frame: AddFrame | None = None
        self._black: np.ndarray | None = None
        self._pending: list[tuple[float, Fix]] = []  # lost frames wait here for the size of the first image
        self._start_s, self._previous_s, self._output_time_s = 0.0, math.inf, -1 / fps

    def add_frame(self, frame: Frame | LostFrame, fix: Fix, layers: Layers) -> None:
        if isinstance(frame, LostFrame):
            self._pending.append((frame.time_s, fix))
        elif self._black is None:
            self._black = np.zeros_like(frame.image)
        if self._black is not None:
            for time_s, lost_fix in self._pending:
                self._write_image(draw_overlay(self._black, lost_fix, Layers(), show=["text"], width=MAX_WIDTH), time_s)
            self._pending.clear()
        if isinstance(frame, Frame):
            self._write_image(draw_overlay(frame.image, fix, layers, show=self._show, width=MAX_WIDTH), frame.time_s)

    def _write_image(self, image: np.ndarray, time_s: float) -> None:
        if self._write_frame is None:
            path, size = self.enter_context(write_atomically(self._path)), (image.shape[1], image.shape[0])
            self._write_frame = self.enter_context(open_video_writer(path, size, self._fps, preset=ENCODER_PRESET))
        if time_s < self._previous_s:  # the first frame, or a new iteration in a recording of a looped video
            self._start_s = time_s - (self._output_time_s + 1 / self._fps)
        self._output_time_s = max(time_s - self._start_s, self._output_time_s + MIN_FRAME_INTERVAL_S)
        self._previous_s = time_s
        self._write_frame(image, self._output_time_s)
