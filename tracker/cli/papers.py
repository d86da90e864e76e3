"""`horizon papers`."""

import logging
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import click

from mlda_engine.errors import InputError
from tracker.cli.options import DIRECTORY

log = logging.getLogger(__name__)

# Each is a module of tracker.papers with a function `run_experiment`.
EXPERIMENTS = ("discrimination", "parsimony", "roads", "horizons", "coherence", "rate_distortion", "rivals")
ON_REQUEST = ("speed",)
MODULE_NAMES = {"rivals": "codec_comparison"}  # where the module's name is not the experiment's


@click.command(short_help="Reproduce the papers' experiments.")
@click.argument("experiments", nargs=-1, type=click.Choice(EXPERIMENTS + ON_REQUEST))
@click.option("--out", default="papers", type=click.Path(file_okay=False, path_type=Path), help="Plot directory.")
@click.option(
    "--labelled",
    type=DIRECTORY,
    help="A labelled directory, as for `horizon eval`, in place of simulated flight frames.",
)
def papers(experiments: tuple[str, ...], out: Path, labelled: Path | None) -> None:
    """Reproduce the papers' experiments: all but `speed`, or those named. Prints their tables as Markdown."""
    if not (find_spec("matplotlib") and find_spec("pywt")):
        raise InputError('the experiments need an extra: run pip install ".[plots]" in the project directory')
    from tracker.papers.context import ExperimentContext

    context = ExperimentContext(out, labelled)
    for name in experiments or EXPERIMENTS:
        log.info("running %s", name)
        module = import_module(f"tracker.papers.{MODULE_NAMES.get(name, name)}")
        click.echo(f"## {name}\n\n{module.run_experiment(context)}\n")
