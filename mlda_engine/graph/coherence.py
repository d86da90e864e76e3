"""How well each atom of a grid is continued by collinear neighbours that have the same two sides."""

import math

import numpy as np

from mlda_engine.graph.atom_grid import AtomGrid
from mlda_engine.runtime.jit import inline, kernel

CHAIN_LENGTH = 3  # atoms in each direction that can support one
MIN_CONTRAST = 2.0  # grey levels
MIN_COSINE = 0.75  # of the angle between neighbours
MIN_ADVANCE, MAX_SIDESTEP = 0.3, 0.4  # from one midpoint to the next, in square sides
OPPOSITE_SIDES_AFFINITY = 0.6  # the atoms on a thin line take either of its edges


def compute_coherence(atoms: AtomGrid, contrasts: np.ndarray, side: int) -> np.ndarray:
    """(2, rows, columns, 2) from 0 to 1: the chain beyond each discriminant's first end, and beyond its second."""
    coherence = np.empty((*contrasts.shape, 2), np.float32)
    affinities, successors = np.zeros(coherence.size, np.float32), np.zeros(coherence.size, np.int32)
    lines, steps = atoms.lines.reshape(-1, 4), atoms.steps.reshape(-1, 3)
    _, row_count, column_count = contrasts.shape
    _link_neighbours(lines, steps, contrasts.ravel(), row_count, column_count, side, affinities, successors)
    _follow_chains(affinities, successors, coherence.ravel())
    return coherence


@kernel
def _link_neighbours(
    lines: np.ndarray,
    steps: np.ndarray,
    contrasts: np.ndarray,
    row_count: int,
    column_count: int,
    side: int,
    affinities: np.ndarray,
    successors: np.ndarray,
) -> None:
    """For end e of atom a, at index 2a + e: the best neighbour's affinity, and the index of its far end."""
    poses = np.empty((len(lines), 4), np.float32)  # the midpoint in square sides, and the unit direction
    for atom in range(len(lines)):
        dx, dy = lines[atom, 2] - lines[atom, 0], lines[atom, 3] - lines[atom, 1]
        length = math.sqrt(dx * dx + dy * dy)
        poses[atom, 0], poses[atom, 1] = (lines[atom, 0] + dx / 2) / side, (lines[atom, 1] + dy / 2) / side
        poses[atom, 2], poses[atom, 3] = dx / length, dy / length
    for grid in range(2):
        # Each pair once: four of eight neighbours in this grid, and two of four in the other.
        offsets = (0, 0, 1), (0, 1, -1), (0, 1, 0), (0, 1, 1), (1, grid, grid), (1, grid, grid - 1)
        for grid_change, row_offset, column_offset in offsets:
            for row in range(row_count - row_offset):
                first = (grid * row_count + row) * column_count
                other_first = ((grid ^ grid_change) * row_count + row + row_offset) * column_count + column_offset
                for column in range(max(-column_offset, 0), column_count - max(column_offset, 0)):
                    _link_pair(poses, steps, contrasts, first + column, other_first + column, affinities, successors)


@inline
def _link_pair(
    poses: np.ndarray,
    steps: np.ndarray,
    contrasts: np.ndarray,
    a: int,
    b: int,
    affinities: np.ndarray,
    successors: np.ndarray,
) -> None:
    cosine = poses[a, 2] * poses[b, 2] + poses[a, 3] * poses[b, 3]
    if abs(cosine) < MIN_COSINE or min(contrasts[a], contrasts[b]) < MIN_CONTRAST:
        return
    sign = 1 if cosine > 0 else -1
    tangent_x, tangent_y = (poses[a, 2] + sign * poses[b, 2]) / 2, (poses[a, 3] + sign * poses[b, 3]) / 2
    dx, dy = poses[b, 0] - poses[a, 0], poses[b, 1] - poses[a, 1]
    advance, sidestep = dx * tangent_x + dy * tangent_y, dx * tangent_y - dy * tangent_x
    if abs(advance) < MIN_ADVANCE or abs(sidestep) > MAX_SIDESTEP:
        return
    sides = steps[a, 0] * steps[b, 0] + steps[a, 1] * steps[b, 1] + steps[a, 2] * steps[b, 2]
    sides *= sign / (contrasts[a] * contrasts[b])
    affinity = max(sides, -OPPOSITE_SIDES_AFFINITY * sides) * (abs(cosine) - MIN_COSINE) / (1 - MIN_COSINE)
    affinity *= 1 - (sidestep / MAX_SIDESTEP) ** 2
    end_a, end_b = 2 * a + (advance > 0), 2 * b + (advance * sign < 0)  # the ends that face each other
    for end, other_end in (end_a, end_b), (end_b, end_a):
        weighted = affinity * min(
            1, 2 * contrasts[other_end >> 1] / contrasts[end >> 1]
        )  # a far fainter one adds little
        if weighted > affinities[end]:
            affinities[end], successors[end] = weighted, other_end ^ 1


@kernel
def _follow_chains(affinities: np.ndarray, successors: np.ndarray, coherence: np.ndarray) -> None:
    """Fill `coherence` (2n,) with the mean of the running products of the affinities along each end's chain."""
    for first in range(len(coherence)):
        end, product, total = first, 1.0, 0.0
        for _ in range(CHAIN_LENGTH):
            product *= affinities[end]
            end, total = successors[end], total + product
        coherence[first] = total / CHAIN_LENGTH
