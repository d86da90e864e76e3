"""`horizon replay`."""

import logging
import signal
from collections import Counter
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracker.cli.options import PATH, output_option, tracker_options
from tracker.cli.ranges import NON_NEGATIVE, FloatRange

if TYPE_CHECKING:
    from tracker.offline.summary import Summary

log = logging.getLogger(__name__)

LAYERS = ("horizon", "text", "tree", "sky")
OFFSET = FloatRange(-1e10, 1e10)
OFFSET_HELP = "That log's time at the video's time 0.  [default: estimated]"
OUTPUT_OPTIONS = "out", "overlay", "report"
REQUIRED_OPTIONS = {
    "layers": "overlay",
    "truth_offset_s": "truth",
    "truth_time_unit": "truth",
    "truth_angle_unit": "truth",
    "gyro_offset_s": "gyro_log",
}


def _parse_layers(_context: click.Context, _option: click.Parameter, names: str) -> list[str]:
    chosen = [name.strip() for name in names.split(",")]
    if unknown := [name for name in chosen if name not in LAYERS]:
        raise click.BadParameter(f"{unknown[0]!r} is not among {', '.join(LAYERS)}")
    return chosen


@click.command()
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
@tracker_options
@output_option(
    "--out", ".csv", ".jsonl", "-", help="A row for each frame: .csv, .jsonl, or - for CSV on standard output."
)
@output_option("--overlay", ".mp4", ".mkv", ".mov", help="The video with the horizon drawn on it.")
@click.option("--layers", default="horizon,text", callback=_parse_layers, help=f"For the overlay: {','.join(LAYERS)}.")
@output_option("--report", ".html", ".htm", help="One page of plots and of notable frames.")
@click.option("--truth", type=PATH, metavar="LOG", help="Ground-truth attitudes: .bin, .tlog, .ulg, .mcap or CSV.")
@click.option("--truth-offset-s", type=OFFSET, metavar="S", help=OFFSET_HELP)
@click.option("--truth-time-unit", type=click.Choice(["s", "ms", "us", "ns"]), help="If a CSV log states no unit.")
@click.option(
    "--truth-angle-unit", type=click.Choice(["deg", "rad", "ddeg", "cdeg"]), help="If a CSV log states no unit."
)
@click.option(
    "--gyro-log", type=PATH, metavar="LOG", help="Gyro rates for the tracker: .bin, .tlog, .ulg, .gcsv or CSV."
)
@click.option("--gyro-offset-s", type=OFFSET, metavar="S", help=OFFSET_HELP)
@click.option("--max-error-deg", type=NON_NEGATIVE, metavar="DEG", help="Limit on the worst valid fix's error.")
@click.option("--max-p95-error-deg", type=NON_NEGATIVE, metavar="DEG", help="Limit on the 95th percentile of errors.")
@click.option("--min-valid-percent", type=FloatRange(0, 100), metavar="N", help="Limit on frames with a valid fix.")
@click.option("--max-outage-s", type=NON_NEGATIVE, metavar="S", help="Limit on the longest time without a valid fix.")
@click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="Cores to use.  [default: all]")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def replay(
    files: tuple[Path, ...],
    config: Path | None,
    overrides: dict[str, Any],
    jobs: int | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Track every frame of videos, directories or recordings.

    Prints a summary, or the rows of a single FILE if nothing else is asked for. In a path, {name} stands for each
    FILE's name without its extension; several FILEs share an --out or --report that has no {name}.

    Exit status: 0 on success, 1 if a limit is violated, 2 if a file could not be replayed or compared.

    \b
      horizon replay flight.mp4 --hfov 70 --report flight.html
      horizon replay flight.mp4 --hfov 70 --truth flight.bin --gyro-log flight.bin
      horizon replay *.mp4 --hfov 70 --truth 'logs/{name}.csv' --max-error-deg 5
    """
    for name, required in REQUIRED_OPTIONS.items():
        is_given = click.get_current_context().get_parameter_source(name) is not click.core.ParameterSource.DEFAULT
        if is_given and not options[required]:
            raise click.UsageError(f"--{name.replace('_', '-')} requires --{required.replace('_', '-')}")
    import cv2

    from tracker.offline.batch import Batch
    from tracker.offline.log_options import LogOptions
    from tracker.offline.replay import ReplayOptions
    from tracker.offline.rows import STDOUT_PATH
    from tracker.offline.summary import AcceptanceLimits

    limits = AcceptanceLimits(**{field.name: options.pop(field.name) for field in fields(AcceptanceLimits)})
    log_options = LogOptions(**{field.name: options.pop(field.name) for field in fields(LogOptions)})
    has_output = any((as_json, limits != AcceptanceLimits(), log_options.truth, *map(options.get, OUTPUT_OPTIONS)))
    if len(files) == 1 and not has_output:
        options["out"] = STDOUT_PATH
    cores = jobs or cv2.getNumberOfCPUs()  # respects container CPU limits
    replay_options = ReplayOptions(config, overrides, cores=max(1, cores // len(files)))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are removed
    summaries = Batch(list(files), replay_options, log_options, limits, **options).run(worker_count=cores)
    _print_summaries(summaries, as_json, to_stderr=options["out"] == STDOUT_PATH)
    return max(2 if summary.error else 1 if summary.broken_limits else 0 for summary in summaries)


def _print_summaries(summaries: list[Summary], as_json: bool, to_stderr: bool) -> None:
    import msgspec

    if as_json:
        documents = [{"file": summary.file, "result": summary.result, **asdict(summary)} for summary in summaries]
        click.echo(msgspec.json.format(msgspec.json.encode(documents)).decode(), err=to_stderr)
    elif len(summaries) > 1:
        counts = Counter(summary.result for summary in summaries)
        warned = f"{counts['warning']} with warnings, " if counts["warning"] else ""
        total = f"{len(summaries)} files: {counts['ok']} ok, {warned}{counts['failed'] + counts['error']} failed"
        lines = [line for summary in summaries for line in summary.format_lines()]
        click.echo("\n".join([*lines, total]), err=to_stderr)
    elif summaries[0].frames:
        click.echo("\n".join(summaries[0].format_lines()), err=to_stderr)
    if any(summary.frames and not summary.lens_known and not summary.error for summary in summaries):
        log.info("pitch needs the lens: give --camera FILE or --hfov DEG")
    for summary in summaries:
        if summary.error:
            log.error("%s", summary.error)
