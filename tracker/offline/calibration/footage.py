"""The part of a video that a calibration uses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mlda_engine.io.outputs import validate_output_paths
from tracker.config import Settings
from tracker.factory import create_tracker
from tracker.fix import Fix
from tracker.horizon.tracker import HorizonTracker
from tracker.offline.prefetch import prefetch_items
from tracker.offline.progress import Progress
from tracker.offline.replay import ReplayOptions, track_frames
from tracker.offline.segment import VideoSegment
from tracker.video.frame import Frame


@dataclass(frozen=True)
class Footage:
    path: Path
    options: ReplayOptions
    start_s: float
    seconds: float

    def validate_output_paths(self, *outputs: Path | None) -> None:
        image_paths = self.path.iterdir() if self.path.is_dir() else ()
        validate_output_paths([self.path, *image_paths, *self.options.list_input_files()], outputs)

    def track_frames(
        self, create: Callable[[Settings], HorizonTracker] = create_tracker
    ) -> Iterator[tuple[Frame, Fix, HorizonTracker]]:
        with self.options.open(self.path) as video, Progress() as progress:
            segment = VideoSegment(video, self.start_s, self.seconds)
            tracker = create(self.options.load_settings(video))
            progress.add_expected_frames(segment.frame_count)
            with prefetch_items(segment) as frames:
                for frame, fix, _ in track_frames(frames, tracker):
                    yield frame, fix, tracker
                    progress.advance()
