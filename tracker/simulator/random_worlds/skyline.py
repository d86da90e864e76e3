"""What stands on the horizon: hills, trees and buildings."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from tracker.simulator.random_worlds.builder import SceneBuilder
from tracker.simulator.sampling import choose_uniform, sample_log_uniform
from tracker.simulator.world.air import (
    AZIMUTH_COUNT,
    AZIMUTHS,
    Ridge,
)


def add_cutout(builder: SceneBuilder) -> None:
    """Real hills or buildings, cut from a photo by its sky mask."""
    rng, photo = builder.rng, choose_uniform(builder.rng, builder.library.masked_photos)
    layer = builder.place_photo(photo, (-sample_log_uniform(rng, 0.002, 0.03), 0.6), builder.sample_ground_tint())
    offset, scale = layer.offset + len(photo.texels) * rng.uniform(-0.1, 0.1), sample_log_uniform(rng, 1, 2.5)
    builder.layers.append(
        replace(layer, offset=offset, pixels_per_radian=scale * layer.pixels_per_radian, is_cutout=True)
    )


def add_hills(builder: SceneBuilder, height: float, has_reflection: bool = False) -> None:
    """Overlapping ridges, with haze that increases with distance."""
    rng, haze, base = (
        builder.rng,
        builder.rng.uniform(builder.haze.max_alpha, max(builder.haze.max_alpha, 0.85)),
        -0.008,
    )
    for _ in range(choose_uniform(rng, (1, 1, 2, 3))):
        outline = builder.sample_outline(choose_uniform(rng, (3, 6, 14)), choose_uniform(rng, (0.7, 1.1)))
        rise = height * np.maximum(0.4 * outline + rng.uniform(-0.1, 0.6), -0.1)
        _add_ridge(builder, base + 0.008 + rise, base, haze)
        if has_reflection:
            ridge = cast(Ridge, builder.layers[-1])
            bottom = base - 0.008 - rise
            builder.layers.append(replace(ridge, profile=ridge.base, base=bottom, haze=0.8 * haze + 0.2))
        height, haze, base = height * rng.uniform(0.4, 0.9), haze * rng.uniform(0.6, 0.9), base - 0.008


def add_tree_line(builder: SceneBuilder, depression: float) -> None:
    rng = builder.rng
    height = sample_log_uniform(rng, 0.003, 0.025)
    clumps = np.clip(builder.sample_outline(14, 1.3) + rng.uniform(-0.5, 1.5), 0, 1)
    profile = height * clumps * (1 + 0.3 * builder.sample_outline(120, 1.1)) - depression - 0.003
    _add_ridge(
        builder, profile, -depression - 0.008, builder.haze.get_alpha(depression) * rng.uniform(0.4, 1), "forest"
    )


def add_forest_edge(builder: SceneBuilder, is_across: bool = False) -> None:
    """A straight row of trees that are taller than the camera's height, receding to a vanishing point.

    With `is_across`, it is a far bank or a cliff that faces the camera, whose level top imitates a horizon.
    """
    rng, distance = builder.rng, sample_log_uniform(builder.rng, 3, 40)  # in camera heights
    bearing = math.pi + choose_uniform(rng, (-1, 1)) * rng.uniform(0.3, 2)
    height = min(sample_log_uniform(rng, 1, 10), 0.9 * distance)
    if is_across:
        bearing, distance = rng.normal(math.pi, 0.3), sample_log_uniform(rng, 25, 300)
        height = distance * sample_log_uniform(rng, 0.03, 0.25)
    inverse_range = np.maximum(np.cos(AZIMUTHS - bearing), 0) / distance
    crowns = 1 + sample_log_uniform(rng, 0.03, 0.3) * builder.sample_outline(14, 0.9)
    profile = np.arctan(inverse_range * height * crowns)
    texture, tint = builder.choose_tile("forest" if rng.random() < 0.8 else None), builder.sample_ground_tint(1.1)
    tiles, haze = sample_log_uniform(rng, 0.15, 1.2), rng.uniform(0, 0.45 if is_across else 0.15)
    base = -np.arctan(inverse_range)
    builder.layers.append(
        Ridge(profile, base, texture, tiles, tint, builder.air_light, haze, sample_log_uniform(rng, 0.004, 0.06))
    )


def add_towers(builder: SceneBuilder) -> None:
    """Buildings, masts, ships or islands on the skyline."""
    rng, profile = builder.rng, np.full(AZIMUTH_COUNT, -0.01, np.float32)
    centre, sigma, max_height = (
        rng.normal(0.5, 0.06),
        sample_log_uniform(rng, 0.005, 0.1),
        sample_log_uniform(rng, 0.01, 0.1),
    )
    for start in (AZIMUTH_COUNT * rng.normal(centre, sigma, choose_uniform(rng, (1, 3, 10, 30)))).astype(int):
        profile[start : start + int(sample_log_uniform(rng, 1.5, 16))] = max_height * rng.uniform(0.2, 1)
    _add_ridge(builder, profile, -0.008, builder.haze.max_alpha * rng.uniform(0.5, 1), "city")


def _add_ridge(builder: SceneBuilder, profile: np.ndarray, base: float, haze: float, name: str | None = None) -> None:
    tint, tiles = builder.sample_ground_tint(0.75), sample_log_uniform(builder.rng, 0.7, 4)
    bottom = np.full_like(profile, base)
    builder.layers.append(Ridge(profile, bottom, builder.choose_tile(name), tiles, tint, builder.haze.air_light, haze))
