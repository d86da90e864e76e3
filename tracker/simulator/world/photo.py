"""A perspective photo as a layer at infinity, so that one photo's sky can stand on another's ground."""

import math
from dataclasses import dataclass

import numpy as np

from mlda_engine.runtime.jit import inline, kernel
from tracker.simulator.world.rays import Rays
from tracker.simulator.world.texels import Tint, apply_tint, blend_colours, pack_texel, sample_panorama, unpack_texel

MIRRORED_FRACTION = 0.6  # of each side of the horizon: the outer part, which repeats beyond the photo's border


@dataclass(frozen=True)
class PhotoLayer:
    """Columns are azimuths, and rows are elevations above the photo's horizon y = slope·x + offset."""

    texels: np.ndarray
    slope: float
    offset: float
    pixels_per_radian: float
    south_column: float  # may lie outside the photo, which is mirrored at its sides
    elevation_range: tuple[float, float] = (-math.pi, math.pi)  # the elevations that it paints
    tint: Tint = Tint()
    is_cutout: bool = False  # pixels labelled SKY are transparent

    def paint(self, canvas: np.ndarray, rays: Rays) -> None:
        mapping = float(self.slope), float(self.offset), float(self.pixels_per_radian), float(self.south_column)
        appearance = self.texels, self.tint.get_coefficients(), self.is_cutout
        _paint_photo(canvas, rays.azimuth, rays.elevation, rays.pixel_angle, mapping, self.elevation_range, appearance)


@kernel
def _paint_photo(
    canvas: np.ndarray,
    azimuth: np.ndarray,
    elevation: np.ndarray,
    pixel_angle: float,
    mapping: tuple[float, float, float, float],
    elevation_range: tuple[float, float],
    appearance: tuple,
) -> None:
    """Paint a photo over `canvas` (n,). `azimuth` (n,), `elevation` (n,) and `pixel_angle` are in radians."""
    (slope, offset, scale, south_column), (texels, tint, is_cutout) = mapping, appearance
    height, width = texels.shape
    for index in range(len(canvas)):
        margin = min(elevation[index] - elevation_range[0], elevation_range[1] - elevation[index])
        coverage = min(margin / pixel_angle + 0.5, 1.0)
        if coverage > 0:
            x = _mirror(south_column + (azimuth[index] - math.pi) * scale, 2.0, width - 3.0)
            horizon_row, rise = slope * x + offset, elevation[index] * scale
            extent = max(horizon_row if rise > 0 else height - horizon_row, 4.0) - 2
            distance = abs(rise)
            if distance > extent:
                distance = extent if is_cutout else _mirror(distance, (1 - MIRRORED_FRACTION) * extent, extent)
            texel = sample_panorama(texels, x / width, (horizon_row - math.copysign(distance, rise) + 0.5) / height)
            coverage *= 1 - is_cutout * (texel >> 48) / 255
            canvas[index] = pack_texel(blend_colours(unpack_texel(canvas[index]), apply_tint(texel, tint), coverage))


@inline
def _mirror(value: float, low: float, high: float) -> float:
    periods = (value - low) / (2 * (high - low))
    return low + 2 * (high - low) * abs(periods - np.floor(periods + 0.5))
