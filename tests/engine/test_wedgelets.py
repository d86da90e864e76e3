"""Wedgelets and the geometry model against exhaustive search."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from mlda_engine import GeometryModel, InputError, approximation, fit_wedgelets
from mlda_engine.pruning import ANCESTOR, LEAF


def draw_random_regions(seed, shape):
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[: shape[0], : shape[1]]
    regions = sum((x - rng.uniform(0, shape[1])) * rng.normal() > y - rng.uniform(0, shape[0]) for _ in range(3))
    return (rng.integers(0, 256, (4, *shape[2:]))[regions] + rng.normal(0, 8, shape)).clip(0, 255).astype(np.uint8)


def compute_error(image, square, line=(0, 0, 0, 0)):
    """Pixel by pixel. The line is relative to the square's corner."""
    (x0, y0, side), (x1, y1, x2, y2) = square, line
    patch = image[y0 : y0 + side, x0 : x0 + side].astype(float)
    y, x = np.mgrid[: patch.shape[0], : patch.shape[1]] + 0.5
    left = (x - x1) * (y2 - y1) > (y - y1) * (x2 - x1)
    return sum(((part - part.mean(axis=0)) ** 2).sum() for part in (patch[left], patch[~left]) if len(part))


def enumerate_partitions(image, square, leaf_side):
    """(error, leaves) for every dyadic partition, each leaf with the best of all lines between whole pixels."""
    x, y, side = square
    perimeter = [point for point in itertools.product(range(side + 1), repeat=2) if 0 in point or side in point]
    upward = [(*a, *b) for a, b in itertools.permutations(perimeter, 2) if (b[1], a[0]) < (a[1], b[0])]
    options = [(min(compute_error(image, square, line) for line in upward), 1)]
    if side > leaf_side:
        corners = itertools.product((x, x + side // 2), (y, y + side // 2))
        inside = [(cx, cy, side // 2) for cx, cy in corners if cx < image.shape[1] and cy < image.shape[0]]
        children = [enumerate_partitions(image, child, leaf_side) for child in inside]
        options += [tuple(map(sum, zip(*parts, strict=True))) for parts in itertools.product(*children)]
    return options


@pytest.mark.parametrize(("shape", "leaf_side"), [((8, 8), 2), ((8, 8, 3), 2), ((5, 7, 3), 1), ((1, 6), 1)])
def test_cart_equals_exhaustive_search(shape, leaf_side):
    image = draw_random_regions(sum(shape), shape)
    tree = fit_wedgelets(image, leaf_side=leaf_side, spacing=1)
    errors, leaves = np.array(enumerate_partitions(image, (0, 0, 8), leaf_side)).T
    for penalty in (0, 10, 100, 300, 1e3, 1e4, 1e6):
        best = tree.prune(alpha=penalty)
        assert best.error + penalty * len(best) == pytest.approx((errors + penalty * leaves).min(), abs=1e-6)
        rounding = ((approximation(best) - image.astype(float)) ** 2).sum() - best.error
        assert -1e-3 <= rounding <= image.size / 4


def test_a_flat_square_gets_the_null_wedgelet_and_a_large_one_does_not_overflow():
    image = np.zeros((600, 1024, 3), np.uint8)
    assert fit_wedgelets(image, leaf_side=256).prune(alpha=1).orientations[0] == 0
    image[:, 512:] = 255
    tree = fit_wedgelets(image, leaf_side=256).prune(alpha=1)
    assert (len(tree), tree.error) == (1, 0)
    assert np.array_equal(approximation(tree), image)


def get_quadrant(tree, node):
    x, y, _ = tree.squares[node] - tree.squares[tree.parents[node]]
    return (x > 0) + 2 * (y > 0)


def compute_joint_distribution(model, tree, nodes):
    """P(orientations) with one axis for each of these nodes, parents first."""
    depth = {node: i for i, level in enumerate(tree.levels) for node in range(level.nodes.start, level.nodes.stop)}
    factors = [model.prior(tree.levels[0]), [0]]
    for axis, node in enumerate(nodes[1:], 1):
        matrix = model.transitions(*tree.levels[depth[node] - 1 : depth[node] + 1])[get_quadrant(tree, node)]
        factors += [matrix, [nodes.index(tree.parents[node]), axis]]
    return np.einsum(*factors, list(range(len(nodes))))


def enumerate_subtrees(tree, node=0):
    """Every choice of nodes, and the leaves among them."""
    yield [node], [node]
    if len(children := np.flatnonzero(tree.parents == node)):
        for parts in itertools.product(*(list(enumerate_subtrees(tree, child)) for child in children)):
            yield [node, *sum((part[0] for part in parts), [])], sum((part[1] for part in parts), [])


# Few enough states to list every combination: 17^5, 3^11 and 3^9.
SMALL_CASES = [
    ((8, 8), {"leaf_side": 4, "max_vertices": 8}),
    ((8, 16, 3), {"leaf_side": 4, "max_vertices": 4}),
    ((7, 11), {"leaf_side": 4, "max_vertices": 4}),
    ((2, 7), {"leaf_side": 2, "spacing": 2, "max_vertices": 8}),
]


@pytest.mark.parametrize(("shape", "options"), SMALL_CASES)
@pytest.mark.parametrize(("weight", "height_bits"), [(0, 0), (30, 0), (1000, 0), (20_000, 0), (200, 6)])
def test_viterbi_equals_exhaustive_search(shape, options, weight, height_bits):
    image, model = draw_random_regions(weight, shape), GeometryModel()
    tree = model.fit(image, weight, height_bits=height_bits, **options)
    dictionaries = {level.dictionary.side: level.dictionary for level in tree.levels}
    min_cost, actual_cost = np.inf, None
    for nodes, leaves in enumerate_subtrees(tree):
        costs = weight * (
            sum(tree.squares[nodes, 2] > options["leaf_side"]) - np.log2(compute_joint_distribution(model, tree, nodes))
        )
        for leaf in leaves:
            lines = [(0, 0, 0, 0), *dictionaries[tree.squares[leaf, 2]].discriminants]
            errors = np.array([compute_error(image, tree.squares[leaf], line) for line in lines])
            errors += weight * height_bits * np.array([1] + [2] * (len(lines) - 1))
            costs += errors.reshape([-1 if node == leaf else 1 for node in nodes])
        min_cost = min(min_cost, costs.min())
        if set(leaves) == set(tree.leaves):
            actual_cost = costs[tuple(tree.orientations[nodes])]
    assert actual_cost == pytest.approx(min_cost, rel=1e-5)
    assert ((approximation(tree) - image.astype(float)) ** 2).sum() == pytest.approx(tree.error, abs=image.size / 4)


@pytest.mark.parametrize(("shape", "options"), SMALL_CASES)
def test_upward_downward_equals_the_sum_over_all_ancestors(shape, options):
    model, full = GeometryModel(), fit_wedgelets(draw_random_regions(1, shape), **options)
    for nodes, leaves in enumerate_subtrees(full):
        roles = np.zeros_like(full.roles)
        roles[nodes], roles[leaves] = ANCESTOR, LEAF
        tree, hidden = replace(full, roles=roles), [node for node in nodes if node not in leaves]
        given = compute_joint_distribution(model, tree, nodes)[
            tuple(tree.orientations[n] if n in leaves else slice(None) for n in nodes)
        ]
        assert model.log_likelihood(tree) == pytest.approx(np.log2(given.sum()))
        posteriors = model.posteriors(tree)
        assert set(posteriors) == set(hidden)
        for axis, node in enumerate(hidden):
            assert posteriors[node] == pytest.approx(np.einsum(given, range(len(hidden)), [axis]) / given.sum())


def test_transitions_fall_with_the_hausdorff_distance_inside_the_child():
    model, tree = GeometryModel(tolerance=1, surprise=1e-12), fit_wedgelets(np.zeros((8, 8), np.uint8))
    parent, child = tree.levels
    matrix, along = model.transitions(parent, child), np.linspace(0, 1, 201)[:, None]
    assert matrix.sum(axis=2) == pytest.approx(1)
    assert (matrix[:, 0, 0] > 0.999).all()
    for index, corner in enumerate([(0, 0), (4, 0), (0, 4), (4, 4)]):
        for p, line in list(enumerate(parent.dictionary.discriminants, 1))[::5]:
            points = line[:2] + along * (line[2:] - line[:2]) - corner
            if not ((points > 0) & (points < 4)).all(axis=1).any():
                assert matrix[index, p, 0] == matrix[index, p].max()
                continue
            inside, distances = points[((points >= 0) & (points <= 4)).all(axis=1)], []
            for other in child.dictionary.discriminants:
                point_distances = np.linalg.norm(inside[:, None] - other[:2] - along * (other[2:] - other[:2]), axis=2)
                distances.append(max(point_distances.min(axis=0).max(), point_distances.min(axis=1).max()))
            assert np.ptp(np.log(matrix[index, p, 1:]) + np.array(distances) / 2) < 0.05  # vertices are 2 apart


@pytest.mark.parametrize("options", [{"leaf_side": 3}, {"leaf_side": 0}, {"spacing": 3}, {"max_vertices": 128}])
def test_bad_options_are_rejected(options):
    with pytest.raises(InputError):
        fit_wedgelets(np.zeros((8, 8), np.uint8), **options)
