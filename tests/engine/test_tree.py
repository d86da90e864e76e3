"""The engine against per-pixel brute force and exhaustive pruning."""

import itertools

import numpy as np
import pytest

from mlda_engine import Dictionary, InputError, build_tree


def fit_by_brute_force(image, mask, square, spacing):
    """{line: (distance, left mean, right mean)} for every allowed pair of perimeter points."""
    x0, y0, side = square
    y, x = np.nonzero(mask[y0 : y0 + side, x0 : x0 + side])
    pixels = image[y + y0, x + x0].reshape(len(x), image[0, 0].size).astype(float)
    grid = itertools.product(range(0, side + 1, spacing), repeat=2)
    points = [p for p in grid if 0 in p or side in p]
    results = {}
    for (x1, y1), (x2, y2) in itertools.permutations(points, 2):
        left = (x + 0.5 - x1) * (y2 - y1) - (y + 0.5 - y1) * (x2 - x1) > 0
        if (y2, x1) < (y1, x2) and min(left.sum(), (~left).sum()) >= max(3, len(x) // 16):
            a, b = pixels[left], pixels[~left]
            covariance = np.atleast_2d(np.cov(a.T, bias=True) + np.cov(b.T, bias=True)) + 4 * np.eye(a.shape[1])
            step = a.mean(0) - b.mean(0)
            line = (x0 + x1 - 0.5, y0 + y1 - 0.5, x0 + x2 - 0.5, y0 + y2 - 0.5)
            results[line] = step @ np.linalg.solve(covariance, step), a.mean(0), b.mean(0)
    return results


def make_edge_image(rng, shape):
    y, x = np.mgrid[: shape[0], : shape[1]]
    side = (x - shape[1] / 2) * rng.normal() + (y - shape[0] / 2) * rng.normal() > 0
    colours = rng.integers(0, 256, (2, *shape[2:]))
    return (colours[side.astype(int)] + rng.normal(0, 12, shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("shape", "options", "masked"),
    [
        ((32, 32, 3), {}, False),
        ((21, 37, 3), {}, True),
        ((30, 9), {"leaf_side": 4, "spacing": 2}, False),
        ((1, 20, 3), {}, False),
        ((300, 520, 3), {"leaf_side": 256, "max_vertices": 8}, False),
    ],
)
def test_every_atom_is_the_brute_force_best(shape, options, masked):
    rng = np.random.default_rng(sum(shape))
    image, mask = make_edge_image(rng, shape), rng.random(shape[:2]) > 0.3 * masked
    tree = build_tree(image, mask=mask, **options)
    for atom in map(tree.atom, tree.nodes):
        spacing = max(options.get("spacing", 4), 4 * atom.square[2] // options.get("max_vertices", 64))
        expected = fit_by_brute_force(image, mask, atom.square, spacing)
        assert atom.distance == pytest.approx(max((d for d, _, _ in expected.values()), default=0), rel=1e-3, abs=1e-6)
        if atom.distance:
            distance, left, right = expected[atom.discriminant]
            assert atom.distance == pytest.approx(distance, rel=1e-3)
            assert np.allclose([atom.left_mean, atom.right_mean], [left, right], atol=1e-3)


def test_black_pixels_do_not_overflow_a_large_square():
    image = np.zeros((512, 512, 3), np.uint8)
    image[:, 256:] = 255
    root = build_tree(image, leaf_side=512).atom(0)
    assert root.discriminant == (255.5, 511.5, 255.5, -0.5)
    assert root.distance == pytest.approx(3 * 255**2 / 4, rel=1e-3)


def test_dictionary_has_evenly_spaced_vertices_and_no_line_along_an_edge():
    dictionary = Dictionary(16, 4)
    steps = dictionary.vertices - np.roll(dictionary.vertices, 1, axis=0)
    assert (np.abs(steps).sum(axis=1) == 4).all()
    assert len(dictionary) == 16 * 15 // 2 - 4 * (5 * 4 // 2)


def enumerate_subtrees(tree, node=0):
    yield (node,)
    children = np.flatnonzero(tree.parents == node)
    if len(children):
        for parts in itertools.product(*(list(enumerate_subtrees(tree, child)) for child in children)):
            yield sum(parts, ())


@pytest.mark.parametrize("shape", [(32, 32, 3), (24, 48, 3), (16, 64)])
def test_pruning_is_the_exhaustive_minimum_at_each_alpha(shape):
    tree = build_tree(make_edge_image(np.random.default_rng(shape[1]), shape))
    options = [(tree.costs[list(leaves)].sum(), len(leaves)) for leaves in enumerate_subtrees(tree)]
    counts = set()
    for alpha in np.linspace(-6, 1, 71):
        pruned = tree.prune(alpha=alpha)
        counts.add(len(pruned))
        cost = tree.costs[pruned.leaves].sum() + alpha * len(pruned)
        assert cost == pytest.approx(min(total + alpha * count for total, count in options))
    assert len(counts) > 2


def generate_weakest_link_sequence(tree):
    """Equation (3), applied one link at a time."""

    def get_ancestors(node):
        return {node} | get_ancestors(tree.parents[node]) if node >= 0 else set()

    leaves, costs = set(tree.leaves), tree.costs
    while True:
        yield leaves
        descendants = {w: {leaf for leaf in leaves if w in get_ancestors(leaf)} for w in range(len(costs))}
        alphas = {w: (costs[w] - costs[list(u)].sum()) / (len(u) - 1) for w, u in descendants.items() if len(u) > 1}
        if not alphas:
            return
        weakest = min(alphas, key=alphas.get)
        leaves = leaves - descendants[weakest] | {weakest}


@pytest.mark.parametrize("seed", range(4))
def test_a_leaf_budget_gives_the_papers_weakest_link_tree(seed):
    tree = build_tree(make_edge_image(np.random.default_rng(seed), (64, 64, 3)))
    sequence = list(generate_weakest_link_sequence(tree))
    for budget in range(1, 70):
        assert set(tree.prune(budget).leaves) == next(leaves for leaves in sequence if len(leaves) <= budget)


def test_a_flat_image_has_no_discriminant():
    tree = build_tree(np.full((40, 40, 3), 77, np.uint8)).prune(5)
    assert all(atom.distance < 1e-6 and atom.left_mean == (77, 77, 77) for atom in tree)


@pytest.mark.parametrize(
    "image",
    [np.zeros((8, 8)), np.zeros((8, 8, 4), np.uint8), np.zeros((0, 8), np.uint8), np.zeros((1, 16_001), np.uint8)],
)
def test_invalid_images_are_rejected(image):
    with pytest.raises(InputError):
        build_tree(image)
