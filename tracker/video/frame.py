"""The types that all sources share."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from mlda_engine.types import Vector

if TYPE_CHECKING:
    import numpy as np

    from tracker.yuv import Pixels

DEFAULT_FPS = 30.0
TRUNCATED = "the file is truncated"


class Frame(NamedTuple):
    pixels: Pixels  # upright and square; the source's own YUV where that needs no correction, else BGR
    index: int  # type: ignore[assignment]
    time_s: float
    rates: Vector | None = None  # the gyro's, in a recording

    @property
    def image(self) -> np.ndarray:
        """As BGR, converted at each access. The tracker takes `pixels`, which saves that."""
        from tracker.yuv import to_array  # here, so that the daemon starts its children before it imports NumPy

        return to_array(self.pixels)


class LostFrame(NamedTuple):
    """A frame of the timeline that is missing, damaged, or decoded from a missing or damaged reference."""

    index: int  # type: ignore[assignment]
    time_s: float
    reason: str


class Video:
    """A context manager that iterates once: over its intact frames, or over `read_timeline()`."""

    fps: float = DEFAULT_FPS
    frame_count: int | None = None
    # A recording's tracker settings, for `load_settings(base=...)`. The files that they name last until `close`.
    settings: dict[str, Any] | None = None
    # One line for each kind of damage, without the path. Complete when iteration ends or is closed.
    warnings: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Frame]:
        raise NotImplementedError

    def read_timeline(self) -> Iterator[Frame | LostFrame]:
        """Intact and lost frames in time order. `index` counts both."""
        return iter(self)

    def read_frames_at(self, times_s: list[float]) -> Iterator[Frame]:
        """Once it has been played: again the frames that had these times, in their order. `index` may be lost."""
        frames = iter(self)
        for time_s in times_s:  # one by one, because a recording of a looped video has each time in every iteration
            if (found := next((frame for frame in frames if frame.time_s == time_s), None)) is None:
                return
            yield found

    def close(self) -> None:
        pass

    def _report_damage(self, frames: Iterator[Frame | LostFrame]) -> Iterator[Frame | LostFrame]:
        """Pass `frames` on, and keep a warning about the lost ones up to date."""
        other_warnings, lost_count, gap_count, first_lost, was_lost = self.warnings, 0, 0, None, False
        for frame in frames:
            if isinstance(frame, LostFrame):
                lost_count, gap_count, first_lost = lost_count + 1, gap_count + (not was_lost), first_lost or frame
                counts = f"{lost_count} frame{'s' * (lost_count > 1)} lost in {gap_count} gap{'s' * (gap_count > 1)}"
                self.warnings = (
                    *other_warnings,
                    f"damaged: {counts} from {first_lost.time_s:.1f} s ({first_lost.reason})",
                )
            was_lost = isinstance(frame, LostFrame)
            yield frame

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class CapturedFrame(NamedTuple):
    """A frame in the daemon, with its capture time on `time.monotonic()`."""

    frame: Frame
    capture_time_s: float
    may_reconnect: bool = True  # whether a reconnection could cure a delay


class SourceLostError(Exception):
    """The source gives no frames now, but may again. The message is the reason on the wire."""
