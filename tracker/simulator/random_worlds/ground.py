"""Land and water, and the haze over them."""

import math
from dataclasses import replace

import numpy as np

from tracker.simulator.noise import sample_noise_tile
from tracker.simulator.random_worlds.builder import TILE_COUNT, SceneBuilder
from tracker.simulator.sampling import choose_uniform, sample_log_uniform
from tracker.simulator.scenery.library import get_procedural_land
from tracker.simulator.world.air import (
    AZIMUTHS,
    RIGHT_ANGLE,
    Dome,
    Haze,
)
from tracker.simulator.world.plane import Land, Strip, Water
from tracker.simulator.world.terrain import Terrain, TerrainView
from tracker.simulator.world.texels import Tint

WATER_COLOURS = [(95, 60, 20), (70, 55, 35), (130, 115, 30), (75, 85, 65), (45, 38, 32), (150, 90, 25), (80, 100, 110)]
FAR_DISTANCE = 1e4


def add_photo_ground(builder: SceneBuilder) -> None:
    tint = builder.sample_ground_tint(1.05)
    builder.layers.append(
        builder.place_photo(choose_uniform(builder.rng, builder.library.level_photos), (-math.pi, 0.0), tint)
    )


def add_panorama_ground(builder: SceneBuilder, tint: Tint | None = None) -> None:
    rng, texture = builder.rng, choose_uniform(builder.rng, builder.library.panoramas)
    stretch = rng.uniform(0.6, 1.2)
    top = stretch * (RIGHT_ANGLE + sample_log_uniform(rng, 0.015, 0.2))
    elevation_range, repeats = (-math.pi, 0.0), choose_uniform(rng, (-1, 1)) / stretch
    builder.layers.append(
        Dome(
            texture.texels,
            top,
            top - stretch * math.pi,
            elevation_range,
            rng.random(),
            repeats,
            tint or builder.sample_ground_tint(),
        )
    )


def add_land(
    builder: SceneBuilder,
    name: str | None = None,
    strip: Strip | None = None,
    tint: Tint | None = None,
    max_size: float = 30,
) -> None:
    """`max_size` bounds the tile width, in units of the camera height."""
    near = builder.choose_tile(name)
    far = near if builder.rng.random() < 0.5 else builder.choose_tile(name)
    builder.layers.append(
        Land(
            near,
            far,
            builder.sample_tiling(min(1.5, max_size / 3), max_size),
            tint or builder.sample_ground_tint(),
            strip,
        )
    )


def add_smooth_ground(builder: SceneBuilder) -> None:
    """Snow, sand or a salt flat: as smooth as the sky and often brighter, so that only details give the polarity."""
    rng, contrast = builder.rng, sample_log_uniform(builder.rng, 0.06, 0.6)
    level = max(min(builder.daylight.mean() * rng.uniform(130, 320), 240) - 100 * contrast, 10)
    hue = (builder.daylight / builder.daylight.mean()) ** rng.uniform(0, 0.6) * rng.normal(1, 0.01, 3)
    blue, green, red = (contrast + (hue * np.array([1.04, 1, 0.96]) ** rng.normal(0.5, 1.5) - 1) * level / 100).tolist()
    tint = Tint(blue, green, red, rng.uniform(0, 0.3), level)
    if builder.library.panoramas and rng.random() < 0.6:
        add_panorama_ground(builder, tint)
    else:
        add_land(builder, choose_uniform(rng, ("snow", "desert")), tint=tint)


def add_terrain(
    builder: SceneBuilder, pixel_angle: float, is_snow: bool = False, relief_range_m: tuple[float, float] = (5, 90)
) -> None:
    """Terrain with a height map and its own haze. It renders three times slower than flat land."""
    rng = builder.rng
    hills = sample_noise_tile(rng, 256, 4, 0.1) * sample_log_uniform(rng, *relief_range_m)
    cover = builder.choose_tile("snow" if is_snow else None)
    size_m, visibility_m = sample_log_uniform(rng, 500, 2500), sample_log_uniform(rng, 6e3, 1e5)
    light, tint = builder.sample_distant_light(), builder.sample_ground_tint()
    if is_snow:  # it takes the colour of the sky, and fades into it
        light, tint = builder.air_light, builder.sample_tint(1.08 * builder.daylight ** rng.uniform(0.4, 0.7), 0.03)
    terrain = Terrain(cover, size_m, hills, 40_000.0, visibility_m, light, tint)
    builder.layers.append(
        TerrainView(terrain, rng.uniform(0, 9e3), rng.uniform(0, 9e3), sample_log_uniform(rng, 30, 300), pixel_angle)
    )


def add_water(builder: SceneBuilder, strip: Strip | None = None) -> None:
    rng = builder.rng
    colour = np.array(choose_uniform(rng, WATER_COLOURS)) * rng.uniform(0.6, 1.4) * builder.daylight.mean()
    if rng.random() < 0.35:  # turbid water or mist: close to the sky colour
        colour += (builder.daylight * rng.uniform(110, 190) - colour) * rng.uniform(0.5, 1)
    blue, green, red = np.clip(colour, 0, 255).astype(int).tolist()
    sparkle = rng.uniform(0.2, 1) if rng.random() < 0.2 else 0.0
    glitter = sparkle / (1 + ((AZIMUTHS - builder.sun_azimuth) / sample_log_uniform(rng, 0.04, 0.3)) ** 4)
    waves, tiling = get_procedural_land("waves", int(rng.integers(TILE_COUNT))).texels, builder.sample_tiling(2, 60)
    slope_sigma = sample_log_uniform(rng, 0.01, 0.12)
    mean_slope, gain = sample_log_uniform(rng, 0.02, 0.3), rng.uniform(0.8, 1.2)
    if rng.random() < 0.25:  # calm water mirrors the sky
        slope_sigma, mean_slope, gain = 0.2 * slope_sigma, 0.1 * mean_slope, rng.uniform(0.82, 1.03)
    builder.layers.append(
        Water(builder.sky, waves, tiling, (blue, green, red), slope_sigma, mean_slope, glitter, gain, strip)
    )


def add_shore(builder: SceneBuilder, depression: float) -> None:
    """Water, with land on the near side of it (at times the far side), and often surf."""
    rng, distance = builder.rng, 1 / math.tan(depression)
    near_side = builder.sample_strip(-FAR_DISTANCE, distance, rng.normal(math.pi, choose_uniform(rng, (0.3, 0.9))))
    if rng.random() < 0.25:
        add_land(builder)
        add_water(builder, near_side if rng.random() < 0.6 else replace(near_side, near=distance * rng.random()))
        return
    add_water(builder)
    for _ in range(choose_uniform(rng, (0, 0, 1, 2))):
        start = distance * sample_log_uniform(rng, 0.9, 2.5)
        surf = builder.sample_strip(start, start * rng.uniform(1.05, 1.4), near_side.bearing, rng.uniform(0.3, 0.9))
        add_land(builder, "snow", surf, builder.sample_tint(np.minimum(builder.daylight, 1.1), 0.02))
    if rng.random() < 0.3:  # wet sand reflects the sky
        near_side = replace(near_side, opacity=rng.uniform(0.4, 0.9))
    add_land(builder, "desert" if rng.random() < 0.7 else None, near_side)


def add_breakers(builder: SceneBuilder) -> None:
    """Parallel lines of surf along the horizon."""
    rng, bearing = builder.rng, builder.rng.normal(math.pi, 0.2)
    depression, foam = sample_log_uniform(rng, 0.02, 0.1), Tint(0.2, 0.2, 0.2, 0.0, rng.uniform(120, 210))
    for _ in range(rng.integers(3, 8)):
        nearer = depression + sample_log_uniform(rng, 0.006, 0.04)
        add_land(builder, "snow", builder.sample_strip(1 / nearer, 1 / depression, bearing, rng.uniform(0.4, 1)), foam)
        depression = nearer * rng.uniform(1.1, 1.6)


def add_straight_edge(builder: SceneBuilder, depression: float) -> None:
    """A road, a runway, a field's edge or a shadow."""
    rng, distance = builder.rng, 1 / math.tan(depression)
    far = distance + (sample_log_uniform(rng, 0.05, 1) if rng.random() < 0.5 else FAR_DISTANCE)
    strip = builder.sample_strip(distance, far, rng.normal(math.pi, 0.6))
    if (choice := rng.random()) < 0.25:
        add_land(builder, "desert", replace(strip, opacity=rng.uniform(0.4, 0.7)), Tint(0.15, 0.08, 0.05))
    elif choice < 0.55:
        add_land(builder, "desert", strip, builder.sample_ground_tint()._replace(saturation=rng.uniform(0, 0.4)))
    else:
        add_land(builder, None, strip)


def add_road(builder: SceneBuilder, depression: float) -> None:
    """A wide road, runway or roof in a smooth grey like an overcast sky's, often with a painted line."""
    rng, bearing = builder.rng, builder.rng.normal(math.pi, 0.7)
    near, width = 1 / math.tan(depression), sample_log_uniform(rng, 0.1, 3) / math.sin(depression)
    near -= width * choose_uniform(rng, (0, 0.5, 1))
    strip, contrast = builder.sample_strip(near, near + width, bearing), rng.uniform(0.05, 0.4)
    level = rng.uniform(70, 210) - 120 * contrast
    blue, green, red = (contrast * rng.normal(1, 0.1, 3)).tolist()
    add_land(builder, "desert", strip, Tint(blue, green, red, 0.0, level))
    for _ in range(rng.integers(3)):
        start = near + width * rng.random()
        add_land(builder, "snow", replace(strip, near=start, far=start + 0.02 * width))


def add_haze(builder: SceneBuilder, max_depth: float = 0.25) -> None:
    rng, light = builder.rng, builder.sample_distant_light()
    sky_depth = sample_log_uniform(rng, 0.03, 0.5) if light is builder.air_light else 1e-6
    builder.haze = Haze(light, sample_log_uniform(rng, 0.004, max_depth), rng.uniform(0.25, 0.92), sky_depth)
    builder.layers.append(builder.haze)
