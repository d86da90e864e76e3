"""The dyadic squares that cover an image, as flat arrays."""

from typing import NamedTuple

import numpy as np

from mlda_engine.errors import InputError


class Quadtree(NamedTuple):
    """Nodes in order of level, the root first. Squares wholly outside the image are left out."""

    squares: np.ndarray  # (n, 3): x, y and side; may extend past the right and lower edges
    parents: np.ndarray  # (n,) int32; -1 for the root
    levels: tuple[slice, ...]  # the nodes of each size, row by row


def build_quadtree(width: int, height: int, leaf_side: int) -> Quadtree:
    if leaf_side < 1 or leaf_side & (leaf_side - 1):
        raise InputError(f"leaf_side must be a power of two, not {leaf_side}")
    side = max(leaf_side, 1 << (max(width, height) - 1).bit_length())
    squares, parents, levels = [np.array([[0, 0, side]])], [np.array([-1])], [slice(0, 1)]
    while side > leaf_side:
        parent_columns, side = -(-width // side), side // 2
        row, column = np.mgrid[: -(-height // side), : -(-width // side)].reshape(2, -1)
        squares.append(np.c_[column * side, row * side, np.full_like(row, side)])
        parents.append(levels[-1].start + row // 2 * parent_columns + column // 2)
        levels.append(slice(levels[-1].stop, levels[-1].stop + len(row)))
    return Quadtree(
        squares=np.concatenate(squares), parents=np.concatenate(parents, dtype=np.int32), levels=tuple(levels)
    )
