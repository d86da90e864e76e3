"""Equation (7): the probability of a child's orientation given its parent's, from their Hausdorff distance."""

import functools

import numpy as np

from mlda_engine.dictionary import get_dictionary
from mlda_engine.wedgelets.analysis import NULL

CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], np.float32)  # of a unit square, in the order of its quadrants


def compute_independent_prior(vertices: int) -> np.ndarray:
    """Return the parent-independent P(orientation): 1/2 for NULL, and uniform over the lines."""
    lines = len(_get_unit_lines(vertices))
    return np.r_[0.5, np.full(lines, 0.5 / lines)]


@functools.lru_cache(maxsize=16)
def compute_transitions(parent_vertices: int, child_vertices: int, tolerance: float, surprise: float) -> np.ndarray:
    """Return A[quadrant, parent's orientation, child's orientation] for dictionaries of these vertex counts."""
    spacing = max(4 / child_vertices, 8 / parent_vertices)  # the coarser one, in the child's side
    matrices = []
    for corner in CORNERS:
        distances = _compute_distances(2 * _get_unit_lines(parent_vertices) - corner, _get_unit_lines(child_vertices))
        similarities = np.exp(
            (distances.min(axis=1, keepdims=True) - distances) / (tolerance * spacing), dtype=np.float64
        )
        matrices.append((1 - surprise) * similarities / similarities.sum(axis=1, keepdims=True))
    return np.stack(matrices) + surprise * compute_independent_prior(child_vertices)


def _get_unit_lines(vertices: int) -> np.ndarray:
    """(lines, 2 ends, xy) in a unit square."""
    side = vertices // 4
    return get_dictionary(side, 1).discriminants.reshape(-1, 2, 2).astype(np.float32) / side


def _compute_distances(parents: np.ndarray, children: np.ndarray) -> np.ndarray:
    """[parent's orientation, child's] in the child's unit square.

    Between two lines that cross the square it is the Hausdorff distance, which two segments reach at an end.
    A line that misses the square is measured whole, one way. The null wedgelet is as far from a line as that
    line would have to move to leave the square.
    """
    depths = _compute_penetration_depths(parents)
    crossing = depths > 0
    parents[crossing] = _clip_to_unit_square(parents[crossing])
    distances = np.full((1 + len(parents), 1 + len(children)), np.inf, np.float32)
    distances[1:, 1:] = np.maximum(
        _compute_max_endpoint_distances(children, parents).T,
        _compute_max_endpoint_distances(parents, children) * crossing[:, None],
    )
    distances[1:, NULL], distances[NULL, NULL] = depths, 0
    return distances


def _compute_penetration_depths(lines: np.ndarray) -> np.ndarray:
    along = lines[:, 1] - lines[:, 0]
    normal = along[:, ::-1] * [1, -1] / np.linalg.norm(along, axis=1, keepdims=True)
    signed_distances = normal @ CORNERS.T - (normal * lines[:, 0]).sum(axis=1, keepdims=True)
    depths = np.minimum(signed_distances.max(axis=1), -signed_distances.min(axis=1))
    return np.where(depths > 1e-5, depths, 0)


def _clip_to_unit_square(lines: np.ndarray) -> np.ndarray:
    """The parts inside the unit square of lines that cross it."""
    start, along = lines[:, :1], lines[:, 1:] - lines[:, :1]
    with np.errstate(divide="ignore"):
        intersections = (np.array([[0], [1]]) - start) / along
    return (
        start
        + along
        * np.stack([intersections.min(axis=1).max(axis=1), intersections.max(axis=1).min(axis=1)], axis=1)[..., None]
    )


def _compute_max_endpoint_distances(lines: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """Return [line, segment]: the distance from the line's farther endpoint to the segment."""
    (x, y), (dx, dy) = segments[:, 0].T, (segments[:, 1] - segments[:, 0]).T
    to_x, to_y = lines[..., :1] - x, lines[..., 1:] - y
    fraction = ((to_x * dx + to_y * dy) / (dx * dx + dy * dy)).clip(0, 1)
    return np.hypot(to_x - fraction * dx, to_y - fraction * dy).max(axis=1)
