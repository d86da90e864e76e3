"""Supervision of the capture process: yields a fresh frame or the reason why there is none, without a long wait."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from mlda_engine.errors import InputError
from tracker.capture.triple_buffer import CaptureMessage, FrameReader, create_anonymous_file
from tracker.config import Settings
from tracker.service.health import Counts
from tracker.service.worker_process import WorkerProcess
from tracker.video.frame import CapturedFrame, Frame
from tracker.video.source import STANDARD_INPUT, Source

OUTAGE_PERIOD_S = 0.05
STALL_TIMEOUT_S = 1.0  # a source that gave frames and is silent for this long is opened again
LATE_TIMEOUT_S = 0.8  # the same for one whose frames are late, counted from the first of them
OPEN_TIMEOUT_S = 10.0  # the same for one that has given none yet
KEY_FRAME_TIMEOUT_S = 20.0  # the same for one whose packets give no intact frame
RESTART_PERIOD_S = 0.5
LATE_REASON = "frames arrive too late"


class Outage(NamedTuple):
    reason: str


class CaptureSupervisor:
    """Runs the capture process, and replaces it when it dies, freezes or hangs."""

    def __init__(self, source: Source, settings: Settings, counts: Counts) -> None:
        self._source, self._settings, self._counts = source.resolve_stable_name(), settings, counts
        self._max_age_s = settings.capture.max_age_s
        self._epoch_s = time.monotonic()
        self._last_index = -1
        self._reason = "waiting for the first frame"
        self._ended = False
        self._last_progress_s = 0.0  # of the last intact frame or connection
        self._deadline_s = 0.0  # when to restart the capture process
        self._duplicate_count = self._duplicates_at_last_frame = 0
        self._anchor_file = create_anonymous_file(b"mav-horizon-anchor")  # see tracker/capture/anchor.py
        self._start_worker()

    def validate_source(self) -> None:
        """Raises InputError now, not after the warm-up, if the source is already known to be unusable."""
        with contextlib.suppress(EOFError):
            message = self._reader.receive(0 if self._source.live else OPEN_TIMEOUT_S)
            if message and message.kind not in ("ready", "frame"):
                self._handle_message(message)

    def __iter__(self) -> Iterator[CapturedFrame | Outage]:
        self._start_playback()
        self._deadline_s = max(self._deadline_s, time.monotonic() + STALL_TIMEOUT_S)
        due_s = time.monotonic() + self._max_age_s
        while not self._ended:
            if captured := self._receive_frame(due_s - time.monotonic()):
                due_s = time.monotonic() + self._max_age_s
                yield captured
            elif time.monotonic() >= due_s or self._ended:
                due_s = time.monotonic() + OUTAGE_PERIOD_S
                self._restart_if_stalled()
                yield Outage(self._reason)

    def is_late(self, captured: CapturedFrame, now_s: float) -> bool:
        late = now_s - captured.capture_time_s > self._max_age_s
        self._counts.late += late
        return late

    def close(self) -> None:
        self._worker.stop()
        os.close(self._anchor_file)
        self._reader.close()

    def _receive_frame(self, timeout_s: float) -> CapturedFrame | None:
        try:
            message = self._reader.receive(timeout_s)
        except EOFError:
            time.sleep(max(min(timeout_s, OUTAGE_PERIOD_S), 0))
            self._restart_if_stalled()
            return None
        if message is None:
            return None
        self._counts.repeated += max(message.duplicate_count - self._duplicate_count, 0)
        self._duplicate_count = max(message.duplicate_count, self._duplicate_count)
        if message.kind == "frame":
            return self._accept_frame(message)
        self._handle_message(message)
        return None

    def _handle_message(self, message: CaptureMessage) -> None:
        if message.kind == "invalid_input":
            raise InputError(message.reason)
        if message.kind == "ready":
            self._start_playback()
        self._reason, self._ended = message.reason or self._reason, message.kind == "ended"
        self._set_deadline(STALL_TIMEOUT_S if message.kind in ("frozen", "damaged") else OPEN_TIMEOUT_S)
        if message.kind == "damaged":
            self._deadline_s = min(self._deadline_s, self._last_progress_s + KEY_FRAME_TIMEOUT_S)
        else:
            self._last_progress_s = time.monotonic()

    def _accept_frame(self, message: CaptureMessage) -> CapturedFrame | None:
        index = self._first_index + message.index
        if self._last_index >= self._first_index:
            self._counts.skipped += max(
                index - self._last_index - 1 - (self._duplicate_count - self._duplicates_at_last_frame), 0
            )
        else:
            self._source = self._source.resolve_stable_name()
        self._last_index, self._duplicates_at_last_frame = index, self._duplicate_count
        time_s = message.time_s - self._epoch_s if self._source.live else message.time_s
        captured = CapturedFrame(
            Frame(self._reader.get_image(message), index, time_s, message.rates), message.capture_time_s
        )
        self._last_progress_s = now_s = time.monotonic()
        is_late = self.is_late(captured, now_s)
        if not (is_late and message.may_reconnect):
            self._set_deadline(STALL_TIMEOUT_S)
        else:
            limit_s = now_s + LATE_TIMEOUT_S
            self._deadline_s = min(self._deadline_s, limit_s) if self._reason == LATE_REASON else limit_s
        self._reason = LATE_REASON if is_late else "no new frame"
        return None if is_late else captured

    def _set_deadline(self, timeout_s: float) -> None:
        self._deadline_s = time.monotonic() + max(timeout_s, 2 * self._max_age_s)

    def _restart_if_stalled(self) -> None:
        now_s = time.monotonic()
        if self._worker.has_exited_or_stopped:
            self._reason = "the capture process stopped"
        elif not (self._source.reconnects and now_s > self._deadline_s):
            return
        if self._source.target == STANDARD_INPUT and self._settings.capture.format == "rawvideo":
            raise InputError("the capture process stopped, and raw video on standard input cannot be joined part-way")
        if now_s > self._worker.started_s + RESTART_PERIOD_S:
            self._worker.kill()
            self._reader.close()
            self._counts.restarts += 1
            self._start_worker()

    def _start_worker(self) -> None:
        settings = self._settings
        if self._source.kind == "camera":
            settings = msgspec.structs.replace(settings, source=self._source.target)
        self._reader = FrameReader()
        self._worker = WorkerProcess(
            "tracker.capture.process", settings, (self._anchor_file, *self._reader.descriptors)
        )
        self._reader.close_writer_descriptors()
        self._first_index = self._last_index + 1
        self._duplicate_count = self._duplicates_at_last_frame = 0
        self._last_progress_s = time.monotonic()
        self._set_deadline(OPEN_TIMEOUT_S)

    def _start_playback(self) -> None:
        with contextlib.suppress(ConnectionError):
            self._reader.start()
