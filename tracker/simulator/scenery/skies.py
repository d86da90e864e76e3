"""Procedural skies, as the upper half of an equirectangular image."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from tracker.simulator.noise import sample_noise_tile
from tracker.simulator.sampling import sample_log_uniform
from tracker.simulator.world.texels import SKY, to_bytes, to_texels

# BGR: zenith, horizon, the sun's glow, lit cloud, shaded cloud
PALETTES = {
    "clear": [(190, 112, 52), (240, 220, 198), (240, 250, 255), (253, 252, 252), (192, 172, 160)],
    "deep": [(150, 70, 20), (225, 180, 130), (245, 250, 255), (255, 255, 255), (180, 150, 135)],
    "hazy": [(222, 182, 155), (228, 226, 226), (240, 250, 255), (248, 248, 250), (205, 195, 192)],
    "overcast": [(190, 180, 175), (218, 214, 212), (240, 240, 240), (232, 230, 230), (140, 132, 130)],
    "storm": [(110, 95, 88), (180, 180, 178), (200, 215, 225), (170, 162, 160), (78, 70, 68)],
    "evening": [(170, 120, 85), (178, 200, 228), (150, 222, 255), (200, 225, 250), (150, 130, 135)],
    "sunset": [(130, 85, 75), (105, 150, 232), (90, 205, 255), (120, 160, 252), (105, 82, 108)],
    "dusk": [(140, 90, 70), (175, 150, 185), (130, 170, 245), (170, 150, 210), (100, 75, 80)],
}
LOW_SUN = {"evening", "sunset", "dusk"}
OVERCAST = {"overcast", "storm"}
CLOUD_TILE = 512


@dataclass(frozen=True)
class Weather:
    palette: np.ndarray
    sun_elevation: float  # the sun is in the image's middle column
    glow: float = 0.25  # radians
    pale_depth: float = 0.25  # of the pale band above the horizon, in radians
    cloud_cover: float = 0.3
    cloud_size: float = 11.0  # of the cloud tile, in cloud-base heights
    cloud_thickness: float = 0.2  # in cloud-base heights
    cloud_softness: float = 0.55

    @classmethod
    def random(cls, rng: Generator, name: str) -> Weather:
        return cls(
            palette=np.array(PALETTES[name]) * rng.normal(1, 0.025, (5, 3)) * rng.normal(1, 0.04, (5, 1)),
            sun_elevation=rng.uniform(0.01, 0.2) if name in LOW_SUN else rng.uniform(0.2, 1.2),
            glow=sample_log_uniform(rng, 0.08, 0.5),
            pale_depth=sample_log_uniform(rng, 0.08, 0.5),
            cloud_cover=rng.uniform(0.6, 1) if name in OVERCAST else max(rng.uniform(-0.25, 0.7), 0),
            cloud_size=sample_log_uniform(rng, 5, 30),
            cloud_thickness=sample_log_uniform(rng, 0.03, 0.5),
            cloud_softness=sample_log_uniform(rng, 0.2, 1.5),
        )


def paint_sky(weather: Weather, rng: Generator, width: int, slices: int = 3) -> np.ndarray:
    """Return the (width / 4, width) texels of a sky. Clouds are `slices` horizontal layers; more look rounder."""
    zenith, horizon, glow, lit, shaded = weather.palette.astype(np.float32)
    azimuth = np.linspace(0, math.tau, width, endpoint=False, dtype=np.float32)
    elevation = np.linspace(math.pi / 2, 0, width // 4, dtype=np.float32)[:, None]
    sun = weather.sun_elevation
    cosine = np.sin(elevation) * math.sin(sun) - np.cos(elevation) * math.cos(sun) * np.cos(azimuth)
    from_sun = np.sqrt(np.maximum(2 - 2 * cosine, 0))
    sky = zenith + (horizon - zenith) * np.exp(-elevation / weather.pale_depth)[..., None]
    sky = np.ascontiguousarray(np.broadcast_to(sky, (*cosine.shape, 3)))
    sky = _blend(sky, np.full_like(sky, glow), np.exp(-from_sun / weather.glow))
    sky += (255 * np.exp(-(np.minimum(from_sun / 0.025, 8) ** 2)))[..., None]
    if weather.cloud_cover > 0:
        shade, opacity = _render_clouds(weather, rng, azimuth, elevation, slices)
        cloud = cv2.merge([dark + (light - dark) * shade for dark, light in zip(shaded, lit, strict=True)])
        sky = _blend(sky, cloud, opacity * (1 - np.exp(-((elevation / 0.09) ** 1.5))))
    return to_texels(to_bytes(sky), SKY)


def _blend(background: np.ndarray, foreground: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return cv2.blendLinear(background, foreground, 1 - alpha, alpha)


def _render_clouds(
    weather: Weather, rng: Generator, azimuth: np.ndarray, elevation: np.ndarray, slices: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the illumination and the opacity of the clouds along each ray, both 0 to 1."""
    density = sample_noise_tile(rng, CLOUD_TILE, 5, 0.2) + 4 * (weather.cloud_cover - 0.5)
    billows = 0.27 * sample_noise_tile(rng, CLOUD_TILE, 30, 0.3)
    distance = np.cos(elevation) / (np.sin(elevation) + 0.06) * (CLOUD_TILE / weather.cloud_size)
    x, y = distance * np.cos(azimuth), distance * np.sin(azimuth) * rng.uniform(0.5, 1)
    shade, opacity = np.zeros_like(x), np.zeros_like(x)
    for height in np.linspace(0, 1, slices).tolist():
        scale = 1 + height * weather.cloud_thickness
        local_density = cv2.remap(density, x * scale, y * scale, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        drift = 97 * height * weather.cloud_thickness  # so that the billows differ from slice to slice
        detail = cv2.remap(billows, 2 * x * scale + drift, 2 * y * scale, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        local_density = local_density + detail
        local_density -= 1.4 * height**1.5
        contribution = (
            (1 - opacity) * np.clip(local_density / weather.cloud_softness, 0, 1) * min(1, 2.5 / math.sqrt(slices))
        )
        shade += contribution * np.clip(0.62 + 0.9 * height - 0.3 * local_density, 0, 1)
        opacity += contribution
    return shade / np.maximum(opacity, 1e-3), opacity
