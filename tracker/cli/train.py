"""`horizon train`."""

from functools import partial
from pathlib import Path

import click

from tracker.cli.evaluate import reliability_option, report_scores, worst_option
from tracker.cli.options import DIRECTORY, FILE, PATH
from tracker.cli.ranges import FloatRange


@click.command(short_help="Fit a model to your own labelled frames.")
@click.argument("directories", nargs=-1, type=DIRECTORY)
@click.option("--out", type=PATH, required=True, help="The model file to write (.npz).")
@click.option("--raw", type=DIRECTORY, help="Photos for the simulator; without them its scenery is procedural.")
@click.option(
    "--examples", "example_count", type=click.IntRange(400, 500_000), default=20_000, help="10 kB of memory each."
)
@click.option(
    "--labelled-share",
    "labelled_fraction",
    type=FloatRange(0, 1),
    default=0.5,
    help="The fraction of examples made from labelled frames; the rest are simulated.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="The same seed and input give the same model.")
@click.option("--exclude", type=FILE, help="A text file of sites, one on each line, whose images are not trained on.")
@click.option("--unseen", type=DIRECTORY, multiple=True, help="Cross-validate on this labelled directory. Repeatable.")
@click.option("--folds", type=click.IntRange(2, 20), default=3, help="For --unseen; each is one more training.")
@worst_option
@reliability_option
def train(
    directories: tuple[Path, ...],
    out: Path,
    raw: Path | None,
    example_count: int,
    labelled_fraction: float,
    seed: int,
    exclude: Path | None,
    unseen: tuple[Path, ...],
    folds: int,
    worst: Path | None,
    reliability: Path | None,
) -> None:
    """Fit a model to labelled DIRECTORIES and simulated scenes, for use with --model.

    A labelled directory holds images and labels.csv, with the columns file, has_horizon, x1, y1, x2, y2 (two points of
    the horizon, the sky on their left). With a camera.yaml beside it, roll_deg and pitch_deg may replace the points.
    """
    from mlda_engine.io.outputs import validate_output_paths
    from tracker.evaluation.dataset import list_input_paths, read_labels
    from tracker.horizon.detect.model import Model
    from tracker.horizon.tracker import HorizonTracker
    from tracker.training import train as training
    from tracker.training.cross_validation import read_sites, split_sites
    from tracker.training.examples import ExampleGenerator

    if (worst or reliability) and not unseen:
        raise click.UsageError("--worst and --reliability show the frames of --unseen: give that too")
    labels, validation_labels = (
        [label for directory in group for label in read_labels(directory)] for group in (directories, unseen)
    )
    validate_output_paths([*list_input_paths(labels + validation_labels), exclude], [out, worst, reliability])
    excluded_sites = read_sites(exclude) if exclude else set()
    validation_folds = split_sites(validation_labels, folds) if unseen else []

    def train_without(sites: set[str]) -> Model:
        create_generator = partial(ExampleGenerator, labels, raw, labelled_fraction, seed, excluded_sites | sites)
        return training.train(create_generator, example_count, seed)

    train_without(set()).save(out)
    if unseen:
        parts = [(partial(HorizonTracker, model=train_without(sites)), part) for sites, part in validation_folds]
        report_scores(parts, worst, reliability)
