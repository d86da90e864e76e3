"""Atoms placed along a given line, so that the line is their discriminant."""

import numpy as np

from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import extract_lane, load, splat, store

ATOM_LENGTH_PX = 8
ROW_COUNT = 10  # pixel rows parallel to the line, half on either side
STEP, TEXTURE, SLOPE, CURVATURE = range(4)  # an atom's measurements, each with one value for every channel
MEASUREMENT_COUNT = 4
VALID = 3  # the channel that is 1 for usable pixels and 0 for masked ones
MIN_VALIDITY = 0.99
TEXTURE_WEIGHT = 2.0


@kernel
def measure_atoms(planes: np.ndarray, poses: np.ndarray, measurements: np.ndarray) -> None:
    """Fill `measurements` (n, MEASUREMENT_COUNT, 4) for `poses` (n, 4): a centre x, y and a unit direction."""
    rows = np.empty((2, ROW_COUNT, 4), np.float32)
    for atom in range(len(poses)):
        measure_atom(planes, poses[atom, 0], poses[atom, 1], poses[atom, 2], poses[atom, 3], rows, measurements, atom)


@inline
def measure_atom(
    planes: np.ndarray, x: float, y: float, dx: float, dy: float, rows: np.ndarray, measurements: np.ndarray, atom: int
) -> None:
    """Fill `measurements[atom]` from `planes` (h, w, 4), in grey levels. `rows` (2, ROW_COUNT, 4) is workspace.

    STEP is the left side minus the right, less the part that continues 3 pixels away: a gradient is no edge.
    TEXTURE is the weighted variance along the line. SLOPE and CURVATURE are the step's derivatives to the right.
    """
    for half in range(2):
        along = (half - 0.5) * ATOM_LENGTH_PX / 2
        for row in range(ROW_COUNT):
            across = row - (ROW_COUNT - 1) / 2
            row_x, row_y = x + along * dx - across * dy, y + along * dy + across * dx
            total = _interpolate(planes, row_x - dx, row_y - dy) + _interpolate(planes, row_x + dx, row_y + dy)
            store(rows, 4 * (half * ROW_COUNT + row), total * f32(0.5))
    left_variance = right_variance = splat(f32(0), 4)
    for row in range(1, 4):
        left = load(rows, 4 * row, 4) - load(rows, 4 * (ROW_COUNT + row), 4)
        right = load(rows, 4 * (ROW_COUNT - 1 - row), 4) - load(rows, 4 * (2 * ROW_COUNT - 1 - row), 4)
        left_variance, right_variance = left_variance + left * left, right_variance + right * right
    step, before, after = _compute_step(rows, 0), _compute_step(rows, -1), _compute_step(rows, 1)
    gradient = (_compute_step(rows, -3) + _compute_step(rows, 3)) * f32(0.5)
    offset = 4 * MEASUREMENT_COUNT * atom
    store(measurements, offset + 4 * STEP, step - min(max(gradient, min(step, 0)), max(step, 0)))
    store(measurements, offset + 4 * TEXTURE, (left_variance + right_variance) * f32(TEXTURE_WEIGHT / 6))
    store(measurements, offset + 4 * SLOPE, (after - before) * f32(0.5))
    store(measurements, offset + 4 * CURVATURE, after + before - step - step)
    measurements[atom, STEP, VALID] = extract_lane(_interpolate(planes, x, y), VALID)


@inline
def _compute_step(rows: np.ndarray, shift: int) -> np.ndarray:
    """The mean of two rows minus that of the next two, `shift` pixels to the right of the line."""
    step = splat(f32(0), 4)
    for half in range(2):
        first = 4 * (half * ROW_COUNT + ROW_COUNT // 2 + shift - 2)
        step += load(rows, first, 4) + load(rows, first + 4, 4) - load(rows, first + 8, 4) - load(rows, first + 12, 4)
    return step * f32(0.25)


@inline
def _interpolate(planes: np.ndarray, x: float, y: float) -> np.ndarray:
    """Bilinear, with the border replicated. `planes` is at least 2 pixels on each side."""
    height, width, _ = planes.shape
    x, y = min(max(x, 0.0), width - 1.001), min(max(y, 0.0), height - 1.001)
    column, row = int(x), int(y)
    top = 4 * (row * width + column)
    bottom = top + 4 * width
    left = load(planes, top, 4) + (load(planes, bottom, 4) - load(planes, top, 4)) * f32(y - row)
    right = load(planes, top + 4, 4) + (load(planes, bottom + 4, 4) - load(planes, top + 4, 4)) * f32(y - row)
    return left + (right - left) * f32(x - column)
