"""Sites: the groups of frames that are held out together."""

from collections.abc import Sequence
from pathlib import Path

from mlda_engine.errors import InputError
from tracker.evaluation.dataset import Label
from tracker.logs.csv_table import open_text
from tracker.simulator.scenery.library import split_words


def split_sites(labels: Sequence[Label], fold_count: int) -> list[tuple[set[str], list[Label]]]:
    """Return each fold's sites and labels. A site is the first word of a file's name; they are assigned round-robin."""
    label_sites = [split_words(label.path)[0] for label in labels]
    sites = list(dict.fromkeys(label_sites))
    if len(sites) < fold_count:
        raise InputError(f"{fold_count} folds need {fold_count} sites, and the files' first words name {len(sites)}")
    folds = [set(sites[index::fold_count]) for index in range(fold_count)]
    return [(fold, [label for label, site in zip(labels, label_sites, strict=True) if site in fold]) for fold in folds]


def read_sites(path: Path) -> set[str]:
    """Read site names, separated by white space."""
    with open_text(path) as file:
        return set(file.read().lower().split())
