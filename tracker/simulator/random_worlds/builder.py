"""The state that a random world's layers share, and the random choices that they have in common."""

import functools
import math

import numpy as np
from numpy.random import Generator

from tracker.simulator.noise import generate_fractal_noise
from tracker.simulator.sampling import choose_uniform, choose_weighted, sample_log_uniform
from tracker.simulator.scenery.library import AssetLibrary, Photo, get_procedural_land
from tracker.simulator.world.air import (
    AZIMUTH_COUNT,
    Dome,
    Haze,
    compute_air_light,
)
from tracker.simulator.world.photo import PhotoLayer
from tracker.simulator.world.plane import Strip, Tiling
from tracker.simulator.world.rays import Layer
from tracker.simulator.world.texels import Tint, to_channels

TILE_COUNT = 10  # of each land type
LAND_WEIGHTS = {"fields": 4, "forest": 2.5, "desert": 1.5, "city": 1, "snow": 1}


@functools.cache
def _get_cached_outlines(cycles: int, roughness: float) -> np.ndarray:
    rng = np.random.default_rng(cycles)
    return np.vstack([generate_fractal_noise(rng, (1, AZIMUTH_COUNT), cycles, roughness) for _ in range(64)])


class SceneBuilder:
    """Builds one world layer by layer, from the sky to the foreground."""

    sky: Dome  # what water reflects

    def __init__(self, library: AssetLibrary, rng: Generator) -> None:
        self.library, self.rng = library, rng
        self.layers: list[Layer] = []
        self.sun_azimuth = rng.normal(math.pi, 0.5)

    def measure_daylight(self) -> None:
        """Derive the light on the ground and the colour of haze from the sky that the layers paint so far."""
        self.air_light = compute_air_light(self.layers)
        in_view = self.air_light[AZIMUTH_COUNT // 4 : -AZIMUTH_COUNT // 4 : 64]
        self.daylight = to_channels(in_view)[:, :3].mean(axis=0) / 210 + 0.02
        self.haze = Haze(self.air_light, 1.0, 0.0)

    def place_photo(self, photo: Photo, elevation_range: tuple[float, float], tint: Tint) -> PhotoLayer:
        width = photo.texels.shape[1]
        scale, column = width / self.rng.uniform(0.8, 1.9), width * self.rng.uniform(0, 2)
        return PhotoLayer(photo.texels, photo.slope, photo.offset, scale, column, elevation_range, tint)

    def sample_distant_light(self) -> np.ndarray:
        """Far land is often bluer and darker than the sky above it."""
        if (rng := self.rng).random() < 0.45:
            return self.air_light
        gain = np.array([1, 0.97, 0.95, 1]) ** rng.uniform(0, 3) * rng.uniform(0.7, 1)
        return (to_channels(self.air_light) * gain).astype(np.uint8).view(np.uint32).ravel()

    def choose_tile(self, name: str | None) -> np.ndarray:
        if name is None and self.library.nadir and self.rng.random() < 0.55:
            return choose_uniform(self.rng, self.library.nadir).texels
        return get_procedural_land(
            name or choose_weighted(self.rng, LAND_WEIGHTS), int(self.rng.integers(TILE_COUNT))
        ).texels

    def sample_tiling(self, min_size: float, max_size: float) -> Tiling:
        rng = self.rng
        origin = rng.uniform(0, 8), rng.uniform(0, 8)
        return Tiling(
            sample_log_uniform(rng, min_size, max_size), rng.uniform(0, 7), origin, sample_log_uniform(rng, 0.008, 0.08)
        )

    def sample_strip(self, near: float, far: float, bearing: float, opacity: float = 1.0) -> Strip:
        return Strip(
            bearing, near, far, 1 + sample_log_uniform(self.rng, 0.002, 0.08) * self.sample_outline(6, 1.1), opacity
        )

    def sample_outline(self, cycles: int, roughness: float) -> np.ndarray:
        return np.roll(_get_cached_outlines(cycles, roughness)[self.rng.integers(64)], self.rng.integers(AZIMUTH_COUNT))

    def sample_tint(self, gain: float | np.ndarray, sigma: float) -> Tint:
        blue, green, red = (gain * self.rng.normal(1, sigma, 3)).tolist()
        return Tint(blue, green, red, self.rng.uniform(0.7, 1.25))

    def sample_ground_tint(self, gain: float = 1.0) -> Tint:
        """A tint for ground under this sky, at times underexposed, as by a camera that meters the sky."""
        exposure = sample_log_uniform(self.rng, 0.25, 0.7) if self.rng.random() < 0.15 else self.rng.uniform(0.7, 1.25)
        light = self.daylight.mean() ** 0.35 * self.daylight**0.25
        return self.sample_tint(gain * exposure * np.minimum(light, 1.05), 0.05)
