"""Summary statistics of a replay, and acceptance limits on them."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tracker.fix import format_lens_warning
from tracker.offline.comparison import Accuracy
from tracker.offline.fix_table import FixTable

MIN_COMPARED_FRACTION = 0.5  # of the valid fixes: with less ground truth, an error limit counts as violated


@dataclass
class Summary:
    """`horizon replay --json` prints these fields and `result`."""

    file: str
    error: str | None = None  # why the file could not be replayed, or not compared
    broken_limits: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    lens_known: bool = False
    frames: int = 0  # including the lost ones
    lost_frame_count: int = 0
    valid_frames: int = 0
    valid_percent: float = 0.0
    duration_s: float = 0.0
    longest_outage_s: float = 0.0
    median_update_ms: float = 0.0
    p99_update_ms: float = 0.0
    replay_fps: float = 0.0
    truth: str | None = None  # the ground truth's columns and units, as parsed
    truth_offset_s: float | None = None
    truth_offset_source: str | None = None
    accuracy: Accuracy | None = None
    gyro_log: str | None = None  # its columns and units, as parsed
    gyro_offset_s: float | None = None
    gyro_offset_source: str | None = None

    @property
    def result(self) -> Literal["error", "failed", "warning", "ok"]:
        return "error" if self.error else "failed" if self.broken_limits else "warning" if self.warnings else "ok"

    @property
    def has_enough_ground_truth(self) -> bool:
        return self.accuracy is not None and self.accuracy.compared_frames >= MIN_COMPARED_FRACTION * self.valid_frames

    def format_coverage(self) -> str:
        compared_count = self.accuracy.compared_frames if self.accuracy else 0
        return f"the ground truth covers only {compared_count} of {self.valid_frames} valid fixes"

    def record_error(self, error: Exception) -> None:
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        else:
            message = "out of memory" if isinstance(error, MemoryError) else str(error)
        message = replace_unprintable(message)
        self.error = message if message.startswith(f"{self.file}:") else f"{self.file}: {message}"

    def record_statistics(self, fixes: FixTable, elapsed_s: float) -> None:
        self.frames, self.valid_frames = len(fixes), int(fixes.valid.sum())
        self.valid_percent = 100 * self.valid_frames / self.frames
        self.duration_s = float(np.ptp(fixes.unwrapped_time_s) + fixes.frame_interval_s)
        _, starts_s, ends_s = fixes.find_outages()
        self.longest_outage_s = float((ends_s - starts_s).max(initial=0))
        self.median_update_ms, self.p99_update_ms = (1e3 * np.nanpercentile(fixes["update_s"], [50, 99])).tolist()
        self.lost_frame_count = int(fixes.is_lost.sum())
        self.replay_fps = (self.frames - self.lost_frame_count) / elapsed_s
        if fixes.suggested_hfov is not None:
            self.warnings.append(format_lens_warning(fixes.suggested_hfov))
        if not self.valid_frames:
            self.warnings.append("no frame has a valid fix")

    def format_lines(self) -> list[str]:
        """The terminal summary. Errors are logged separately."""
        if not self.frames:
            return [f"{self.file}: not replayed"]
        lost = f" ({self.lost_frame_count} lost)" if self.lost_frame_count else ""
        lines = [
            f"{self.file}: {self.frames} frames{lost} in {self.duration_s:.1f} s, {self.valid_percent:.1f}% valid, "
            f"longest outage {self.longest_outage_s:.2f} s",
            f"  speed: {self.replay_fps:.0f} frames/s, update {self.median_update_ms:.2f} ms",
        ]
        if self.gyro_offset_s is not None:
            lines.append(f"  gyro: {self.gyro_log}; clock offset {self.gyro_offset_s:.3f} s, {self.gyro_offset_source}")
        if self.truth_offset_s is not None:
            lines.append(
                f"  ground truth: {self.truth}; clock offset {self.truth_offset_s:.3f} s, {self.truth_offset_source}"
            )
        if accuracy := self.accuracy:
            lines.append(
                f"  error{' of roll alone' if accuracy.pitch_bias_deg is None else ''}: "
                f"median {accuracy.median_error_deg:.2f} deg, 95th percentile {accuracy.p95_error_deg:.2f} deg, "
                f"worst {accuracy.max_error_deg:.2f} deg at {accuracy.max_error_time_s:.2f} s, "
                f"over {accuracy.compared_frames} of {self.valid_frames} valid fixes"
            )
        lines += [f"  WARNING: {warning}" for warning in self.warnings]
        return lines + [f"  FAILED: {limit}" for limit in self.broken_limits]


@dataclass(frozen=True)
class AcceptanceLimits:
    """Thresholds that determine the exit status. None disables a limit."""

    max_error_deg: float | None = None
    max_p95_error_deg: float | None = None
    min_valid_percent: float | None = None
    max_outage_s: float | None = None

    @property
    def needs_ground_truth(self) -> bool:
        return self.max_error_deg is not None or self.max_p95_error_deg is not None

    def find_violations(self, summary: Summary) -> list[str]:
        violations = []
        if self.min_valid_percent is not None and not summary.valid_percent >= self.min_valid_percent:
            violations.append(
                f"{summary.valid_percent:.2f}% valid is under --min-valid-percent {self.min_valid_percent:g}"
            )
        upper_bounds = [("an outage of {:.3f} s", "--max-outage-s", self.max_outage_s, summary.longest_outage_s)]
        if (accuracy := summary.accuracy) and summary.has_enough_ground_truth:
            p95_deg = accuracy.p95_error_deg
            upper_bounds += [
                ("an error of {:.3f} deg", "--max-error-deg", self.max_error_deg, accuracy.max_error_deg),
                ("a 95th percentile of {:.3f} deg", "--max-p95-error-deg", self.max_p95_error_deg, p95_deg),
            ]
        elif self.needs_ground_truth:
            violations.append(f"{summary.format_coverage()}: too few for an error limit")
        for template, option, limit, value in upper_bounds:
            if limit is not None and not value <= limit:
                violations.append(f"{template.format(value)} is over {option} {limit:g}")
        return violations


def replace_unprintable(text: str) -> str:
    """A file name may contain line breaks, terminal escape sequences, or bytes that are not UTF-8."""
    return "".join(character if character.isprintable() else "?" for character in text)
