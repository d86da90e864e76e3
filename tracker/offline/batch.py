"""`horizon replay`: processes videos concurrently, and writes the outputs that they share."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mlda_engine.errors import InputError
from mlda_engine.io.outputs import validate_output_paths
from tracker.factory import create_tracker
from tracker.offline import rows
from tracker.offline.job import ReplayJob
from tracker.offline.log_options import FlightLogs, LogOptions
from tracker.offline.paths import NAME_PLACEHOLDER, expand_name, has_name_placeholder
from tracker.offline.progress import Progress
from tracker.offline.replay import ReplayOptions
from tracker.offline.report.page import ReportSection, write_report
from tracker.offline.summary import AcceptanceLimits, Summary, replace_unprintable
from tracker.video.source import is_recording


@dataclass(frozen=True)
class Batch:
    """The options of one run. If `out` or `report` has no `{name}`, all videos write to that one file."""

    videos: list[Path]
    options: ReplayOptions = ReplayOptions()
    log_options: LogOptions = LogOptions()
    limits: AcceptanceLimits = AcceptanceLimits()
    out: Path | None = None
    overlay: Path | None = None
    report: Path | None = None
    layers: Collection[str] = ("horizon", "text")

    def run(self, worker_count: int = 1) -> list[Summary]:
        """The workers are threads: decoding, the kernels and encoding all release the GIL."""
        self._validate_options()
        logs = FlightLogs(self.log_options)
        if len(self.videos) == 1:  # in a batch, an unreadable log is an error of each video that uses it
            logs.validate_shared_logs()
        with (
            tempfile.TemporaryDirectory() as directory,
            ThreadPoolExecutor(worker_count, "replay") as pool,
            Progress() as progress,
        ):
            part_paths = [Path(directory, str(index)) for index in range(len(self.videos))]
            sections = list(pool.map(partial(self._process_video, logs, progress), self.videos, part_paths))
            completed_paths = [
                path for path, section in zip(part_paths, sections, strict=True) if section.summary.frames
            ]
            if self.out and self._is_shared(self.out) and completed_paths:
                self._join_rows(self.out, completed_paths)
        if self.report and self._is_shared(self.report):
            write_report(self.report, sections)
        return [section.summary for section in sections]

    def _is_shared(self, path: Path) -> bool:
        return len(self.videos) > 1 and not has_name_placeholder(path)

    def _validate_options(self) -> None:
        """Raise early for options that would fail for every video, or only after the replay."""
        if self.overlay and self._is_shared(self.overlay):
            raise InputError(f"each video needs a separate overlay file: put {NAME_PLACEHOLDER} in --overlay")
        if self.limits.needs_ground_truth and not (self.log_options.truth or all(map(is_recording, self.videos))):
            raise InputError("--max-error-deg or --max-p95-error-deg needs --truth")
        outputs = [
            expand_name(path, video)
            for path in (self.out, self.overlay, self.report)
            if path and path != rows.STDOUT_PATH
            for video in (self.videos[:1] if self._is_shared(path) else self.videos)
        ]
        inputs = [*self.videos, *self.log_options.list_input_files(self.videos), *self.options.list_input_files()]
        validate_output_paths(inputs, outputs)
        if not any(map(is_recording, self.videos)):  # a recording may contain the lens that the flags require
            create_tracker(self.options.load_settings())

    def _process_video(self, logs: FlightLogs, progress: Progress, video: Path, part_path: Path) -> ReportSection:
        section = ReplayJob(
            path=video,
            options=self.options,
            logs=logs,
            limits=self.limits,
            open_rows=partial(self._open_row_writer, video, part_path),
            overlay=self.overlay and expand_name(self.overlay, video),
            layers=self.layers,
            needs_charts=self.report is not None,
            progress=progress,
        ).run()
        if not self.report or self._is_shared(self.report):
            return section
        if section.charts or len(self.videos) > 1:  # in a batch, a failure must not leave an earlier report in place
            try:
                write_report(expand_name(self.report, video), [section])
            except (InputError, OSError) as error:
                section.summary.record_error(error)
        return ReportSection(section.summary)

    @contextmanager
    def _open_row_writer(self, video: Path, part_path: Path) -> Iterator[rows.AddRow | None]:
        if self.out is None:
            yield None
        elif self._is_shared(self.out):
            with part_path.open("w", encoding="utf-8", newline="") as file:
                yield rows.open_row_writer(file, self.out, replace_unprintable(str(video)))
        else:
            with rows.open_table(expand_name(self.out, video)) as table:
                yield rows.open_row_writer(table, self.out)

    def _join_rows(self, out: Path, part_paths: list[Path]) -> None:
        with rows.open_table(out) as table:
            table.write(rows.format_header(out, with_file_column=True))
            for part_path in part_paths:
                with part_path.open(encoding="utf-8", newline="") as file:
                    shutil.copyfileobj(file, table)
