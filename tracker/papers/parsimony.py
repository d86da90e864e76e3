"""The MLDA paper's Figure 3: 1,024 leaves pruned to about 250."""

import cv2
import numpy as np

from mlda_engine import Tree, approximation, build_tree, fit_wedgelets, psnr_db
from tracker.papers.context import SCENERIES, ExperimentContext, format_table
from tracker.simulator.flight import Flight
from tracker.simulator.landscape import Landscape

SIDE, PRUNED_LEAF_COUNT = 256, 256
CLEAN_FLIGHT_S = 4


def run_experiment(context: ExperimentContext) -> str:
    flights = [Flight(seconds=CLEAN_FLIGHT_S, fps=1, landscape=Landscape(scenery)) for scenery in SCENERIES]
    clean, noisy = (
        [_resize_to_square(f.image) for flight in flights for f in flight],
        [_resize_to_square(f.image) for f in context.frames],
    )
    trees = list(_build_trees(clean[1]).values())[:2]
    context.save_panels(
        "parsimony.jpg", {"image": clean[1], **{f"{len(tree)} leaves": approximation(tree) for tree in trees}}
    )
    rows = []
    for name, on_clean, on_noisy in zip(_build_trees(clean[0]), _score_trees(clean), _score_trees(noisy), strict=True):
        rows.append([name, f"{on_clean[0]:.0f}", f"{on_clean[1]:.1f}", f"{on_noisy[0]:.0f}", f"{on_noisy[1]:.1f}"])
    return format_table(["Tree", "Leaves, clean", "PSNR (dB), clean", "Leaves, noisy", "PSNR (dB), noisy"], rows)


def _resize_to_square(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _build_trees(image: np.ndarray) -> dict[str, Tree]:
    full = build_tree(image)
    return {
        "MLDA, full": full,
        "MLDA, pruned by 1/d": full.prune(PRUNED_LEAF_COUNT),
        "MLDA, all leaves twice as wide": build_tree(image, leaf_side=16),
        "wedgelets, pruned by squared error": fit_wedgelets(image, leaf_side=8, spacing=4).prune(PRUNED_LEAF_COUNT),
    }


def _score_trees(images: list[np.ndarray]) -> np.ndarray:
    """Return the median leaf count and PSNR of each kind of tree."""
    scores = [[(len(tree), psnr_db(p, approximation(tree))) for tree in _build_trees(p).values()] for p in images]
    return np.median(scores, axis=0)
