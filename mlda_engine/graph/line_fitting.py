"""From a proposed line to the segments along it that atoms support: refit, trim, and test."""

import math

import numpy as np

from mlda_engine.graph.line_atoms import (
    ATOM_LENGTH_PX,
    CURVATURE,
    MEASUREMENT_COUNT,
    MIN_VALIDITY,
    ROW_COUNT,
    SLOPE,
    STEP,
    TEXTURE,
    VALID,
    measure_atom,
)
from mlda_engine.graph.significance import SECTOR_COUNT, THRESHOLDS, compute_significance, estimate_background
from mlda_engine.runtime.jit import inline, kernel

REFIT_COUNT = 3
SEGMENTS_PER_LINE = 2
GAP_PENALTY = 1.5  # for each atom without support, against 1 for each with it
MAX_ATOM_WEIGHT = 4.0  # so that no single atom dominates a fit
CHROMA_CONTRAST_WEIGHT = 2.0  # tyre marks and furrows change the brightness alone; a new surface changes the hue too
COVERAGE, SIGNIFICANCE, CONTRAST = 4, 5, 6  # a segment's columns after x1, y1, x2, y2

type Pose = tuple[float, float, float, float]  # a point x, y and a unit direction


def fit_segments(planes: np.ndarray, proposals: np.ndarray, min_length: float) -> np.ndarray:
    """(n, 7) segments of at least `min_length` pixels near the (m, 4) `proposals`, with the brighter side on the left.

    `planes` is (h, w, 4) float32: three colour channels, brightness first, and the validity.
    """
    max_atom_count = int(math.hypot(*planes.shape[:2]) / ATOM_LENGTH_PX) + 2
    rows = np.empty((2, ROW_COUNT, 4), np.float32)
    measurements = np.empty((max_atom_count, MEASUREMENT_COUNT, 4), np.float32)
    workspace = rows, measurements, np.empty(max_atom_count), np.empty(3)
    segments = np.empty((SEGMENTS_PER_LINE * len(proposals), 7))
    count = _fit_segments(planes, proposals, float(min_length), *estimate_background(planes), *workspace, segments)
    return segments[:count]


@kernel
def _fit_segments(
    planes: np.ndarray,
    proposals: np.ndarray,
    min_length: float,
    noise_variances: np.ndarray,
    probabilities: np.ndarray,
    rows: np.ndarray,
    measurements: np.ndarray,
    distances: np.ndarray,
    mean_step: np.ndarray,
    segments: np.ndarray,
) -> int:
    """Fill rows of `segments`, and return their count. `rows` to `mean_step` are workspace."""
    height, width, _ = planes.shape
    count = 0
    for index in range(len(proposals)):
        proposal = proposals[index, 0], proposals[index, 1], proposals[index, 2], proposals[index, 3]
        sector = round(math.atan2(proposal[3], proposal[2]) / math.pi * SECTOR_COUNT) % SECTOR_COUNT
        used = math.inf, -math.inf  # the interval along the line that an earlier segment took
        for _ in range(SEGMENTS_PER_LINE):
            pose, is_found = proposal, False
            for iteration in range(REFIT_COUNT + 1):
                entry, chord_length = _clip_line(pose, width, height)
                atom_count = round(chord_length / ATOM_LENGTH_PX)
                if chord_length - max(used[1] - used[0], 0) < min_length or atom_count < 2:
                    break
                spacing, line_distances = chord_length / atom_count, distances[:atom_count]
                _measure_line(
                    planes, pose, entry, spacing, used, noise_variances[sector], rows, measurements, line_distances
                )
                if iteration == 0:
                    _average_steps(measurements, line_distances, 0, atom_count, mean_step)
                for atom in range(atom_count):
                    if distances[atom] > 0 and _project(measurements, atom, STEP, mean_step) <= 0:
                        distances[atom] = 0
                # A proposal may be a pixel or two off, so less is asked of it than of a refitted line.
                leniency = 1.0 if iteration else 0.5
                first, last = _find_best_run(line_distances, leniency * THRESHOLDS[0])
                if last == first or (last - first) * spacing < 0.75 * leniency * min_length:
                    break
                _average_steps(measurements, distances, first, last, mean_step)
                if iteration < REFIT_COUNT:
                    shift, slope = _fit_correction(measurements, distances, first, last, mean_step)
                    pose = _correct_pose(pose, shift - slope * (entry / spacing + 0.5), slope / spacing)
                else:
                    is_found = (last - first) * spacing >= min_length
            if not is_found:
                break
            used = entry + first * spacing, entry + last * spacing
            start, end = used if mean_step[0] >= 0 else used[::-1]
            segment, (x, y, dx, dy) = segments[count], pose
            segment[0], segment[1], segment[2], segment[3] = x + start * dx, y + start * dy, x + end * dx, y + end * dy
            support_count, segment[CONTRAST] = _summarise_support(measurements, distances, first, last)
            # A chord across a corner would be easy to cover, so none counts as shorter than the image.
            segment[COVERAGE] = support_count * spacing / max(chord_length, min(width, height))
            segment[SIGNIFICANCE] = compute_significance(distances[first:last], probabilities[sector], width * height)
            count += 1
    return count


@inline
def _measure_line(
    planes: np.ndarray,
    pose: Pose,
    entry: float,
    spacing: float,
    used: tuple[float, float],
    noise_variances: np.ndarray,
    rows: np.ndarray,
    measurements: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Fill `distances`: 0 within `used`, and -1 where masked. The TEXTURE of `measurements` gains the noise."""
    x, y, dx, dy = pose
    for atom in range(len(distances)):
        along, distances[atom] = entry + (atom + 0.5) * spacing, 0
        if used[0] < along < used[1]:
            continue
        measure_atom(planes, x + along * dx, y + along * dy, dx, dy, rows, measurements, atom)
        for channel in range(3):
            measurements[atom, TEXTURE, channel] += noise_variances[channel]
            distances[atom] += measurements[atom, STEP, channel] ** 2 / measurements[atom, TEXTURE, channel]
        if measurements[atom, STEP, VALID] < MIN_VALIDITY:
            distances[atom] = -1


@inline
def _summarise_support(measurements: np.ndarray, distances: np.ndarray, first: int, last: int) -> tuple[int, float]:
    """The count of supporting atoms, and the norm of the mean step of all that are not masked."""
    support_count = valid_count = 0
    sum0 = sum1 = sum2 = 0.0
    for atom in range(first, last):
        support_count, valid_count = (
            support_count + (distances[atom] > THRESHOLDS[0]),
            valid_count + (distances[atom] >= 0),
        )
        if distances[atom] > 0:
            step = measurements[atom, STEP]
            sum0, sum1, sum2 = sum0 + step[0], sum1 + step[1], sum2 + step[2]
    return support_count, math.sqrt(sum0 * sum0 + CHROMA_CONTRAST_WEIGHT * (sum1 * sum1 + sum2 * sum2)) / valid_count


@inline
def _correct_pose(pose: Pose, shift: float, slope: float) -> Pose:
    """Move the line to its right by `shift` pixels at its point, and by `slope` more for each pixel along it."""
    (x, y, dx, dy), norm = pose, math.sqrt(1 + slope * slope)
    return x - shift * dy, y + shift * dx, (dx - slope * dy) / norm, (dy + slope * dx) / norm


@inline
def _clip_line(pose: Pose, width: int, height: int) -> tuple[float, float]:
    """How far from its point the line enters the image, and the length of its chord."""
    x, y, dx, dy = pose[0], pose[1], pose[2] or 1e-12, pose[3] or 1e-12
    left, right, top, bottom = (-0.5 - x) / dx, (width - 0.5 - x) / dx, (-0.5 - y) / dy, (height - 0.5 - y) / dy
    entry = max(min(left, right), min(top, bottom))
    return entry, max(min(max(left, right), max(top, bottom)) - entry, 0.0)


@inline
def _project(measurements: np.ndarray, atom: int, kind: int, mean_step: np.ndarray) -> float:
    """A measurement's component along Fisher's discriminant direction for `mean_step`."""
    total = 0.0
    for channel in range(3):
        total += measurements[atom, kind, channel] * mean_step[channel] / measurements[atom, TEXTURE, channel]
    return total


@inline
def _average_steps(
    measurements: np.ndarray, distances: np.ndarray, first: int, last: int, mean_step: np.ndarray
) -> None:
    """Fill `mean_step` (3,), up to scale."""
    for channel in range(3):
        mean_step[channel] = 0
        for atom in range(first, last):
            if distances[atom] > 0:
                step = measurements[atom, STEP]
                norm = abs(step[0]) + abs(step[1]) + abs(step[2])
                mean_step[channel] += step[channel] / norm * min(distances[atom], MAX_ATOM_WEIGHT)


@inline
def _find_best_run(distances: np.ndarray, threshold: float) -> tuple[int, int]:
    """The range of atoms in which supporting ones most outweigh the others. Masked atoms are neutral."""
    best_score, best_first, best_last, score, first = 0.0, 0, 0, 0.0, 0
    for atom in range(len(distances)):
        if score <= 0:
            score, first = 0.0, atom
        if distances[atom] >= 0:
            score += 1 if distances[atom] > threshold else -GAP_PENALTY
        if score > best_score:
            best_score, best_first, best_last = score, first, atom + 1
    return best_first, best_last


@inline
def _fit_correction(
    measurements: np.ndarray, distances: np.ndarray, first: int, last: int, mean_step: np.ndarray
) -> tuple[float, float]:
    """Weighted least squares through the peaks of the atoms' steps: pixels to the right at atom 0, and per atom."""
    total = sum_x = sum_xx = sum_y = sum_xy = 0.0
    for atom in range(first, last):
        if distances[atom] > 0:
            slope, curvature = (
                _project(measurements, atom, SLOPE, mean_step),
                _project(measurements, atom, CURVATURE, mean_step),
            )
            peak = slope / max(-curvature, abs(slope) / 1.5, 1e-9)  # Newton's step, at most 1.5 pixels
            weight = min(distances[atom], MAX_ATOM_WEIGHT)
            total, sum_x, sum_xx = total + weight, sum_x + weight * atom, sum_xx + weight * atom * atom
            sum_y, sum_xy = sum_y + weight * peak, sum_xy + weight * atom * peak
    slope = (total * sum_xy - sum_x * sum_y) / (total * sum_xx - sum_x * sum_x + 1e-3)
    return (sum_y - slope * sum_x) / (total + 1e-9), slope
