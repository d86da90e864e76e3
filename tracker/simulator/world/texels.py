"""Colours and textures for the kernels.

A texel is a uint32 of blue, green, red and a sky label. The kernels unpack its four bytes into the 16-bit fields of an
int64, so that one multiplication blends all four.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from mlda_engine.runtime.jit import inline

SKY, UNKNOWN, GROUND = 255, 128, 0
CHANNEL_MASK = 0x00FF00FF00FF00FF
ROUNDING_BIAS = 0x0080008000800080
COLOUR_MASK = 0x000000FF00FF00FF
LABEL_MASK = 0x00FF000000000000


def to_texels(image: np.ndarray, label: int | np.ndarray) -> np.ndarray:
    """Pack a uint8 BGR image and its labels into one uint32 per pixel."""
    channels = cv2.cvtColor(image[..., :3], cv2.COLOR_BGR2BGRA)
    channels[..., 3] = label
    return channels.view(np.uint32)[..., 0]


def to_channels(texels: np.ndarray) -> np.ndarray:
    return texels[..., None].view(np.uint8)


def to_bytes(image: np.ndarray) -> np.ndarray:
    return np.clip(image + 0.5, 0, 255).astype(np.uint8)


def build_mipmap(image: np.ndarray) -> np.ndarray:
    """Stack a square tile, whose side is a power of two, above its reductions into (2·side, side) texels.

    A fourth channel of `image` replaces the label.
    """
    side = len(image)
    levels = np.zeros((2 * side, side), np.uint32)
    while len(image) > 1:
        size = len(image)
        levels[2 * (side - size) : 2 * side - size, :size] = to_texels(
            image, image[..., 3] if image.shape[2] == 4 else GROUND
        )
        image = cv2.resize(image, (size // 2, size // 2), interpolation=cv2.INTER_AREA)
    return levels


class Tint(NamedTuple):
    """A colour transform: saturation, then a gain per channel, then a black level."""

    blue: float = 1.0
    green: float = 1.0
    red: float = 1.0
    saturation: float = 1.0
    black_level: float = 0.0

    def get_coefficients(self, gain: float = 1.0) -> tuple[int, ...]:
        """In 256ths: for each channel its own weight and that of luma, and then the black level."""
        weights = [channel * weight for channel in self[:3] for weight in (self.saturation, 1 - self.saturation)]
        return tuple(int(256 * gain * value) for value in (*weights, self.black_level))


@inline
def unpack_texel(texel: np.uint32) -> int:
    wide = np.int64(texel)
    return (wide | wide << 24) & CHANNEL_MASK  # type: ignore[return-value]


@inline
def pack_texel(colour: int) -> np.uint32:
    return np.uint32((colour | colour >> 24) & 0xFFFFFFFF)


@inline
def blend_colours(a: int, b: int, alpha: float) -> int:
    weight = int(alpha * 256)
    return (a * (256 - weight) + b * weight + ROUNDING_BIAS) >> 8 & CHANNEL_MASK


@inline
def blend_keeping_label(colour: int, overlay: int, alpha: float) -> int:
    """Blend `overlay` into `colour` with the weight `alpha`, keeping the label of `colour`."""
    return blend_colours(colour, overlay, alpha) & COLOUR_MASK | colour & LABEL_MASK


@inline
def apply_tint(colour: int, coefficients: tuple) -> int:
    b, g, r = colour & 255, colour >> 32 & 255, colour >> 16 & 255
    grey = (b + 5 * g + 2 * r) >> 3
    blue = min(max((coefficients[0] * b + coefficients[1] * grey + coefficients[6]) >> 8, 0), 255)
    green = min(max((coefficients[2] * g + coefficients[3] * grey + coefficients[6]) >> 8, 0), 255)
    red = min(max((coefficients[4] * r + coefficients[5] * grey + coefficients[6]) >> 8, 0), 255)
    return blue | green << 32 | red << 16 | colour & LABEL_MASK


@inline
def _interpolate_bilinear(texels: np.ndarray, x0: int, x1: int, y0: int, y1: int, fx: float, fy: float) -> int:
    left, right, top, bottom = np.uint64(x0), np.uint64(x1), np.uint64(y0), np.uint64(y1)  # unsigned: no wrap checks
    upper = blend_colours(unpack_texel(texels[top, left]), unpack_texel(texels[top, right]), fx)
    return blend_colours(
        upper, blend_colours(unpack_texel(texels[bottom, left]), unpack_texel(texels[bottom, right]), fx), fy
    )


@inline
def sample_panorama(texels: np.ndarray, u: float, v: float) -> int:
    """The colour at (u, v), in image widths and heights. u wraps and v is clamped."""
    height, width = texels.shape
    x, y = (u - np.floor(u)) * width, min(max(v * height - 0.5, 0.0), height - 1.0)
    x0, y0 = min(int(x), width - 1), int(y)
    return _interpolate_bilinear(
        texels, x0, x0 + 1 if x0 + 1 < width else 0, y0, min(y0 + 1, height - 1), x - x0, y - y0
    )


@inline
def sample_tile(levels: np.ndarray, u: float, v: float, footprint: float) -> int:
    """The colour of the mipmap `levels` at (u, v), averaged over about `footprint`. All three are in tiles."""
    side = size = levels.shape[1]
    while size * footprint > math.sqrt(2) and size > 2:
        size >>= 1
    x, y = (u - np.floor(u) + 1) * size - 0.5, (v - np.floor(v) + 1) * size - 0.5
    x0, y0, last, top = int(x), int(y), size - 1, 2 * (side - size)
    return _interpolate_bilinear(
        levels, x0 & last, x0 + 1 & last, top + (y0 & last), top + (y0 + 1 & last), x - x0, y - y0
    )


@inline
def sample_azimuth_table(values: np.ndarray, azimuth: float) -> float:
    """Interpolate `values`, which span 360° with a power-of-two length, at `azimuth` in radians."""
    x, last = azimuth * (len(values) / math.tau), len(values) - 1
    left = values[int(x) & last]
    return left + (values[int(x) + 1 & last] - left) * (x - int(x))
