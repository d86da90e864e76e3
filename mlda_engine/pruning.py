"""Cost-complexity pruning, equations (2) and (3), of any tree whose parents come before their children."""

import numpy as np

from mlda_engine.runtime.jit import kernel

PRUNED, LEAF, ANCESTOR = 0, 1, 2  # a node's role


@kernel
def prune_at(parents: np.ndarray, costs: np.ndarray, alpha: float, roles: np.ndarray) -> tuple[int, float]:
    """Fill `roles` with the smallest subtree that minimises sum(leaf costs) + alpha * leaves.

    `parents`, `costs` and `roles` are (n,). Returns its number of leaves and the sum of their costs.
    """
    child_costs = np.zeros(len(parents))  # the minimum cost of each node's children
    for node in range(len(parents)):
        roles[node] = LEAF
    for node in range(len(parents) - 1, -1, -1):
        min_cost = costs[node] + alpha
        if roles[node] == ANCESTOR and child_costs[node] < min_cost:
            min_cost = child_costs[node]
        else:
            roles[node] = LEAF
        if node:
            child_costs[parents[node]] += min_cost
            roles[parents[node]] = ANCESTOR
    leaf_count, cost = 0, 0.0
    for node in range(len(parents)):
        if node and roles[parents[node]] != ANCESTOR:
            roles[node] = PRUNED
        elif roles[node] == LEAF:
            leaf_count, cost = leaf_count + 1, cost + costs[node]
    return leaf_count, cost


@kernel
def prune_to(parents: np.ndarray, costs: np.ndarray, max_leaf_count: int, roles: np.ndarray) -> float:
    """Fill `roles` with the largest tree of the weakest-link sequence that has at most `max_leaf_count` leaves.

    The sequence is the lower convex hull of (leaves, cost), so this walks the hull by chords, in a few passes
    over the tree instead of one for each link. Returns an alpha that gives the tree.
    """
    alpha_bound = 1.0
    for node in range(len(costs)):
        alpha_bound += 2 * abs(costs[node])
    upper_count, upper_cost = prune_at(parents, costs, -alpha_bound, roles)
    if upper_count <= max_leaf_count:
        return -alpha_bound
    lower_count, lower_cost, lower_alpha = 1, costs[0], alpha_bound
    while True:
        alpha = (lower_cost - upper_cost) / (upper_count - lower_count)
        leaf_count, cost = prune_at(parents, costs, alpha, roles)
        if not lower_count < leaf_count < upper_count:
            prune_at(parents, costs, lower_alpha, roles)
            return lower_alpha
        if leaf_count <= max_leaf_count:
            lower_count, lower_cost, lower_alpha = leaf_count, cost, alpha
        else:
            upper_count, upper_cost = leaf_count, cost
