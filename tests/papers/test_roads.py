import math

import numpy as np
import pytest

from mlda_engine import find_long_edges, find_pairs
from mlda_engine.synthetic import draw_road
from tracker.papers.roads import compute_distance_px
from tracker.simulator.effects.link import add_link_noise


@pytest.mark.parametrize("degrees", range(0, 180, 15))
def test_both_edges_of_a_road_are_found_under_link_noise(degrees):
    rng = np.random.default_rng(degrees)
    image, ground_truth = draw_road(rng, math.radians(degrees), width=30)
    edges = find_long_edges(add_link_noise(image, rng), 4)
    indices = [min(range(len(edges)), key=lambda i: compute_distance_px(edges[i].line, side)) for side in ground_truth]
    assert all(compute_distance_px(edges[i].line, side) < 3 for i, side in zip(indices, ground_truth, strict=True))
    assert tuple(sorted(indices)) in find_pairs(edges).parallel
    assert [edge.significance for edge in edges] == sorted((edge.significance for edge in edges), reverse=True)
