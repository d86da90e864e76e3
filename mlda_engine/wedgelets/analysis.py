"""Wedgelet analysis: the squared error of every orientation in every dyadic square."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from mlda_engine.dictionary import Dictionary, get_dictionary
from mlda_engine.errors import InputError
from mlda_engine.moments import CENTRE, allocate_workspace, convert_to_samples, split_moments
from mlda_engine.pruning import ANCESTOR, LEAF
from mlda_engine.quadtree import build_quadtree
from mlda_engine.runtime.jit import inline, kernel
from mlda_engine.tree import Tree

NULL = 0  # the orientation of a constant wedgelet; orientation i + 1 is the dictionary's discriminant i
BEST = -1  # selects the orientation of minimum error
MAX_VERTEX_COUNT = 64  # the geometry model's tables grow with the fourth power of this
MAX_NODE_COUNT = 6_000_000


class Level(NamedTuple):
    nodes: slice
    dictionary: Dictionary


@dataclass(frozen=True, eq=False, repr=False)
class Wedgelets(Tree):
    """A tree of atoms of minimum squared error. `distances` is each atom's error reduction from a constant."""

    errors: np.ndarray  # (n,) summed over pixels and channels
    orientations: np.ndarray  # (n,) NULL, or 1 + the index into its level's dictionary
    levels: tuple[Level, ...]  # the root's first

    def prune(self, leaves: int | None = None, *, alpha: float | None = None) -> Wedgelets:
        """CART: minimise error + `alpha` x leaves (lambda^2 in equation (4)), or keep at most `leaves`."""
        return cast(Wedgelets, super().prune(leaves, alpha=alpha))

    @property
    def costs(self) -> np.ndarray:
        return self.errors

    @property
    def error(self) -> float:
        """The squared error of the whole representation."""
        return float(self.errors[self.leaves].sum())


def fit_wedgelets(image: np.ndarray, *, leaf_side: int = 4, spacing: int = 2, max_vertices: int = 32) -> Wedgelets:
    """Return the full wedgelet tree of a uint8 `image`, colour or grey, of any size. The options are `build_tree`'s."""
    analysis = WedgeletAnalysis(image, leaf_side, spacing, max_vertices)
    for level in analysis.tree.levels:
        analysis.fit(level, np.arange(level.nodes.start, level.nodes.stop), BEST)
    return analysis.tree


class WedgeletAnalysis:
    """An image and its wedgelet tree, whose nodes are fitted on demand."""

    def __init__(self, image: np.ndarray, leaf_side: int, spacing: int, max_vertices: int) -> None:
        self._samples = convert_to_samples(image)
        height, width = image.shape[:2]
        if width * height > MAX_NODE_COUNT * 3 / 4 * leaf_side**2 > 0:
            raise InputError(f"leaves of {leaf_side} pixels a side are too many for {width}x{height}: use larger ones")
        squares, parents, slices = build_quadtree(width, height, leaf_side)
        levels = tuple(_build_levels(squares, slices, spacing, max_vertices))
        count, channels = len(parents), image.size // (width * height)
        roles = np.full(count, ANCESTOR, np.uint8)
        roles[slices[-1]] = LEAF
        self.tree = Wedgelets(
            size=(width, height),
            squares=squares,
            parents=parents,
            discriminants=np.zeros((count, 4), np.float32),
            means=np.zeros((count, 2, channels), np.float32),
            distances=np.zeros(count),
            roles=roles,
            errors=np.zeros(count),
            orientations=np.zeros(count, np.int32),
            levels=levels,
        )

    def fit(
        self, level: Level, nodes: np.ndarray, orientations: np.ndarray | int, tabulate: bool = False
    ) -> np.ndarray:
        """Fit `nodes` of `level` with `orientations`. With `tabulate`, return the error of every orientation."""
        tree, dictionary = self.tree, level.dictionary
        table = np.empty((len(nodes) if tabulate else 1, 1 + len(dictionary)), np.float32)
        tree.orientations[nodes] = orientations
        tables = dictionary.discriminants, dictionary.cuts, *allocate_workspace(dictionary)
        results = tree.orientations, tree.errors, tree.distances, tree.discriminants, tree.means
        _fit_nodes(self._samples, tree.squares, nodes, *tables, table, *results)
        return table


def _build_levels(squares: np.ndarray, slices: tuple[slice, ...], spacing: int, max_vertices: int) -> Iterator[Level]:
    if spacing < 1 or spacing & (spacing - 1):
        raise InputError(f"the vertex spacing must be a power of two, not {spacing}")
    if not 4 <= max_vertices <= MAX_VERTEX_COUNT or max_vertices & (max_vertices - 1):
        raise InputError(f"max_vertices must be a power of two from 4 to {MAX_VERTEX_COUNT}, not {max_vertices}")
    for nodes in slices:
        side = int(squares[nodes.start, 2])
        yield Level(nodes, get_dictionary(side, max(min(spacing, side), 4 * side // max_vertices)))


@kernel
def _fit_nodes(
    samples: np.ndarray,
    squares: np.ndarray,
    nodes: np.ndarray,
    discriminants: np.ndarray,
    cuts: np.ndarray,
    prefix: np.ndarray,
    sums: np.ndarray,
    table: np.ndarray,
    orientations: np.ndarray,
    errors: np.ndarray,
    reductions: np.ndarray,
    lines: np.ndarray,
    means: np.ndarray,
) -> None:
    """Fit `nodes` (k,), writing their rows of `orientations`, `errors`, `reductions`, `lines` (n, 4) and `means`.

    `table` (k or 1, 1 + discriminants) receives the squared error of every orientation. `lines` are in pixels and
    `means` (n, 2, channels) in grey levels. `cuts`, `prefix` and `sums` are as in `split_moments`.
    """
    for i in range(len(nodes)):
        node, row = nodes[i], min(i, len(table) - 1)
        x, y = squares[node, 0], squares[node, 1]
        split_moments(samples, x, y, cuts, prefix, sums)
        count, a, b, c = float(sums[-1, 0]), float(sums[-1, 1]), float(sums[-1, 2]), float(sums[-1, 3])
        flat_error = float(sums[-1, 4]) + float(sums[-1, 7]) + float(sums[-1, 9]) - (a * a + b * b + c * c) / count
        table[row, NULL] = flat_error
        best, max_reduction = NULL, 0.0
        for line in range(len(discriminants)):
            reduction = _compute_error_reduction(sums, line, count, a, b, c)
            table[row, 1 + line] = flat_error - reduction
            if reduction > max_reduction:
                best, max_reduction = 1 + line, reduction
        if orientations[node] == BEST:
            orientations[node] = best
        line = max(orientations[node] - 1, 0)
        reductions[node] = 0 if orientations[node] == NULL else _compute_error_reduction(sums, line, count, a, b, c)
        errors[node] = max(flat_error - reductions[node], 0)
        for k in range(4):
            lines[node, k] = discriminants[line, k] + (y if k % 2 else x) - 0.5
        for channel in range(means.shape[2]):
            left, total = float(sums[line, 1 + channel]), float(sums[-1, 1 + channel])
            if reductions[node] > 0:
                means[node, 0, channel] = CENTRE + left / sums[line, 0]
                means[node, 1, channel] = CENTRE + (total - left) / (count - sums[line, 0])
            else:
                means[node, 0, channel] = means[node, 1, channel] = CENTRE + total / count


@inline
def _compute_error_reduction(sums: np.ndarray, line: int, count: float, a: float, b: float, c: float) -> float:
    """n0 n1 / n |m0 - m1|^2, in a form that is exactly 0 where the means are equal or a side is empty."""
    left = float(sums[line, 0])
    da, db, dc = count * sums[line, 1] - left * a, count * sums[line, 2] - left * b, count * sums[line, 3] - left * c
    return (da * da + db * db + dc * dc) / max(count * left * (count - left), 1)
