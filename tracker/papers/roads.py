"""The MLDA paper's Figure 5: a road's edges under link noise, and the shortest curve between two points."""

import math

import cv2
import numpy as np

from mlda_engine import build_graph, draw_curves, draw_roads, find_long_edges, find_roads
from mlda_engine.synthetic import draw_road
from mlda_engine.types import Line
from tracker.papers.context import ExperimentContext, format_table
from tracker.simulator.effects.link import add_link_noise

TRIAL_COUNT = 180  # one for each degree
MAX_DISTANCE_PX = 3


def run_experiment(context: ExperimentContext) -> str:
    rng, rows = np.random.default_rng(1000), []
    for name, noisy in (("clean", False), ("random link noise", True)):
        distances_px = np.full((TRIAL_COUNT, 2, 5), np.inf)  # [trial, side of the road, rank]
        is_road_found = np.zeros(TRIAL_COUNT, bool)
        for trial in range(TRIAL_COUNT):
            image, ground_truth = draw_road(rng, math.radians(trial), width := rng.uniform(8, 60))
            image = add_link_noise(image, rng) if noisy else image
            edges = find_long_edges(image, 5)
            for rank, edge in enumerate(edges):
                distances_px[trial, :, rank] = [compute_distance_px(edge.line, side) for side in ground_truth]
            for road in find_roads(image, edges)[:1]:
                error_px = max(
                    compute_distance_px(road.centre_line, ground_truth.mean(axis=0)), abs(road.width - width)
                )
                is_road_found[trial] = error_px < MAX_DISTANCE_PX
        fractions = [(distances_px[..., :count].min(axis=2) < MAX_DISTANCE_PX).all(axis=1).mean() for count in (2, 5)]
        percentages = [f"{fraction:.1%}" for fraction in (*fractions, is_road_found.mean())]
        rows.append([name, *percentages, f"{np.median(distances_px.min(axis=2)):.2f}"])
    context.save_panels("roads.jpg", _draw_example())
    header = ["Image", "Both edges are the top 2", "Both in the top 5", "Road found", "Median edge error (px)"]
    return format_table(header, rows)


def compute_distance_px(line: Line, points: np.ndarray) -> float:
    """Return the maximum distance from `points` to `line`, extended at both ends."""
    start, end = np.reshape(line, (2, 2))
    return float(np.abs((points - start) @ ((end - start)[::-1] * [1, -1])).max() / np.linalg.norm(end - start))


def _draw_example() -> dict[str, np.ndarray]:
    rng, along = np.random.default_rng(3), np.linspace(0, 1, 200)
    track = np.c_[30 + 580 * along, 440 - 400 * along + 90 * np.sin(9 * along) * (1 - along)].round().astype(np.int32)
    image = add_link_noise(cv2.polylines(draw_road(rng, 2.4, 36)[0], [track], False, (235, 235, 235), 7), rng)
    curve = build_graph(image).shortest_path(track[0], track[-1], max_gap=48)  # noise bands leave gaps
    edges = find_long_edges(image, 2)
    return {
        "a road and a track": image,
        "two edges and their road": draw_curves(
            draw_roads(image, find_roads(image, edges)), [edge.line for edge in edges]
        ),
        "the shortest curve": draw_curves(image, [curve.points]),
    }
