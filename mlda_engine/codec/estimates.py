"""Cheap estimates of a square's costs, with which the encoder skips line fits that are unlikely to be chosen."""

import functools

import numpy as np

from mlda_engine.codec.analysis import get_initial_lines
from mlda_engine.codec.fitting import SquareMoments, compute_flat_error, compute_mean_colour, compute_square_moments
from mlda_engine.codec.leaves import LEVEL_COUNT, TILE_SIDE, Square
from mlda_engine.codec.workspace import Workspace, get_node_index
from mlda_engine.runtime.jit import f32, inline

GRID_SIDE = 4  # cells along each side of a line template
OVERSAMPLING = 16  # samples along each side of a cell


@inline
def estimate_split_costs(workspace: Workspace) -> None:
    """Fill `split_estimates` by bottom-up pruning of a tree of flat leaves, each of `flat_leaf_bits`."""
    estimates, leaf_rate_cost = workspace.split_estimates, workspace.rules.flat_leaf_bits * workspace.bit_weight
    height, width = workspace.table.shape[0] - 1, workspace.table.shape[1] - 1
    estimates[:] = 0
    for level in range(1, LEVEL_COUNT - 1):
        side = 1 << level
        for y in range(0, height, side):
            for x in range(0, width, side):
                square = Square(x, y, side)
                node, moments = get_node_index(square), compute_square_moments(workspace.table, square)
                if side == 2:
                    estimates[node] = moments.area * leaf_rate_cost
                cost = min(compute_flat_error(moments) + leaf_rate_cost, estimates[node])
                estimates[get_node_index(Square(x & -2 * side, y & -2 * side, 2 * side))] += cost


@functools.cache
def build_line_templates() -> np.ndarray:
    """Return (GRID_SIDE^2, n): each initial line's coverage of a grid of cells, with zero mean and unit norm."""
    x0, y0, x1, y1 = get_initial_lines().T
    positions = (np.arange(GRID_SIDE * OVERSAMPLING)[:, None] + 0.5) / (GRID_SIDE * OVERSAMPLING)
    sides = np.sign((y1 - y0) * (positions - x0) - (x1 - x0) * (positions[:, None] - y0))
    coverage = sides.reshape(GRID_SIDE, OVERSAMPLING, GRID_SIDE, OVERSAMPLING, -1).mean(axis=(1, 3))
    templates = (coverage - coverage.mean(axis=(0, 1))).reshape(GRID_SIDE**2, -1)
    return (templates / np.linalg.norm(templates, axis=0)).astype(np.float32)


@inline
def match_line_templates(workspace: Workspace, square: Square, moments: SquareMoments) -> tuple[int, float]:
    """Return the index of the initial line that best fits the cells of `square`, and its error reduction.

    The side of `square` must be at least GRID_SIDE.
    """
    templates, projections = workspace.line_templates, workspace.projections
    height, width = workspace.table.shape[0] - 1, workspace.table.shape[1] - 1
    cell_side, mean = square.side // GRID_SIDE, compute_mean_colour(moments)
    projections[:] = 0
    for cell_index in range(GRID_SIDE**2):
        x = square.x % TILE_SIDE + cell_index % GRID_SIDE * cell_side
        y = square.y % TILE_SIDE + cell_index // GRID_SIDE * cell_side
        if x < width and y < height:
            cell = compute_square_moments(workspace.table, Square(x, y, cell_side))
            blue = f32(cell.colour[0] - cell.area * mean[0])
            green = f32(cell.colour[1] - cell.area * mean[1])
            red = f32(cell.colour[2] - cell.area * mean[2])
            for line in range(templates.shape[1]):
                weight = templates[cell_index, line]
                projections[0, line] += weight * blue
                projections[1, line] += weight * green
                projections[2, line] += weight * red
    best_line, max_energy = 0, f32(0)
    for line in range(templates.shape[1]):
        energy = projections[0, line] ** 2 + projections[1, line] ** 2 + projections[2, line] ** 2
        if energy > max_energy:
            best_line, max_energy = line, energy
    return best_line, max_energy / cell_side**2
