"""One video of a batch: its replay, the comparison with its logs, and its section of the report."""

import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import av

from mlda_engine.errors import InputError
from tracker.camera.mount import FORWARD_RIGHT_DOWN_FROM_OPTICAL
from tracker.camera.settings import create_mount
from tracker.config import Settings
from tracker.factory import create_tracker
from tracker.horizon.tracker import HorizonTracker
from tracker.logs.series import CameraGyroLog, GyroLog
from tracker.offline.alignment import Alignment, align_log
from tracker.offline.comparison import Comparison, compare_with_ground_truth
from tracker.offline.fix_table import FixTable
from tracker.offline.log_options import NO_RECORDED_ATTITUDE, FlightLogs
from tracker.offline.progress import Progress
from tracker.offline.replay import ReplayOptions, replay_video
from tracker.offline.report.page import ReportSection, build_section
from tracker.offline.report.thumbnails import build_galleries
from tracker.offline.rows import AddRow
from tracker.offline.summary import AcceptanceLimits, Summary, replace_unprintable
from tracker.video.frame import Video

MIN_GYRO_COVERAGE, MIN_GYRO_RATE_HZ = 0.95, 9.5


@dataclass(frozen=True)
class ReplayJob:
    path: Path
    options: ReplayOptions
    logs: FlightLogs
    limits: AcceptanceLimits
    open_rows: Callable[[], AbstractContextManager[AddRow | None]]
    overlay: Path | None
    layers: Collection[str]
    needs_charts: bool
    progress: Progress

    def run(self) -> ReportSection:
        """A failure is recorded in the summary and not raised, so that it does not affect the other videos."""
        summary = Summary(replace_unprintable(str(self.path)))
        self.progress.raise_if_cancelled()
        try:
            with self.options.open(self.path) as video:
                settings = self.options.load_settings(video)
                tracker = create_tracker(settings)
                fixes = self._replay_video(video, tracker, settings, summary)
                comparison = self._compare_fixes(video, fixes, summary)
                summary.broken_limits = [] if summary.error else self.limits.find_violations(summary)
                if self.needs_charts:
                    return build_section(summary, fixes, comparison, build_galleries(video, tracker, fixes, comparison))
        except BrokenPipeError:
            raise
        except (InputError, OSError, av.FFmpegError, MemoryError) as error:
            summary.record_error(error)
        return ReportSection(summary)

    def _replay_video(self, video: Video, tracker: HorizonTracker, settings: Settings, summary: Summary) -> FixTable:
        tracker.warm_up()  # excludes JIT compilation from replay_fps
        self.progress.add_expected_frames(video.frame_count)
        gyro = self._align_gyro_log(settings)
        with self.open_rows() as add_row:
            start_s = time.perf_counter()
            fixes = replay_video(
                video, tracker, add_row, self.overlay, self.layers, self.progress.advance, self.options.cores, gyro
            )
        summary.warnings += map(replace_unprintable, video.warnings)
        summary.record_statistics(fixes, time.perf_counter() - start_s)
        summary.lens_known = bool(settings.camera.file or settings.camera.hfov_deg)
        if gyro:
            summary.gyro_log = gyro.log.description
            summary.gyro_offset_s, summary.gyro_offset_source = gyro.offset_s, gyro.offset_source
            if (coverage := gyro.log.compute_coverage(fixes["time_s"] + gyro.offset_s)) < MIN_GYRO_COVERAGE:
                summary.warnings.append(f"the gyro log covers only {coverage:.0%} of the frames")
            if (rate_hz := 1 / gyro.log.sample_interval_s) < MIN_GYRO_RATE_HZ:
                summary.warnings.append(f"the gyro log has only {rate_hz:.1f} samples a second, and misses fast motion")
        return fixes

    def _align_gyro_log(self, settings: Settings) -> Alignment[GyroLog] | None:
        """Estimating the offset or the log's units takes a first pass over the video, without the log."""
        if not (log := self.logs.load_gyro_log(self.path)):
            return None
        if isinstance(log, CameraGyroLog):
            body_from_camera = create_mount(settings).body_from_optical @ FORWARD_RIGHT_DOWN_FROM_OPTICAL.T
            log = GyroLog(log.time_s, log.values @ body_from_camera.T, log.description)
        if (offset_s := self.logs.options.gyro_offset_s) is not None and log.alternative is None:
            return Alignment(log, offset_s, "given")
        with self.options.open(self.path) as video:
            self.progress.add_expected_frames(video.frame_count)
            fixes = replay_video(
                video, create_tracker(settings), on_frame=self.progress.advance, cores=self.options.cores
            )
        return align_log(fixes, log, offset_s)

    def _compare_fixes(self, video: Video, fixes: FixTable, summary: Summary) -> Comparison | None:
        """A missing or mismatched log is recorded in `summary.error`, and the rows and the report are still written."""
        try:
            log, is_recorded = self.logs.load_ground_truth(self.path, video)
            if log is None:
                if self.limits.needs_ground_truth:
                    raise InputError(f"an error limit needs --truth, since {NO_RECORDED_ATTITUDE}")
                return None
            summary.truth, offset_s = log.description, self.logs.options.truth_offset_s
            if is_recorded and offset_s is None:
                alignment = Alignment(log, 0.0, "recorded")
            else:
                alignment = align_log(fixes, log, offset_s)
            comparison = compare_with_ground_truth(fixes, alignment)
        except InputError as error:
            summary.record_error(error)
            return None
        summary.truth, summary.accuracy = alignment.log.description, comparison.accuracy
        summary.truth_offset_s, summary.truth_offset_source = alignment.offset_s, alignment.offset_source
        if summary.valid_frames and not summary.has_enough_ground_truth:
            summary.warnings.append(summary.format_coverage())
        return comparison
