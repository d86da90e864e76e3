"""Runs the tracker on every frame of one video file."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from mlda_engine.errors import InputError
from tracker.config import Settings, SettingsLayer, load_settings
from tracker.fix import Fix
from tracker.horizon.motion.analyzer import FROZEN
from tracker.logs.series import GyroLog
from tracker.offline.alignment import Alignment
from tracker.offline.fix_table import FixTable, compute_masked_fraction
from tracker.offline.overlay import OverlayWriter
from tracker.offline.prefetch import prefetch_items
from tracker.offline.rows import AddRow
from tracker.video.allocator import configure_allocator
from tracker.video.duplicates import FileFreezeDetector
from tracker.video.files import read_video
from tracker.video.frame import Frame, LostFrame, Video

if TYPE_CHECKING:
    from tracker.horizon.tracker import HorizonTracker

MAX_DECODER_THREADS = 8


@dataclass(frozen=True)
class ReplayOptions:
    """The user's settings, which override those stored in a recording."""

    config: Path | None = None
    overrides: SettingsLayer = field(default_factory=dict)
    cores: int = 1  # for each video

    def open(self, path: Path) -> Video:
        return read_video(path, self.load_settings().capture, min(self.cores, MAX_DECODER_THREADS))

    def load_settings(self, video: Video | None = None) -> Settings:
        return load_settings(self.config, self.overrides, base=video.settings if video else None)

    def list_input_files(self) -> list[Path | None]:
        """The settings file and the files that it references."""
        settings = self.load_settings()
        paths = settings.camera.file, settings.tracker.mask, settings.tracker.model
        return [self.config, *(Path(name) for name in paths if name)]


def track_frames(frames: Iterable[Frame], tracker: HorizonTracker) -> Iterator[tuple[Frame, Fix, float]]:
    """Yield each frame, its fix and the CPU time of its update."""
    for index, frame in enumerate(frames):
        if index == 0:
            tracker.warm_up()
        yield frame, *_update_tracker(tracker, frame)


def replay_video(
    video: Video,
    tracker: HorizonTracker,
    add_row: AddRow | None = None,
    overlay: Path | None = None,
    layers: Collection[str] = ("horizon", "text"),
    on_frame: Callable[[], None] = lambda: None,
    cores: int = 1,
    gyro: Alignment[GyroLog] | None = None,
) -> FixTable:
    """A lost frame gets a `no_video` fix. The rates of `gyro` replace those of a recording."""
    configure_allocator()
    fixes, freeze_detector = FixTable(), FileFreezeDetector()
    with ExitStack() as stack:
        overlay_writer = stack.enter_context(OverlayWriter(overlay, video.fps, layers)) if overlay else None
        timeline = video.read_timeline()
        for frame in stack.enter_context(prefetch_items(timeline)) if cores > 1 else timeline:
            if isinstance(frame, LostFrame):
                fix, update_s = Fix("no_video", frame.time_s, reason=frame.reason), math.nan
            else:
                if gyro:
                    frame = frame._replace(
                        rates=gyro.log.compute_mean_rates(frame.time_s + gyro.offset_s, 1 / video.fps)
                    )
                fix, update_s = _update_tracker(tracker, frame)
                if freeze_detector.is_frozen(frame.image, frame.time_s) and fix.roll is not None:
                    fix = Fix("no_video", frame.time_s, reason=FROZEN)
            masked = tracker.get_masked_regions()
            fixes.add(fix, frame.index, frame.time_s, update_s, masked)
            if add_row:
                add_row(frame.index, fix, compute_masked_fraction(masked))
            if overlay_writer:
                overlay_writer.add_frame(frame, fix, tracker.layers())
            on_frame()
        if fixes.is_lost.all():
            raise InputError("; ".join(["no frame can be decoded", *video.warnings]))
    return fixes


def _update_tracker(tracker: HorizonTracker, frame: Frame) -> tuple[Fix, float]:
    """The fix, and the thread CPU time of its update, which excludes the decoder's threads."""
    start_s = time.thread_time()
    return tracker.update(frame.pixels, frame.time_s, frame.rates), time.thread_time() - start_s
