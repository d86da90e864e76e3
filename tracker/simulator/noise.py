"""Fractal textures and sensor noise."""

import functools
import math

import cv2
import numpy as np
from numpy.random import Generator

from tracker.simulator.sampling import choose_uniform


def generate_fractal_noise(rng: Generator, shape: tuple[int, int], cycles: float, roughness: float = 1.0) -> np.ndarray:
    """Tileable noise of unit variance with a base frequency of `cycles`. `roughness` weights the high frequencies."""
    rows, columns = np.fft.fftfreq(shape[0], 1 / shape[0]), np.fft.rfftfreq(shape[1], 1 / shape[1])
    frequency_squared = (rows[:, None] ** 2 + columns**2 + cycles**2).astype(np.float32)
    spectrum = rng.standard_normal((*frequency_squared.shape, 2), dtype=np.float32).view(np.complex64)[..., 0]
    spectrum *= frequency_squared ** np.float32(roughness / 2 - 1.25)
    spectrum[0, 0] = 0
    noise = np.fft.irfft2(spectrum, shape).astype(np.float32)
    return noise / noise.std()


@functools.cache
def _get_cached_fractal(side: int, cycles: float, roughness: float) -> np.ndarray:
    return generate_fractal_noise(np.random.default_rng([side, round(100 * cycles)]), (side, side), cycles, roughness)


def sample_noise_tile(rng: Generator, side: int, cycles: float, roughness: float = 1.0) -> np.ndarray:
    """A fast square of fractal noise: one cached tile per parameter set, randomly shifted, rotated and negated."""
    cached = np.rot90(_get_cached_fractal(side, cycles, roughness), int(rng.integers(4)))
    return np.roll(cached, tuple(rng.integers(side, size=2)), (0, 1)) * choose_uniform(rng, (-1.0, 1.0))


@functools.lru_cache(maxsize=4)
def _get_cached_noise(height: int, width: int) -> np.ndarray:
    white = np.random.default_rng(0).standard_normal((2 * height, 2 * width, 4), dtype=np.float32)
    return cv2.convertScaleAbs(np.maximum(128 + 32 * (0.9 * white[..., :1] + 0.45 * white[..., 1:]), 0))


def add_noise(image: np.ndarray, rng: Generator, sigma: float, streak_length: float = 1.0) -> np.ndarray:
    """Add Gaussian noise of `sigma` grey levels, mostly in luma, stretched horizontally to `streak_length` pixels."""
    height, width = image.shape[:2]
    cached = _get_cached_noise(*(-(-side // 256) * 256 for side in (height, width)))
    y, x = int(rng.integers(len(cached) - height)), int(rng.integers(cached.shape[1] - width))
    noise = cached[y : y + height, x : x + math.ceil(width / max(streak_length, 1))]
    if streak_length > 1:
        noise = cv2.resize(noise, (width, height))
    return cv2.addWeighted(image, 1, noise, sigma / 32, -4 * sigma)
