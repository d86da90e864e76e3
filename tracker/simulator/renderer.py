"""Projection of a world through a lens."""

import functools

import cv2
import numpy as np

from tracker.camera import Lens
from tracker.simulator.world.rays import Rays, World, render_rays
from tracker.simulator.world.texels import GROUND, SKY, UNKNOWN, to_channels

NEAREST_LABEL = np.repeat(np.array([GROUND, UNKNOWN, SKY], np.uint8), [112, 32, 112])


class Renderer:
    """Holds the optical-frame ray of every pixel of `lens`, and renders a world at any rotation."""

    def __init__(self, lens: Lens) -> None:
        self.lens = lens
        rays = lens.rays(np.dstack(np.meshgrid(np.arange(lens.width), np.arange(lens.height)))).reshape(-1, 3)
        self._invalid_indices = np.flatnonzero(np.isnan(rays[:, 2]))
        rays[self._invalid_indices] = (0, 0, 1)
        self.optical = np.ascontiguousarray(rays.T, dtype=np.float32)

    @functools.cached_property
    def border(self) -> np.ndarray:
        """(3, n) rays along the image border."""
        grid = self.optical.reshape(3, self.lens.height, self.lens.width)
        return np.hstack([grid[:, 0, ::4], grid[:, -1, ::-4], grid[:, ::-4, 0], grid[:, ::4, -1]])

    def rotate_rays(self, world_from_optical: np.ndarray) -> Rays:
        """Rotate the rays by a (3, 3) matrix, or by (height, 3, 3) matrices for a rolling shutter."""
        rotation = world_from_optical.astype(np.float32)
        if rotation.ndim == 2:
            return Rays(rotation @ self.optical, 1 / self.lens.fx)
        by_row = rotation @ self.optical.reshape(3, self.lens.height, -1).transpose(1, 0, 2)
        return Rays(by_row.transpose(1, 0, 2).reshape(3, -1), 1 / self.lens.fx)

    def render(self, world: World, world_from_optical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the BGR image and its labels (SKY, GROUND or UNKNOWN). Pixels outside the image circle are black."""
        canvas = render_rays(world, self.rotate_rays(world_from_optical))
        canvas[self._invalid_indices] = UNKNOWN << 24
        channels = to_channels(canvas.reshape(self.lens.height, self.lens.width))
        return cv2.cvtColor(channels, cv2.COLOR_BGRA2BGR), cv2.LUT(cv2.extractChannel(channels, 3), NEAREST_LABEL)
