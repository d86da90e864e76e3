"""The graph's queries on small cases, and IDA* against Dijkstra."""

import heapq
import json
import math
from dataclasses import replace
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from mlda_engine import Graph, InputError, NoPathError, build_graph, build_tree
from mlda_engine.graph.adjacency import EdgeAttributes, build_adjacency

# An L, a segment that continues its first arm after a gap of 5, and a segment on its own.
SEGMENTS = [(0, 0, 10, 0), (10, 0, 10, 10), (15, 0, 30, 1), (50, 50, 60, 50)]


def test_connectedness_and_collinearity():
    graph = Graph.from_discriminants(SEGMENTS, (64, 64))
    assert (len(graph), len(graph.vertices)) == (4, 7)
    assert graph.components(max_gap=0).tolist() == [0, 0, 1, 2]
    assert graph.connected(1, 2, max_gap=5)
    assert not graph.connected(1, 2, max_gap=4.9)
    assert graph.collinear(0).tolist() == [0, 2]
    assert graph.collinear(0, tolerance=0.5).tolist() == [0]


def test_exports_hold_the_whole_graph():
    graph = Graph.from_discriminants(SEGMENTS, (64, 48))
    stored = json.loads(graph.to_json())
    assert np.array_equal(np.array(stored["vertices"])[stored["edges"]].reshape(-1, 4), SEGMENTS)
    drawing = ElementTree.fromstring(graph.to_svg())
    assert drawing.get("viewBox") == "-0.5 -0.5 64 48"
    assert drawing[0].get("d") == "M0 0L10 0M10 0L10 10M15 0L30 1M50 50L60 50"


def test_a_trees_graph_is_its_leaves_discriminants():
    image = np.zeros((16, 16), np.uint8)
    image[4:] = 100
    graph = Graph.from_tree(build_tree(image))
    assert graph.discriminants.tolist() == [[-0.5, 3.5, 7.5, 3.5], [7.5, 3.5, 15.5, 3.5]]
    assert len(graph.vertices) == 3


def run_dijkstra(lines, start, goal, max_gap, gap_cost):
    points = lines.reshape(-1, 2)
    gaps = np.linalg.norm(points[:, None] - points, axis=2)
    costs = np.where(gaps <= max_gap, gaps * gap_cost, np.inf)
    ends = np.arange(len(points))
    costs[ends, ends ^ 1] = gaps[ends, ends ^ 1]
    queue, done = [(0.0, start)], set()
    while queue:
        cost, point = heapq.heappop(queue)
        if point == goal:
            return cost
        if point not in done:
            done.add(point)
            for other in np.flatnonzero(costs[point] < np.inf).tolist():
                heapq.heappush(queue, (cost + costs[point, other], other))
    return None


def test_ida_star_costs_what_dijkstra_does_on_random_graphs():
    outcomes = []
    for seed in range(500):
        rng = np.random.default_rng(seed)
        count = rng.integers(1, 120)
        starts = rng.uniform(0, 100, (count, 2))
        lines = np.c_[starts, starts + rng.normal(0, 10, (count, 2))].clip(0, 100)
        lines = lines.round(-1) if seed % 3 == 0 else lines  # shared vertices, loops and ties
        options = {"max_gap": rng.uniform(0, 20), "gap_cost": rng.choice([1, 2, 7.5])}
        start, goal = rng.integers(2 * count, size=2).tolist()
        graph, ends = Graph.from_discriminants(lines, (101, 101)), lines.reshape(-1, 2)[[start, goal]]
        expected_cost = run_dijkstra(lines, start, goal, **options)
        outcomes.append(expected_cost is None)
        if expected_cost is None:
            with pytest.raises(NoPathError):
                graph.shortest_path(*ends, **options)
            continue
        curve = graph.shortest_path(*ends, **options)
        assert curve.cost == pytest.approx(expected_cost, abs=1e-6)
        assert np.array_equal(curve.points[[0, -1]], ends)
        assert (
            curve.length == pytest.approx(expected_cost)
            if options["gap_cost"] == 1
            else curve.length <= expected_cost + 1e-6
        )
    assert 100 < sum(outcomes) < 300


@pytest.mark.parametrize(("thickness", "noise"), [(1, 0), (3, 10), (6, 25)])
def test_a_path_follows_a_spiral_instead_of_cutting_across(thickness, noise):
    angles = np.linspace(0, 12, 600)
    spiral = 200 + (30 + 12 * angles)[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    image = cv2.polylines(np.full((400, 400, 3), 200, np.uint8), [np.int32(spiral.round())], False, 0, thickness)
    image = (image + np.random.default_rng(0).normal(0, noise, image.shape)).clip(0, 255).astype(np.uint8)
    curve = build_graph(image).shortest_path(spiral[0], spiral[-1])
    assert np.linalg.norm(curve.points[:, None] - spiral, axis=2).min(axis=1).max() < 4 + thickness / 2
    assert curve.length == pytest.approx(np.linalg.norm(np.diff(spiral, axis=0), axis=1).sum(), rel=0.1)


def test_a_path_follows_edges_that_lie_on_the_borders_of_leaves():
    image = np.zeros((128, 128), np.uint8)
    image[32:96, 32:96] = 90
    assert build_graph(image).shortest_path((32, 32), (95, 95)).length == pytest.approx(128, rel=0.05)


def test_densely_striped_image_keeps_its_edges():
    stripes = np.tile(np.uint8([0] * 4 + [200] * 4), (64, 8))
    assert build_graph(stripes).shortest_path((3.5, 0), (3.5, 63)).length == pytest.approx(64, abs=1)


def test_no_path_error_names_the_cause():
    image = np.zeros((100, 200), np.uint8)
    for x in (40, 150):
        cv2.circle(image, (x, 50), 20, 255, -1)
    with pytest.raises(NoPathError, match="not connected"):
        build_graph(image).shortest_path((60, 50), (130, 50))
    noise = np.random.default_rng(0).normal(128, 20, (100, 200, 3)).clip(0, 255).astype(np.uint8)
    for blank in (noise, image * 0):
        with pytest.raises(NoPathError, match="no edge within"):
            build_graph(blank).shortest_path((60, 50), (130, 50))


@pytest.mark.parametrize("options", [{"goal": (99, 0)}, {"goal": (math.nan, 0)}, {"gap_cost": 0.5}, {"max_gap": -1}])
def test_invalid_path_arguments_are_rejected(options):
    with pytest.raises(InputError):
        Graph.from_discriminants(SEGMENTS, (64, 64)).shortest_path(**{"start": (0, 0), "goal": (10, 10), **options})


def make_scene(seed, shape=(300, 400, 3), sigma=8):
    texture = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=shape), (0, 0), 1.5)
    return texture * sigma / texture.std() + (60, 120, 80)


def test_ida_star_equals_dijkstra_on_the_whole_weighted_graph():
    rng, image = np.random.default_rng(0), make_scene(0)
    for x, y, radius in rng.integers((0, 0, 20), (400, 300, 120), (8, 3)).tolist():
        cv2.circle(image, (x, y), radius, rng.integers(0, 256, 3).tolist(), 3)
    graph = build_graph(image.clip(0, 255).astype(np.uint8))
    starts, targets, costs = (
        array.tolist() for array in build_adjacency(graph.vertices, graph.edges, 12, 2, graph.attributes)
    )
    queue, expected_costs = [(0.0, source := len(graph.vertices) // 2)], {}
    while queue:
        cost, vertex = heapq.heappop(queue)
        if vertex not in expected_costs:
            expected_costs[vertex] = cost
            for arc in range(starts[vertex], starts[vertex + 1]):
                heapq.heappush(queue, (cost + costs[arc], targets[arc]))
    assert len(expected_costs) > 1000
    for goal in list(expected_costs)[:: len(expected_costs) // 40]:
        assert graph.shortest_path(*graph.vertices[[source, goal]]).cost == pytest.approx(expected_costs[goal])


@pytest.mark.parametrize(("step", "expected_cost"), [(1, 10 + 2 * 1.25 * 5 + 15), (-1, 10 + 2 * 1.25 * 5 + 15 + 9)])
def test_gap_costs_more_if_the_sides_change(step, expected_cost):
    attributes = EdgeAttributes(weights=np.array([1, 1.5]), steps=np.array([[1, 0, 0], [step, 0, 0]]), leaf_side=8)
    graph = replace(Graph.from_discriminants([(0, 0, 10, 0), (15, 0, 25, 0)], (32, 32)), attributes=attributes)
    assert graph.shortest_path((0, 0), (25, 0), max_gap=5).cost == pytest.approx(expected_cost)


def test_path_stays_on_a_curved_edge_through_a_shadow_and_an_occlusion():
    image = make_scene(1)
    cv2.circle(image, (200, 400), 300, (160, 160, 160), -1)
    image[:, 90:150] *= 0.4
    image[85:125, 230:250] = make_scene(2, (40, 20, 3))
    angles = np.array([-0.6, 0.6])
    ends = np.c_[200 + 300 * np.sin(angles), 400 - 300 * np.cos(angles)]
    curve = build_graph(image.clip(0, 255).astype(np.uint8)).shortest_path(*ends)
    points = np.concatenate([curve.points, (curve.points[1:] + curve.points[:-1]) / 2])
    assert np.abs(np.linalg.norm(points - (200, 400), axis=1) - 300).max() < 3
    assert curve.length == pytest.approx(360, rel=0.01)


def test_graph_has_a_faint_edge_and_little_of_the_stronger_texture():
    image = make_scene(0, sigma=2)
    image[:, :200] = make_scene(1, (300, 200, 3), sigma=25)
    image[150:, 200:] += 12
    image = image.clip(0, 255).astype(np.uint8)
    graph = build_graph(image)
    assert graph.shortest_path((230, 150), (390, 150)).length == pytest.approx(160, abs=2)
    textured_counts = [(each.discriminants[:, 0] < 190).sum() for each in (graph, build_graph(image, min_contrast=10))]
    assert textured_counts[0] < 0.02 * textured_counts[1]


def test_min_contrast_is_in_grey_levels():
    image = np.zeros((64, 64, 3), np.uint8)
    image[:, 28:] = (30, 0, 60)  # a root mean square of 38.7
    assert len(build_graph(image, min_contrast=37)) > 0 == len(build_graph(image, min_contrast=40))


@pytest.mark.parametrize("shape", [(1, 1), (1, 90, 3), (70, 2), (33, 35, 1)])
def test_vertices_of_a_tiny_image_lie_inside_it(shape):
    graph = build_graph(np.random.default_rng(0).integers(0, 256, shape, np.uint8), min_contrast=1)
    assert ((graph.vertices >= -0.5) & (graph.vertices <= np.array(shape[1::-1]) - 0.5)).all()
