"""Skies, and the photos that fill a whole world."""

import math

import numpy as np

from tracker.simulator.random_worlds.builder import SceneBuilder
from tracker.simulator.random_worlds.ground import add_land
from tracker.simulator.sampling import choose_uniform, sample_log_uniform
from tracker.simulator.scenery.library import Texture, get_procedural_sky
from tracker.simulator.world.air import (
    AZIMUTH_COUNT,
    RIGHT_ANGLE,
    Dome,
    Glare,
    Haze,
    Veil,
)
from tracker.simulator.world.texels import SKY, Tint, to_channels, to_texels

SKY_COUNT = 88  # procedural ones
LAYERED_SKY_PROBABILITY = 0.2  # of the skies from photos
NO_TINT = Tint()


def add_panorama(builder: SceneBuilder, textures: list[Texture], tint: Tint = NO_TINT) -> None:
    texture = choose_uniform(builder.rng, textures)
    repeats = texture.repeats * choose_uniform(builder.rng, (-1, 1))
    builder.layers.append(Dome(texture.texels, shift=builder.rng.random(), repeats=repeats, tint=tint))


def add_sky(builder: SceneBuilder, photo_probability: float = 0.75) -> None:
    rng = builder.rng
    is_photo = builder.library.skies and rng.random() < photo_probability
    if is_photo and builder.library.layered_skies and rng.random() < LAYERED_SKY_PROBABILITY:
        builder.sky = _build_layered_sky(builder)
    else:
        builder.sky = _build_plain_sky(builder, bool(is_photo))
    builder.layers.append(builder.sky)
    builder.measure_daylight()


def _build_plain_sky(builder: SceneBuilder, is_photo: bool) -> Dome:
    rng = builder.rng
    texture = (
        choose_uniform(rng, builder.library.skies) if is_photo else get_procedural_sky(int(rng.integers(SKY_COUNT)))
    )
    shift = rng.random()
    if not is_photo:
        builder.sun_azimuth = (0.5 - shift) % 1 * math.tau
    tint = builder.sample_tint(rng.uniform(1.15, 1.9) if rng.random() < 0.18 else rng.uniform(0.85, 1.15), 0.03)
    tint = _sample_sunset_tint(builder) if rng.random() < 0.06 else tint
    top = RIGHT_ANGLE * rng.uniform(0.8, 1.3)
    bottom = top - top / texture.sky_fraction
    return Dome(texture.texels, top, bottom, (-0.02, math.pi), shift, texture.repeats, tint)


def _build_layered_sky(builder: SceneBuilder) -> Dome:
    """Banks and streaks of cloud, whose edges are often stronger than the horizon."""
    rng, texels = builder.rng, choose_uniform(builder.rng, builder.library.layered_skies).texels
    contrast, mean_level = rng.uniform(1, 2.6), to_channels(texels[-100::8, ::32])[..., :3].mean()
    tint = _sample_sunset_tint(builder) if rng.random() < 0.35 else builder.sample_tint(1.0, 0.04)
    blue, green, red = (contrast * (np.array(tint[:3]) / np.mean(tint[:3])) ** (1 / contrast)).tolist()
    black_level = rng.uniform(110, 210) - mean_level * (blue + green + red) / 3
    tint = Tint(blue, green, red, min(tint.saturation, 1) / contrast, black_level)
    bottom, repeats = -sample_log_uniform(rng, 0.002, 0.1), rng.uniform(0.8, 2.5)
    return Dome(texels, RIGHT_ANGLE, bottom, (-0.02, math.pi), rng.random(), repeats, tint)


def add_cloud_layer(builder: SceneBuilder) -> None:
    """A dark deck over a bright band of sky, or a bank of cloud or smog that rests on the horizon."""
    rng, height = builder.rng, sample_log_uniform(builder.rng, 0.015, 0.3)
    profile = height + sample_log_uniform(rng, 0.001, 0.02) * builder.sample_outline(14, 0.9)
    is_deck = rng.random() < 0.55
    level = rng.uniform(30, 120) if is_deck else rng.uniform(80, 250) * min(builder.daylight.mean(), 1)
    blue, green, red = np.clip(level * np.array([1.08, 1, 0.95]) ** rng.uniform(-1, 3), 0, 255).astype(int).tolist()
    ramp = sample_log_uniform(rng, 0.004, 0.06) * (1 if is_deck else -1)
    builder.layers.append(Veil(profile, ramp, (blue, green, red), rng.uniform(0.35, 0.95)))


def add_photo(builder: SceneBuilder, elevation_range: tuple[float, float], tint: Tint = NO_TINT) -> None:
    builder.layers.append(
        builder.place_photo(choose_uniform(builder.rng, builder.library.level_photos), elevation_range, tint)
    )


def add_real_skyline(builder: SceneBuilder) -> None:
    """The upper half of a photo or a panorama, with whatever stands on its horizon."""
    tint = _sample_sunset_tint(builder) if builder.rng.random() < 0.25 else NO_TINT
    if builder.library.level_photos and builder.rng.random() < 0.65:
        add_photo(builder, (-0.02, math.pi), tint)
    else:
        add_panorama(builder, builder.library.panoramas, tint)
    builder.measure_daylight()


def _sample_sunset_tint(builder: SceneBuilder) -> Tint:
    """Orange to purple, with more contrast between the clouds."""
    rng, contrast = builder.rng, builder.rng.uniform(1, 1.7)
    blue, green, red = (contrast * rng.uniform((0.55, 0.7, 1), (0.95, 0.9, 1.25))).tolist()
    return Tint(blue, green, red, rng.uniform(0.3, 1.3), -rng.uniform(110, 170) * (contrast - 1))


def add_glare(builder: SceneBuilder) -> None:
    rng = builder.rng
    colour = choose_uniform(rng, [(235, 250, 255), (255, 255, 255), (170, 225, 255), (250, 235, 255)])
    builder.layers.append(
        Glare(builder.sun_azimuth, rng.uniform(0.03, 0.7), sample_log_uniform(rng, 0.03, 0.3), colour)
    )


def add_high_altitude_view(builder: SceneBuilder) -> None:
    """A black sky over a thin blue limb, and a bright, hazy earth with clouds."""
    rng, flat = builder.rng, np.zeros(AZIMUTH_COUNT, np.float32)
    limb = np.clip(np.array([250, 232, 215]) + rng.uniform(-35, 35) * np.array([0.2, 0.6, 1]), 0, 255)
    builder.layers.append(Dome(to_texels(limb.astype(np.uint8).reshape(1, 1, 3), SKY)))
    builder.measure_daylight()
    thickness, black = sample_log_uniform(rng, 0.008, 0.12), int(sample_log_uniform(rng, 1, 25))
    builder.layers.append(Veil(flat, thickness, (int(rng.integers(130, 230)), int(rng.integers(70, 130)), 40), 1.0))
    builder.layers.append(Veil(flat + 0.3 * thickness, thickness * rng.uniform(1, 3), (2 * black, black, black), 1.0))
    gain = rng.uniform(0.5, 1.1)
    tint = Tint(1.12 * gain, gain, 0.85 * gain, rng.uniform(0.2, 0.8), rng.uniform(0, 60))
    add_land(builder, "snow" if rng.random() < 0.4 else None, tint=tint, max_size=8)
    builder.layers.append(Haze(builder.air_light, sample_log_uniform(rng, 0.01, 0.2), rng.uniform(0.5, 1)))
