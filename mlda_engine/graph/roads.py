"""Road and runway candidates: pairs of parallel long edges with a uniform surface between them."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from mlda_engine.graph.long_edges import LongEdge, find_long_edges, find_pairs
from mlda_engine.types import Line
from mlda_engine.validation import validate_image

MAX_ANGLE = math.radians(4)
MIN_OVERLAP = 0.5  # of the shorter edge
MAX_EDGE_COUNT = 40  # the first ones; the pairs grow with its square
HALF_SCORE_CHROMA = 25.0  # grey levels between a surface's highest and lowest channel: paving is grey
MAX_DEVIATION = 0.45  # of the surface's colour, relative to the contrast at its weaker edge
MAX_GREEN_EXCESS = 15.0  # grey levels over the mean of red and blue: grass between two roads is no road
MIN_SEPARATION_PX = 6.0  # a painted line's width
CROSS_SECTION_COUNT, SURFACE_SAMPLE_COUNT = 192, 16  # along and across
SECTIONS_PER_PATCH = 4  # averaged, so that pixel noise is not taken for texture
EDGE_OFFSETS_PX = np.arange(-3.0, 5.0)  # outward, for an image of up to REFERENCE_SIDE_PX; they span a painted line
REFERENCE_SIDE_PX = 768


class Road(NamedTuple):
    centre_line: Line  # as far as both edges run side by side
    width: float  # pixels
    edges: tuple[int, int]  # indices in the list of edges, the lower first


def find_roads(image: np.ndarray, edges: list[LongEdge] | None = None) -> list[Road]:
    """Candidates among the `edges` of a uint8 image (default: its long edges), the largest and greyest first.

    A candidate on or beside a better one, such as a runway's markings and shoulders, is left out.
    """
    validate_image(image)
    edges = (find_long_edges(image) if edges is None else edges)[:MAX_EDGE_COUNT]
    scored_roads = []
    for pair in find_pairs(edges, MAX_ANGLE).parallel:
        segments = np.array([edges[index].line for index in pair], float).view(complex)
        if (sides := _trim_to_overlap(segments)) is None:
            continue
        start, end = sides.mean(axis=0).tolist()
        length = abs(end - start)
        width = float(abs(((sides[1] - sides[0]).mean() / (end - start)).imag) * length)
        if (
            1 < width < np.abs(np.diff(segments)).mean()
            and (colour := _measure_uniform_colour(image, sides)) is not None
        ):
            road = Road(centre_line=(start.real, start.imag, end.real, end.imag), width=width, edges=pair)
            scored_roads.append((length * width / (1 + (np.ptp(colour) / HALF_SCORE_CHROMA) ** 2), road))
    roads: list[Road] = []
    for _, road in sorted(scored_roads, reverse=True):
        if not any(_is_touching(road, better) for better in roads):
            roads.append(road)
    return roads


def _trim_to_overlap(sides: np.ndarray) -> np.ndarray | None:
    """Two segments as (2, 2) complex ends, given one direction and cut to where they run side by side, or None."""
    positions = ((sides - sides[0, 0]) / (sides[0, 1] - sides[0, 0])).real
    start, end = positions.min(axis=1).max(), positions.max(axis=1).min()
    spans = np.diff(positions)
    if end - start < MIN_OVERLAP * np.abs(spans).min():
        return None
    return sides[:, :1] + (np.array([start, end]) - positions[:, :1]) / spans * np.diff(sides)


def _measure_uniform_colour(image: np.ndarray, sides: np.ndarray) -> np.ndarray | None:
    """The surface's colour, or None if it varies or is green. Medians ignore vehicles, markings and shadows."""
    left, right = np.linspace(sides[:, 0], sides[:, 1], CROSS_SECTION_COUNT).T[..., None]
    surface = _sample_colours(image, left + np.linspace(0.1, 0.9, SURFACE_SAMPLE_COUNT) * (right - left))
    surface = surface.reshape(-1, SECTIONS_PER_PATCH, *surface.shape[1:]).mean(axis=1)
    left, right = left[::SECTIONS_PER_PATCH], right[::SECTIONS_PER_PATCH]
    colour = np.median(surface, axis=(0, 1))
    deviation = np.median(np.linalg.norm(surface - colour, axis=2))
    offsets = EDGE_OFFSETS_PX * max(1, max(image.shape) / REFERENCE_SIDE_PX) * np.exp(1j * np.angle(right - left))
    profiles = np.median([_sample_colours(image, left - offsets), _sample_colours(image, right + offsets)], axis=1)
    contrast = np.linalg.norm(profiles - colour, axis=2).max(axis=1).min()
    is_green = len(colour) == 3 and colour[1] - (colour[0] + colour[2]) / 2 > MAX_GREEN_EXCESS
    return colour if deviation < MAX_DEVIATION * contrast and not is_green else None


def _sample_colours(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(n, m, channels) for (n, m) complex points."""
    x, y = np.array([points.real, points.imag], np.float32)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).reshape(*points.shape, -1) / 1.0


def _is_touching(road: Road, other: Road) -> bool:
    """Whether `road` runs on `other` or directly beside it. Roads may cross."""
    (start, end), (other_start, other_end) = np.array([road.centre_line, other.centre_line]).view(complex)
    axis = other_end - other_start
    middle = ((start + end) / 2 - other_start) / axis
    is_parallel = abs(math.sin(np.angle((end - start) / axis))) < 0.2
    return (
        is_parallel
        and 0 <= middle.real <= 1
        and abs(middle.imag * axis) < (other.width + road.width) / 2 + MIN_SEPARATION_PX
    )
