"""The multiscale geometry model: a Markov tree whose states are wedgelet orientations."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.pruning import ANCESTOR, LEAF, PRUNED
from mlda_engine.runtime.jit import kernel
from mlda_engine.wedgelets.analysis import BEST, NULL, Level, WedgeletAnalysis, Wedgelets
from mlda_engine.wedgelets.transitions import compute_independent_prior, compute_transitions

SPLIT_BITS = 1  # each square above the finest level is split or not with equal probability


@dataclass(frozen=True)
class GeometryModel:
    """P(child | parent) falls as exp(-Hausdorff distance / `tolerance`), counted in vertex spacings.

    With probability `surprise` a child ignores its parent, so 1 makes all orientations independent.
    """

    tolerance: float = 0.2
    surprise: float = 0.05

    def __post_init__(self) -> None:
        if not (0 < self.tolerance < math.inf and 1e-12 <= self.surprise <= 1):
            raise InputError("the tolerance must be positive, and the surprise from 1e-12 to 1")

    def prior(self, root: Level) -> np.ndarray:
        """Return P(the root's orientation)."""
        return compute_independent_prior(len(root.dictionary.vertices))

    def transitions(self, parent: Level, child: Level) -> np.ndarray:
        """Equation (7), as [quadrant, parent's orientation, child's]. Quadrants are in row-major order."""
        vertices = len(parent.dictionary.vertices), len(child.dictionary.vertices)
        return compute_transitions(*vertices, self.tolerance, self.surprise)

    def bits(self, tree: Wedgelets) -> float:
        """-log2 P(W): the code length of the partition and the leaves' orientations, summed over the ancestors'."""
        decisions = np.count_nonzero(tree.roles[: tree.levels[-1].nodes.start])
        return SPLIT_BITS * decisions - self.log_likelihood(tree)

    def log_likelihood(self, tree: Wedgelets) -> float:
        """log2 P(the leaves' orientations | the partition), by the upward pass."""
        return self._run_upward_pass(tree)[0]

    def posteriors(self, tree: Wedgelets) -> dict[int, np.ndarray]:
        """P(orientation | the leaves' orientations) for each ancestor, by the upward and downward passes."""
        ancestors, likelihoods = _get_ancestors(tree), self._run_upward_pass(tree)[1]
        beliefs = [_normalise_rows(likelihoods[0] * self.prior(tree.levels[0]))]
        for depth, (parent, child) in enumerate(pairwise(tree.levels), 1):
            nodes, belief = ancestors[depth], np.empty_like(likelihoods[depth])
            for quadrant, matrix in enumerate(self.transitions(parent, child)):
                in_quadrant = _get_quadrants(tree, nodes) == quadrant
                parent_rows = beliefs[-1][np.searchsorted(ancestors[depth - 1], tree.parents[nodes[in_quadrant]])]
                belief[in_quadrant] = likelihoods[depth][in_quadrant] * (
                    parent_rows / (likelihoods[depth][in_quadrant] @ matrix.T) @ matrix
                )
            beliefs.append(belief)
        return {
            int(node): row for level in zip(ancestors, beliefs, strict=True) for node, row in zip(*level, strict=True)
        }

    def _run_upward_pass(self, tree: Wedgelets) -> tuple[float, list[np.ndarray]]:
        """The log likelihood, and P(leaves below | orientation) for each level's ancestors, scaled to sum to 1."""
        ancestors, total = _get_ancestors(tree), 0.0
        likelihoods = [np.ones((len(ancestors[i]), 1 + len(level.dictionary))) for i, level in enumerate(tree.levels)]
        for depth in range(len(tree.levels) - 1, 0, -1):
            leaves, nodes = _select_by_role(tree, tree.levels[depth], LEAF), ancestors[depth]
            parent_rows, parent_nodes = likelihoods[depth - 1], ancestors[depth - 1]
            for quadrant, matrix in enumerate(self.transitions(*tree.levels[depth - 1 : depth + 1])):
                observed, hidden = (
                    leaves[_get_quadrants(tree, leaves) == quadrant],
                    _get_quadrants(tree, nodes) == quadrant,
                )
                parent_rows[np.searchsorted(parent_nodes, tree.parents[observed])] *= matrix.T[
                    tree.orientations[observed]
                ]
                parent_rows[np.searchsorted(parent_nodes, tree.parents[nodes[hidden]])] *= (
                    likelihoods[depth][hidden] @ matrix.T
                )
            scales = parent_rows.sum(axis=1, keepdims=True)
            parent_rows /= scales
            total += np.log2(scales).sum()
        prior = self.prior(tree.levels[0])
        at_root = prior[tree.orientations[0]] if tree.roles[0] == LEAF else likelihoods[0][0] @ prior
        return float(total + np.log2(at_root)), likelihoods

    def fit(
        self,
        image: np.ndarray,
        weight: float,
        *,
        height_bits: float = 0.0,
        leaf_side: int = 4,
        spacing: int = 2,
        max_vertices: int = 32,
    ) -> Wedgelets:
        """Equation (6) by the Viterbi program: minimise squared error + `weight` x bits, so `weight` is lambda^2.

        It chooses the partition and an orientation for every leaf and ancestor. The paper counts no bits for a
        leaf's one or two heights, which makes small constant leaves nearly free; `height_bits` charges for each.
        The other options are `fit_wedgelets`'s.
        """
        if not (0 <= weight <= 1e15 and 0 <= height_bits <= 1e3):
            raise InputError(f"a bit's weight must be 0 to 1e15 and height_bits 0 to 1000, not {weight}, {height_bits}")
        analysis = WedgeletAnalysis(image, leaf_side, spacing, max_vertices)
        tree = analysis.tree
        rate_costs = [
            -float(weight) * np.log2(self.transitions(*pair), dtype=np.float32) for pair in pairwise(tree.levels)
        ]
        costs, splits = _compute_min_costs(analysis, rate_costs, weight, height_bits)
        tree.roles[:] = PRUNED
        nodes, chosen = np.array([0]), np.argmin(costs[0] - weight * np.log2(self.prior(tree.levels[0])), axis=1)
        for depth, level in enumerate(tree.levels):
            if depth:
                nodes = level.nodes.start + np.flatnonzero(tree.roles[tree.parents[level.nodes]] == ANCESTOR)
                given_parent = rate_costs[depth - 1][
                    _get_quadrants(tree, nodes), tree.orientations[tree.parents[nodes]]
                ]
                chosen = np.argmin(given_parent + costs[depth][nodes - level.nodes.start], axis=1)
            tree.roles[nodes] = np.where(splits[depth][nodes - level.nodes.start, chosen], ANCESTOR, LEAF)
            analysis.fit(level, nodes, chosen)
        return tree


def _compute_min_costs(
    analysis: WedgeletAnalysis, rate_costs: list[np.ndarray], weight: float, height_bits: float
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return, per level, [node, orientation] arrays: the minimum subtree cost, and whether it requires a split."""
    tree = analysis.tree
    costs: list[np.ndarray] = []
    splits: list[np.ndarray] = []
    for depth, level in reversed(list(enumerate(tree.levels))):
        cost = analysis.fit(level, np.arange(level.nodes.start, level.nodes.stop), BEST, tabulate=True)
        cost += np.float32(weight * height_bits) * np.where(np.arange(cost.shape[1]) == NULL, 1, 2).astype(np.float32)
        split = np.zeros(cost.shape, bool)
        if costs:
            children, split_costs = tree.levels[depth + 1].nodes, np.zeros_like(cost)
            child_indices = tree.parents[children] - level.nodes.start, _get_quadrants(tree, children)
            by_child = np.ascontiguousarray(rate_costs[depth].transpose(0, 2, 1))
            _add_children(costs[0], *child_indices, by_child, by_child.min(axis=1), np.ptp(by_child), split_costs)
            np.less(split_costs, cost, out=split)
            np.minimum(split_costs, cost, out=cost)
            cost += weight * SPLIT_BITS
        costs.insert(0, cost)
        splits.insert(0, split)
    return costs, splits


@kernel
def _add_children(
    costs: np.ndarray,
    parents: np.ndarray,
    quadrants: np.ndarray,
    rate_costs: np.ndarray,
    min_rate_costs: np.ndarray,
    rate_cost_range: float,
    totals: np.ndarray,
) -> None:
    """Add the minimum over q of costs[child, q] + rate_costs[quadrant, q, p] to totals[parent, p].

    The minimum starts from the upper bound given by the worst q, and only the q that can improve on it are visited.
    That is exact, and visits none in a flat square and few on a sharp edge. Costs are in squared error.
    """
    min_costs = np.empty(totals.shape[1], np.float32)
    for child in range(len(costs)):
        parent, quadrant = parents[child], quadrants[child]
        best = worst = costs[child, 0]
        for q in range(costs.shape[1]):
            best, worst = min(best, costs[child, q]), max(worst, costs[child, q])
        for p in range(len(min_costs)):
            min_costs[p] = worst + min_rate_costs[quadrant, p]
        for q in range(costs.shape[1]):
            cost = costs[child, q]
            if cost < worst and cost <= best + rate_cost_range:
                for p in range(len(min_costs)):
                    min_costs[p] = min(min_costs[p], cost + rate_costs[quadrant, q, p])
        for p in range(len(min_costs)):
            totals[parent, p] += min_costs[p]


def _get_quadrants(tree: Wedgelets, nodes: np.ndarray | slice) -> np.ndarray:
    x, y, side = tree.squares[nodes].T
    return x // side % 2 + 2 * (y // side % 2)


def _select_by_role(tree: Wedgelets, level: Level, role: int) -> np.ndarray:
    return level.nodes.start + np.flatnonzero(tree.roles[level.nodes] == role)


def _get_ancestors(tree: Wedgelets) -> list[np.ndarray]:
    return [_select_by_role(tree, level, ANCESTOR) for level in tree.levels]


def _normalise_rows(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=1, keepdims=True)
