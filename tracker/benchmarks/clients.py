"""Start-up time of the client commands, which must not import the tracker."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from tracker.benchmarks.measurement import BenchmarkResult
from tracker.config import StreamSettings
from tracker.fix import Fix
from tracker.stream.publisher import Publisher
from tracker.stream.sockets import Sockets

LIMIT_S, TARGET_S = 0.4, 0.15
POLL_INTERVAL_S = 0.002


def measure_clients(seconds: float) -> Iterator[BenchmarkResult]:
    endpoint = f"ipc://@mav-horizon-bench/{os.urandom(4).hex()}"
    commands = {
        "horizon --help": ["-m", "tracker", "--help"],
        "horizon listen, for one fix": ["-m", "tracker", "listen", endpoint, "--count", "1"],
        "import tracker.client": ["-c", "import tracker.client"],
    }
    with closing(Sockets(StreamSettings(endpoint))) as sockets:
        publisher = Publisher(sockets, endpoint, live=False)

        def publish_fix() -> None:
            publisher.send(Fix("no_video", reason="benchmark"), None, time.monotonic_ns())

        for name, arguments in commands.items():
            times_s = [_time_command(arguments, publish_fix) for _ in range(max(1, round(seconds)))]
            yield BenchmarkResult(name, value=statistics.median(times_s), unit="s", limit=LIMIT_S, target=TARGET_S)


def _time_command(arguments: list[str], on_poll: Callable[[], None]) -> float:
    start_s = time.perf_counter()
    with subprocess.Popen([sys.executable, "-P", *arguments], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            on_poll()
            time.sleep(POLL_INTERVAL_S)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - start_s
