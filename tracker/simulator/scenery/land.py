"""Procedural land seen from above, as seamless square tiles.

The channels are blue, green, red and the height of trees and buildings in decimetres.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.random import Generator

from tracker.simulator.noise import sample_noise_tile
from tracker.simulator.sampling import choose_uniform, sample_log_uniform
from tracker.simulator.world.texels import to_bytes

type Box = tuple[int, int, int, int]

SUMMER = [(58, 128, 92), (48, 108, 70), (72, 148, 118), (96, 170, 188), (116, 178, 198), (76, 106, 132), (62, 136, 84)]
DRY = [(105, 150, 175), (85, 120, 150), (120, 165, 185), (70, 115, 115), (60, 85, 115), (75, 130, 140)]
SNOW = [(245, 238, 235), (235, 225, 218), (250, 248, 246), (222, 208, 200)]
SAND = [(135, 180, 215), (105, 145, 195), (165, 195, 215), (95, 120, 165), (150, 160, 170), (195, 210, 220)]
ROOFS = [(150, 150, 152, 50), (75, 98, 170, 45), (205, 205, 208, 100), (88, 86, 86, 160), (130, 150, 175, 60)]
WOODS = (42, 80, 56, 105)
WATERS = [(165, 128, 92, 0), (200, 178, 155, 0), (95, 80, 52, 0)]
ROAD = (158, 168, 174, 0)


def split_plots(rng: Generator, box: Box, min_size: float) -> Iterator[Box]:
    """Split a box into plots of unequal size."""
    x0, y0, x1, y1 = box
    if max(x1 - x0, y1 - y0) < min_size * rng.uniform(1.3, 3.5):
        yield box
    elif (x1 - x0) * rng.uniform(0.6, 1.6) > y1 - y0:
        cut = round(x0 + (x1 - x0) * rng.uniform(0.3, 0.7))
        yield from split_plots(rng, (x0, y0, cut, y1), min_size)
        yield from split_plots(rng, (cut, y0, x1, y1), min_size)
    else:
        cut = round(y0 + (y1 - y0) * rng.uniform(0.3, 0.7))
        yield from split_plots(rng, (x0, y0, x1, cut), min_size)
        yield from split_plots(rng, (x0, cut, x1, y1), min_size)


def _fill_tile(side: int, colour: tuple) -> np.ndarray:
    image = np.zeros((side, side, 4), np.uint8)
    return cv2.rectangle(image, (0, 0), (side, side), colour, -1)


def _draw_plots(rng: Generator, side: int, count: float, palette: list, borders: list) -> np.ndarray:
    image = _fill_tile(side, ROAD)
    for x0, y0, x1, y1 in split_plots(rng, (0, 0, side, side), side / count):
        colour = np.array(choose_uniform(rng, palette)) * rng.uniform(0.85, 1.1)
        cv2.rectangle(image, (x0, y0), (x1, y1), colour.tolist(), -1)
        if len(colour) == 3 and side >= 1024:  # a field, large enough to show its furrows
            plot = image[y0:y1, x0:x1]
            (plot if rng.random() < 0.5 else plot.swapaxes(0, 1))[:: rng.integers(4, 9), :, :3] = 0.92 * colour
        if border := choose_uniform(rng, borders):
            cv2.rectangle(image, (x0, y0), (x1, y1), border, 1 + side // 2048)
    return image


def _warp_tile(image: np.ndarray, rng: Generator, amount: float) -> np.ndarray:
    side = len(image)
    steps = np.arange(side, dtype=np.float32)
    x, y = (start + side * amount * sample_noise_tile(rng, side, 1, -1.5) for start in (steps, steps[:, None]))
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def _apply_shading(image: np.ndarray, light: np.ndarray) -> np.ndarray:
    return cv2.multiply(image, cv2.merge([light] * 4), dtype=cv2.CV_8U)


def _composite(image: np.ndarray, mask: np.ndarray, overlay: np.ndarray) -> np.ndarray:
    return cv2.copyTo(overlay, mask.view(np.uint8), image)


def _sample_crown_noise(rng: Generator, side: int) -> np.ndarray:
    """Noise whose blobs are the size of a tree."""
    return sample_noise_tile(rng, side, side / 8, -0.5)


def _draw_canopy(rng: Generator, side: int, colour: tuple = WOODS) -> np.ndarray:
    light = 1 + rng.uniform(0.15, 0.3) * _sample_crown_noise(rng, side) + 0.1 * sample_noise_tile(rng, side, 20, 1)
    return _apply_shading(_fill_tile(side, colour), light)


def _add_shadows(image: np.ndarray) -> np.ndarray:
    height = image[..., 3].astype(np.float32)
    shadow_length = 1 + len(image) // 1024
    toward_sun = np.maximum(np.roll(height, (1, 1), (0, 1)), np.roll(height, (shadow_length, shadow_length), (0, 1)))
    shaded = _apply_shading(image, 1 - np.clip((toward_sun - height) / 200, 0, 0.4))
    shaded[..., 3] = image[..., 3]
    return shaded


def _draw_countryside(rng: Generator, side: int, palette: list, forest_fraction: float) -> np.ndarray:
    count = sample_log_uniform(rng, 5, 25) if side < 1024 else side / 70
    image = _draw_plots(rng, side, count, palette, [WOODS, ROAD, None, None, None])
    hedges = image[..., 3] > 0
    image = _apply_shading(image, 1 + rng.uniform(0.03, 0.1) * sample_noise_tile(rng, side, 6, 1.4))
    image[..., 3] = 255 * hedges
    image = _warp_tile(image, rng, rng.uniform(0.002, 0.012))
    crowns, hedges, image[..., 3] = _sample_crown_noise(rng, side), image[..., 3] > 60, 0
    houses = (sample_noise_tile(rng, side, 6, 0.2) > 1.9) & (crowns < -1.1)
    image = _composite(image, houses, _draw_plots(rng, side, 60, ROOFS[:2], [None]))
    woods = sample_noise_tile(rng, side, 12, 0.6) + 0.15 * crowns < 4 * (forest_fraction - 0.5)
    image = _composite(image, woods | hedges | (crowns > 3), _draw_canopy(rng, side))
    lakes = sample_noise_tile(rng, side, 3, 0.2) > rng.uniform(1.5, 3)
    return _add_shadows(_composite(image, lakes, _fill_tile(side, choose_uniform(rng, WATERS))))


def generate_fields(rng: Generator, side: int) -> np.ndarray:
    return _draw_countryside(
        rng, side, choose_uniform(rng, [SUMMER, SUMMER[:3], DRY, SUMMER + DRY]), rng.uniform(0.05, 0.35)
    )


def generate_forest(rng: Generator, side: int) -> np.ndarray:
    return _draw_countryside(rng, side, choose_uniform(rng, [SUMMER, DRY]), rng.uniform(0.55, 1.1))


def generate_snow(rng: Generator, side: int) -> np.ndarray:
    image = _apply_shading(
        _fill_tile(side, choose_uniform(rng, SNOW)), 0.95 + 0.05 * sample_noise_tile(rng, side, 5, 1)
    )
    trees = sample_noise_tile(rng, side, 6, 1) + 0.5 * _sample_crown_noise(rng, side) > rng.uniform(0.7, 3)
    return _add_shadows(_composite(image, trees, _draw_canopy(rng, side, (84, 84, 76, 130))))


def generate_city(rng: Generator, side: int) -> np.ndarray:
    count = sample_log_uniform(rng, 30, 60) * (1 + side // 700)
    image = _draw_plots(rng, side, count, [*ROOFS, (120, 122, 124, 0)], [(84, 82, 82, 0)])
    parks = sample_noise_tile(rng, side, 6, 1.4) > rng.uniform(0, 2)
    return _add_shadows(_composite(image, parks, _draw_canopy(rng, side)))


def generate_desert(rng: Generator, side: int) -> np.ndarray:
    alpha = np.clip(0.5 + 0.4 * sample_noise_tile(rng, side, 3, 1), 0, 1)
    image = cv2.blendLinear(
        _fill_tile(side, choose_uniform(rng, SAND)), _fill_tile(side, choose_uniform(rng, SAND)), alpha, 1 - alpha
    )
    image = _apply_shading(image, 1 + sample_log_uniform(rng, 0.015, 0.14) * sample_noise_tile(rng, side, 20, 1))
    return _composite(image, _sample_crown_noise(rng, side) > rng.uniform(1.5, 4.5), _fill_tile(side, (60, 82, 85, 20)))


def generate_waves(rng: Generator, side: int) -> np.ndarray:
    """The texture of `Water`: two slope channels and one of foam."""
    toward, across = (
        sample_noise_tile(rng, side, choose_uniform(rng, [3, 6, 20]), 1.4),
        sample_noise_tile(rng, side, 20, 1.4),
    )
    foam = np.maximum(sample_noise_tile(rng, side, 50, 1.2) + 0.5 * toward - rng.uniform(2, 6), 0)
    return to_bytes(np.dstack([128 + 40 * toward, 128 + 40 * across, 300 * foam]))


LAND_GENERATORS = {
    "fields": generate_fields,
    "forest": generate_forest,
    "snow": generate_snow,
    "city": generate_city,
    "desert": generate_desert,
}
