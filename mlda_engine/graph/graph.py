"""The MLDA graph: discriminants are its edges, and their vertices are its nodes."""

import json
import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from mlda_engine.errors import InputError
from mlda_engine.graph.adjacency import EdgeAttributes, build_adjacency, label_components
from mlda_engine.graph.ida_star import find_cheapest_path
from mlda_engine.tree import Tree

JSON_VERSION = 1
DEFAULT_MAX_GAP_PX = 12.0  # pixels: one and a half leaves, so a curve survives a missing atom
DEFAULT_GAP_COST = 2.0  # at 1, as in the paper, a path hops from vertex to vertex and cuts every corner
DEFAULT_SNAP_PX = 24.0  # pixels
FIRST_BOUND_FACTOR, FIRST_BOUND_MARGIN_PX = 1.5, 50.0  # a guess at a path's cost, from the distance between its ends
SMOOTHING_SIGMA, MAX_SMOOTHING_SHIFT = 0.75, 0.2  # in leaf sides


class Curve(NamedTuple):
    points: np.ndarray  # (n, 2), from the start to the goal
    length: float  # of that polyline, in pixels
    cost: float  # what was minimised: the length from vertex to vertex, with gaps and weak edges charged extra


class NoPathError(LookupError):
    """No chain of discriminants joins two points. The message says why."""


@dataclass(frozen=True, eq=False)
class Graph:
    size: tuple[int, int]  # the image's width and height
    vertices: np.ndarray  # (v, 2) x and y
    edges: np.ndarray  # (e, 2) vertex indices
    attributes: EdgeAttributes | None = None  # from `build_graph`; without them, an edge costs its length

    @classmethod
    def from_discriminants(cls, lines: ArrayLike, size: tuple[int, int]) -> Graph:
        """From (n, 4) lines x1, y1, x2, y2. Edge i is line i, and ends that coincide are one vertex."""
        lines = np.array(lines, float, order="C")
        if (lines.size and lines.shape[1:] != (4,)) or not np.isfinite(lines).all():
            raise InputError("discriminants must be rows of four finite numbers: x1, y1, x2, y2")
        points, indices = np.unique(lines.reshape(-1).view(complex), return_inverse=True)
        return cls(size=size, vertices=points.view(float).reshape(-1, 2), edges=indices.reshape(-1, 2))

    @classmethod
    def from_tree(cls, tree: Tree, min_contrast: float = 0.0) -> Graph:
        """From the leaves of an MLDA or wedgelet tree whose sides differ by more than `min_contrast` grey levels."""
        leaves = tree.leaves
        return cls.from_discriminants(
            tree.discriminants[leaves[compute_contrast(tree.means[leaves]) > min_contrast]], tree.size
        )

    @property
    def discriminants(self) -> np.ndarray:
        """(e, 4) x1, y1, x2, y2."""
        return self.vertices[self.edges].reshape(-1, 4)

    def components(self, max_gap: float = DEFAULT_MAX_GAP_PX) -> np.ndarray:
        """A label for each edge, equal for those that are connected across gaps of at most `max_gap` pixels."""
        starts, targets, _ = build_adjacency(self.vertices, self.edges, max_gap, 1)
        return label_components(starts, targets)[self.edges[:, 0]]

    def connected(self, edge: int, other: int, max_gap: float = DEFAULT_MAX_GAP_PX) -> bool:
        labels = self.components(max_gap)
        return bool(labels[edge] == labels[other])

    def collinear(self, edge: int, tolerance: float = 2.0) -> np.ndarray:
        """The edges, this one included, whose ends are both within `tolerance` pixels of this one's line."""
        start, end = self.vertices[self.edges[edge]]
        is_near = np.abs((self.vertices - start) @ ((end - start)[::-1] * [1, -1])) <= tolerance * math.dist(start, end)
        return np.flatnonzero(is_near[self.edges].all(axis=1))

    def shortest_path(
        self,
        start: ArrayLike,
        goal: ArrayLike,
        *,
        max_gap: float = DEFAULT_MAX_GAP_PX,
        gap_cost: float = DEFAULT_GAP_COST,
        snap: float = DEFAULT_SNAP_PX,
    ) -> Curve:
        """The cheapest curve between two points (x, y), by IDA*, or NoPathError.

        It runs between the vertices nearest to the points, which must be within `snap` pixels of them. A gap
        between vertices may be `max_gap` pixels long, and costs `gap_cost` times its length. On a graph from
        `build_graph`, weak edges, turns and changes of the sides' colours cost extra, and the curve is smoothed.
        """
        ends = np.array([self._validate_point(start), self._validate_point(goal)])
        first, last = (self._find_nearest_vertex(point, snap) for point in ends)
        path, cost = self._find_path(first, last, max_gap, gap_cost)
        if not len(path):
            raise NoPathError(f"the edges at the two points are not connected by gaps of {max_gap:g} pixels or less")
        points = np.concatenate([ends[:1], self.vertices[path], ends[1:]])
        if self.attributes is not None:
            points = _smooth_polyline(points, self.attributes.leaf_side)
        steps = np.hypot(*np.diff(points, axis=0).T)
        return Curve(points=points[np.r_[True, steps > 0]], length=float(steps.sum()), cost=cost)

    def to_json(self) -> str:
        graph = {"size": self.size, "vertices": self.vertices.tolist(), "edges": self.edges.tolist()}
        return json.dumps({"v": JSON_VERSION, **graph})

    def to_svg(self) -> str:
        """A drawing that lies exactly over the image."""
        width, height = self.size
        edge_path = "".join(f"M{x1:g} {y1:g}L{x2:g} {y2:g}" for x1, y1, x2, y2 in self.discriminants.tolist())
        vertex_path = "".join(f"M{x:g} {y:g}h0" for x, y in self.vertices.tolist())
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="-0.5 -0.5 {width} {height}" fill="none" stroke-linecap="round">\n'
            f'<path id="edges" stroke="#d22" d="{edge_path}"/>\n'
            f'<path id="vertices" stroke="#06c" stroke-width="2" d="{vertex_path}"/>\n</svg>\n'
        )

    def __len__(self) -> int:
        return len(self.edges)

    def __repr__(self) -> str:
        return f"Graph({len(self.vertices)} vertices, {len(self)} edges)"

    def _find_path(self, first: int, last: int, max_gap: float, gap_cost: float) -> tuple[np.ndarray, float]:
        """The cheapest path's vertices and its cost; no vertices and infinity if there is none.

        No arc costs less than its length, so a path that costs `bound` stays in the ellipse whose foci are its ends
        and whose major axis is `bound`. Only that part of a large graph is searched.
        """
        to_first, to_last = (_compute_distances(self.vertices, self.vertices[end]) for end in (first, last))
        bound = FIRST_BOUND_FACTOR * to_last[first] + FIRST_BOUND_MARGIN_PX
        while True:
            is_inside = to_first + to_last <= bound
            is_inside |= 2 * np.count_nonzero(is_inside) > len(is_inside)  # a second search would cost more
            kept = np.flatnonzero(is_inside[self.edges[:, 0]] | is_inside[self.edges[:, 1]])
            is_inside[self.edges[kept]] = True  # whole edges, so that the vertices in the ellipse keep their attributes
            inside, indices = np.flatnonzero(is_inside), np.cumsum(is_inside) - 1
            if attributes := self.attributes:
                attributes = attributes._replace(weights=attributes.weights[kept], steps=attributes.steps[kept])
            adjacency = build_adjacency(self.vertices[inside], indices[self.edges[kept]], max_gap, gap_cost, attributes)
            labels = label_components(adjacency.starts, adjacency.targets)
            path: list[int] = []
            cost = math.inf
            if labels[indices[first]] == labels[indices[last]]:
                path, cost = find_cheapest_path(adjacency, to_last[inside], indices[first], indices[last])
            if cost <= bound or len(inside) == len(is_inside):
                return inside[path], cost
            bound = min(cost + 1, 4 * bound)

    def _validate_point(self, value: ArrayLike) -> np.ndarray:
        point = np.asarray(value, float)
        if point.shape != (2,) or not ((point >= -0.5) & (point <= self.size)).all():
            raise InputError(
                f"{point.tolist()} is not a point x, y in this image of {self.size[0]}x{self.size[1]} pixels"
            )
        return point

    def _find_nearest_vertex(self, point: np.ndarray, snap: float) -> int:
        distances = _compute_distances(self.vertices, point)
        if not distances.min(initial=np.inf) <= snap or not len(distances):
            raise NoPathError(f"there is no edge within {snap:g} pixels of {point[0]:g},{point[1]:g}")
        return int(distances.argmin())


def compute_contrast(means: np.ndarray) -> np.ndarray:
    """For (n, 2, channels) means: the root mean square over the channels of the step between the sides."""
    steps = means[:, 0] - means[:, 1]
    return np.sqrt(np.einsum("ij,ij->i", steps, steps) / means.shape[2])


def _compute_distances(points: np.ndarray, origin: np.ndarray) -> np.ndarray:
    return np.sqrt((points[:, 0] - origin[0]) ** 2 + (points[:, 1] - origin[1]) ** 2)


def _smooth_polyline(points: np.ndarray, leaf_side: int) -> np.ndarray:
    """Average out the vertices' quantisation. The ends stay, and no point moves far, which preserves corners."""
    spacing = leaf_side / 4
    lengths = np.r_[0, np.cumsum(np.hypot(*np.diff(points, axis=0).T))]
    positions = np.linspace(0, lengths[-1], int(lengths[-1] / spacing) + 2)
    samples = np.interp(positions, lengths, points[:, 0] + 1j * points[:, 1])
    sigma = SMOOTHING_SIGMA * leaf_side / spacing
    radius = round(3 * sigma)
    padded = np.pad(samples, radius, "reflect", reflect_type="odd")
    shifts = np.convolve(padded, cv2.getGaussianKernel(2 * radius + 1, sigma)[:, 0], "valid") - samples
    samples += shifts / np.maximum(np.abs(shifts) / (MAX_SMOOTHING_SHIFT * leaf_side), 1)
    simplified = cv2.approxPolyDP(
        np.array([samples.real, samples.imag], np.float32).T.copy(), spacing / 8, closed=False
    )
    return np.concatenate([points[:1], simplified[1:-1, 0].astype(float).round(2), points[-1:]])
