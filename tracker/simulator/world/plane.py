"""Layers on the ground plane: land and water. Lengths are in units of the camera's height."""

import math
from dataclasses import dataclass

import numpy as np

from mlda_engine.runtime.jit import inline, kernel
from tracker.simulator.world.air import Dome
from tracker.simulator.world.rays import Rays
from tracker.simulator.world.texels import (
    COLOUR_MASK,
    Tint,
    apply_tint,
    blend_colours,
    pack_texel,
    sample_azimuth_table,
    sample_panorama,
    sample_tile,
    unpack_texel,
)

FAR_SCALE = 0.13  # texture scale of distant land, which gives it features at a second scale


@dataclass(frozen=True)
class Strip:
    """The part of the plane between two parallel edges: a beach, a road, a field or a shadow."""

    bearing: float
    near: float
    far: float
    edge_modulation: np.ndarray  # (AZIMUTH_COUNT,) float32 factors on the distance
    opacity: float = 1.0

    def compute_coverage(self, rays: Rays) -> np.ndarray:
        edges = math.cos(self.bearing), math.sin(self.bearing), self.near, self.far, self.opacity
        return _compute_strip_coverage(rays.directions, rays.azimuth, rays.pixel_angle, edges, self.edge_modulation)


@kernel
def _compute_strip_coverage(
    rays: np.ndarray, azimuth: np.ndarray, pixel_angle: float, edges: tuple, edge_modulation: np.ndarray
) -> np.ndarray:
    """Return the (n,) coverage, 0 to 1, of unit `rays` (3, n) with `azimuth` (n,) and `pixel_angle` in radians."""
    cos, sin, near, far, opacity = edges
    near_slope, far_slope = 1 / (pixel_angle * math.hypot(1, near)), 1 / (pixel_angle * math.hypot(1, far))
    coverage = np.zeros(len(azimuth), np.float32)
    for index in range(len(coverage)):
        down = rays[2, index]
        if down > 0:
            along = (rays[0, index] * cos + rays[1, index] * sin) * sample_azimuth_table(
                edge_modulation, azimuth[index]
            )
            inside = min((along - near * down) * near_slope, (far * down - along) * far_slope, down / pixel_angle)
            coverage[index] = opacity * min(max(inside + 0.5, 0.0), 1.0)
    return coverage


@dataclass(frozen=True)
class Tiling:
    """The placement of a tile on the plane."""

    size: float
    bearing: float = 0.0
    origin: tuple[float, float] = (0.0, 0.0)
    relief: float = 0.01  # added to the depression, so that texture remains at the horizon, as trees and waves do

    def get_parameters(self, rays: Rays) -> tuple[float, ...]:
        cos, sin = math.cos(self.bearing) / self.size, math.sin(self.bearing) / self.size
        return cos, sin, *self.origin, self.relief, rays.pixel_angle / self.size


@inline
def _intersect_plane(rays: np.ndarray, index: int, tiling: tuple) -> tuple[float, float, float]:
    """Return (u, v, footprint) in tiles for `rays[:, index]`. The footprint is between its two principal lengths."""
    cos, sin, u, v, relief, pixel_angle = tiling
    distance = 1 / (max(rays[2, index], 0.0) + relief)
    north, east = rays[0, index] * distance, rays[1, index] * distance
    return u + north * cos + east * sin, v + east * cos - north * sin, pixel_angle * distance * (0.8 + 0.15 * distance)


@dataclass(frozen=True)
class Land:
    near: np.ndarray  # mipmaps
    far: np.ndarray
    tiling: Tiling
    tint: Tint = Tint()
    strip: Strip | None = None

    def paint(self, canvas: np.ndarray, rays: Rays) -> None:
        coverage = self.strip.compute_coverage(rays) if self.strip else rays.ground_coverage
        _paint_land(
            canvas,
            rays.directions,
            coverage,
            self.tiling.get_parameters(rays),
            self.near,
            self.far,
            self.tint.get_coefficients(),
        )


@kernel
def _paint_land(
    canvas: np.ndarray,
    rays: np.ndarray,
    coverage: np.ndarray,
    tiling: tuple,
    near: np.ndarray,
    far: np.ndarray,
    tint: tuple,
) -> None:
    """Paint the mipmaps `near` and `far` over `canvas` (n,), along unit `rays` (3, n), weighted by `coverage` (n,)."""
    for index in range(len(canvas)):
        if coverage[index] > 0:
            u, v, footprint = _intersect_plane(rays, index, tiling)
            colour = sample_tile(near, u, v, footprint)
            if footprint > 0.004:
                distant = sample_tile(far, v * FAR_SCALE, u * FAR_SCALE, footprint * FAR_SCALE)
                colour = blend_colours(colour, distant, min(30 * (footprint - 0.004), 0.85))
            canvas[index] = pack_texel(
                blend_colours(unpack_texel(canvas[index]), apply_tint(colour & COLOUR_MASK, tint), coverage[index])
            )


@dataclass(frozen=True)
class Water:
    """Waves that reflect the sky by Schlick's approximation of the Fresnel term, over the water's own colour."""

    sky: Dome
    waves: np.ndarray  # a mipmap: blue is the slope toward the camera, green the slope across, red is foam
    tiling: Tiling
    colour: tuple[int, int, int]
    slope_sigma: float  # radians
    mean_slope: float  # visible wave faces tilt toward the camera, which darkens a rough sea
    glitter: np.ndarray  # (AZIMUTH_COUNT,) float32, 0 to 1
    gain: float = 1.0
    strip: Strip | None = None

    def paint(self, canvas: np.ndarray, rays: Rays) -> None:
        coverage = self.strip.compute_coverage(rays) if self.strip else rays.ground_coverage
        blue, green, red = self.colour
        sky = self.sky.texels, self.sky.mapping, self.sky.tint.get_coefficients(self.gain)
        surface = self.waves, blue | green << 32 | red << 16, self.slope_sigma, self.mean_slope, self.glitter
        _paint_water(canvas, rays.directions, rays.azimuth, coverage, self.tiling.get_parameters(rays), sky, surface)


@kernel
def _paint_water(
    canvas: np.ndarray,
    rays: np.ndarray,
    azimuth: np.ndarray,
    coverage: np.ndarray,
    tiling: tuple,
    sky: tuple,
    surface: tuple,
) -> None:
    """Paint water over `canvas` (n,), along unit `rays` (3, n), weighted by `coverage` (n,). Angles are in radians."""
    texels, (u0, du, v0, dv), tint = sky
    waves, body_colour, slope_sigma, mean_slope, glitter = surface
    for index in range(len(canvas)):
        if coverage[index] > 0:
            u, v, footprint = _intersect_plane(rays, index, tiling)
            wave = sample_tile(waves, u, v, 0.4 * footprint)
            toward, across = ((wave & 255) - 128) / 40, ((wave >> 32 & 255) - 128) / 40
            tilt = mean_slope + slope_sigma * toward
            u, v = u0 + du * (azimuth[index] + 0.3 * slope_sigma * across), v0 + dv * abs(rays[2, index] + 2 * tilt)
            reflected = apply_tint(sample_panorama(texels, u, v), tint) & COLOUR_MASK
            colour = blend_colours(
                body_colour, reflected, 0.1 + 0.9 * (1 - min(max(rays[2, index] + tilt, 0.0), 1.0)) ** 4
            )
            colour = blend_colours(colour, 0, min(max(slope_sigma * (toward + 1.5), 0.0), 1.0))  # shaded troughs
            white = (wave >> 16 & 255) / 255 + sample_azimuth_table(glitter, azimuth[index]) * max(across + 0.3, 0.0)
            canvas[index] = pack_texel(
                blend_colours(
                    unpack_texel(canvas[index]), blend_colours(colour, COLOUR_MASK, min(white, 1.0)), coverage[index]
                )
            )
