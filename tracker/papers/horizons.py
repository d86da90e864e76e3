"""The MLDA paper's Table 1: horizons found with MLDA, wedgelets and wavelets, all else being equal.

Each method turns a frame into short directed lines and their strengths. The same vote then makes candidates of
them, and the tracker's sky and ground priors choose one. Each method gets the same grid of settings, and each half
of the frames is scored with the setting that did best on the other half.
"""

import itertools
from collections.abc import Callable

import cv2
import numpy as np
import pywt

from mlda_engine import Tree, build_tree, fit_wedgelets
from tracker import HorizonTracker
from tracker.papers.context import GRID_SIDE, ExperimentContext, LabelledFrame, compute_left_mask, format_table
from tracker.papers.voting import (
    WeightedSegments,
    find_best_covered_lines,
    get_weighted_segments,
    select_voting_nodes,
)

type Segments = tuple[np.ndarray, np.ndarray]  # (n, 4) lines with the brighter side on the left, and their strengths

SIDES = (64, 128, 256)  # of the working image
HALF_WEIGHT_PERCENTILES = (80, 98)  # of a frame's strengths
CANDIDATE_COUNT = 8


def extract_mlda_segments(image: np.ndarray) -> Segments:
    """The strength is the Mahalanobis distance."""
    return _get_segments(build_tree(image, spacing=2), per_pixel=False)


def extract_wedgelet_segments(image: np.ndarray) -> Segments:
    """Use MLDA's dictionary. The strength is a line's reduction in squared error per pixel."""
    return _get_segments(fit_wedgelets(image, leaf_side=8, max_vertices=64), per_pixel=True)


def extract_wavelet_segments(image: np.ndarray) -> Segments:
    """Undecimated Haar details, as a gradient at each scale, where its squared size peaks across the edge."""
    lines, strengths = [], []
    levels = pywt.swt2(np.pad(image / 1.0, ((16, 16), (16, 16), (0, 0)), "symmetric"), "haar", 4, axes=(0, 1))
    for width, (_, (down, right, _)) in zip((16, 8, 4), levels, strict=False):
        # A coefficient belongs to the middle of its window, which lies half of a width further on.
        inside = np.s_[17 - width // 2 : -16 - width // 2, 17 - width // 2 : -16 - width // 2]
        dx, dy = -right[inside] / width, -down[inside] / width
        xx, xy, yy = ((a * b).sum(axis=2) for a, b in ((dx, dx), (dx, dy), (dy, dy)))
        normal_angle, strength = np.arctan2(2 * xy, xx - yy) / 2, xx + yy
        normal = np.stack([np.cos(normal_angle), np.sin(normal_angle)], axis=2)
        normal[normal[..., 0] * dx.sum(axis=2) + normal[..., 1] * dy.sum(axis=2) < 0] *= -1  # towards the brighter side
        positions = np.stack(np.meshgrid(*map(np.arange, strength.shape[::-1])), axis=2)
        before, after = (np.rint(positions + sign * normal).astype(int).clip(0, len(strength) - 1) for sign in (-1, 1))
        peaks = (strength > strength[before[..., 1], before[..., 0]]) & (
            strength >= strength[after[..., 1], after[..., 0]]
        )
        peaks &= (positions % (width // 2) == 0).any(axis=2)
        centres, along = positions[peaks] + 0.5, normal[peaks][:, ::-1] * [-1, 1] * width / 2
        lines.append(np.c_[centres - along, centres + along])
        strengths.append(strength[peaks])
    return np.concatenate(lines), np.concatenate(strengths)


METHODS: dict[str, Callable[[np.ndarray], Segments]] = {
    "MLDA": extract_mlda_segments,
    "wedgelets": extract_wedgelet_segments,
    "wavelets": extract_wavelet_segments,
}


def run_experiment(context: ExperimentContext) -> str:
    tracker, sky_scores = HorizonTracker(), []
    for frame in context.frames:
        tracker.detect(frame.image)
        sky_scores.append(cv2.resize(tracker.layers().sky_probability, (GRID_SIDE, GRID_SIDE)) - 0.5)
    rows = []
    for name, method in METHODS.items():
        errors = np.array(
            [compute_misclassified_fractions(method, *pair) for pair in zip(context.frames, sky_scores, strict=True)]
        )
        halves = np.array_split(errors, 2)
        settings = [half[..., 0].mean(axis=0).argmin() for half in halves]
        chosen, best = 100 * np.concatenate([halves[0][:, settings[1]], halves[1][:, settings[0]]]).T
        low, median, high = np.percentile(chosen, [10, 50, 90])
        mean = f"{chosen.mean():.1f} ± {chosen.std() / np.sqrt(len(chosen)):.1f}%"
        rows.append([name, mean, f"{median:.1f}%", f"{low:.1f}–{high:.1f}%", f"{best.mean():.1f}%"])
    header = ["Method", "Mean", "Median", "10th–90th percentile", "Mean, had the best candidate been chosen"]
    return f"Misclassified pixels on {len(context.frames)} frames.\n\n{format_table(header, rows)}"


def compute_misclassified_fractions(
    method: Callable[[np.ndarray], Segments], frame: LabelledFrame, sky_score: np.ndarray
) -> list[tuple[float, float]]:
    """Return, per setting, the fraction of misclassified pixels of the chosen candidate and of the best one."""
    results = []
    for side in SIDES:
        lines, strengths = method(cv2.resize(frame.image, (side, side), interpolation=cv2.INTER_AREA))
        for half_weight_strength in np.percentile(strengths if len(strengths) else [1], HALF_WEIGHT_PERCENTILES):
            found = find_best_covered_lines(
                WeightedSegments(lines, strengths / (strengths + half_weight_strength)), (side, side), CANDIDATE_COUNT
            )
            left_masks = [compute_left_mask(edge.line, (side, side)) for edge in found] or [np.zeros_like(frame.sky)]
            sky_masks = list(itertools.chain(left_masks, map(np.logical_not, left_masks)))
            errors = [float(np.mean(sky != frame.sky)) for sky in sky_masks]
            results.append((errors[np.argmax([sky_score[sky].sum() for sky in sky_masks])], min(errors)))
    return results


def _get_segments(tree: Tree, per_pixel: bool) -> Segments:
    nodes = select_voting_nodes(tree)
    return get_weighted_segments(tree).lines, tree.distances[nodes] / (tree.squares[nodes, 2] ** 2 if per_pixel else 1)
