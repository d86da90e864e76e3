"""The plots of `horizon eval`: the worst frames, and a reliability diagram."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.io.images import write_picture
from mlda_engine.io.outputs import write_atomically
from tracker.drawing import draw_line, draw_overlay
from tracker.evaluation.scoring import Score
from tracker.layers import Layers

TILE_SIZE = (400, 300)
COLUMN_COUNT, MAX_TILE_COUNT = 4, 24
CONFIDENCE_BIN_EDGES = (0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.9, 0.97, 1.001)
MAX_CORRECT_ERROR = 5.0  # degrees, and percent of the height: the event that the confidence predicts


def draw_worst(scores: Sequence[Score], path: Path) -> None:
    """Draw wrong fixes first, then inaccurate ones, then rejected horizons."""
    tiles = [_draw_tile(score) for score in sorted(scores, key=_get_severity, reverse=True)[:MAX_TILE_COUNT]]
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % COLUMN_COUNT)
    write_picture(path, np.vstack([np.hstack(tiles[i : i + COLUMN_COUNT]) for i in range(0, len(tiles), COLUMN_COUNT)]))


def plot_reliability(scores: Sequence[Score], path: Path) -> None:
    """`scores` must come from a tracker with `min_confidence` 0."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError("plots need matplotlib: install the package with its [plots] extra") from None
    confidence, is_correct = (
        np.array([(s.fix.confidence, s.error <= MAX_CORRECT_ERROR) for s in scores if s.fix.valid]).reshape(-1, 2).T
    )
    bins = np.digitize(confidence, CONFIDENCE_BIN_EDGES)
    figure = Figure((4.6, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    for index in np.unique(bins):
        in_bin, label_y = bins == index, -12 if index % 2 else 6  # alternating, so that close labels do not overlap
        x, y = confidence[in_bin].mean(), is_correct[in_bin].mean()
        axes.plot(x, y, "o", color="C0")
        axes.annotate(
            str(in_bin.sum()), (x, y), xytext=(0, label_y), textcoords="offset points", fontsize=8, ha="center"
        )
    axes.set(
        xlabel="confidence", ylabel=f"fraction within {MAX_CORRECT_ERROR:g}° and {MAX_CORRECT_ERROR:g}% of the height"
    )
    axes.margins(0.07)
    axes.set_title("Reliability, with the number of frames in each bin", fontsize=10)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=110)


def _get_severity(score: Score) -> tuple[float, float]:
    rejection_severity = 3.0 if score.label.has_horizon else -1.0
    return rejection_severity if math.isnan(score.error) else score.error, score.fix.confidence


def _draw_tile(score: Score) -> np.ndarray:
    frame, line = score.label.read_image(), score.fix.line
    scale = min(TILE_SIZE[0] / frame.shape[1], TILE_SIZE[1] / frame.shape[0], 1)
    layers = Layers(horizon=np.reshape(line or (), (-1, 2)))
    image = draw_overlay(frame, score.fix, layers, show=["horizon"], width=int(scale * frame.shape[1]))[: TILE_SIZE[1]]
    if score.label.line:
        draw_line(image, score.label.line, scale=scale)
    tile = np.zeros((TILE_SIZE[1] + 22, TILE_SIZE[0], 3), np.uint8)
    tile[: len(image), : image.shape[1]] = image
    name = score.label.path.name[-30:].encode("ascii", "replace").decode()
    caption = f"{name}  confidence {score.fix.confidence:.2f}"
    cv2.putText(tile, caption, (4, TILE_SIZE[1] + 15), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA)
    return tile
