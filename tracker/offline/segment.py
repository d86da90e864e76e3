"""A time range of a video."""

import math
from collections.abc import Iterator

from mlda_engine.errors import InputError
from tracker.video.frame import Frame, LostFrame, Video


class VideoSegment(Video):
    """`start_s` is relative to the first frame's timestamp. The caller closes `source`."""

    def __init__(self, source: Video, start_s: float = 0.0, seconds: float = math.inf) -> None:
        self._source, self._start_s, self._end_s = source, start_s, start_s + seconds
        self.fps, self.settings = source.fps, source.settings
        if source.frame_count:
            self.frame_count = round(max(0, min(source.frame_count - start_s * source.fps, seconds * source.fps)))

    def __iter__(self) -> Iterator[Frame]:
        return (frame for frame in self.read_timeline() if isinstance(frame, Frame))

    def read_timeline(self) -> Iterator[Frame | LostFrame]:
        first_s, elapsed_s = None, 0.0
        for frame in self._source.read_timeline():
            first_s = frame.time_s if first_s is None else first_s
            elapsed_s = frame.time_s - first_s
            if elapsed_s >= self._end_s:
                return
            if elapsed_s >= self._start_s:
                yield frame
        if elapsed_s < self._start_s:
            raise InputError(f"the video ends after {elapsed_s:.1f} s, before the start at {self._start_s:g} s")
