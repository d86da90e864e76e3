"""The line search on the sphere, and the long edges that it finds in images."""

import math

import cv2
import numpy as np
import pytest

from mlda_engine import InputError, build_tree, find_long_edges, find_pairs, find_roads, long_edges_of
from mlda_engine.graph.link_artefacts import subtract_interference
from mlda_engine.graph.significance import compute_log_tail
from mlda_engine.lines import compute_support, find_lines
from mlda_engine.runtime.jit import get_python_function
from mlda_engine.synthetic import draw_road


def normalize_vectors(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def make_arcs(rng, normal, count):
    """Short arcs of the great circle with this `normal`, as (count, 2, 3) rays."""
    starts = normalize_vectors(np.cross(normal, rng.normal(size=(count, 3))))
    return normalize_vectors(
        np.stack([starts, starts + 0.1 * np.cross(normal, starts)], axis=1) + rng.normal(0, 5e-4, (count, 2, 3))
    )


def search_lines(rays, votes, count):
    starts, ends = np.ascontiguousarray(rays.transpose(1, 2, 0), np.float32)
    plane_normals, support = np.zeros((count, 3)), np.zeros(count)
    line_count = find_lines(starts, ends, np.float32(votes), 0.01, plane_normals, support)
    return plane_normals[:line_count], support[:line_count]


@pytest.mark.parametrize("seed", range(10))
def test_planted_great_circles_come_out_in_order_of_support(seed):
    rng = np.random.default_rng(seed)
    planted = normalize_vectors(rng.normal(size=(3, 3)))
    clutter = [make_arcs(rng, normal, 1) for normal in normalize_vectors(rng.normal(size=(300, 3)))]
    rays = np.concatenate(
        [*(make_arcs(rng, normal, n) for normal, n in zip(planted, (60, 40, 20), strict=True)), *clutter]
    )
    plane_normals, support = search_lines(rng.permutation(rays), np.ones(len(rays)), 4)
    assert np.allclose(np.cross(plane_normals[:3], planted), 0, atol=3e-3)
    assert support[:3] == pytest.approx([60, 40, 20], abs=3)
    assert support[3] < 6


def test_no_atoms_or_no_votes_give_no_line():
    rays = make_arcs(np.random.default_rng(0), np.array([0, 0, 1.0]), 5)
    assert len(search_lines(rays[:0], [], 3)[0]) == len(search_lines(rays, np.zeros(5), 3)[0]) == 0


def test_an_atoms_contribution_falls_with_its_farther_end():
    heights = np.array([[0, 0], [0.005, 0], [0.002, -0.005], [0, 0.011]])
    starts, ends = (np.float32([np.ones(4), np.zeros(4), heights[:, end]]) for end in (0, 1))
    contributions = np.empty(4, np.float32)
    assert compute_support(
        starts, ends, np.float32([1, 2, 4, 8]), (0.0, 0.0, 1.0), 0.01, contributions
    ) == pytest.approx(5.5)
    assert contributions == pytest.approx([1, 1.5, 3, 0])


@pytest.mark.parametrize("scale", [1, 6])
def test_a_box_on_dyadic_borders_gives_its_sides_in_input_pixels(scale):
    image = np.zeros((256 * scale, 512 * scale), np.uint8)
    image[64 * scale : 192 * scale, 128 * scale : 384 * scale] = 200
    edges = find_long_edges(image, 4)
    anticlockwise = [(128, 192, 384, 192), (384, 192, 384, 64), (384, 64, 128, 64), (128, 64, 128, 192)]
    for x1, y1, x2, y2 in np.array(anticlockwise) * scale - 0.5:
        edge = min(edges, key=lambda edge: math.dist(edge.line, (x1, y1, x2, y2)))
        across = slice(0, None, 2) if x1 == x2 else slice(1, None, 2)
        assert edge.line[across] == pytest.approx((x1, y1, x2, y2)[across], abs=scale)
        assert math.dist(edge.line, (x1, y1, x2, y2)) < 40 * scale
    assert tuple(map(len, find_pairs(edges))) == (2, 4)


@pytest.mark.parametrize("height", [97, 150, 333])
def test_one_edge_gives_one_line_though_large_atoms_only_come_near_it(height):
    image = cv2.fillPoly(np.zeros((480, 640), np.uint8), [np.array([[0, 40], [639, height], [639, 0], [0, 0]])], 255)
    for edges in (find_long_edges(image), long_edges_of(build_tree(image))):
        assert edges[0].line == pytest.approx((0, 40, 639, height), abs=1.5)
        assert edges[0].coverage > 0.7
        assert len(edges) == 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 900, 3), (13, 13), (100, 100, 1), (900, 2), (3, 700, 3)])
def test_a_flat_image_has_no_edge(shape):
    assert find_long_edges(np.full(shape, 9, np.uint8)) == []


def test_out_of_range_count_is_rejected():
    with pytest.raises(InputError, match="from 1 to"):
        find_long_edges(np.zeros((20, 20), np.uint8), 0)


def make_texture(seed, blur, sigma, shape=(256, 320, 3)):
    noise = np.random.default_rng(seed).normal(size=shape)
    noise = cv2.GaussianBlur(noise, (0, 0), blur) if blur else noise
    return noise * sigma / noise.std()


def to_image(values):
    return values.clip(0, 255).astype(np.uint8)


def test_binomial_tail_equals_the_exact_sum():
    for n, k, p in (10, 10, 0.1), (40, 12, 0.05), (96, 60, 0.3):
        expected = sum(math.comb(n, i) * p**i * (1 - p) ** (n - i) for i in range(k, n + 1))
        assert get_python_function(compute_log_tail)(n, k, p) == pytest.approx(math.log10(expected))


@pytest.mark.parametrize("blur", [0, 1, 2, 4, 8])
def test_random_texture_has_no_significant_edge_even_without_the_contrast_limit(blur):
    images = [to_image(128 + make_texture(seed, blur, 40)) for seed in range(4)]
    assert [edge for image in images for edge in find_long_edges(image, min_contrast=0)] == []


def test_disabling_the_limits_fills_the_count():
    image = to_image(128 + make_texture(0, 2, 40))
    edges = find_long_edges(image, 5, min_length=0, min_contrast=0, min_significance=-math.inf)
    assert len(edges) == 5
    assert all(edge.significance < 0 for edge in edges)


def test_edge_fainter_than_the_noise_is_found():
    values = 120 + make_texture(0, 0, 20)
    values[:, 150:] += 16
    (edge,) = find_long_edges(to_image(values))
    assert edge.line[::2] == pytest.approx((149.5, 149.5), abs=2)


def test_collinear_edges_are_trimmed_separately():
    values = 90 + make_texture(0, 1, 5, (200, 640, 3))
    values[:100, 40:240] += 80
    values[:100, 450:600] += 80
    lines = sorted(edge.line for edge in find_long_edges(to_image(values), min_length=120))
    assert np.allclose(lines, [(39.5, 99.5, 239.5, 99.5), (449.5, 99.5, 599.5, 99.5)], atol=[6, 0.5, 6, 0.5])
    for min_length in range(140, 170, 3):
        edges = find_long_edges(to_image(values), min_length=min_length)
        assert min(math.dist(edge.line[:2], edge.line[2:]) for edge in edges) >= min_length


def test_painted_line_gives_one_edge():
    image = cv2.line(to_image(80 + make_texture(0, 1, 5)), (0, 40), (319, 190), (230, 230, 230), 2, cv2.LINE_AA)
    (edge,) = find_long_edges(image)
    assert np.allclose(sorted(np.reshape(edge.line, (2, 2)).tolist()), [(0, 40), (319, 190)], atol=3)


def test_periodic_interference_is_subtracted_and_a_road_is_not():
    road = np.float32(cv2.cvtColor(draw_road(np.random.default_rng(0), 1.0, 30)[0], cv2.COLOR_BGR2BGRA))
    y, x = np.mgrid[:480, :640, :1][:2]
    for planes in road.copy(), np.float32(road + np.sin(0.23 * x - 0.41 * y + 1) * [20, -8, 12, 0]):
        subtract_interference(planes)
        assert np.abs(planes - road).max() < 1


@pytest.mark.parametrize(("degrees", "width"), [(0, 12), (35, 60), (90, 25), (160, 40)])
def test_road_has_its_centre_line_and_width(degrees, width):
    image, sides = draw_road(np.random.default_rng(degrees), math.radians(degrees), width)
    (road,) = find_roads(image)
    start, end = np.array(road.centre_line).view(complex)
    offsets = ((sides.mean(axis=0).view(complex) - start) / (end - start)).imag * abs(end - start)
    assert np.abs(offsets).max() < 0.5
    assert road.width == pytest.approx(width, abs=0.5)


@pytest.mark.parametrize(
    "surface", [(50, 140, 70), 150 + make_texture(0, 3, 60, (80, 320, 3))], ids=["grass", "clutter"]
)
def test_parallel_edges_round_an_unpaved_surface_are_no_road(surface):
    image = np.full((256, 320, 3), 90, np.uint8)
    image[80:160] = 150
    edges = find_long_edges(image)
    assert len(find_roads(image, edges)) == 1
    image[80:160] = np.clip(surface, 0, 255)
    assert find_roads(image, edges) == []
