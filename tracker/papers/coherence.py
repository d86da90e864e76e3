"""The geometry paper's Figure 2: the model favours aligned orientations."""

from dataclasses import replace

import numpy as np

from mlda_engine import GeometryModel, draw_tree, fit_wedgelets
from mlda_engine.synthetic import draw_smooth_contour
from mlda_engine.wedgelets.analysis import NULL, Wedgelets
from tracker.papers.context import ExperimentContext, format_table

CONTOUR_SEEDS, SHUFFLE_COUNT = range(100, 120), 20
SIDE, PENALTY = 256, 60_000


def run_experiment(context: ExperimentContext) -> str:
    model, rng = GeometryModel(), np.random.default_rng(0)
    trees = [fit_wedgelets(draw_smooth_contour(seed, SIDE)).prune(alpha=PENALTY) for seed in CONTOUR_SEEDS]
    fitted = np.array([[model.bits(tree)] for tree in trees])
    shuffled = np.array([[model.bits(shuffle_orientations(tree, rng)) for _ in range(SHUFFLE_COUNT)] for tree in trees])
    background, pair = (
        np.full((SIDE, SIDE), 30, np.uint8),
        {"fitted": trees[0], "shuffled": shuffle_orientations(trees[0], rng)},
    )
    panels = {f"{name}: {model.bits(tree):.0f} bits": draw_tree(background, tree) for name, tree in pair.items()}
    context.save_panels("coherence.png", panels)
    row = [f"{fitted.mean():.0f}", f"{shuffled.mean():.0f}", f"{(fitted < shuffled).sum()} of {shuffled.size}"]
    return format_table(["Mean bits, as fitted", "Mean bits, shuffled", "The fitted set is likelier"], [row])


def shuffle_orientations(tree: Wedgelets, rng: np.random.Generator) -> Wedgelets:
    """The same partition, with the lines exchanged at random among the leaves of each size that have one."""
    orientations, lines = tree.orientations.copy(), tree.discriminants.copy()
    leaves = tree.leaves[tree.orientations[tree.leaves] != NULL]
    for level in tree.levels:
        nodes = leaves[tree.squares[leaves, 2] == level.dictionary.side]
        orientations[nodes] = rng.permutation(orientations[nodes])
        lines[nodes] = (
            level.dictionary.discriminants[orientations[nodes] - 1] + np.tile(tree.squares[nodes, :2], 2) - 0.5
        )
    return replace(tree, orientations=orientations, discriminants=lines)
