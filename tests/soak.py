"""Run the service through random faults:  python -m tests.soak [--frames N]

It fails on a crash, on a valid fix from an old frame, and on growth of memory or file descriptors.
"""

import contextlib
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import zmq

from tests.service import clock_scene, faults
from tests.service.fake_camera import FakeCamera, get_clock_jpeg
from tests.service.harness import Service

WARM_UP_FRACTION = 0.1
WARM_UP_FAULTS = ("connect frozen clients", "back at another size") * 2  # their first occurrences allocate memory
FAULT_FREE_FRACTION = 0.1  # the end has no faults, so that a leak in a child process is not hidden by its restarts
MAX_GROWTH_MB = 5.0


@contextlib.contextmanager
def connect_frozen_clients(camera, service):
    """A hundred that connect, read nothing and disconnect."""
    with contextlib.ExitStack() as stack:
        context = stack.enter_context(zmq.Context())
        for _ in range(100):
            client = stack.enter_context(context.socket(zmq.SUB))
            client.rcvhwm, client.rcvbuf = 1, 1024
            client.subscribe(b"")
            client.connect(service.endpoint)
        yield


@contextlib.contextmanager
def suspend_and_kill_recorder(camera, service):
    recorder = service.get_worker("recorder")
    recorder.suspend()
    yield
    recorder.kill()


@contextlib.contextmanager
def reconnect_in_another_format(camera, service):
    with faults.override_attributes(camera, plugged=False):
        yield
        camera.has_timestamps = not camera.has_timestamps


FAULTS = faults.OUTAGES | faults.TRANSIENT_FAULTS
FAULTS |= {
    fault.__name__.replace("_", " "): fault
    for fault in (connect_frozen_clients, suspend_and_kill_recorder, reconnect_in_another_format)
}


def measure_usage(process):
    """Its own megabytes, without the libraries' pages that come and go, and its open descriptors."""
    samples = []
    for _ in range(5):
        time.sleep(0.05)
        memory = process.memory_info()
        samples.append(((memory.rss - memory.shared) / 1e6, process.num_fds()))
    return tuple(map(statistics.median, zip(*samples, strict=True)))


class Soak:
    def __init__(self, camera, service, directory, seed, frames, limit_s):
        self.camera, self.service, self.directory = camera, service, directory
        self.frames, self.limit_s, self.start_s = frames, limit_s, time.monotonic()
        self.rng, self.fault_counts, self.detections, self.recoveries = random.Random(seed), Counter(), [], []

    def run_to(self, fraction, gap_s=None):
        """To this fraction of the frames or of the time, with a fault about every `gap_s` seconds, or with none."""
        collector = self.service.collector
        while (
            collector.frame_count < fraction * self.frames and time.monotonic() < self.start_s + fraction * self.limit_s
        ):
            time.sleep(self.rng.uniform(0.1, 1.9) * (gap_s or 0.5))
            self.inject_random_fault() if gap_s else self.service.wait_for()
            for recording in sorted(self.directory.glob("*.mcap"))[:-1]:
                recording.unlink()

    def inject_random_fault(self):
        name = self.rng.choice(
            [name for name in FAULTS if self.camera.connection_has_timestamps or name not in faults.TIMESTAMP_FAULTS]
        )
        detection_s, recovery_s = faults.inject_fault(
            FAULTS[name], self.camera, self.service, self.rng.uniform(0.4, 2.0)
        )
        self.fault_counts[name] += 1
        self.recoveries.append((recovery_s, name))
        if name in faults.OUTAGES:
            self.detections.append((detection_s or float("inf"), name))
        collector = self.service.collector
        click.echo(
            f"{collector.frame_count} frames, {len(collector.stale)} stale; {name}: back in {recovery_s:.2f} s",
            err=True,
        )


def format_timings(title, pairs, limit_s):
    worst_s, name = max(pairs, default=(0.0, "none"))
    late = sum(seconds > limit_s for seconds, _ in pairs)
    median_s = statistics.median([seconds for seconds, _ in pairs] or [0.0])
    return f"{title}: median {median_s:.2f} s, worst {worst_s:.2f} s ({name}); {late} of {len(pairs)} over {limit_s} s"


@click.command(context_settings={"show_default": True})
@click.option("--frames", default=500_000, help="How many frames the service must track.")
@click.option("--fps", default=500, help="The camera's rate.")
@click.option("--gap-s", default=4.0, help="The mean time between faults.")
@click.option("--minutes", default=90.0, help="Stop, report and fail if it takes longer.")
@click.option("--seed", default=0)
def soak(frames, fps, gap_s, minutes, seed):
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        camera = stack.enter_context(contextlib.closing(FakeCamera(fps)))
        for size in clock_scene.SIZE, faults.OTHER_SIZE:  # ahead, so that the camera can keep its rate
            for step in range(camera.step_count):
                get_clock_jpeg(step, camera.step_count, size)
        service = stack.enter_context(
            Service(directory, camera.url, "--record", directory, settings="record.quality = 30")
        )
        service.wait_for()
        run = Soak(camera, service, directory, seed, frames, 60 * minutes)
        for name in WARM_UP_FAULTS:
            faults.inject_fault(FAULTS[name], camera, service, 2.0)
        run.run_to(WARM_UP_FRACTION, gap_s)
        processes = {"service": service.process}
        before = {"service": measure_usage(service.process)}
        run.run_to(1 - FAULT_FREE_FRACTION, gap_s)
        time.sleep(3)  # the children that the last fault ended have started again
        processes |= {job: service.get_worker(job) for job in ("capture", "recorder")}
        before = {job: measure_usage(process) for job, process in processes.items()} | before
        run.run_to(1)
        after = {job: measure_usage(process) for job, process in processes.items() if process.is_running()}
        health, collector = service.get_health(), service.collector
        crashed = service.stop() != 0 or "Traceback" in service.log
        click.echo(service.log if crashed else "", err=True)

    click.echo(
        f"{collector.frame_count} frames in {health['uptime_s'] / 60:.1f} min, {health['restarts']} capture restarts"
    )
    click.echo(f"{run.fault_counts.total()} faults: {dict(run.fault_counts.most_common())}")
    click.echo(f"crashed: {crashed}; stale valid fixes: {len(collector.stale)}; oldest: {collector.oldest_s:.2f} s")
    for age_s, message in collector.stale[:10]:
        click.echo(f"  {age_s:.2f} s old: {message}")
    click.echo(format_timings("outage reported", run.detections, faults.DETECTION_LIMIT_S))
    click.echo(format_timings("tracking again", run.recoveries, faults.RECOVERY_LIMIT_S))
    grew = False
    for job, (mb, files) in after.items():
        click.echo(f"{job}: {before[job][0]:.1f} -> {mb:.1f} MB, {before[job][1]} -> {files} descriptors")
        grew |= mb > before[job][0] + MAX_GROWTH_MB or files > before[job][1]
    sys.exit(bool(crashed or collector.stale or grew or collector.frame_count < frames))


if __name__ == "__main__":
    soak()
