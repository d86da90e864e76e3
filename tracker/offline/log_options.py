"""The flight logs of a replay: `--truth`, `--gyro-log` and their options."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlda_engine.errors import InputError
from tracker.logs.files import read_attitude_log, read_gyro_log
from tracker.logs.series import AttitudeLog, GyroLog
from tracker.offline.paths import expand_name, has_name_placeholder
from tracker.video.files import read_video
from tracker.video.frame import Video
from tracker.video.source import is_recording

NO_RECORDED_ATTITUDE = "no autopilot attitude was recorded: `horizon mavlink` must run during the flight"


@dataclass(frozen=True)
class LogOptions:
    truth: Path | None = None
    truth_offset_s: float | None = None
    truth_time_unit: str | None = None
    truth_angle_unit: str | None = None
    gyro_log: Path | None = None
    gyro_offset_s: float | None = None

    def list_input_files(self, videos: list[Path]) -> list[Path]:
        return [expand_name(path, video) for path in (self.truth, self.gyro_log) if path for video in videos]


class FlightLogs:
    """Finds each video's logs. A log without `{name}` serves every video, so it is read only once."""

    def __init__(self, options: LogOptions) -> None:
        self.options, self._lock = options, threading.Lock()
        self._shared_logs: dict[Callable, Any] = {}  # by the function that read them

    def validate_shared_logs(self) -> None:
        for read_log, path in (self._read_attitudes, self.options.truth), (read_gyro_log, self.options.gyro_log):
            if path and not has_name_placeholder(path):
                self._load_log(read_log, path, Path())

    def load_ground_truth(self, path: Path, video: Video) -> tuple[AttitudeLog | None, bool]:
        """The ground truth of the `video` at `path`, and whether it was recorded with that video's frames."""
        if (truth := self.options.truth) is None:
            return read_recorded_attitudes(video) if is_recording(path) else None, True
        return self._load_log(self._read_attitudes, truth, path), expand_name(truth, path).resolve() == path.resolve()

    def load_gyro_log(self, path: Path) -> GyroLog | None:
        return self._load_log(read_gyro_log, self.options.gyro_log, path) if self.options.gyro_log else None

    def _load_log[Log](self, read_log: Callable[[Path], Log], template: Path, video_path: Path) -> Log:
        if has_name_placeholder(template):
            return read_log(expand_name(template, video_path))
        with self._lock:
            if read_log not in self._shared_logs:
                self._shared_logs[read_log] = read_log(template)
            return self._shared_logs[read_log]

    def _read_attitudes(self, path: Path) -> AttitudeLog:
        if not is_recording(path):
            return read_attitude_log(path, self.options.truth_time_unit, self.options.truth_angle_unit)
        with read_video(path) as recording:
            if not (log := read_recorded_attitudes(recording)):
                raise InputError(f"{path}: {NO_RECORDED_ATTITUDE}")
        return log


def read_recorded_attitudes(video: Video) -> AttitudeLog | None:
    """The autopilot's attitude on the frames' clock, if `video` is a recording that has it."""
    from tracker.video.recording import Recording  # slow to import

    if not isinstance(video, Recording) or len(rows := video.read_autopilot_attitudes()) < 2:
        return None
    return AttitudeLog.from_samples(rows[:, 0], rows[:, 1:], "the autopilot's attitude in the recording")
