"""Rejection of black, white, uniform and noise frames, before any network runs."""

import numpy as np

from mlda_engine.runtime.jit import f32, kernel
from tracker.horizon.preprocess.cells import CELL_COUNT, CHROMA_BLUE_RED, GRADIENT, LUMA, WEIGHT, compute_frame_mean

MIN_VISIBLE_FRACTION = 0.08
MAX_BLACK_LUMA, MIN_WHITE_LUMA = 16.0, 240.0  # grey levels
MIN_COLOUR_SIGMA = 1.5  # over the cells, in grey levels
MIN_SIGMA_TO_GRADIENT = 0.25  # white noise gives 1/9


def get_rejection_reason(cells: np.ndarray) -> str | None:
    visible, luma, sigma, gradient = _summarize_cells(cells)
    if luma < MAX_BLACK_LUMA and sigma < 2 * MIN_COLOUR_SIGMA:
        return "frame is black" if visible else "frame is black or masked"
    if visible < MIN_VISIBLE_FRACTION:
        return "frame is mostly masked or noise"
    if sigma < MIN_COLOUR_SIGMA and gradient < 2 * MIN_COLOUR_SIGMA:
        return "frame is white" if luma > MIN_WHITE_LUMA else "frame is flat"
    return "frame is noise" if sigma < MIN_SIGMA_TO_GRADIENT * gradient else None


@kernel
def _summarize_cells(cells: np.ndarray) -> tuple[float, float, float, float]:
    """Return the visible fraction, mean luma, colour standard deviation and mean gradient of `cells`."""
    luma, blue, visible, squares = (
        compute_frame_mean(cells, LUMA),
        compute_frame_mean(cells, CHROMA_BLUE_RED),
        f32(0),
        f32(0),
    )
    for i in range(CELL_COUNT):
        visible, squares = (
            visible + cells[WEIGHT, i],
            squares + cells[WEIGHT, i] * ((cells[LUMA, i] - luma) ** 2 + (cells[CHROMA_BLUE_RED, i] - blue) ** 2),
        )
    return visible / CELL_COUNT, luma, np.sqrt(squares / (visible + f32(1e-6))), compute_frame_mean(cells, GRADIENT)
