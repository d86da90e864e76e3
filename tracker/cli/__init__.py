"""The `horizon` command. Each subcommand imports what it needs when it runs, which keeps `--help` quick."""

import click

from mlda_engine import command_line
from tracker.cli.bench import bench
from tracker.cli.calibrate import calibrate
from tracker.cli.compile import compile_kernels
from tracker.cli.demo import demo
from tracker.cli.evaluate import evaluate
from tracker.cli.fuse import fuse
from tracker.cli.keys import keys
from tracker.cli.listen import listen
from tracker.cli.mavlink import mavlink
from tracker.cli.papers import papers
from tracker.cli.replay import replay
from tracker.cli.run import run_service
from tracker.cli.simulate import simulate
from tracker.cli.sitl import sitl
from tracker.cli.status import status
from tracker.cli.train import train
from tracker.cli.view import view


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="mav-horizon")
def horizon() -> None:
    """Roll and pitch from the horizon in a camera's video."""


horizon.add_command(bench)
horizon.add_command(calibrate)
horizon.add_command(compile_kernels)
horizon.add_command(demo)
horizon.add_command(evaluate)
horizon.add_command(fuse)
horizon.add_command(keys)
horizon.add_command(listen)
horizon.add_command(mavlink)
horizon.add_command(papers)
horizon.add_command(replay)
horizon.add_command(simulate)
horizon.add_command(sitl)
horizon.add_command(run_service)
horizon.add_command(status)
horizon.add_command(train)
horizon.add_command(view)


def main() -> None:
    command_line.run(horizon, "horizon")
