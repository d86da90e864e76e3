"""File sources, played in real time."""

import logging
import time
from collections.abc import Callable, Generator

from mlda_engine.errors import InputError
from tracker.config import CaptureSettings
from tracker.video.files import read_video
from tracker.video.frame import TRUNCATED, CapturedFrame, LostFrame

log = logging.getLogger(__name__)


def read_file_frames(
    path: str, capture: CaptureSettings, wait_for_start: Callable[[], None]
) -> Generator[CapturedFrame | LostFrame]:
    """Playback starts when `wait_for_start` returns. Each loop iteration resets `time_s` but not `index`."""
    try:
        yield from _play_in_loop(path, capture, wait_for_start)
    except OSError as error:  # unlike a camera's fault, this would recur at every retry
        raise InputError(f"{error.filename or path}: {error.strerror}") from None


def _play_in_loop(
    path: str, capture: CaptureSettings, wait_for_start: Callable[[], None]
) -> Generator[CapturedFrame | LostFrame]:
    first_index, due_s = 0, None
    while True:
        with read_video(path, capture) as video:
            last_time_s = None
            for frame in video.read_timeline():
                if isinstance(frame, LostFrame) and frame.reason == TRUNCATED:
                    break
                if due_s is None:
                    wait_for_start()
                    due_s = time.monotonic()
                due_s += 0.0 if last_time_s is None else max(frame.time_s - last_time_s, 0.0)
                last_time_s = frame.time_s
                time.sleep(max(due_s - time.monotonic(), 0.0))
                now_s = time.monotonic()
                due_s = max(due_s, now_s - 1 / video.fps)  # a slow decoder plays slowly, and never races to catch up
                frame = frame._replace(index=first_index + frame.index)
                yield frame if isinstance(frame, LostFrame) else CapturedFrame(frame, now_s)
                next_index = frame.index + 1
            for warning in video.warnings if not first_index else ():
                log.warning("%s: %s", path, warning)
        assert due_s is not None
        first_index, due_s = next_index, due_s + 1 / video.fps
        if not capture.loop:
            time.sleep(min(2 / video.fps, 0.1))  # lets the tracker take the last frame
            return
