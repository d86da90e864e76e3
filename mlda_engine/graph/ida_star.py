"""Iterative-deepening A*, equations (6) and (7): depth-first searches under a rising cut-off on f = g + h.

With real-valued costs the textbook cut-off admits one more vertex a pass, and a graph's cycles are walked again
and again. So a table remembers each vertex, and the cut-off rises in steps, as fast as it can without the search
wasting its time on detours. The search ends only when nothing that is left could beat the best path to the goal.
"""

from typing import NamedTuple

import numpy as np

from mlda_engine.graph.adjacency import Adjacency
from mlda_engine.runtime.jit import kernel

UNVISITED, EXPANDED, IMPROVED = range(3)  # the last means: reached more cheaply since it was expanded


class TranspositionTable(NamedTuple):
    """The transposition table: a row for each vertex."""

    path_cost: np.ndarray  # g, by the best path so far
    previous: np.ndarray  # on that path
    bound: np.ndarray  # the minimum f of what is left to expand, here or beyond
    state: np.ndarray


def find_cheapest_path(adjacency: Adjacency, heuristic: np.ndarray, start: int, goal: int) -> tuple[list[int], float]:
    """The cheapest path's vertices and its cost; ([], inf) if there is none. `heuristic` may never overestimate."""
    vertex_count = len(heuristic)
    table = TranspositionTable(
        np.full(vertex_count, np.inf),
        np.full(vertex_count, -1),
        np.full(vertex_count, np.inf),
        np.zeros(vertex_count, np.uint8),
    )
    table.path_cost[start], table.bound[start] = 0, heuristic[start]
    stack, cut_off, step = np.empty((vertex_count, 2), np.int64), 0.0, 1.0
    while table.bound[start] < table.path_cost[goal]:
        cut_off = max(table.bound[start], cut_off + step)
        visit_count, reexpansion_count = _run_iteration(*adjacency, heuristic, start, goal, cut_off, *table, stack)
        step *= 1.5 if 2 * reexpansion_count <= visit_count else 0.7
    path = [goal] if table.path_cost[goal] < np.inf else []
    while path and path[-1] != start:
        path.append(int(table.previous[path[-1]]))
    return path[::-1], float(table.path_cost[goal])


@kernel
def _run_iteration(
    starts: np.ndarray,
    targets: np.ndarray,
    costs: np.ndarray,
    heuristic: np.ndarray,
    start: int,
    goal: int,
    cut_off: float,
    path_cost: np.ndarray,
    previous: np.ndarray,
    bound: np.ndarray,
    state: np.ndarray,
    stack: np.ndarray,
) -> tuple[int, int]:
    """One depth-first pass. Returns the counts of visited and of re-expanded vertices. `stack` is (v, 2) workspace."""
    depth, vertex, visit_count, reexpansion_count = -1, start, 0, 0
    while True:
        if vertex >= 0:
            depth, visit_count, bound[vertex] = depth + 1, visit_count + 1, np.inf
            stack[depth, 0], stack[depth, 1] = vertex, starts[vertex]
            if state[vertex] != EXPANDED:
                reexpansion_count, state[vertex] = reexpansion_count + (state[vertex] == IMPROVED), EXPANDED
                for index in range(starts[vertex], starts[vertex + 1]):
                    target, g = targets[index], path_cost[vertex] + costs[index]
                    if g < path_cost[target] - 1e-9:  # paths that differ by rounding alone are not worth another visit
                        path_cost[target], previous[target], bound[target] = g, vertex, g + heuristic[target]
                        state[target] = IMPROVED if state[target] else UNVISITED
        parent, index, vertex = stack[depth, 0], stack[depth, 1], -1
        while vertex < 0 and index < starts[parent + 1]:
            target, index = targets[index], index + 1
            if previous[target] == parent and bound[target] < path_cost[goal]:
                if bound[target] <= cut_off:
                    vertex = target
                else:
                    bound[parent] = min(bound[parent], bound[target])
        stack[depth, 1] = index
        if vertex < 0:
            if depth == 0:
                return visit_count, reexpansion_count
            depth -= 1
            bound[stack[depth, 0]] = min(bound[stack[depth, 0]], bound[parent])
