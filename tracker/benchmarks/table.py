"""The parts of the benchmark, and its table."""

import os
import platform
import re
from collections.abc import Collection, Iterator
from importlib.metadata import version
from pathlib import Path

import cv2

from tracker.benchmarks import camera_path, clients, replay, service, updates
from tracker.benchmarks.measurement import BenchmarkResult

HEADING = f"{'':52} {'measured':^18} {'budget':>7} {'goal':>6}"


def run_benchmarks(video: Path, seconds: float, parts: Collection[str]) -> list[tuple[str, Iterator[BenchmarkResult]]]:
    """The title and the results of each part, which runs as they are read."""
    benchmarks = {
        "camera": ("Camera to client: raw 1080p I420 at 30 fps", camera_path.measure_camera_path(video, seconds)),
        "update": ("The tracker alone, on one core", updates.measure_updates(video, seconds)),
        "generic": ("The same with ARM's vector width", updates.measure_generic_target(video, seconds)),
        "replay": ("Replay of a video file", replay.measure_replay(video, seconds)),
        "service": ("The service on 640x480 video", service.measure_service(video, seconds)),
        "first-launch": ("With an empty kernel cache", service.measure_first_launch(video)),
        "clients": ("Start-up of the clients", clients.measure_clients(seconds)),
    }
    return [part for name, part in benchmarks.items() if name in parts]


def describe_machine() -> str:
    """Return the hardware and software versions. /proc/cpuinfo names a Raspberry Pi's board, or a PC's processor."""
    model_names = re.findall(r"^(?:model name|Model)\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    hardware = f"{model_names[-1] if model_names else platform.machine()}, {os.process_cpu_count()} cores"
    software = f"Python {platform.python_version()}, Numba {version('numba')}, OpenCV {cv2.__version__}"
    return f"{hardware}, load {os.getloadavg()[0]:.1f}; mav-horizon {version('mav-horizon')}, {software}"


def format_row(result: BenchmarkResult) -> str:
    value, limit, target = map(_format_number, (result.value, result.limit, result.target))
    measured = f"{value or '-':>6} {result.unit:11}"
    return f"{result.name:52} {measured} {limit:>7} {target:>6}  {result.status:9}  {result.note}".rstrip()


def _format_number(number: float | None) -> str:
    return "" if number is None else f"{number:.0f}" if number >= 100 or isinstance(number, int) else f"{number:.2f}"
