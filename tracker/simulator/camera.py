"""A camera that renders any pose, for flight simulators and control loops."""

import math
from typing import NamedTuple

import numpy as np

from mlda_engine.errors import InputError
from tracker.camera import Lens, Mount
from tracker.camera.mount import build_rotation_matrix
from tracker.simulator.landscape import Landscape
from tracker.simulator.noise import add_noise
from tracker.simulator.renderer import Renderer

MIN_HEIGHT_M = 1.0  # a camera on or below the ground is rendered from this height
MAX_HEIGHT_M = 40_000.0


class Pose(NamedTuple):
    """The aircraft's attitude in radians, as in MAVLink's ATTITUDE, and its position in metres."""

    roll: float = 0.0
    pitch: float = 0.0
    yaw: float = 0.0
    north_m: float = 0.0
    east_m: float = 0.0
    height_m: float = 120.0  # above the terrain directly below


class SimulatedCamera:
    """Renders `landscape` through `lens`. Equal arguments and an equal sequence of poses give identical frames.

    `seed` selects the scenery and the sensor noise. `noise_sigma` is in grey levels; without noise, the service
    reports a stationary camera as frozen.
    """

    def __init__(
        self,
        lens: Lens,
        landscape: Landscape | None = None,
        *,
        mount: Mount | None = None,
        seed: int = 0,
        noise_sigma: float = 2.0,
    ) -> None:
        self.lens = lens
        self._renderer = Renderer(lens)
        self._get_world = (landscape or Landscape()).build(np.random.default_rng(seed), 1 / lens.fx)
        self._body_from_optical = (mount or Mount()).body_from_optical
        self._noise_sigma, self._noise_rng = noise_sigma, np.random.default_rng([seed, 4])

    def render(self, pose: Pose) -> np.ndarray:
        """Return the (height, width, 3) uint8 BGR frame at `pose`."""
        if not all(map(math.isfinite, pose)) or pose.height_m > MAX_HEIGHT_M:
            raise InputError(f"pose must be finite, with height_m at most {MAX_HEIGHT_M:g}, not {pose}")
        world = self._get_world(float(pose.north_m), float(pose.east_m), max(float(pose.height_m), MIN_HEIGHT_M))
        world_from_body = build_rotation_matrix(pose.roll, pose.pitch, pose.yaw)
        image, _ = self._renderer.render(world, world_from_body @ self._body_from_optical)
        return add_noise(image, self._noise_rng, self._noise_sigma) if self._noise_sigma else image
