"""`horizon eval`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracker.cli.options import DIRECTORY, FILE, output_option
from tracker.cli.ranges import FloatRange

if TYPE_CHECKING:
    from tracker.evaluation.dataset import Label
    from tracker.horizon.tracker import HorizonTracker

IMAGE_SUFFIXES = ".png", ".jpg", ".jpeg"

worst_option = output_option("--worst", *IMAGE_SUFFIXES, help="Draw the worst frames into this file.")
reliability_option = output_option(
    "--reliability", *IMAGE_SUFFIXES, help="Plot the fraction of correct lines against confidence."
)


@click.command("eval")
@click.argument("directories", nargs=-1, required=True, type=DIRECTORY)
@click.option("--model", type=FILE, help="Model from `horizon train`, in place of the shipped one.")
@click.option("--mask", type=FILE, help="Image that is black where the view is to be ignored.")
@click.option("--min-confidence", type=FloatRange(0, 1), help="The minimum confidence of a fix.")
@click.option("--leaves", type=click.IntRange(1), help="The leaf budget of the pruned tree.")
@worst_option
@reliability_option
def evaluate(directories: tuple[Path, ...], worst: Path | None, reliability: Path | None, **options: Any) -> None:
    """Score the tracker on labelled DIRECTORIES, frame by frame. `horizon train --help` describes them.

    A hit is a fix within 3° and 3% of the image height. A fix is wrong if its error is over 10° or 10%, or the frame
    has no horizon, and overconfident (the column oversure) if its error is over 3° and over three of its sigmas.
    """
    from mlda_engine.io.outputs import validate_output_paths
    from tracker.evaluation.dataset import list_input_paths, read_labels
    from tracker.horizon.tracker import HorizonTracker

    labels = [label for directory in directories for label in read_labels(directory)]
    validate_output_paths([*list_input_paths(labels), options["model"], options["mask"]], [worst, reliability])
    report_scores([(partial(HorizonTracker, **options), labels)], worst, reliability)


def report_scores(
    parts: Sequence[tuple[Callable[..., HorizonTracker], list[Label]]], worst: Path | None, reliability: Path | None
) -> None:
    """Print the table and write the plots. Each part is a tracker factory and the labels that it is scored on."""
    from tracker.evaluation import plots
    from tracker.evaluation.scoring import format_table, score_frames

    scores = [score for create_tracker, labels in parts for score in score_frames(labels, create_tracker)]
    click.echo(format_table(scores))
    if worst:
        plots.draw_worst(scores, worst)
    if reliability:
        unthresholded = [
            score
            for create_tracker, labels in parts
            for score in score_frames(labels, partial(create_tracker, min_confidence=0))
        ]
        plots.plot_reliability(unthresholded, reliability)
