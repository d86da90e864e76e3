"""`horizon sitl`."""

import contextlib
import dataclasses
import logging
import signal
from typing import TYPE_CHECKING, Any

import click

from mlda_engine.errors import InputError
from tracker.cli.options import output_option
from tracker.cli.ranges import FloatRange
from tracker.cli.rendered_lens import build_rendered_lens, rendered_lens_options

if TYPE_CHECKING:
    from tracker.sitl.instruments import Instruments
    from tracker.sitl.loop import Sample
    from tracker.sitl.scenarios import Scenario
    from tracker.sitl.summary import FlightSummary

log = logging.getLogger(__name__)

DEFAULT_SIZE = (320, 240)
MAX_SKIPPED_FRACTION = 0.1


@click.command(short_help="Fly a simulated aircraft on the tracker's output.")
@click.option(
    "--scenario", type=click.Choice(["upset", "dive", "cloud", "lossy_link", "gyro_failure"]), default="upset"
)
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Selects attitude, wind and scenery.")
@click.option("--runs", type=click.IntRange(min=1), default=1, metavar="N", help="Fly N consecutive seeds.")
@click.option("--lockstep", is_flag=True, help="Track in this process, in simulation time: fast and repeatable.")
@click.option(
    "--gyro/--no-gyro", default=None, help="Give the tracker a healthy gyro, or none.  [default: by scenario]"
)
@click.option("--delay-ms", type=FloatRange(0, 400), metavar="MS", help="Added video delay.  [default: by scenario]")
@click.option("--cold-start", is_flag=True, help="Start in the upset, so that the tracker has never seen the horizon.")
@rendered_lens_options(DEFAULT_SIZE)
@click.option("--view", is_flag=True, help="Also serve the live view, and repeat the flight until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each flight.")
@output_option("--report", ".html", ".htm", help="Write a page with charts and frames.")
@output_option("--filmstrip", ".jpg", ".png", ".webp", help="Write six frames of the recovery as one image.")
def sitl(**options: Any) -> int:
    """Upset a simulated aircraft, and let a controller recover it from the tracker's output.

    JSBSim, the renderer, the real service, a subscriber and the example controller run in one loop, in real time.
    The exit status is 1 unless every flight recovers to within 3° of level.

    \b
      horizon sitl --scenario upset --seed 2 --report upset.html
      horizon sitl --lockstep --runs 100
    """
    from mlda_engine.io.outputs import validate_output_paths

    if options["view"] and options["lockstep"]:
        raise InputError("--view needs the real service, and cannot be used with --lockstep")
    if options["runs"] > 1 and (name := next(filter(options.get, ("view", "report", "filmstrip")), None)):
        raise InputError(f"--{name} is for one flight: select it with --seed, without --runs")
    validate_output_paths([options["camera"]], [options["report"], options["filmstrip"]])
    lens = build_rendered_lens(options, DEFAULT_SIZE)
    from tracker.sitl.instruments import Instruments
    from tracker.sitl.summary import format_totals

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the temporary files are removed
    seeds = range(options["seed"], options["seed"] + options["runs"])
    summaries = [_run_flight(Instruments(_build_scenario(seed, options), lens), options) for seed in seeds]
    if len(summaries) > 1:
        click.echo(format_totals(summaries), err=options["as_json"])
    return int(not all(summary.recovered for summary in summaries))


def _build_scenario(seed: int, options: dict[str, Any]) -> Scenario:
    from tracker.sitl.scenarios import build_scenario

    scenario = build_scenario(options["scenario"], seed)
    if options["cold_start"]:
        scenario = dataclasses.replace(scenario, level_s=0.0, rotation_s=0.0, hold_s=0.0)
    if options["gyro"] is not None:
        scenario = dataclasses.replace(scenario, gyro="healthy" if options["gyro"] else "absent")
    if options["delay_ms"] is not None:
        scenario = dataclasses.replace(scenario, delay_s=options["delay_ms"] / 1000)
    return scenario


def _run_flight(instruments: Instruments, options: dict[str, Any]) -> FlightSummary:
    from tracker.sitl.loop import fly

    if options["lockstep"]:
        from tracker.sitl.lockstep import LockstepSensor

        return _write_results(fly(instruments.scenario, LockstepSensor(instruments)), instruments, options)
    from tracker.service.worker_process import start_horizon_command
    from tracker.sitl.real_time import ServiceSensor

    with contextlib.ExitStack() as stack:
        sensor = ServiceSensor(instruments, stack)
        if options["view"]:  # its address goes to standard error where standard output is JSON
            stack.enter_context(
                start_horizon_command("view", sensor.endpoint, "--port", "0", stdout=2 if options["as_json"] else None)
            )
        samples = fly(instruments.scenario, sensor)
        if (fraction := sensor.skipped_frame_count / len(samples)) > MAX_SKIPPED_FRACTION:
            log.warning("rendering fell behind and skipped %.0f%% of frames: try --lockstep or --size", 100 * fraction)
        summary = _write_results(samples, instruments, options)
        with contextlib.suppress(KeyboardInterrupt):
            while options["view"]:
                fly(instruments.scenario, sensor)
    return summary


def _write_results(samples: list[Sample], instruments: Instruments, options: dict[str, Any]) -> FlightSummary:
    import msgspec

    from mlda_engine.io.images import write_picture
    from tracker.sitl.filmstrip import draw_filmstrip
    from tracker.sitl.lockstep import observe_ground_truth
    from tracker.sitl.loop import fly
    from tracker.sitl.summary import format_flight, summarize_flight

    ideal_samples = fly(instruments.scenario, observe_ground_truth)
    summary = summarize_flight(instruments.scenario, samples, ideal_samples)
    click.echo(msgspec.json.encode(summary) if options["as_json"] else format_flight(summary))
    if options["filmstrip"]:
        write_picture(options["filmstrip"], draw_filmstrip(samples, instruments, summary))
    if options["report"]:
        from tracker.sitl.report import write_report

        write_report(options["report"], summary, samples, ideal_samples, draw_filmstrip(samples, instruments, summary))
    return summary
