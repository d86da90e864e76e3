"""Drawings of results. Coordinates have (0, 0) at the centre of the top-left pixel."""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import ArrayLike

from mlda_engine.drawing.polylines import BLACK, draw_polylines
from mlda_engine.runtime.jit import kernel
from mlda_engine.tree import Tree
from mlda_engine.types import Line

GREY, YELLOW, RED, BLUE = (128, 128, 128), (60, 235, 255), (40, 40, 255), (255, 140, 0)
ROAD_ALPHA = 0.3


def approximation(tree: Tree) -> np.ndarray:
    """The image that the leaves stand for: each side of each discriminant in its mean colour."""
    canvas = np.empty((tree.size[1], tree.size[0], tree.means.shape[2]), np.uint8)
    leaves = tree.leaves
    _paint_leaves(
        tree.squares[leaves], tree.discriminants[leaves], np.rint(tree.means[leaves]).astype(np.uint8), canvas
    )
    return canvas if canvas.shape[2] == 3 else canvas[..., 0]


def draw_tree(image: np.ndarray, tree: Tree) -> np.ndarray:
    """A colour copy of the image with the leaves' squares and discriminants on it."""
    leaves = tree.leaves
    return draw_leaves(image, tree.squares[leaves], tree.discriminants[leaves[tree.distances[leaves] > 0]])


def draw_leaves(image: np.ndarray, squares: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """The same for (n, 3) squares x, y, side and (m, 4) lines."""
    canvas = _copy_as_bgr(image)
    corners = squares[:, None, :2] + squares[:, None, 2:] * np.array([[0, 1], [0, 0], [1, 0]])
    draw_polylines(canvas, corners, GREY, 1, cv2.LINE_4)
    draw_polylines(canvas, lines.reshape(-1, 2, 2), YELLOW, 1)
    return canvas


def draw_segments(image: np.ndarray, lines: ArrayLike) -> np.ndarray:
    """A colour copy of the image with many thin lines x1, y1, x2, y2 on it, such as a graph's discriminants."""
    return draw_leaves(image, np.empty((0, 3)), np.asarray(lines, float))


def draw_curves(image: np.ndarray, curves: list[ArrayLike]) -> np.ndarray:
    """A colour copy of the image with a few bold polylines on it, such as long edges or a path."""
    canvas, thickness = _copy_as_bgr(image), _get_bold_thickness(image)
    for colour, extra in ((BLACK, 2), (RED, 0)):
        for curve in curves:
            draw_polylines(canvas, np.reshape(curve, (1, -1, 2)), colour, thickness + extra)
    return canvas


def draw_roads(image: np.ndarray, roads: Iterable[tuple[Line, float, object]]) -> np.ndarray:
    """A colour copy of the image with each `Road` tinted over its width, and its centre line."""
    canvas, tinted, centre_lines = _copy_as_bgr(image), _copy_as_bgr(image), []
    for centre_line, width, _ in roads:
        start, end = np.array(centre_line, float).view(complex)
        across = 0.5j * width * (end - start) / abs(end - start)
        corners = np.array([start - across, end - across, end + across, start + across]).view(float).reshape(4, 2)
        cv2.fillConvexPoly(tinted, np.rint(corners).astype(np.int32), BLUE)
        centre_lines.append(centre_line)
    cv2.addWeighted(canvas, 1 - ROAD_ALPHA, tinted, ROAD_ALPHA, 0, dst=canvas)
    draw_polylines(canvas, np.reshape(centre_lines, (-1, 2, 2)), YELLOW, _get_bold_thickness(image))
    return canvas


def _get_bold_thickness(image: np.ndarray) -> int:
    return max(1, round(max(image.shape) / 400))


def _copy_as_bgr(image: np.ndarray) -> np.ndarray:
    return image.copy() if image.shape[2:] == (3,) else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)


@kernel
def _paint_leaves(squares: np.ndarray, lines: np.ndarray, colours: np.ndarray, canvas: np.ndarray) -> None:
    height, width, channels = canvas.shape
    for leaf in range(len(squares)):
        left, top, side = squares[leaf, 0], squares[leaf, 1], squares[leaf, 2]
        x1, y1 = np.float64(lines[leaf, 0]), np.float64(lines[leaf, 1])
        dx, dy = lines[leaf, 2] - x1, lines[leaf, 3] - y1
        for y in range(top, min(top + side, height)):
            for x in range(left, min(left + side, width)):
                side_index = 0 if (x - x1) * dy > (y - y1) * dx else 1
                for channel in range(channels):
                    canvas[y, x, channel] = colours[leaf, side_index, channel]
