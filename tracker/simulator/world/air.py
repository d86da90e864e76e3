"""Layers at infinity: panoramas, ridges, haze and glare."""

import functools
import math
from dataclasses import dataclass

import cv2
import numpy as np

from mlda_engine.runtime.jit import kernel
from tracker.simulator.world.rays import Rays, World, render_rays
from tracker.simulator.world.texels import (
    COLOUR_MASK,
    Tint,
    apply_tint,
    blend_colours,
    blend_keeping_label,
    pack_texel,
    sample_azimuth_table,
    sample_panorama,
    sample_tile,
    to_channels,
    unpack_texel,
)

AZIMUTH_COUNT = 2048  # entries of a table over 360° of azimuth
AZIMUTHS = np.linspace(0, math.tau, AZIMUTH_COUNT, endpoint=False, dtype=np.float32)
RIGHT_ANGLE = math.pi / 2


@dataclass(frozen=True)
class Dome:
    """An equirectangular image between the elevations `top` and `bottom`, clamped beyond them."""

    texels: np.ndarray
    top: float = RIGHT_ANGLE
    bottom: float = -RIGHT_ANGLE
    elevation_range: tuple[float, float] = (-math.pi, math.pi)  # the elevations that it paints
    shift: float = 0.0  # horizontal coordinate of north, in image widths
    repeats: float = 1.0  # image widths per 360°; a non-integer leaves a seam at north
    tint: Tint = Tint()

    @property
    def mapping(self) -> tuple[float, float, float, float]:
        """u = a + b·azimuth, v = c + d·elevation."""
        span = self.top - self.bottom
        return float(self.shift), self.repeats / math.tau, self.top / span, -1 / span

    def paint(self, canvas: np.ndarray, rays: Rays) -> None:
        tint = self.tint.get_coefficients()
        _paint_dome(
            canvas,
            rays.azimuth,
            rays.elevation,
            rays.pixel_angle,
            self.texels,
            self.mapping,
            self.elevation_range,
            tint,
        )

    def compute_air_light(self) -> np.ndarray:
        return compute_air_light([self])


def compute_air_light(sky: World) -> np.ndarray:
    """(AZIMUTH_COUNT,) texels of the blurred sky just above the horizon: the colour that haze converges to."""
    low_sky = to_channels(render_rays(sky, _get_low_sky_rays())).reshape(3, -1, 4)
    blurred = cv2.blur(cv2.resize(low_sky, (64, 1), interpolation=cv2.INTER_AREA), (3, 1))
    return cv2.resize(blurred, (AZIMUTH_COUNT, 1)).view(np.uint32).ravel()


@functools.cache
def _get_low_sky_rays() -> Rays:
    azimuth, up = np.meshgrid(AZIMUTHS[::16], np.array([0.02, 0.04, 0.06], np.float32))
    return Rays(np.stack([np.cos(azimuth), np.sin(azimuth), -up]).reshape(3, -1), 0.001)


@kernel
def _paint_dome(
    canvas: np.ndarray,
    azimuth: np.ndarray,
    elevation: np.ndarray,
    pixel_angle: float,
    texels: np.ndarray,
    mapping: tuple[float, float, float, float],
    elevation_range: tuple[float, float],
    tint: tuple,
) -> None:
    """Paint `texels` (height, width) over `canvas` (n,). `azimuth` (n,), `elevation` (n,) are radians."""
    u0, du, v0, dv = mapping
    for index in range(len(canvas)):
        coverage = (
            min(elevation[index] - elevation_range[0], elevation_range[1] - elevation[index]) * (1 / pixel_angle) + 0.5
        )
        if coverage > 0:
            colour = apply_tint(sample_panorama(texels, u0 + du * azimuth[index], v0 + dv * elevation[index]), tint)
            canvas[index] = pack_texel(
                colour if coverage >= 1 else blend_colours(unpack_texel(canvas[index]), colour, coverage)
            )


@dataclass(frozen=True)
class Haze:
    """Blends ground toward the air light, by `max_alpha` at the horizon, and the sky over its lowest `sky_depth`."""

    air_light: np.ndarray
    depth: float  # the depression angle at which alpha is half of `max_alpha`
    max_alpha: float = 1.0
    sky_depth: float = 1e-6

    def get_alpha(self, depression: float) -> float:
        return self.max_alpha * self.depth / (self.depth + max(depression, 0))

    def paint(self, canvas: np.ndarray, rays: Rays) -> None:
        _paint_haze(canvas, rays.azimuth, rays.down, self.air_light, self.depth, self.max_alpha, self.sky_depth)


@kernel
def _paint_haze(
    canvas: np.ndarray,
    azimuth: np.ndarray,
    down: np.ndarray,
    air_light: np.ndarray,
    depth: float,
    max_alpha: float,
    sky_depth: float,
) -> None:
    """Blend `air_light` into `canvas` (n,), by each ray's `azimuth` (n,) in radians and unit `down` component (n,)."""
    for index in range(len(canvas)):
        alpha = depth / (depth + down[index]) if down[index] > 0 else max(1 + down[index] / sky_depth, 0.0) ** 2
        if alpha > 0.01:
            air = unpack_texel(air_light[int(azimuth[index] * (AZIMUTH_COUNT / math.tau)) & AZIMUTH_COUNT - 1])
            canvas[index] = pack_texel(blend_keeping_label(unpack_texel(canvas[index]), air, max_alpha * alpha))


@dataclass(frozen=True)
class Ridge:
    """Hills, a tree line or a town, between the outline `base` and the skyline `profile`."""

    profile: np.ndarray  # (AZIMUTH_COUNT,) float32 elevations
    base: np.ndarray  # the same
    texture: np.ndarray  # a mipmap
    tiles_per_radian: float  # of `texture`
    tint: Tint
    air_light: np.ndarray
    haze: float
    raggedness: float = 0.0  # radians by which the texture's brightness displaces the skyline, as in foliage

    def paint(self, canvas: np.ndarray, rays: Rays) -> None:
        outline = self.profile, self.base, float(self.base.min()), float(self.profile.max()), self.raggedness
        appearance = self.texture, self.tiles_per_radian, self.tint.get_coefficients(), self.air_light, self.haze
        _paint_ridge(canvas, rays.azimuth, rays.elevation, rays.pixel_angle, outline, appearance)


@kernel
def _paint_ridge(
    canvas: np.ndarray,
    azimuth: np.ndarray,
    elevation: np.ndarray,
    pixel_angle: float,
    outline: tuple,
    appearance: tuple,
) -> None:
    """Paint a ridge over `canvas` (n,). `azimuth` (n,), `elevation` (n,) and `pixel_angle` are in radians."""
    profile, base, min_elevation, max_elevation, raggedness = outline
    levels, tiles_per_radian, tint, air_light, haze = appearance
    mean_green = sample_tile(levels, 0.0, 0.0, 1.0) >> 32 & 255
    for index in range(len(canvas)):
        if not min_elevation < elevation[index] < max_elevation + pixel_angle:
            continue
        top, bottom = sample_azimuth_table(profile, azimuth[index]), sample_azimuth_table(base, azimuth[index])
        if bottom < elevation[index] < top + pixel_angle:
            v = (elevation[index] if raggedness else 2 * elevation[index] - 0.7 * top) * tiles_per_radian
            texel = sample_tile(levels, azimuth[index] * tiles_per_radian, v, pixel_angle * tiles_per_radian)
            top -= min(raggedness, 0.4 * (top - bottom)) * max(1 + ((texel >> 32 & 255) - mean_green) / 20, 0)
            coverage = min(
                (top - elevation[index]) / pixel_angle + 0.5, (elevation[index] - bottom) / (2 * pixel_angle), 1.0
            )
            air = unpack_texel(air_light[int(azimuth[index] * (AZIMUTH_COUNT / math.tau)) & AZIMUTH_COUNT - 1])
            colour = blend_keeping_label(apply_tint(texel & COLOUR_MASK, tint), air, haze)
            canvas[index] = pack_texel(blend_colours(unpack_texel(canvas[index]), colour, max(coverage, 0.0)))


@dataclass(frozen=True)
class Veil:
    """A translucent colour on one side of an outline: a cloud deck above it, or a fog bank below it."""

    profile: np.ndarray  # (AZIMUTH_COUNT,) float32 elevations
    ramp: float  # radians from the outline to full opacity; negative for a veil below the outline
    colour: tuple[int, int, int]
    opacity: float

    def paint(self, canvas: np.ndarray, rays: Rays) -> None:
        blue, green, red = self.colour
        colour = blue | green << 32 | red << 16
        _paint_veil(canvas, rays.azimuth, rays.elevation, self.profile, self.ramp, colour, self.opacity)


@kernel
def _paint_veil(
    canvas: np.ndarray,
    azimuth: np.ndarray,
    elevation: np.ndarray,
    profile: np.ndarray,
    ramp: float,
    colour: int,
    opacity: float,
) -> None:
    """Blend `colour` into `canvas` (n,). `azimuth` (n,), `elevation` (n,), `profile` and `ramp` are in radians."""
    for index in range(len(canvas)):
        depth = min((elevation[index] - sample_azimuth_table(profile, azimuth[index])) / ramp, 1.0)
        if depth > 0:
            alpha = opacity * depth * (2 - depth)
            canvas[index] = pack_texel(blend_keeping_label(unpack_texel(canvas[index]), colour, alpha))


@dataclass(frozen=True)
class Glare:
    """Veiling glare around the sun, over both sky and ground."""

    azimuth: float
    elevation: float
    radius: float
    colour: tuple[int, int, int] = (235, 250, 255)

    def paint(self, canvas: np.ndarray, rays: Rays) -> None:
        level = math.cos(self.elevation)
        sun = np.array([level * math.cos(self.azimuth), level * math.sin(self.azimuth), -math.sin(self.elevation)])
        blue, green, red = self.colour
        _paint_glare(canvas, sun.astype(np.float32) @ rays.directions, self.radius**2, blue | green << 32 | red << 16)


@kernel
def _paint_glare(canvas: np.ndarray, cosine: np.ndarray, radius_squared: float, colour: int) -> None:
    """Blend `colour` into `canvas` (n,), by the `cosine` (n,) of each ray's angle to the sun."""
    for index in range(len(canvas)):
        alpha = min(1.3 * radius_squared / (radius_squared + 2 * (1 - cosine[index])), 1.0)
        canvas[index] = pack_texel(blend_keeping_label(unpack_texel(canvas[index]), colour & COLOUR_MASK, alpha))
