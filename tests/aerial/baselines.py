"""OpenCV's LSD and probabilistic Hough transform, with the post-processing that long edges need."""

import cv2
import numpy as np
from metrics import compute_distances

from mlda_engine.graph.link_artefacts import find_noise_bands, subtract_interference
from mlda_engine.graph.long_edges import MIN_LENGTH_FRACTION, downsample_image

MAX_FRAGMENT_COUNT, MAX_SEGMENT_COUNT = 400, 40


def detect_with_lsd(image, scale, quant, max_gap):
    """`quant` scales the smallest gradient that counts. Collinear fragments are joined across `max_gap` pixels."""
    detector = cv2.createLineSegmentDetector(cv2.LSD_REFINE_STD, scale=scale, quant=quant)
    segments = detector.detect(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))[0]
    return join_fragments(sort_by_length(segments)[:MAX_FRAGMENT_COUNT], max_gap)


def detect_with_hough(image, sigma, gradient, vote_fraction, max_gap):
    """On Canny's edges of the colour image. A line needs `vote_fraction` of the minimum length in votes."""
    edges = cv2.Canny(cv2.GaussianBlur(image, (0, 0), sigma), gradient / 2, gradient, L2gradient=True)
    min_length = MIN_LENGTH_FRACTION * min(image.shape[:2])
    votes = round(vote_fraction * min_length)
    return sort_by_length(cv2.HoughLinesP(edges, 1, np.pi / 360, votes, minLineLength=min_length, maxLineGap=max_gap))


PARAMETER_GRIDS = {
    detect_with_lsd: {"scale": (0.8, 0.5, 0.33, 0.25), "quant": (2, 4, 6, 9), "max_gap": (12, 30, 60)},
    detect_with_hough: {
        "sigma": (0.8, 1.4, 2.2),
        "gradient": (35, 60, 100, 160),
        "vote_fraction": (0.5, 0.8),
        "max_gap": (3, 8, 16),
    },
}
TUNED_PARAMETERS = {  # what `score.py --tune` chose
    (detect_with_lsd, "clean"): {"scale": 0.33, "quant": 6, "max_gap": 60},
    (detect_with_lsd, "link noise"): {"scale": 0.5, "quant": 2, "max_gap": 30},
    (detect_with_hough, "clean"): {"sigma": 0.8, "gradient": 100, "vote_fraction": 0.8, "max_gap": 3},
    (detect_with_hough, "link noise"): {"sigma": 2.2, "gradient": 35, "vote_fraction": 0.8, "max_gap": 8},
}


def preprocess_image(image):
    """The same downsampling and interference removal as `find_long_edges`. Returns the image and its noisy rows."""
    image = downsample_image(image, 768)
    planes = cv2.cvtColor(image, cv2.COLOR_BGR2BGRA).astype(np.float32)
    subtract_interference(planes)
    return planes[..., :3].round().clip(0, 255).astype(np.uint8), find_noise_bands(image)


def select_segments(segments, noisy_rows, shape):
    """Drop short segments, duplicates and the borders of noise bands, and scale the rest to an image of `shape`."""
    scale, selected = shape[0] / len(noisy_rows), []
    for start, end in segments[:MAX_SEGMENT_COUNT]:
        points = np.linspace(start, end, 16)
        is_covered = noisy_rows[points.imag.astype(int).clip(0, len(noisy_rows) - 1)]
        for other in selected:
            is_covered |= compute_distances(points, *other) <= 5
        if abs(end - start) * scale >= MIN_LENGTH_FRACTION * min(shape[:2]) and is_covered.mean() < 0.5:
            selected.append((start, end))
    return (np.array(selected, complex).view(float) + 0.5) * scale - 0.5


def sort_by_length(segments):
    """OpenCV's segments as (n, 2) complex ends, the longest first."""
    ends = np.array([] if segments is None else segments, float).reshape(-1, 4).view(complex)
    return ends[np.argsort(-np.abs(ends[:, 1] - ends[:, 0]))]


def join_fragments(fragments, max_gap):
    """Extend each fragment, the longest first, by those of the same polarity within 2.5 pixels of its line."""
    is_free, segments = np.ones(len(fragments), bool), []
    for index, (start, end) in enumerate(fragments):
        if not is_free[index] or abs(end - start) < 12:
            continue
        while True:
            is_free[index], length = False, abs(end - start)
            local = (fragments - start) / (end - start) * length
            is_near = (local[:, 0].real < length + max_gap) & (local[:, 1].real > -max_gap)
            is_aligned = (np.abs(local.imag).max(axis=1) < 2.5) & (np.abs(np.angle(local[:, 1] - local[:, 0])) < 0.2)
            matches = np.flatnonzero(is_free & is_near & is_aligned)
            if not len(matches):
                break
            index = matches[0]
            start = fragments[index, 0] if local[index, 0].real < 0 else start
            end = fragments[index, 1] if local[index, 1].real > length else end
        segments.append((start, end))
    return sort_by_length(np.array(segments, complex).view(float))
