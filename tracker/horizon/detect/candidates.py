"""Horizon candidates: the tree's atoms vote for great circles, which then snap to nearby edges."""

import math
from typing import Any

import numpy as np

from mlda_engine.lines import compute_support, find_lines
from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.search import find_value
from mlda_engine.runtime.simd import load, make_shuffle, reduce_max, splat, store
from mlda_engine.sphere import combine_linearly, dot, normalize_vector
from mlda_engine.types import Vector
from tracker.horizon.great_circle import SAMPLE_COUNT, WEIGHT, allocate_sample_points, fit_circle, sample_great_circle
from tracker.horizon.preprocess.working_image import TREE_SIDE, read_strip
from tracker.horizon.projection import SIDE, ProjectionTable, unproject_pixel

PROPOSAL_COUNT = 8
EDGES_PER_PROPOSAL = 3  # a shore or a cloud bank often has more contrast than the horizon beside it
MAX_CANDIDATE_COUNT = 16
MAX_VOTED_COUNT = 12  # the rest may also be edges parallel to the strongest one, which are too faint to win votes
ATOM_TOLERANCE_WPX = 5.0
MIN_SEPARATION_WPX = 1.6

OFFSET_COUNT = 16  # working pixels searched across a proposal
MAX_TILT_WPX = 6  # at either end
TILT_COUNT = 2 * MAX_TILT_WPX + 1
STRIP_WIDTH = OFFSET_COUNT + 2 * MAX_TILT_WPX
STEP_SATURATION = 6.0  # grey levels

_ROW_LANES = 4 * OFFSET_COUNT
_STRIP_OFFSETS_WPX = np.arange(STRIP_WIDTH + 3, dtype=np.float32) - 1.5 - STRIP_WIDTH / 2
_ARC_POSITIONS = 2 * np.arange(SAMPLE_COUNT) / (SAMPLE_COUNT - 1) - 1
_TILT_SHIFTS = (MAX_TILT_WPX + 0.5 + np.outer(np.arange(TILT_COUNT) - MAX_TILT_WPX, _ARC_POSITIONS)).astype(np.int32)
_TILTED_ROW_STARTS = 4 * (_TILT_SHIFTS + STRIP_WIDTH * np.arange(SAMPLE_COUNT, dtype=np.int32))  # in the steps
_shift_left = make_shuffle([min(j + 1, OFFSET_COUNT - 1) for j in range(OFFSET_COUNT)])
_shift_right = make_shuffle([max(j - 1, 0) for j in range(OFFSET_COUNT)])
_COLOUR_MASK = np.array([1, 1, 1, 0] * 4, np.float32)
_broadcast_weights = make_shuffle([i | 3 for i in range(16)])
_swap_ones, _swap_twos = make_shuffle([i ^ 1 for i in range(16)]), make_shuffle([i ^ 2 for i in range(16)])


@kernel
def find_candidates(
    projection: ProjectionTable,
    pixels: np.ndarray,
    atoms: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    proposal_count: int,
    prediction: Vector,
    plane_normals: np.ndarray,
    support: np.ndarray,
) -> int:
    """Fill `plane_normals` (n, 3) and `support`, their fractions of the votes. Return their count.

    `atoms` holds the pruned tree's discriminants, means, distances and roles, which propose `proposal_count` lines.
    `prediction`, unless zero, is one more proposal, with no bonus. The sign of a plane normal is arbitrary.
    """
    starts, ends, votes = _unproject_atoms(projection, *atoms)
    tolerance = ATOM_TOLERANCE_WPX * projection.radians_per_working_pixel
    proposals = np.empty((proposal_count + 3, 3))
    count = 0
    if proposal_count:
        count = find_lines(starts, ends, votes, tolerance, proposals[:proposal_count], np.empty(proposal_count))
    if dot(prediction, prediction) > 0:
        proposals[count, 0], proposals[count, 1], proposals[count, 2] = prediction
        count += 1
    edges = np.zeros((len(proposals) * EDGES_PER_PROPOSAL, 4))  # plane normal and strength
    max_cosine = math.cos(MIN_SEPARATION_WPX * projection.radians_per_working_pixel)
    first = candidate_count = 0
    for max_count in (min(MAX_VOTED_COUNT, len(plane_normals)), len(plane_normals)):
        for i in range(first, count):
            _find_edges_near(projection, pixels, get_row_vector(proposals, i), edges[i * EDGES_PER_PROPOSAL :])
        candidate_count = _append_distinct_edges(edges, max_cosine, plane_normals[:max_count], candidate_count)
        if not candidate_count or max_count == len(plane_normals):
            break
        first, count = count, count + 2
        for i in range(2):
            shift = (2 * i - 1) * OFFSET_COUNT * projection.radians_per_working_pixel
            parallel = normalize_vector(combine_linearly(1.0, get_row_vector(plane_normals, 0), shift, (0.0, 0.0, 1.0)))
            proposals[first + i, 0], proposals[first + i, 1], proposals[first + i, 2] = parallel
    weights, total_vote = np.empty(len(votes), np.float32), 1e-6
    for vote in votes:
        total_vote += vote
    for i in range(candidate_count):
        support[i] = (
            compute_support(starts, ends, votes, get_row_vector(plane_normals, i), tolerance, weights) / total_vote
        )
    return candidate_count


@inline
def get_row_vector(rows: np.ndarray, i: int) -> Vector:
    return rows[i, 0], rows[i, 1], rows[i, 2]


@inline
def _unproject_atoms(
    projection: ProjectionTable, lines: np.ndarray, means: np.ndarray, distances: np.ndarray, roles: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return start rays (3, n), end rays and votes. A vote needs contrast: a smooth sky has a large distance too."""
    count = 0
    for role in roles:
        count += role > 0
    rays, votes, atom = np.empty((2, 3, count), np.float32), np.empty(count, np.float32), 0
    for node in range(len(roles)):
        if roles[node]:
            for end in range(2):
                x, y = lines[node, 2 * end] + 0.5, lines[node, 2 * end + 1] + 0.5
                ray = unproject_pixel(projection, x * (SIDE / TREE_SIDE), y * (SIDE / TREE_SIDE))
                rays[end, 0, atom], rays[end, 1, atom], rays[end, 2, atom] = ray
            contrast = 0.0
            for channel in range(3):
                contrast += abs(means[node, 0, channel] - means[node, 1, channel])
            length = abs(lines[node, 2] - lines[node, 0]) + abs(lines[node, 3] - lines[node, 1])
            votes[atom] = math.sqrt(length * distances[node] / (distances[node] + 4)) * contrast / (contrast + 15)
            atom += 1
    return rays[0], rays[1], votes


@inline
def _find_edges_near(projection: ProjectionTable, pixels: np.ndarray, proposal: Vector, edges: np.ndarray) -> None:
    sample_points, offsets = allocate_sample_points(), np.empty(SAMPLE_COUNT, np.float32)
    length = sample_great_circle(projection, proposal, sample_points)
    if not length:
        return
    strengths = _compute_line_strengths(_compute_colour_steps(pixels, sample_points))
    for i in range(SAMPLE_COUNT):
        sample_points[WEIGHT, i] *= i % 6 == 0  # six points determine the line
    for edge in range(EDGES_PER_PROPOSAL):
        strength, tilt, offset = _pop_peak(strengths)
        if not strength > 0:
            return
        for i in range(SAMPLE_COUNT):
            offsets[i] = offset - OFFSET_COUNT / 2 + (tilt - MAX_TILT_WPX) * _ARC_POSITIONS[i]
        edges[edge, 0], edges[edge, 1], edges[edge, 2] = fit_circle(projection, sample_points, offsets, proposal, 0.0)
        edges[edge, 3] = strength * math.sqrt(length)


@inline
def _compute_colour_steps(pixels: np.ndarray, sample_points: np.ndarray) -> np.ndarray:
    """Return (SAMPLE_COUNT, STRIP_WIDTH, 4): the colour step across the line, soft-normalised to unit length."""
    steps, strip = (
        np.empty((SAMPLE_COUNT, STRIP_WIDTH, 4), np.float32),
        np.empty((SAMPLE_COUNT, STRIP_WIDTH + 3, 4), np.float32),
    )
    read_strip(pixels, sample_points, _STRIP_OFFSETS_WPX, strip)
    colour = load(_COLOUR_MASK, 0, 16)
    for i in range(SAMPLE_COUNT):
        for j in range(0, STRIP_WIDTH, 4):
            index = 4 * (i * (STRIP_WIDTH + 3) + j)
            a, b = load(strip, index, 16), load(strip, index + 4, 16)
            c, d = load(strip, index + 8, 16), load(strip, index + 12, 16)
            step = (b - c + (a - d) * 0.6) * colour
            magnitude = abs(step) + _swap_ones(abs(step))
            store(
                steps,
                4 * (i * STRIP_WIDTH + j),
                step * _broadcast_weights(a * b * c * d) / (magnitude + _swap_twos(magnitude) + STEP_SATURATION),
            )
    return steps


@inline
def _compute_line_strengths(steps: np.ndarray) -> np.ndarray:
    """Return (TILT_COUNT, OFFSET_COUNT). Steps are summed with their signs, so that noise and texture cancel."""
    strengths, sums = np.empty((TILT_COUNT, OFFSET_COUNT), np.float32), np.empty((OFFSET_COUNT, 4), np.float32)
    for tilt in range(TILT_COUNT):
        summed: Any = splat(f32(0), _ROW_LANES)
        for i in range(SAMPLE_COUNT):
            summed += load(steps, _TILTED_ROW_STARTS[tilt, i], _ROW_LANES)
        store(sums, 0, abs(summed))
        for j in range(OFFSET_COUNT):
            strengths[tilt, j] = sums[j, 0] + sums[j, 1] + sums[j, 2]
    return strengths


@inline
def _pop_peak(strengths: np.ndarray) -> tuple[float, float, float]:
    """Return the highest local maximum's strength, tilt and offset, and suppress its neighbourhood by negating it."""
    peaks, largest = np.empty(TILT_COUNT * OFFSET_COUNT, np.float32), splat(f32(0), OFFSET_COUNT)
    for start in range(0, len(peaks), OFFSET_COUNT):
        row = load(strengths, start, OFFSET_COUNT)
        deficit = max(max(_shift_left(abs(row)), _shift_right(abs(row))) - row, 0)
        store(peaks, start, row - deficit * 1e30)  # negative, unless it is a local maximum
        largest = max(load(peaks, start, OFFSET_COUNT), largest)
    best = reduce_max(largest)
    tilt, offset = divmod(find_value(peaks, best), OFFSET_COUNT)
    for t in range(TILT_COUNT):
        radius = 1 + abs(t - tilt) * 2 // 3
        for j in range(max(offset - radius, 0), min(offset + radius + 1, OFFSET_COUNT)):
            strengths[t, j] = -abs(strengths[t, j])
    return (
        best,
        tilt + _interpolate_peak(strengths[:, offset], tilt),
        offset + _interpolate_peak(strengths[tilt], offset),
    )


@inline
def _interpolate_peak(values: np.ndarray, i: int) -> float:
    """Return the offset from `i` of the vertex of the parabola through three magnitudes."""
    if not 0 < i < len(values) - 1:
        return 0.0
    before, peak, after = abs(values[i - 1]), abs(values[i]), abs(values[i + 1])
    return min(max((after - before) / (2 * max(2 * peak - before - after, 1e-6)), -0.5), 0.5)


@inline
def _append_distinct_edges(edges: np.ndarray, max_cosine: float, plane_normals: np.ndarray, first: int) -> int:
    """Fill `plane_normals` from `first` on with the strongest `edges` that differ from all before. Return the count."""
    for count in range(len(plane_normals)):
        if count >= first:
            best = 0
            for i in range(len(edges)):
                if edges[i, 3] > edges[best, 3]:
                    best = i
            if not edges[best, 3] > 0:
                return count
            plane_normals[count, 0], plane_normals[count, 1], plane_normals[count, 2] = get_row_vector(edges, best)
        for i in range(len(edges)):
            if abs(dot(get_row_vector(edges, i), get_row_vector(plane_normals, count))) > max_cosine:
                edges[i, 3] = 0
    return len(plane_normals)
