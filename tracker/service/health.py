"""Service metrics, for the status line and `horizon status`."""

import dataclasses
import logging
import time
from collections import deque
from typing import Any

from tracker.stream.wire import Message

log = logging.getLogger(__name__)

WINDOW_S = 2.0
STATUS_PERIOD_S = 10.0
CHANGE_PERIOD_S = 1.0

type HealthReport = dict[str, Any]


@dataclasses.dataclass
class Counts:
    frames: int = 0  # tracked
    skipped: int = 0  # replaced by a newer one before the tracker was free, or damaged
    repeated: int = 0
    late: int = 0
    restarts: int = 0  # of the capture process
    unrecorded: int = 0  # messages that the recorder dropped


class Health:
    def __init__(self) -> None:
        self.counts = Counts()
        self._recent: deque[tuple[int, int]] = deque()  # (t_publish_ns, latency_ns) of each frame in the window
        self._message: Message = {}
        self._start_s = self._last_status_s = time.monotonic()
        self._last_change_s, self._logged_outage = 0.0, None

    def record_message(self, message: Message) -> None:
        self._message, now_ns = message, message["t_publish_ns"]
        if message["status"] != "no_video":
            self.counts.frames += 1
            self._recent.append((now_ns, now_ns - message["t_capture_ns"]))
        while self._recent and self._recent[0][0] < now_ns - WINDOW_S * 1e9:
            self._recent.popleft()
        self._log_status(now_ns / 1e9, message["reason"] if message["status"] == "no_video" else None)

    def get_report(self) -> HealthReport:
        latencies_ms = sorted(latency_ns / 1e6 for _, latency_ns in self._recent)
        span_ns = self._message["t_publish_ns"] - self._recent[0][0] if self._recent else 0
        return {
            **{key: self._message.get(key) for key in ("status", "reason", "source", "run")},
            "fps": (len(latencies_ms) - 1) * 1e9 / span_ns if span_ns else 0.0,
            "latency_ms": latencies_ms[len(latencies_ms) // 2] if latencies_ms else None,
            "latency_max_ms": latencies_ms[-1] if latencies_ms else None,
            "uptime_s": time.monotonic() - self._start_s,
            **vars(self.counts),
        }

    def _log_status(self, now_s: float, outage: Any) -> None:
        if outage != self._logged_outage and now_s > self._last_change_s + CHANGE_PERIOD_S:
            log.info("%s", f"no video: {outage}" if outage else "the video is running")
            self._logged_outage, self._last_change_s = outage, now_s
        if now_s > self._last_status_s + STATUS_PERIOD_S:
            log.info("%s", format_status_line(self.get_report()))
            self._last_status_s = now_s


def format_status_line(report: HealthReport) -> str:
    status = f"{report['status']} ({report['reason']})" if report["reason"] else report["status"]
    parts = [status, report["source"], f"{report['fps']:.1f} fps"]
    if report["latency_ms"] is not None:
        parts.append(f"latency {report['latency_ms']:.1f} ms (max {report['latency_max_ms']:.1f})")
    parts += [f"{field.name} {report[field.name]}" for field in dataclasses.fields(Counts)]
    return ", ".join(parts)
