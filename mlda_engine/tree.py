"""The MLDA tree: an atom for every dyadic square, and the pruned trees that follow from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlda_engine.atoms import fit_atoms
from mlda_engine.dictionary import get_dictionary
from mlda_engine.errors import InputError
from mlda_engine.moments import allocate_workspace, convert_to_samples
from mlda_engine.pruning import ANCESTOR, LEAF, prune_at, prune_to
from mlda_engine.quadtree import build_quadtree
from mlda_engine.runtime.jit import kernel

MIN_DISTANCE = 0.01  # bounds the cost 1/d of a flat square


class Atom(NamedTuple):
    """A square with one colour on either side of its discriminant."""

    square: tuple[int, int, int]  # x and y of the top-left pixel, and the side
    discriminant: tuple[float, float, float, float]  # x1, y1, x2, y2; (0, 0) is the top-left pixel's centre
    left_mean: tuple[float, ...]  # on the left when walking from point 1 to point 2 on the screen
    right_mean: tuple[float, ...]
    distance: float  # Mahalanobis; 0 if the square is uniform


@dataclass(frozen=True, eq=False)
class Tree:
    """Flat arrays with one row for each node of the full tree, parents first. Pruning changes `roles` alone."""

    size: tuple[int, int]  # the image's width and height
    squares: np.ndarray  # (n, 3)
    parents: np.ndarray  # (n,)
    discriminants: np.ndarray  # (n, 4)
    means: np.ndarray  # (n, 2, channels): left, then right
    distances: np.ndarray  # (n,)
    roles: np.ndarray  # (n,) PRUNED, LEAF or ANCESTOR

    def prune(self, leaves: int | None = None, *, alpha: float | None = None) -> Tree:
        """The full tree, pruned to at most `leaves` leaves or at the complexity cost `alpha` (often negative)."""
        roles = np.empty_like(self.roles)
        if alpha is None and leaves is not None and leaves >= 1:
            prune_by_distances(self.parents, self.distances, int(min(leaves, len(roles))), roles)
        elif leaves is None and alpha is not None and math.isfinite(alpha):
            prune_at(self.parents, self.costs, float(alpha), roles)
        else:
            raise InputError(
                f"pruning requires either leaves >= 1 or a finite alpha, got leaves={leaves}, alpha={alpha}"
            )
        return replace(self, roles=roles)

    @property
    def costs(self) -> np.ndarray:
        """r = 1/d of equation (2), for each node."""
        return _compute_costs(self.distances)

    @property
    def leaves(self) -> np.ndarray:
        """The leaves' node indices."""
        return np.flatnonzero(self.roles == LEAF)

    @property
    def nodes(self) -> np.ndarray:
        """The node indices of the leaves and their ancestors."""
        return np.flatnonzero(self.roles)

    def atom(self, node: int) -> Atom:
        left, right = map(tuple, self.means[node].tolist())
        square, line = tuple(self.squares[node].tolist()), tuple(self.discriminants[node].tolist())
        return Atom(
            square=square, discriminant=line, left_mean=left, right_mean=right, distance=float(self.distances[node])
        )

    def __iter__(self) -> Iterator[Atom]:
        """The leaves' atoms."""
        return map(self.atom, self.leaves)

    def __len__(self) -> int:
        return len(self.leaves)

    def __repr__(self) -> str:
        return f"Tree({self.size[0]}x{self.size[1]} pixels, {len(self)} leaves)"


@kernel
def prune_by_distances(parents: np.ndarray, distances: np.ndarray, max_leaf_count: int, roles: np.ndarray) -> None:
    prune_to(parents, _compute_costs(distances), max_leaf_count, roles)


@kernel
def _compute_costs(distances: np.ndarray) -> np.ndarray:
    costs = np.empty(len(distances))
    for node in range(len(costs)):
        costs[node] = 1 / max(distances[node], MIN_DISTANCE)
    return costs


class TreeBuilder:
    """Builds full trees for one image size, reusing the same arrays. See `build_tree`."""

    def __init__(self, width: int, height: int, leaf_side: int = 8, spacing: int = 4, max_vertices: int = 64) -> None:
        if max_vertices < 4 or max_vertices & (max_vertices - 1):
            raise InputError(f"max_vertices must be a power of two and at least 4, not {max_vertices}")
        squares, parents, levels = build_quadtree(width, height, leaf_side)
        roles = np.full(len(parents), ANCESTOR, np.uint8)
        roles[levels[-1]] = LEAF
        lines, means = np.zeros((len(parents), 4), np.float32), np.zeros((len(parents), 2, 3), np.float32)
        self.tree = Tree(
            size=(width, height),
            squares=squares,
            parents=parents,
            discriminants=lines,
            means=means,
            distances=np.zeros(len(parents)),
            roles=roles,
        )
        self._levels = []
        for level in levels:
            side = int(squares[level.start, 2])
            dictionary = get_dictionary(side, max(min(spacing, side), 4 * side // max_vertices))
            tables = (squares[level], dictionary.discriminants, dictionary.cuts, *allocate_workspace(dictionary))
            self._levels.append((tables, (lines[level], self.tree.distances[level], means[level])))

    def build_tree(self, samples: np.ndarray, noise_variance: float) -> Tree:
        """The tree of these samples (see `moments.convert_to_samples`). The next call overwrites it."""
        if samples.shape != (self.tree.size[1], self.tree.size[0], 4):
            raise InputError(f"samples of shape {samples.shape} do not match a tree of size {self.tree.size}")
        for tables, results in self._levels:
            fit_atoms(samples, *tables, noise_variance, *results)
        return self.tree


def build_tree(
    image: np.ndarray,
    *,
    leaf_side: int = 8,
    spacing: int = 4,
    max_vertices: int = 64,
    noise_variance: float = 4.0,
    mask: np.ndarray | None = None,
) -> Tree:
    """The full MLDA tree of a uint8 image, colour or grey, of any size.

    Vertices are `spacing` pixels apart, and farther only on squares that would have more than `max_vertices`,
    which keeps the time linear in the pixel count. `noise_variance` is added to the diagonal of the summed
    covariances, which flat and grey regions would leave singular. Pixels where `mask` is 0 are ignored.
    """
    if not 0.1 <= noise_variance < math.inf:
        raise InputError(f"noise_variance must be at least 0.1, not {noise_variance}")
    if spacing < 1 or spacing & (spacing - 1):
        raise InputError(f"spacing must be a power of two, not {spacing}")
    samples = convert_to_samples(image, mask)
    builder = TreeBuilder(image.shape[1], image.shape[0], leaf_side, spacing, max_vertices)
    tree = builder.build_tree(samples, float(noise_variance))
    return tree if image.shape[2:] == (3,) else replace(tree, means=tree.means[..., :1].copy())
