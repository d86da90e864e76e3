"""Terrain with hills, trees and buildings. Lengths are in metres.

One ray is marched outward over the height map for each azimuth. A sample above all earlier ones is visible, so one
march fills one column of a panorama, which the viewing rays then sample.
"""

import math
from dataclasses import dataclass

import numpy as np

from mlda_engine.runtime.jit import inline, kernel
from tracker.simulator.world.air import AZIMUTH_COUNT
from tracker.simulator.world.rays import Rays
from tracker.simulator.world.texels import (
    COLOUR_MASK,
    SKY,
    Tint,
    apply_tint,
    blend_colours,
    pack_texel,
    sample_panorama,
    sample_tile,
    unpack_texel,
)

MAX_DISTANCE_M = 200_000.0  # the earth is flat here, so the horizon has no dip
MAX_HALF_TANGENT = 0.25  # panorama rows are uniform in tan(elevation / 2), from -1 to this
SLOPE_SHADING_GAIN = 1.6  # brightness per unit of slope toward the sun


@dataclass(frozen=True)
class Terrain:
    cover: np.ndarray  # a mipmap, whose fourth channel is the height of trees and buildings in decimetres
    cover_size_m: float
    hills: np.ndarray  # float32 heights, a square tile whose side is a power of two
    hills_size_m: float
    visibility_m: float  # haze leaves 5% of the contrast at this distance
    air_light: np.ndarray
    tint: Tint = Tint()

    def get_height(self, north: float, east: float) -> float:
        return _get_height(self.hills, north / self.hills_size_m, east / self.hills_size_m)


class TerrainView:
    """The terrain as a layer, seen from one position. Each azimuth is marched only as far as rays need it."""

    def __init__(self, terrain: Terrain, north: float, east: float, clearance: float, pixel_angle: float) -> None:
        self._terrain, self._pixel_angle = terrain, pixel_angle
        self._position = north, east, terrain.get_height(north, east) + clearance
        self._distances = _compute_march_distances(clearance, pixel_angle)
        columns, row_count = round(math.tau / pixel_angle), round(2 * (1 + MAX_HALF_TANGENT) / pixel_angle)
        self._panorama = np.empty((row_count, columns), np.uint32)
        self._filled_rows = np.zeros(columns, np.int32)

    def paint(self, canvas: np.ndarray, rays: Rays) -> None:
        terrain = self._terrain
        required = _count_required_rows(rays.azimuth, rays.down, *self._panorama.shape)
        required = np.maximum.reduce([required, np.roll(required, 1), np.roll(required, -1)])
        required[required <= self._filled_rows] = 0
        land = terrain.cover, terrain.cover_size_m, terrain.hills, terrain.hills_size_m, terrain.tint.get_coefficients()
        haze = 0.9 * (1 - np.exp(-3 * self._distances / terrain.visibility_m))
        steps = self._distances, haze, self._pixel_angle
        _march_columns(self._panorama, required, self._position, steps, land, terrain.air_light)
        self._filled_rows = np.maximum(self._filled_rows, required)
        _sample_terrain_panorama(canvas, rays.azimuth, rays.down, self._panorama)


def _compute_march_distances(clearance: float, pixel_angle: float) -> np.ndarray:
    """March distances in metres: one pixel apart on level ground, limited so as to sample most trees and hills."""
    distances = [0.0]
    while (last := distances[-1]) < MAX_DISTANCE_M:
        one_pixel = pixel_angle * (clearance + last * last / clearance)
        distances.append(last + min(one_pixel, pixel_angle * (clearance + last * (1.5 + last / 2000)), 0.05 * last + 1))
    return np.array(distances)


@inline
def _sample_height_map(hills: np.ndarray, u: float, v: float) -> tuple[float, float]:
    """Return the height in metres at (u, v), in tiles, and its difference over one cell toward the sun."""
    last = len(hills) - 1
    x, y = (u - np.floor(u)) * len(hills), (v - np.floor(v)) * len(hills)
    x0, y0, fx, fy = int(x), int(y), x - int(x), y - int(y)
    a, b = hills[y0 & last, x0 & last], hills[y0 & last, x0 + 1 & last]
    c, d = hills[y0 + 1 & last, x0 & last], hills[y0 + 1 & last, x0 + 1 & last]
    upper, lower = a + (b - a) * fx, c + (d - c) * fx
    return upper + (lower - upper) * fy, lower - upper


@kernel
def _get_height(hills: np.ndarray, u: float, v: float) -> float:
    """The height in metres of the square map `hills` at (u, v), in tiles."""
    return _sample_height_map(hills, u, v)[0]


@inline
def _get_panorama_v(down: float) -> float:
    """The panorama's vertical coordinate, 0 at the top and 1 at the nadir, of a unit ray's `down` component."""
    return (MAX_HALF_TANGENT + down / (1 + math.sqrt(max(1 - down * down, 0.0)))) / (1 + MAX_HALF_TANGENT)


@kernel
def _count_required_rows(azimuth: np.ndarray, down: np.ndarray, row_count: int, width: int) -> np.ndarray:
    """For each of `width` columns, how many rows from the bottom the rays (`azimuth`, `down`: (n,)) sample."""
    required = np.zeros(width, np.int32)
    for index in range(len(down)):
        v = _get_panorama_v(down[index])
        if v > 0:
            column = int(azimuth[index] * (width / math.tau)) % width
            required[column] = max(required[column], row_count - max(int(v * row_count) - 2, 0))
    return required


@kernel
def _march_columns(
    panorama: np.ndarray, required: np.ndarray, position: tuple, steps: tuple, land: tuple, air_light: np.ndarray
) -> None:
    """Fill the lowest `required` (azimuths,) rows of `panorama`, as seen from `position` (north, east, up; metres)."""
    cover, cover_size, hills, hills_size, tint = land
    distances, haze, pixel_angle = steps
    row_count, width = panorama.shape
    for column in np.flatnonzero(required):
        cos, sin = math.cos(math.tau * column / width), math.sin(math.tau * column / width)
        air = unpack_texel(air_light[column * AZIMUTH_COUNT // width]) & COLOUR_MASK
        filled, blend = 0.0, 0  # rows from the bottom; mean colour of the partly filled row
        for step, distance in enumerate(distances):
            north, east = position[0] + distance * cos, position[1] + distance * sin
            ground, rise = _sample_height_map(hills, north / hills_size, east / hills_size)
            colour = sample_tile(cover, north / cover_size, east / cover_size, pixel_angle * distance / cover_size)
            up = ground + 0.1 * (colour >> 48 & 255) - position[2]
            top = (
                min((1 + up / (distance + math.sqrt(distance * distance + up * up))) / (1 + MAX_HALF_TANGENT), 1.0)
                * row_count
            )
            if top > filled:
                shade = min(max(0.08 - SLOPE_SHADING_GAIN * rise * len(hills) / hills_size, 0.0), 0.6)
                colour = blend_colours(blend_colours(apply_tint(colour & COLOUR_MASK, tint), 0, shade), air, haze[step])
                row = int(filled)
                part = min(top, row + 1.0)
                blend = blend_colours(blend, colour, (part - filled) / (part - row))
                while row + 1 <= top:
                    panorama[row_count - 1 - row, column] = pack_texel(blend)
                    row, blend = row + 1, colour
                filled = top
                if filled >= required[column]:
                    break
        for row in range(int(filled), required[column]):  # the label is the sky's coverage
            panorama[row_count - 1 - row, column] = pack_texel(blend | int(SKY * min(row + 1 - filled, 1.0)) << 48)


@kernel
def _sample_terrain_panorama(canvas: np.ndarray, azimuth: np.ndarray, down: np.ndarray, panorama: np.ndarray) -> None:
    """Paint `panorama` over `canvas` (n,), by each ray's `azimuth` (n,) in radians and unit `down` component (n,)."""
    for index in range(len(canvas)):
        v = _get_panorama_v(down[index])
        if v > 0:
            colour = sample_panorama(panorama, azimuth[index] / math.tau, v)
            canvas[index] = pack_texel(
                blend_colours(colour & COLOUR_MASK, unpack_texel(canvas[index]), (colour >> 48 & 255) / SKY)
            )
