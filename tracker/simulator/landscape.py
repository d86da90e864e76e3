"""The world that a flight passes through."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from mlda_engine.errors import InputError
from mlda_engine.io.images import read_bgr
from tracker.simulator.noise import generate_fractal_noise
from tracker.simulator.scenery import land
from tracker.simulator.scenery.skies import LOW_SUN, OVERCAST, PALETTES, Weather, paint_sky
from tracker.simulator.world.air import AZIMUTHS, RIGHT_ANGLE, Dome, Glare, Haze
from tracker.simulator.world.plane import Tiling, Water
from tracker.simulator.world.rays import Layer, World
from tracker.simulator.world.terrain import Terrain, TerrainView
from tracker.simulator.world.texels import GROUND, SKY, Tint, build_mipmap, to_channels, to_texels

type Surface = Callable[[float, float, float], list[Layer]]  # north, east and height of the camera, in metres

SUN_AZIMUTH = math.pi
COVER_SIZE_M, NADIR_SIZE_M, HILLS_SIZE_M, WAVES_SIZE_M = 3200.0, 500.0, 40_000.0, 900.0
SEA_COLOUR = (92, 66, 28)
MIN_PIXEL_ANGLE = 3e-4  # radians; bounds the memory of the 360° terrain panorama for a long lens


@dataclass(frozen=True)
class Landscape:
    scenery: str = "fields"  # fields, forest, city, desert, snow or sea
    weather: str = "clear"  # a name in skies.PALETTES
    hills_m: float = 100.0  # approximate height of the highest peaks above the mean level
    visibility_km: float = 30.0
    glare: bool = False
    panorama: Path | None = None  # a level equirectangular photo; replaces all other fields but `glare`
    nadir: Path | None = None  # a nadir photo; replaces `scenery`
    sky: Path | None = None  # the upper half of an equirectangular photo; replaces `weather`

    def __post_init__(self) -> None:
        for name, choices in (("scenery", [*land.LAND_GENERATORS, "sea"]), ("weather", list(PALETTES))):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")

    def build(self, rng: Generator, pixel_angle: float) -> Callable[[float, float, float], World]:
        """Return a function from camera position to world, with textures resolved to `pixel_angle` radians."""
        sky_rng, surface_rng = rng.spawn(2)
        weather = self._build_weather()
        glare: list[Layer] = [Glare(SUN_AZIMUTH, weather.sun_elevation, 0.15)] if self.glare else []
        if self.panorama:
            photo = _read_equirectangular(self.panorama, 2, pixel_angle)
            labels = np.where(np.arange(len(photo))[:, None] < len(photo) / 2, SKY, GROUND)
            panorama = Dome(to_texels(photo, labels))
            return lambda *position: [panorama, *glare]
        if self.sky:
            texels = to_texels(_read_equirectangular(self.sky, 4, pixel_angle), SKY)
        else:
            texels = paint_sky(weather, sky_rng, min(4 * round(RIGHT_ANGLE / pixel_angle), 4096), slices=24)
        sky = Dome(texels, bottom=0.0, elevation_range=(-0.1, math.pi))
        surface = (self._build_sea if self.scenery == "sea" and not self.nadir else self._build_land)(
            sky, surface_rng, pixel_angle
        )
        return lambda *position: [sky, *surface(*position), *glare]

    def _build_weather(self) -> Weather:
        sun, cover = 0.1 if self.weather in LOW_SUN else 0.6, 0.85 if self.weather in OVERCAST else 0.3
        return Weather(np.array(PALETTES[self.weather]), sun, cloud_cover=cover)

    def _build_land(self, sky: Dome, rng: Generator, pixel_angle: float) -> Surface:
        side = 2048 if pixel_angle < 0.003 else 1024
        if self.nadir:
            photo = cv2.resize(read_bgr(self.nadir), (side // 2, side // 2), interpolation=cv2.INTER_AREA)
            cover, size_m = np.pad(photo, [(0, side // 2), (0, side // 2), (0, 0)], "symmetric"), 2 * NADIR_SIZE_M
        else:
            cover, size_m = land.LAND_GENERATORS[self.scenery](rng, side), COVER_SIZE_M
        hills = generate_fractal_noise(rng, (512, 512), 4, 0.1) * np.float32(self.hills_m / 2.5)
        air_light = sky.compute_air_light()
        blue, green, red = (1.12 * (to_channels(air_light)[:, :3].mean(axis=0) / 220) ** 0.5).tolist()
        tint = Tint(0.95 * blue, green, 1.05 * red)
        terrain = Terrain(
            cover=build_mipmap(cover),
            cover_size_m=size_m,
            hills=hills,
            hills_size_m=HILLS_SIZE_M,
            visibility_m=1000 * self.visibility_km,
            air_light=air_light,
            tint=tint,
        )
        return lambda north, east, height: [
            TerrainView(terrain, north, east, height, max(pixel_angle, MIN_PIXEL_ANGLE))
        ]

    def _build_sea(self, sky: Dome, rng: Generator, pixel_angle: float) -> Surface:
        waves, air_light = build_mipmap(land.generate_waves(rng, 1024)), sky.compute_air_light()
        glitter = (self.weather not in OVERCAST) * 0.5 / (1 + ((AZIMUTHS - SUN_AZIMUTH) / 0.12) ** 4)

        def surface(north: float, east: float, height: float) -> list[Layer]:
            tiling = Tiling(WAVES_SIZE_M / height, origin=(north / WAVES_SIZE_M, east / WAVES_SIZE_M))
            haze = Haze(air_light, 4 * height / (1000 * self.visibility_km), max_alpha=0.75)
            return [Water(sky, waves, tiling, SEA_COLOUR, 0.04, 0.14, glitter), haze]

        return surface


def _read_equirectangular(path: Path, aspect: int, pixel_angle: float) -> np.ndarray:
    photo = read_bgr(path)
    height, width = photo.shape[:2]
    if abs(width / height / aspect - 1) > 0.02:
        raise InputError(f"{path} is {width}x{height}: it must be equirectangular, {aspect} times as wide as high")
    height = min(height, round(1.5 * math.tau / pixel_angle / aspect))
    return cv2.resize(photo, (aspect * height, height), interpolation=cv2.INTER_AREA)
