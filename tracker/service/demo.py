"""The real service and a real subscriber on a bundled flight."""

import contextlib
import csv
import logging
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import click

from mlda_engine.errors import InputError
from tracker.client import Subscriber
from tracker.fix import Fix
from tracker.service.worker_process import start_horizon_command

log = logging.getLogger(__name__)

ROW_PERIOD_S = 0.5
HEADING = f"{'time':>6}  {'status':10} {'roll':>8} {'true':>8}  {'pitch':>8} {'true':>8}  {'age':>8}"

type GroundTruth = tuple[float, float]  # roll and pitch in degrees


def run_demo(clip: str, view: bool) -> None:
    stem = Path(str(resources.files("mav_horizon_clips") / f"{clip}.mp4")).with_suffix("")
    with Path(f"{stem}.csv").open(newline="") as file:
        ground_truth = [(float(row["roll_deg"]), float(row["pitch_deg"])) for row in csv.DictReader(file)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        endpoint = f"ipc://@mav-horizon-demo/{os.urandom(4).hex()}"
        subscriber = stack.enter_context(Subscriber(endpoint, allow_replay=True))
        log.info("starting the service; its first launch compiles the kernels, which takes a while")
        arguments = [f"{stem}.mp4", "--camera", f"{stem}.yaml", "--bind", endpoint, *["--loop"] * view]
        service_log = stack.enter_context(tempfile.TemporaryFile("w+"))  # its lines would break up the table
        service = stack.enter_context(start_horizon_command("run", *arguments, stderr=service_log))
        if view:
            stack.enter_context(start_horizon_command("view", endpoint))
        _print_fixes(_receive_fixes(subscriber, service, ground_truth))
        if service.returncode:
            service_log.seek(0)
            raise InputError(f"the service stopped with status {service.returncode}: {service_log.read()[-300:]}")


def _receive_fixes(
    subscriber: Subscriber, service: subprocess.Popen[bytes], ground_truth: list[GroundTruth]
) -> Iterator[tuple[Fix, GroundTruth]]:
    with contextlib.suppress(KeyboardInterrupt):
        while service.poll() is None:
            if (fix := subscriber.latest()) and subscriber.envelope and subscriber.envelope.frame is not None:
                yield fix, ground_truth[subscriber.envelope.frame % len(ground_truth)]


def _print_fixes(fixes: Iterator[tuple[Fix, GroundTruth]]) -> None:
    """A terminal gets a continuously updated row, kept twice a second. Other outputs get only the kept rows."""
    is_terminal, count, errors, last_row = sys.stdout.isatty(), 0, [], None
    for count, (fix, (roll_deg, pitch_deg)) in enumerate(fixes, 1):
        if count == 1:
            click.echo(HEADING)
        angles = f"{_format_degrees(fix.roll)} {roll_deg:+7.1f}°  {_format_degrees(fix.pitch)} {pitch_deg:+7.1f}°"
        text = f"{fix.time_s:5.1f}s  {fix.status:10} {angles}  {1000 * (fix.age_s or 0):5.1f} ms"
        row = (fix.time_s or 0) // ROW_PERIOD_S
        if row != last_row or is_terminal:
            click.echo(f"{text}\r" if row == last_row else text, nl=row != last_row)
        last_row = row
        if fix.valid and fix.roll is not None and fix.pitch is not None:
            roll_error_deg = math.remainder(math.degrees(fix.roll) - roll_deg, 360)
            errors.append((abs(roll_error_deg), abs(math.degrees(fix.pitch) - pitch_deg)))
    if count:
        click.echo(f"\nTracking in {len(errors)} of {count} frames.")
    if errors:
        roll, pitch = (statistics.median(column) for column in zip(*errors, strict=True))
        click.echo(f"Median error: roll {roll:.2f}°, pitch {pitch:.2f}°.")


def _format_degrees(angle: float | None) -> str:
    return f"{'-':>8}" if angle is None else f"{math.degrees(angle):+7.1f}°"
