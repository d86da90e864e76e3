"""The viewing rays of an image's pixels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import cv2
import numpy as np


class Rays:
    """Unit rays in north-east-down axes, as a float32 (3, n) array, each `pixel_angle` radians wide."""

    def __init__(self, directions: np.ndarray, pixel_angle: float) -> None:
        self.directions, self.pixel_angle = directions, pixel_angle
        self.north, self.east, self.down = directions
        horizontal, azimuth = cv2.cartToPolar(directions[0:1], directions[1:2])
        self.azimuth = azimuth.ravel()  # 0 to 2π
        self.elevation = cv2.phase(directions[2:3], horizontal).ravel() - np.float32(np.pi / 2)

    @cached_property
    def ground_coverage(self) -> np.ndarray:
        """The fraction of each pixel that is below the horizon."""
        return np.clip(self.down * np.float32(1 / self.pixel_angle) + np.float32(0.5), 0, 1)


class Layer(Protocol):
    def paint(self, canvas: np.ndarray, rays: Rays) -> None:
        """Paint over `canvas`, which has one texel for each ray."""


World = Sequence[Layer]


def render_rays(world: World, rays: Rays) -> np.ndarray:
    canvas = np.zeros(len(rays.down), np.uint32)
    for layer in world:
        layer.paint(canvas, rays)
    return canvas
