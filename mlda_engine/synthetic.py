"""Synthetic test images."""

import cv2
import numpy as np


def sample_blob(rng: np.random.Generator, centre: np.ndarray, radius: float) -> np.ndarray:
    """Return (2000, 2) points on a closed C-infinity contour."""
    angle, orders = np.linspace(0, 2 * np.pi, 2000, endpoint=False), np.arange(2, 6)[:, None]
    harmonics = rng.uniform(0.1, 0.4, (4, 1)) / orders * np.cos(orders * angle + rng.uniform(0, 2 * np.pi, (4, 1)))
    return centre + radius * (1 + harmonics.sum(axis=0))[:, None] * np.c_[np.cos(angle), np.sin(angle)]


def render_polygons(
    side: int, background: list[int], shapes: list[tuple[np.ndarray, list[int]]], oversampling: int = 8
) -> np.ndarray:
    """Render polygons given in a unit square, in order, anti-aliased by `oversampling`."""
    canvas = np.full((side * oversampling, side * oversampling, len(background)), background, np.uint8)
    for points, colour in shapes:
        cv2.fillPoly(canvas, [np.round(16 * (points * len(canvas) - 0.5)).astype(np.int32)], colour, shift=4)
    return cv2.resize(canvas, (side, side), interpolation=cv2.INTER_AREA)


def draw_smooth_contour(seed: int, side: int = 512, oversampling: int = 8) -> np.ndarray:
    """The paper's simple cartoon: two greys and one smooth contour."""
    return render_polygons(
        side, [50], [(sample_blob(np.random.default_rng(seed), np.array([0.5, 0.5]), 0.3), [200])], oversampling
    )


def draw_collage(seed: int, side: int = 512, *, corners: bool = True, channels: int = 3) -> np.ndarray:
    """Eight overlapping shapes of random colours: blobs, and with `corners` as many polygons."""
    rng = np.random.default_rng(seed)
    shapes = []
    for index in range(8):
        points = sample_blob(rng, rng.uniform(0.1, 0.9, 2), rng.uniform(0.08, 0.25))
        if corners and index % 2:
            points = points[rng.integers(300) :: rng.integers(330, 650)]
        shapes.append((points, rng.integers(0, 256, channels).tolist()))
    return render_polygons(side, rng.integers(0, 256, channels).tolist(), shapes)


def draw_road(
    rng: np.random.Generator, angle: float, width: float, size: tuple[int, int] = (640, 480)
) -> tuple[np.ndarray, np.ndarray]:
    """Return an image of a grey road on textured ground, and points (2 edges, 2, xy) on the road's edges."""
    fields = sum(cv2.resize(rng.normal(0, 6, (n, n, 3)), size, interpolation=cv2.INTER_CUBIC) for n in (5, 20, 80))
    along, normal = np.array([np.cos(angle), -np.sin(angle)]), np.array([np.sin(angle), np.cos(angle)])
    centre = np.array(size) / 2 + rng.uniform(-0.15, 0.15, 2) * size
    offset = (np.moveaxis(np.mgrid[: size[1], : size[0]][::-1], 0, -1) - centre) @ normal
    alpha = (width / 2 + 0.5 - np.abs(offset)).clip(0, 1)[..., None]
    image = (1 - alpha) * (fields + np.array([60, 110, 80])) + alpha * 165
    edges = centre + np.array([-0.5, 0.5])[:, None, None] * width * normal + np.array([[-150], [150]]) * along
    return image.clip(0, 255).astype(np.uint8), edges


def draw_lettering(side: int = 512) -> np.ndarray:
    """Text and outlines: a cartoon of thin strokes."""
    canvas = np.full((4 * side, 4 * side), 235, np.uint8)
    for row, text in enumerate(("Horizon", "roll 12.5", "pitch -3")):
        cv2.putText(canvas, text, (side // 2, (row + 1) * side), cv2.FONT_HERSHEY_SIMPLEX, side / 50, 30, side // 40)
    cv2.circle(canvas, (2 * side, 2 * side), 19 * side // 10, 90, 8)
    return cv2.resize(canvas, (side, side), interpolation=cv2.INTER_AREA)
