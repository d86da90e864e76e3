"""The MLDA paper's Figure 1: an edge between regions of nearly equal means and different variances."""

from typing import NamedTuple

import cv2
import numpy as np

from mlda_engine import build_tree, draw_curves, fit_wedgelets
from tracker.papers.context import GRID_SIDE, ExperimentContext, compute_left_mask, format_table

TRIAL_COUNT = 200
MAX_MISCLASSIFIED_FRACTION = 0.05


class RegionContrast(NamedTuple):
    mean_difference: tuple[float, ...]  # per channel
    sigmas: tuple[float, float]  # of each side's brightness
    correlation_length_px: float  # of the brightness; 0 is white noise


CASES = {
    "grey, equal means": RegionContrast((0,), (6, 30), 0),
    "grey, means 3 apart": RegionContrast((3,), (6, 30), 0),
    "grey, means 3 apart, correlated": RegionContrast((3,), (6, 30), 3),
    "colour, equal means, correlated": RegionContrast((0, 0, 0), (6, 30), 3),
    "colour, means 3 apart in blue and red, correlated": RegionContrast((3, 0, -3), (6, 30), 3),
}


def run_experiment(context: ExperimentContext) -> str:
    rng, rows = np.random.default_rng(0), []
    for name, case in CASES.items():
        hit_counts = np.zeros(2)
        for _ in range(TRIAL_COUNT):
            image, ground_truth = draw_two_regions(rng, case)
            hit_counts += [
                compute_misclassified_fraction(line, ground_truth) < MAX_MISCLASSIFIED_FRACTION
                for line in fit_best_lines(image)
            ]
        rows.append([name, *(f"{fraction:.0%}" for fraction in hit_counts / TRIAL_COUNT)])
    image = draw_two_regions(np.random.default_rng(0), case)[0]
    large = cv2.resize(image, None, fx=3, fy=3, interpolation=cv2.INTER_NEAREST)
    wedgelet, atom = (draw_curves(large, [3 * line + 1]) for line in fit_best_lines(image))
    context.save_panels("discrimination.jpg", {"image": large, "wedgelet": wedgelet, "MLDA atom": atom})
    return format_table(["Regions", "Wedgelet finds the edge", "MLDA finds it"], rows)


def draw_two_regions(rng: np.random.Generator, case: RegionContrast) -> tuple[np.ndarray, np.ndarray]:
    """Return an image, and the mask of the pixels on the left of its edge."""
    angle, centre = rng.uniform(0, 2 * np.pi), GRID_SIDE * rng.uniform(0.35, 0.65, 2)
    left = compute_left_mask([*centre, *(centre + np.array([np.cos(angle), np.sin(angle)]))], (GRID_SIDE, GRID_SIDE))
    texture: np.ndarray = rng.normal(size=(GRID_SIDE, GRID_SIDE))
    texture = cv2.GaussianBlur(texture, (0, 0), case.correlation_length_px) if case.correlation_length_px else texture
    brightness = texture / texture.std() * np.where(left, *case.sigmas)
    sensor_noise = rng.normal(0, 2, (GRID_SIDE, GRID_SIDE, len(case.mean_difference)))
    image = 128 + brightness[..., None] + left[..., None] * case.mean_difference + sensor_noise
    return image.round().clip(0, 255).astype(np.uint8), left


def fit_best_lines(image: np.ndarray) -> list[np.ndarray]:
    """Return the wedgelet's line and the MLDA atom's, for the whole image, from one dictionary."""
    trees = fit_wedgelets(image, leaf_side=GRID_SIDE, max_vertices=64), build_tree(image, leaf_side=GRID_SIDE)
    return [tree.discriminants[0] for tree in trees]


def compute_misclassified_fraction(line: np.ndarray, ground_truth: np.ndarray) -> float:
    fraction = float(np.mean(compute_left_mask(line, ground_truth.shape) != ground_truth))
    return min(fraction, 1 - fraction)
