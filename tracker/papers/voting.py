"""The MLDA paper's vote for the best-covered lines, equations (4) and (5), through the tracker's line search."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlda_engine.graph.graph import compute_contrast
from mlda_engine.lines import compute_support, find_lines
from mlda_engine.pruning import ANCESTOR, LEAF
from mlda_engine.tree import Tree

TOLERANCE_PX = 4.5  # pixels between an atom's ends and a line that it supports
HALF_CONTRAST, HALF_DISTANCE = 50.0, 10.0  # each of these halves an atom's vote
MAX_VOTING_SIDE = 64  # of an ancestor that votes: a larger one's vertices are farther apart than the tolerance
SECTOR_COUNT = 16  # of direction, each searched on its own
FOCAL_LENGTH = 4.0  # in image sizes: long, so that an angle is the same number of pixels everywhere


class LineCandidate(NamedTuple):
    line: np.ndarray  # x1, y1, x2, y2: as far as atoms cover it
    coverage: float
    members: np.ndarray  # the atoms that support it
    contributions: np.ndarray  # of their votes


class WeightedSegments(NamedTuple):
    lines: np.ndarray  # (n, 4), each with its brighter side on the left
    edge_confidence: np.ndarray  # (n,) above 0 and at most 1: the confidence that each is an edge


def select_voting_nodes(tree: Tree) -> np.ndarray:
    """The leaves, and the smaller of their ancestors, that divide anything."""
    nodes = np.flatnonzero((tree.roles == LEAF) | (tree.roles == ANCESTOR) & (tree.squares[:, 2] <= MAX_VOTING_SIDE))
    return nodes[compute_contrast(tree.means[nodes]) > 1]


def get_weighted_segments(tree: Tree) -> WeightedSegments:
    nodes = select_voting_nodes(tree)
    lines, means, distances = tree.discriminants[nodes].astype(float), tree.means[nodes], tree.distances[nodes]
    is_reversed = (means[:, 0] - means[:, 1]).sum(axis=1, keepdims=True) < 0
    edge_confidence = distances / (distances + HALF_DISTANCE) / (1 + (HALF_CONTRAST / compute_contrast(means)) ** 2)
    return WeightedSegments(np.where(is_reversed, np.roll(lines, 2, axis=1), lines), edge_confidence)


def find_best_covered_lines(segments: WeightedSegments, size: tuple[int, int], count: int) -> list[LineCandidate]:
    """Up to `count` lines, the best first, leaving out any that shares a third of its votes with better ones."""
    chosen: list[LineCandidate] = []
    is_used = np.zeros(len(segments.lines), bool)
    for found in sorted(_LineSearch(segments, size).generate_candidates(count + 2), key=lambda found: -found.coverage):
        if len(chosen) < count and found.contributions[is_used[found.members]].sum() < found.contributions.sum() / 3:
            chosen.append(found)
            is_used[found.members] = True
    return chosen


class _LineSearch:
    def __init__(self, segments: WeightedSegments, size: tuple[int, int]) -> None:
        self._ends, self._edge_confidence = segments.lines.reshape(-1, 2, 2), segments.edge_confidence
        dx, dy = (self._ends[:, 1] - self._ends[:, 0]).T
        self._lengths, self._sectors = np.hypot(dx, dy), np.arctan2(dy, dx) / math.tau * SECTOR_COUNT
        self._votes = (self._edge_confidence * np.sqrt(self._lengths)).astype(np.float32)

        self._size = np.array(size)
        self._centre, self._focal = (self._size - 1) / 2, FOCAL_LENGTH * max(*size, 64)
        rays = np.concatenate([(self._ends - self._centre) / self._focal, np.ones((len(dx), 2, 1))], axis=2)
        rays /= np.linalg.norm(rays, axis=2, keepdims=True)
        self._rays = np.ascontiguousarray(rays.transpose(1, 2, 0), np.float32)  # [start or end, xyz, atom]

    def generate_candidates(self, count_per_sector: int) -> Iterator[LineCandidate]:
        """The best lines among the atoms that have a similar direction, as equation (4) requires, in each sector."""
        for sector in range(SECTOR_COUNT):
            near = np.abs((self._sectors - sector + SECTOR_COUNT / 2) % SECTOR_COUNT - SECTOR_COUNT / 2) <= 1
            plane_normals, support = np.zeros((count_per_sector, 3)), np.zeros(count_per_sector)
            starts, ends = np.ascontiguousarray(self._rays[..., near])
            found = find_lines(starts, ends, self._votes[near], TOLERANCE_PX / self._focal, plane_normals, support)
            yield from filter(None, map(self._measure_line, plane_normals[:found]))

    def _measure_line(self, normal: np.ndarray) -> LineCandidate | None:
        contributions = np.empty_like(self._votes)
        compute_support(
            self._rays[0], self._rays[1], self._votes, tuple(normal), TOLERANCE_PX / self._focal, contributions
        )
        right_x, right_y, height = normal / math.hypot(*normal[:2])
        along, foot = np.array([right_y, -right_x]), self._centre - self._focal * height * np.array([right_x, right_y])
        first, last = _clip_line(foot, along, self._size)
        members = np.flatnonzero(contributions > 0)
        spans = (self._ends[members] - foot) @ along - first
        forwards = spans[:, 1] - spans[:, 0] > 0.8 * self._lengths[members]
        members, spans = members[forwards], np.rint(spans[forwards]).astype(int).clip(0)
        weights = np.sqrt(self._edge_confidence[members] * contributions[members] / self._votes[members])
        profile = np.zeros(max(round(last - first), 0))  # the best atom at each pixel along the line
        for i in np.argsort(weights):
            profile[spans[i, 0] : spans[i, 1]] = weights[i]
        if not profile.any():
            return None
        covered = np.flatnonzero(profile >= profile @ profile / profile.sum() / 2)
        reach = first + np.array([[covered[0]], [covered[-1] + 1]]) * (last - first) / len(profile)
        coverage = float(profile.sum() / max(len(profile), self._size.min()))  # or a corner would be easy to cover
        return LineCandidate((foot + reach * along).ravel(), coverage, members, contributions[members])


def _clip_line(point: np.ndarray, along: np.ndarray, size: np.ndarray) -> tuple[float, float]:
    """How far along the line from `point` it enters and leaves the image."""
    crossings = (np.array([[0, 0], size]) - 0.5 - point) / np.where(along == 0, 1e-12, along)
    return crossings.min(axis=0).max(), crossings.max(axis=0).min()
