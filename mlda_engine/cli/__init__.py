"""The `mlda` command. Each subcommand imports what it needs when it runs, which keeps `--help` quick."""

import click

from mlda_engine.cli.codec import decode, encode
from mlda_engine.cli.graphs import graph, lines, path
from mlda_engine.cli.trees import tree, wedgelets
from mlda_engine.command_line import run


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="mav-horizon")
def mlda() -> None:
    """Find the geometry in an image: MLDA trees, long edges, paths and wedgelets."""


for command in (tree, graph, lines, path, wedgelets, encode, decode):
    mlda.add_command(command)


def main() -> None:
    run(mlda, "mlda")
