"""Scores of detected segments and paths against the labels in labels.csv."""

import csv
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

TOLERANCE_PX = 3.0
MAX_ANGLE = np.radians(10)


class Label(NamedTuple):
    kind: str  # straight: must be found. curved, optional (faint, soft or ragged): may be found.
    width: float  # of a painted line or a soft edge, whose centre the points follow
    points: np.ndarray  # complex: x + iy


def read_labels(half):
    """{photo: [Label, ...]} for the "tuning" or the "scoring" half."""
    labels = defaultdict(list)
    with Path(__file__).with_name("labels.csv").open() as file:
        for row in csv.DictReader(file):
            if row["half"] == half:
                points = np.array(row["points"].split(), float).view(complex)
                labels[row["photo"]] += [Label(row["kind"], float(row["width_px"]), points)] if len(points) else []
    return labels


def sample_polyline(points, count):
    lengths = np.r_[0, np.cumsum(np.abs(np.diff(points)))]
    return np.interp(np.linspace(0, lengths[-1], count), lengths, points)


def compute_distances(points, start, end):
    relative = (points - start) / (end - start)
    return np.abs(relative - relative.real.clip(0, 1)) * np.abs(end - start)


def is_parallel(direction, other_direction):
    return np.abs(np.sin(np.angle(direction / other_direction))) < np.sin(MAX_ANGLE)


def classify_segments(segments, labels, tolerance):
    """For (n, 4) segments: which are correct, which are false, and which of the straight labels they find.

    A segment is correct if over half of it runs along straight labels, and false unless over half runs along any.
    A label is found if segments run along over half of it.
    """
    starts, ends = np.array(segments, float).reshape(-1, 4).view(complex).T[..., None]
    points = starts + np.linspace(0, 1, 32) * (ends - starts)
    on_straight, on_any, is_found = np.zeros(points.shape, bool), np.zeros(points.shape, bool), []
    for label in labels:
        radius = tolerance + label.width / 2
        for start, end in pairwise(label.points):
            parallel = is_parallel(ends - starts, end - start)
            is_near = parallel & (compute_distances(points, start, end) <= radius)
            on_any |= is_near
            if label.kind == "straight":
                on_straight |= is_near
                covered = parallel & (compute_distances(sample_polyline(label.points, 32), starts, ends) <= radius)
                is_found.append(covered.any(axis=0).mean() > 0.5)
    return on_straight.mean(axis=1) > 0.5, on_any.mean(axis=1) <= 0.5, np.array(is_found, bool)


def score_segments(detections):
    """Totals for (segments, labels, image shape) triples. The tolerance grows with images over 768 pixels."""
    totals = Counter()
    for segments, labels, shape in detections:
        correct, false, found = classify_segments(segments, labels, TOLERANCE_PX * max(1, max(shape) / 768))
        totals.update(correct=correct.sum(), false=false.sum(), found=found.sum(), labelled=len(found))
        totals.update(segments=len(segments), on_empty_photos=0 if labels else len(segments))
    precision = totals["correct"] / max(totals["correct"] + totals["false"], 1)
    recall = totals["found"] / totals["labelled"]
    f_score = 2 * precision * recall / max(precision + recall, 1e-9)
    return {"precision": precision, "recall": recall, "f_score": f_score, **totals}


def compute_path_error(points, label):
    """The largest distance of the polyline `points` (n, 2) from the labelled edge, in pixels."""
    samples = sample_polyline(np.array(points, float).view(complex)[:, 0], 256)
    distances = [compute_distances(samples, start, end) for start, end in pairwise(label.points)]
    return np.min(distances, axis=0).max() - label.width / 2
