"""`horizon bench`."""

import json
import logging
from pathlib import Path

import click

from tracker.cli.options import PATH
from tracker.cli.ranges import FloatRange

log = logging.getLogger(__name__)

PARTS = ("camera", "update", "generic", "replay", "service", "first-launch", "clients")


@click.command()
@click.argument("video", type=PATH, required=False)
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Run this part alone; may be repeated.")
@click.option("--seconds", type=FloatRange(0.1, 600), default=5.0, metavar="S", help="Approximate time per run.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def bench(video: Path | None, only: tuple[str, ...], seconds: float, as_json: bool) -> None:
    """Measure speed, latency and memory on this machine.

    It uses a bundled flight, or VIDEO, and takes a few minutes. Stop other work first. Lower is better in every row.

    The tracker's budgets scale with a reference, the time that one core takes to resize a 640x480 frame to 128x128.
    The fastest public horizon detector takes about 2.8 times as long. The other budgets are fixed, for a PC.
    """
    from importlib.resources import files

    from tracker.benchmarks import table
    from tracker.video.files import read_video

    video = (video or Path(str(files("mav_horizon_clips") / "farmland.mp4"))).absolute()
    with read_video(video) as frames:  # a bad file is rejected here, not by a child process
        next(iter(frames))
    log.info("measuring; the first run compiles the kernels, which takes a while")
    machine, parts = table.describe_machine(), table.run_benchmarks(video, seconds, only or PARTS)
    if as_json:
        rows = [result.to_json_object() for _, results in parts for result in results]
        click.echo(json.dumps({"version": 1, "machine": machine, "video": video.name, "figures": rows}, indent=2))
        return
    click.echo(f"{machine}\n\n{table.HEADING}")
    for title, results in parts:
        click.echo(f"\n{title}")
        for result in results:
            click.echo(table.format_row(result))
