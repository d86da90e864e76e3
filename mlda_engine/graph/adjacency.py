"""A graph's adjacency in CSR form: its discriminants, and the gaps between vertices that lie close together."""

import math
from typing import NamedTuple

import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.runtime.jit import inline, kernel

MAX_PAIR_COUNT = 200_000_000  # pairs of vertices to examine: about a second
MISALIGNMENT_COST = 2.0  # for each pixel of a gap at right angles to the edges that it joins
SIDE_CHANGE_COST, SIDE_CHANGE_PX = 1.0, 4.0  # for each pixel of a gap between opposite sides, and pixels added to it
WEIGHT, TANGENT, STEP = 0, 1, 3  # the columns of a vertex's attributes start here


class EdgeAttributes(NamedTuple):
    """What a graph traced from an image knows about its edges."""

    weights: np.ndarray  # (e,) the cost of a pixel: 1 for a well-supported edge, and more for others
    steps: np.ndarray  # (e, 3) unit vectors: the left colour minus the right
    leaf_side: int


class Adjacency(NamedTuple):
    """Vertex v leads to targets[starts[v] : starts[v + 1]]."""

    starts: np.ndarray
    targets: np.ndarray
    costs: np.ndarray


def build_adjacency(
    vertices: np.ndarray, edges: np.ndarray, max_gap: float, gap_cost: float, attributes: EdgeAttributes | None = None
) -> Adjacency:
    """A discriminant costs its length. A gap of at most `max_gap` costs `gap_cost` times its length.

    With `attributes` both are weighted, and a gap costs extra if it leaves the edges' direction or changes their sides.
    No arc costs less than its length.
    """
    if not (0 <= max_gap < np.inf and 1 <= gap_cost < np.inf):
        raise InputError(f"max_gap must be at least 0 and gap_cost at least 1, not {max_gap} and {gap_cost}")
    order, runs = _find_neighbourhoods(vertices, max_gap)
    pair_count = int(np.diff(runs).sum()) + 2 * len(edges)
    if pair_count > MAX_PAIR_COUNT:
        raise InputError(
            f"max_gap={max_gap:g} gives {pair_count} vertex pairs, over the limit of {MAX_PAIR_COUNT}: reduce max_gap"
        )
    directions = vertices[edges[:, 1]] - vertices[edges[:, 0]]
    edge_costs, vertex_attributes = np.sqrt(np.einsum("ij,ij->i", directions, directions)), np.empty((0, 6))
    if attributes is not None:
        # A vertex takes the attributes of its cheapest edge.
        edge_weights, cheapest = attributes.weights.repeat(2), np.zeros(len(vertices), np.int64)
        vertex_weights = np.full(len(vertices), np.inf)
        np.minimum.at(vertex_weights, edges.ravel(), edge_weights)
        ends = np.flatnonzero(edge_weights == vertex_weights[edges.ravel()])
        np.maximum.at(cheapest, edges.ravel()[ends], ends // 2)
        vertex_attributes = np.c_[attributes.weights, directions / edge_costs[:, None], attributes.steps][cheapest]
        edge_costs *= attributes.weights
    arcs = np.concatenate([edges, edges[:, ::-1]])
    arc_order = np.argsort(arcs[:, 0], kind="stable")
    arcs, arc_costs = arcs[arc_order], np.tile(edge_costs, 2)[arc_order]
    adjacency = Adjacency(
        starts=np.zeros(len(vertices) + 1, np.int64), targets=np.empty(pair_count, np.int32), costs=np.empty(pair_count)
    )
    _fill_adjacency(
        vertices, vertex_attributes, arcs, arc_costs, order, runs, float(max_gap), float(gap_cost), *adjacency
    )
    return adjacency


def find_close_pairs(points: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The indices i < j of the (n, 2) `points` that are at most `radius` apart, and their distances."""
    starts, targets, distances = build_adjacency(points, np.empty((0, 2), np.int64), radius, 1)
    sources = np.repeat(np.arange(len(points)), np.diff(starts))
    pairs = np.flatnonzero(sources < targets[: len(sources)])
    return sources[pairs], targets[pairs], distances[pairs]


def _find_neighbourhoods(vertices: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The vertices in order of grid cell, and for each vertex the three runs of that order that surround it."""
    size = max(radius, 1e-3, 1e-6 * np.abs(vertices).max(initial=0))
    column, row = (vertices // size).astype(np.int64).T
    keys = (row << 24) + column
    order = np.argsort(keys, kind="stable")
    ordered, runs = keys[order], np.empty((len(keys), 3, 2), np.int64)
    for k in range(3):
        for end, step in enumerate((-1, 2)):
            runs[order, k, end] = np.searchsorted(ordered, ordered + ((k - 1) << 24) + step)
    return order, runs


@kernel
def _fill_adjacency(
    vertices: np.ndarray,
    attributes: np.ndarray,
    arcs: np.ndarray,
    arc_costs: np.ndarray,
    order: np.ndarray,
    runs: np.ndarray,
    max_gap: float,
    gap_cost: float,
    starts: np.ndarray,
    targets: np.ndarray,
    costs: np.ndarray,
) -> None:
    """`attributes` is (v, 6) or empty. `arcs` (2e, 2) are the edges in both directions, sorted by source."""
    count = arc = 0
    for vertex in range(len(vertices)):
        while arc < len(arcs) and arcs[arc, 0] == vertex:
            targets[count], costs[count] = arcs[arc, 1], arc_costs[arc]
            count, arc = count + 1, arc + 1
        first_gap = count
        for k in range(3):
            for index in range(runs[vertex, k, 0], runs[vertex, k, 1]):
                other = order[index]
                dx, dy = vertices[other, 0] - vertices[vertex, 0], vertices[other, 1] - vertices[vertex, 1]
                targets[count] = other  # branch-free: the next candidate overwrites a rejected one
                count += (dx * dx + dy * dy <= max_gap * max_gap) & (other != vertex)
        for index in range(first_gap, count):
            other = targets[index]
            dx, dy = vertices[other, 0] - vertices[vertex, 0], vertices[other, 1] - vertices[vertex, 1]
            costs[index] = _compute_gap_cost(attributes, vertex, other, dx, dy, gap_cost)
        starts[vertex + 1] = count


@inline
def _compute_gap_cost(attributes: np.ndarray, a: int, b: int, dx: float, dy: float, gap_cost: float) -> float:
    length = math.sqrt(dx * dx + dy * dy)
    if not len(attributes):
        return length * gap_cost
    across_a = dx * attributes[a, TANGENT + 1] - dy * attributes[a, TANGENT]
    across_b = dx * attributes[b, TANGENT + 1] - dy * attributes[b, TANGENT]
    tangent_cosine = step_cosine = 0.0
    for k in range(TANGENT, STEP):
        tangent_cosine += attributes[a, k] * attributes[b, k]
    for k in range(STEP, STEP + 3):
        step_cosine += attributes[a, k] * attributes[b, k]
    # Reversing an edge negates both its tangent and its step, so their product compares the sides.
    side_change = max(1 - tangent_cosine * step_cosine, 0) / 2
    return (
        length * gap_cost * (attributes[a, WEIGHT] + attributes[b, WEIGHT]) / 2
        + MISALIGNMENT_COST * (across_a * across_a + across_b * across_b) / (2 * length)
        + SIDE_CHANGE_COST * (length + SIDE_CHANGE_PX) * side_change
    )


@kernel
def label_components(starts: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The connected component of each vertex (v,), numbered from 0."""
    labels, stack = np.empty(len(starts) - 1, np.int64), np.empty(len(starts), np.int64)
    for vertex in range(len(labels)):
        labels[vertex] = -1
    count = 0
    for seed in range(len(labels)):
        if labels[seed] < 0:
            labels[seed], stack[0], stack_size = count, seed, 1
            while stack_size:
                stack_size -= 1
                vertex = stack[stack_size]
                for target in targets[starts[vertex] : starts[vertex + 1]]:
                    if labels[target] < 0:
                        labels[target], stack[stack_size] = count, target
                        stack_size += 1
            count += 1
    return labels
