"""Long straight edges, such as a road's, and the parallel and perpendicular pairs among them."""

import math
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from mlda_engine.drawing.geometry import approximation
from mlda_engine.errors import InputError
from mlda_engine.graph.atom_grid import convert_to_opponent_samples, fit_atom_grid
from mlda_engine.graph.line_atoms import ATOM_LENGTH_PX, MIN_VALIDITY, VALID
from mlda_engine.graph.line_fitting import fit_segments
from mlda_engine.graph.line_proposals import propose_lines
from mlda_engine.graph.link_artefacts import find_noise_bands, subtract_interference
from mlda_engine.tree import Tree
from mlda_engine.types import Line
from mlda_engine.validation import validate_image

MAX_EDGE_COUNT = 200
DEFAULT_MIN_SIGNIFICANCE = 3.0  # above 0, because real texture is more correlated along a line than the test assumes
MIN_LENGTH_FRACTION = 1 / 3  # of the image's shorter side
MIN_LEVEL_SIDE_PX = 128  # a smaller pyramid level has too few atoms for any line to be significant
MAX_LEVEL_COUNT = 3
PROPOSALS_PER_PIXEL = 0.15  # of a level's longer side
CONTRAST_FRACTION, MAX_DEFAULT_CONTRAST = 0.8, 24.0  # of the image's standard deviation; grey levels
HALVING_NOISE = 5.0  # grey levels from one row to the next, in the smoothest quarter of the image
MAX_TREE_SIDE_PX = 2048  # a larger tree's approximation is downsampled to this
BLUR_SIGMA_PX = 0.6
DUPLICATE_DISTANCE_PX = 5.0


class LongEdge(NamedTuple):
    line: Line  # the supported segment, with the brighter side on its left
    coverage: float  # 0 to 1: the fraction of its chord across the image that supporting atoms cover
    significance: float = 0.0  # -log10 of the number of false alarms: segments this good that chance would give

    @property
    def angle(self) -> float:
        """Radians, anticlockwise on the screen from the x axis, 0 to pi."""
        x1, y1, x2, y2 = self.line
        return math.atan2(y1 - y2, x2 - x1) % math.pi


class Pairs(NamedTuple):
    """Each pair is two indices in the list of edges, the lower first."""

    parallel: list[tuple[int, int]]
    perpendicular: list[tuple[int, int]]


def find_pairs(edges: list[LongEdge], tolerance: float = math.radians(3)) -> Pairs:
    """The edges that are parallel, as a road's are, or perpendicular, as a building's are."""
    pairs = Pairs([], [])
    for (i, one), (j, other) in combinations(enumerate(edges), 2):
        between = abs(math.remainder(one.angle - other.angle, math.pi))
        if between <= tolerance:
            pairs.parallel.append((i, j))
        elif between >= math.pi / 2 - tolerance:
            pairs.perpendicular.append((i, j))
    return pairs


def find_long_edges(
    image: np.ndarray,
    count: int | None = None,
    *,
    detail: int = 768,
    min_length: float | None = None,
    min_contrast: float | None = None,
    min_significance: float = DEFAULT_MIN_SIGNIFICANCE,
) -> list[LongEdge]:
    """The significant straight edges of a uint8 image, the most significant first, and at most `count` of them.

    The image is first downsampled to `detail` pixels on its longer side. `min_length` is in input pixels, and defaults
    to a third of the shorter side. `min_contrast` is in grey levels, and by default follows the image's contrast.
    """
    validate_image(image)
    if detail < 16:
        raise InputError(f"detail must be at least 16 pixels, not {detail}")
    _validate_limits(count, min_length, min_contrast, min_significance)
    size = np.array(image.shape[1::-1])
    image = downsample_image(image, detail)
    planes: np.ndarray = convert_to_opponent_samples(image).astype(np.float32)
    planes[find_noise_bands(image), :, VALID] = 0
    subtract_interference(planes)
    limits, candidates = _get_limits(planes, size, min_length, min_contrast), []
    for _ in range(MAX_LEVEL_COUNT):
        atoms = fit_atom_grid(cv2.add(planes, np.zeros(4), dtype=cv2.CV_8S), ATOM_LENGTH_PX)
        candidates += _find_candidates(planes, atoms.lines.reshape(-1, 4), atoms.steps.reshape(-1, 3), size, *limits)
        if max(planes.shape[:2]) < 2 * MIN_LEVEL_SIDE_PX:
            break
        planes = cv2.resize(planes, [(side + 1) // 2 for side in planes.shape[1::-1]], interpolation=cv2.INTER_AREA)
    return _select_edges(candidates, count, min_significance)


def long_edges_of(
    tree: Tree,
    count: int | None = None,
    *,
    min_length: float | None = None,
    min_contrast: float | None = None,
    min_significance: float = DEFAULT_MIN_SIGNIFICANCE,
) -> list[LongEdge]:
    """The same from a tree, full or pruned: its leaves propose lines, which are tested on its approximation."""
    _validate_limits(count, min_length, min_contrast, min_significance)
    size, leaves = np.array(tree.size), tree.leaves
    image = downsample_image(approximation(tree), MAX_TREE_SIDE_PX)
    planes = convert_to_opponent_samples(image).astype(np.float32)
    means = convert_to_opponent_samples(np.rint(tree.means[leaves]).astype(np.uint8))[..., :3].astype(np.float32)
    lines = (tree.discriminants[leaves] + 0.5) * np.tile(image.shape[1::-1] / size, 2) - 0.5
    limits = _get_limits(planes, size, min_length, min_contrast)
    candidates = _find_candidates(planes, lines, means[:, 0] - means[:, 1], size, *limits)
    return _select_edges(candidates, count, min_significance)


def downsample_image(image: np.ndarray, max_side: int) -> np.ndarray:
    size = np.array(image.shape[1::-1])
    if size.max() <= max_side:
        return image
    target_size = np.ceil(size * max_side / size.max()).astype(int)
    return cv2.resize(image, target_size.tolist(), interpolation=cv2.INTER_AREA)


class _Candidate(NamedTuple):
    edge: LongEdge
    pixel_size: float  # of the pyramid level that found it, in input pixels


def _validate_limits(
    count: int | None, min_length: float | None, min_contrast: float | None, min_significance: float
) -> None:
    if count is not None and not 1 <= count <= MAX_EDGE_COUNT:
        raise InputError(f"count must be from 1 to {MAX_EDGE_COUNT}, not {count}")
    for name, value in ("min_length", min_length), ("min_contrast", min_contrast):
        if value is not None and not 0 <= value < math.inf:
            raise InputError(f"{name} must be finite and at least 0, not {value}")
    if math.isnan(min_significance):
        raise InputError("min_significance must be a number, not nan")


def _get_limits(
    planes: np.ndarray, input_size: np.ndarray, min_length: float | None, min_contrast: float | None
) -> tuple[float, float]:
    """`min_length` and `min_contrast`, or their defaults."""
    if min_contrast is None:
        block_means = cv2.blur(planes, (ATOM_LENGTH_PX, ATOM_LENGTH_PX))[::4, ::4]  # pixel noise is no contrast
        min_contrast = min(CONTRAST_FRACTION * float(cv2.meanStdDev(block_means)[1].max()), MAX_DEFAULT_CONTRAST)
        # The limit is for faint marks, such as tyre tracks. Pixel noise hides those, and weakens the other edges.
        noise = np.percentile(np.abs(planes[::4, ::4, 0] - np.roll(planes[..., 0], 1, axis=0)[::4, ::4]), 25)
        min_contrast /= 1 + float(noise / HALVING_NOISE) ** 4
    return MIN_LENGTH_FRACTION * float(input_size.min()) if min_length is None else min_length, min_contrast


def _find_candidates(
    planes: np.ndarray,
    lines: np.ndarray,
    steps: np.ndarray,
    input_size: np.ndarray,
    min_length: float,
    min_contrast: float,
) -> list[_Candidate]:
    """Propose lines from atoms' `lines` and `steps`, test them on `planes`, and scale them to `input_size`."""
    height, width = planes.shape[:2]
    if min(height, width) < 2:
        return []
    scale = input_size / (width, height)
    pixel_size = float(scale.max())
    is_valid = planes[((lines[:, 1] + lines[:, 3]) / 2).astype(int).clip(0, height - 1), 0, VALID] > MIN_VALIDITY
    # Shorter edges are more numerous.
    shortness = max(1, MIN_LENGTH_FRACTION * input_size.min() / max(min_length, 4 * ATOM_LENGTH_PX * pixel_size))
    proposal_count = math.ceil(PROPOSALS_PER_PIXEL * max(width, height) * shortness)
    proposals = propose_lines(lines[is_valid], steps[is_valid], (width, height), proposal_count)
    segments = fit_segments(cv2.GaussianBlur(planes, (3, 3), BLUR_SIGMA_PX), proposals, min_length / pixel_size)
    segments[:, :4] = (segments[:, :4] + 0.5) * np.tile(scale, 2) - 0.5
    return [
        _Candidate(LongEdge(line=(x1, y1, x2, y2), coverage=coverage, significance=significance), pixel_size)
        for x1, y1, x2, y2, coverage, significance, contrast in segments.tolist()
        if contrast >= min_contrast
    ]


def _select_edges(candidates: list[_Candidate], count: int | None, min_significance: float) -> list[LongEdge]:
    """Non-maximum suppression: drop a candidate if half of it runs beside more significant edges."""
    candidates = [candidate for candidate in candidates if candidate.edge.significance >= min_significance]
    candidates.sort(key=lambda candidate: -candidate.edge.significance)
    lines = np.array([candidate.edge.line for candidate in candidates]).reshape(-1, 4).view(complex)
    points = lines[:, :1] + np.linspace(0, 1, 16) * (lines[:, 1:] - lines[:, :1])
    radii = np.array([DUPLICATE_DISTANCE_PX * candidate.pixel_size for candidate in candidates])[:, None]
    is_covered = np.zeros(points.shape, bool)
    edges: list[LongEdge] = []
    for index, (start, end) in enumerate(lines):
        if len(edges) < (count or MAX_EDGE_COUNT) and np.count_nonzero(is_covered[index]) < points.shape[1] / 2:
            edges.append(candidates[index].edge)
            relative = (points - start) / (end - start)  # real: along the edge, 0 to 1; imaginary: across it
            is_covered |= np.abs(relative - relative.real.clip(0, 1)) * abs(end - start) <= radii
    return edges
