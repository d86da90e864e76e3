"""Atoms vote for the lines through them that have about their direction: equations (4) and (5) of the paper."""

import math

import numpy as np

from mlda_engine.runtime.jit import kernel

OFFSET_STEP_PX = 1.5
ANGLE_TOLERANCE = math.radians(12)
MAX_ANGLE_COUNT = 2048  # keeps the time linear in the atom count
MIN_STEP = 2.0  # grey levels between an atom's sides


def propose_lines(lines: np.ndarray, steps: np.ndarray, size: tuple[int, int], max_count: int) -> np.ndarray:
    """The lines with most votes, as rows of a point x, y and a unit direction, from atoms' (n, 4) lines and steps."""
    contrasts = np.sqrt(np.einsum("ij,ij->i", steps, steps))
    voting = contrasts > MIN_STEP
    if not voting.any():
        return np.empty((0, 4))
    half_vote_contrast = 2 * max(float(np.median(contrasts)), MIN_STEP)
    starts, ends = lines[voting, :2].astype(float), lines[voting, 2:].astype(float)
    dx, dy = ((ends - starts) * np.where(steps[voting, :1] < 0, -1, 1)).T  # the brighter side on the left
    votes = np.hypot(dx, dy) / (1 + (half_vote_contrast / contrasts[voting]) ** 2)

    centre, radius = np.array(size) / 2, math.hypot(*size) / 2 + 64  # squares may extend past the image
    angles = np.linspace(
        0, math.tau, min(round(2 * math.hypot(*size) / OFFSET_STEP_PX) + 64, MAX_ANGLE_COUNT), endpoint=False
    )
    normals = np.c_[-np.sin(angles), np.cos(angles)]
    accumulator = np.zeros((len(angles), 2 * math.ceil(radius / OFFSET_STEP_PX) + 2), np.float32)
    angle_bins = np.rint(np.arctan2(dy, dx) / math.tau * len(angles)).astype(np.int64) % len(angles)
    order = np.argsort(angle_bins.astype(np.uint16), kind="stable")  # keeps the accumulator's rows in cache
    midpoints, best_bins = ((starts + ends) / 2 - centre) / OFFSET_STEP_PX, np.empty(len(votes), np.int64)
    _vote(midpoints[order], angle_bins[order], votes[order], normals, accumulator, best_bins)

    # Each atom then counts only for its best line, which removes the side lobes of strong lines.
    bins, indices = np.unique(best_bins, return_inverse=True)
    strongest = bins[np.argsort(-np.bincount(indices, votes[order]))[:max_count]]
    rows, columns = np.divmod(strongest, accumulator.shape[1])
    offsets = (columns - accumulator.shape[1] // 2) * OFFSET_STEP_PX
    return np.c_[centre + offsets[:, None] * normals[rows], np.cos(angles[rows]), np.sin(angles[rows])]


@kernel
def _vote(
    midpoints: np.ndarray,
    angle_bins: np.ndarray,
    votes: np.ndarray,
    normals: np.ndarray,
    accumulator: np.ndarray,
    best_bins: np.ndarray,
) -> None:
    """Fill `accumulator` (angles, offsets), then `best_bins` (n,) with the flat index of each atom's highest bin.

    `midpoints` (n, 2) are relative to the image centre, in offset steps. `normals` is (angles, 2).
    """
    angle_count, offset_count = accumulator.shape
    spread = int(ANGLE_TOLERANCE / math.tau * angle_count)
    for is_voting in (True, False):
        for atom in range(len(votes)):
            highest = -1.0
            for unwrapped in range(angle_bins[atom] - spread, angle_bins[atom] + spread + 1):
                row = unwrapped + angle_count * ((unwrapped < 0) - (unwrapped >= angle_count))
                offset = midpoints[atom, 0] * normals[row, 0] + midpoints[atom, 1] * normals[row, 1] + offset_count // 2
                offset = min(max(offset, 0.0), offset_count - 2.0)
                if is_voting:
                    column = int(offset)
                    accumulator[row, column] += votes[atom] * (column + 1 - offset)
                    accumulator[row, column + 1] += votes[atom] * (offset - column)
                elif accumulator[row, int(offset + 0.5)] > highest:
                    highest, best_bins[atom] = (
                        accumulator[row, int(offset + 0.5)],
                        row * offset_count + int(offset + 0.5),
                    )
