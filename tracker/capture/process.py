"""The capture process: it drains the source, drops duplicate frames and sends the newest frame."""

import contextlib
import threading
import time
from collections.abc import Generator
from typing import Literal

from mlda_engine.errors import InputError
from tracker.capture.triple_buffer import CaptureMessage, FrameWriter
from tracker.config import Settings
from tracker.video.allocator import configure_allocator
from tracker.video.duplicates import DuplicateFrameDetector
from tracker.video.frame import CapturedFrame, LostFrame, SourceLostError
from tracker.video.source import STANDARD_INPUT, parse_source, redact_secrets

RETRY_S = 0.2
REOPEN_FROZEN_S = 1.0  # an unplugged V4L2 camera can repeat its last frame for ever
MAX_REASON_LENGTH = 300


def main(settings: Settings, stopping: threading.Event, anchor_descriptor: int, *buffer_descriptors: int) -> None:
    configure_allocator()
    writer = FrameWriter(*buffer_descriptors)
    try:
        CaptureLoop(settings, writer, anchor_descriptor).run()
        writer.send(CaptureMessage("ended", "the video ended"))
    except InputError as error:
        writer.send(CaptureMessage("invalid_input", str(error)[-1500:]))
    stopping.wait()


class CaptureLoop:
    def __init__(self, settings: Settings, writer: FrameWriter, anchor_descriptor: int) -> None:
        self._source, self._settings, self._writer = parse_source(settings.source), settings.capture, writer
        self._detector = DuplicateFrameDetector(self._source.live)  # outlives a connection: the next may be frozen too
        self._anchor_descriptor = anchor_descriptor
        self._next_index = self._duplicate_count = 0

    def run(self) -> None:
        while True:
            try:
                with contextlib.closing(self._open_source()) as frames:
                    return self._forward_frames(frames)
            except SourceLostError as error:
                reason = redact_secrets(str(error))[:MAX_REASON_LENGTH]
            if self._source.target == STANDARD_INPUT:
                if not self._next_index:
                    raise InputError(f"standard input gave no live video: {reason}; name a video file as SOURCE")
                return None
            self._send_fault("lost", reason)
            time.sleep(RETRY_S)

    def _open_source(self) -> Generator[CapturedFrame | LostFrame]:
        """Each kind imports only its own library, which saves tens of megabytes."""
        if self._source.kind == "camera":
            from tracker.capture.camera import read_camera_frames

            self._source = self._source.resolve_stable_name()
            return read_camera_frames(self._source.target, self._settings)
        if self._source.kind == "file":
            from tracker.capture.playback import read_file_frames

            return read_file_frames(self._source.target, self._settings, self._writer.wait_for_start)
        from tracker.capture.live import read_stream_frames

        return read_stream_frames(self._source, self._settings, self._anchor_descriptor, self._writer.get_free_buffer)

    def _forward_frames(self, frames: Generator[CapturedFrame | LostFrame]) -> None:
        first_index, last_unique_s = self._next_index, time.monotonic()
        reopen_after_s = REOPEN_FROZEN_S + 2 * self._settings.max_age_s
        for captured in frames:
            if isinstance(captured, LostFrame):
                self._send_fault("damaged", captured.reason)
                continue
            frame, capture_time_s = captured.frame, captured.capture_time_s
            self._next_index = max(first_index + frame.index + 1, self._next_index + 1)
            if not self._detector.is_duplicate(frame.pixels, capture_time_s):
                last_unique_s = capture_time_s
                message = CaptureMessage(
                    kind="frame",
                    index=self._next_index - 1,
                    time_s=frame.time_s,
                    capture_time_s=capture_time_s,
                    rates=frame.rates,
                    duplicate_count=self._duplicate_count,
                    may_reconnect=captured.may_reconnect,
                )
                self._writer.send(message, frame.pixels)
                continue
            self._duplicate_count += 1
            if self._detector.frozen:
                if self._source.kind == "camera" and capture_time_s - last_unique_s > reopen_after_s:
                    raise SourceLostError(self._detector.reason)
                self._send_fault("frozen", self._detector.reason)

    def _send_fault(self, kind: Literal["frozen", "damaged", "lost"], reason: str) -> None:
        self._writer.send(CaptureMessage(kind, reason, duplicate_count=self._duplicate_count))
