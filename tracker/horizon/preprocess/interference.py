"""Removal of the periodic interference that a narrow-band transmitter adds to analog video.

It is one sinusoid, hence an isolated peak in the spectrum. An edge gives a ridge instead.
"""

import math

import cv2
import numpy as np

from mlda_engine.runtime.jit import f32, inline, kernel
from tracker.horizon.preprocess.planes import LUMA, WEIGHT
from tracker.horizon.projection import SIDE

MAX_GRADIENT = 12.0  # grey levels per pixel; clipping keeps the interference and little of the horizon
MIN_CYCLE_COUNT = 4  # across the frame; slower waves are scenery
MIN_PROMINENCE = 5.0  # power of the peak over that of anything on a ring around it
RING_RADIUS = 3  # bins


def remove_interference(planes: np.ndarray, spectrum: np.ndarray, interference: np.ndarray) -> bool:
    """Subtract the sinusoid from `planes`, or return False. `spectrum` is a (SIDE, SIDE, 2) float32 scratch buffer.

    `interference` (4, 2) receives each colour plane's cosine and sine amplitudes, then radians per pixel in x and y.
    """
    _compute_complex_gradient(planes, spectrum)
    cv2.dft(spectrum, spectrum)
    return _subtract_peak(spectrum, planes, interference)


@kernel
def _compute_complex_gradient(planes: np.ndarray, gradient: np.ndarray) -> None:
    """Fill `gradient` with d/dx + i d/dy of the luma, which whitens the spectrum of natural scenes."""
    luma, weights, pairs = planes[LUMA].reshape(-1), planes[WEIGHT].reshape(-1), gradient.reshape(-1)
    for i in range(SIDE * SIDE):
        weight = weights[i] * weights[i + 1] * weights[i + SIDE]
        pairs[2 * i] = weight * min(max(luma[i + 1] - luma[i], f32(-MAX_GRADIENT)), f32(MAX_GRADIENT))
        pairs[2 * i + 1] = weight * min(max(luma[i + SIDE] - luma[i], f32(-MAX_GRADIENT)), f32(MAX_GRADIENT))


@kernel
def _subtract_peak(spectrum: np.ndarray, planes: np.ndarray, interference: np.ndarray) -> bool:
    interference.fill(0)
    ky, kx = _find_peak(spectrum)
    ring_power = 0.0
    for i in range(-RING_RADIUS, RING_RADIUS + 1):
        for dy, dx in ((i, -RING_RADIUS), (i, RING_RADIUS), (-RING_RADIUS, i), (RING_RADIUS, i)):
            ring_power = max(ring_power, _get_power(spectrum, ky + dy, kx + dx))
    if not _get_power(spectrum, ky, kx) > MIN_PROMINENCE * ring_power + SIDE * SIDE:
        return False
    peak = _get_bin(spectrum, ky, kx)
    cycles_y = ky + _interpolate_frequency(_get_bin(spectrum, ky - 1, kx), peak, _get_bin(spectrum, ky + 1, kx))
    cycles_x = kx + _interpolate_frequency(_get_bin(spectrum, ky, kx - 1), peak, _get_bin(spectrum, ky, kx + 1))
    waves = np.empty((4, SIDE), np.float32)
    for i in range(SIDE):
        phase = 2 * math.pi * i / SIDE
        waves[0, i], waves[1, i] = math.cos(phase * cycles_x), math.sin(phase * cycles_x)
        waves[2, i], waves[3, i] = math.cos(phase * cycles_y), math.sin(phase * cycles_y)
    for plane in range(3):
        interference[plane, 0], interference[plane, 1] = _subtract_wave(planes[plane], planes[WEIGHT], waves)
    interference[3, 0], interference[3, 1] = math.tau * (cycles_x / SIDE - (kx > SIDE // 2)), math.tau * cycles_y / SIDE
    return True


@inline
def _find_peak(spectrum: np.ndarray) -> tuple[int, int]:
    """A real wave shows equally at k and -k, so half the spectrum is enough."""
    best, max_power = (0, 0), 0.0
    for ky in range(SIDE // 2):
        for kx in range(SIDE):
            power = spectrum[ky, kx, 0] * spectrum[ky, kx, 0] + spectrum[ky, kx, 1] * spectrum[ky, kx, 1]
            if power > max_power and max(ky, min(kx, SIDE - kx)) >= MIN_CYCLE_COUNT:
                best, max_power = (ky, kx), power
    return best


@inline
def _get_bin(spectrum: np.ndarray, ky: int, kx: int) -> complex:
    return complex(spectrum[ky % SIDE, kx % SIDE, 0], spectrum[ky % SIDE, kx % SIDE, 1])


@inline
def _get_power(spectrum: np.ndarray, ky: int, kx: int) -> float:
    value = _get_bin(spectrum, ky, kx)
    return value.real * value.real + value.imag * value.imag


@inline
def _interpolate_frequency(before: complex, peak: complex, after: complex) -> float:
    """Jacobsen's estimate of a tone's distance from the peak bin."""
    numerator, denominator = before - after, 2 * peak - before - after
    return min(max((numerator * denominator.conjugate()).real / (abs(denominator) ** 2 + 1e-9), -0.6), 0.6)


@inline
def _subtract_wave(plane: np.ndarray, weights: np.ndarray, waves: np.ndarray) -> tuple[float, float]:
    total = count = f32(0)
    for y in range(SIDE):
        for x in range(SIDE):
            total, count = total + weights[y, x] * plane[y, x], count + weights[y, x]
    mean, even, odd = total / (count + f32(1)), f32(0), f32(0)
    for y in range(SIDE):
        with_cos = with_sin = f32(0)
        for x in range(SIDE):
            value = weights[y, x] * (plane[y, x] - mean)
            with_cos, with_sin = with_cos + value * waves[0, x], with_sin + value * waves[1, x]
        even += with_cos * waves[2, y] - with_sin * waves[3, y]
        odd += with_sin * waves[2, y] + with_cos * waves[3, y]
    even, odd = even * f32(2) / (count + f32(1)), odd * f32(2) / (count + f32(1))
    for y in range(SIDE):
        with_cos, with_sin = even * waves[2, y] + odd * waves[3, y], odd * waves[2, y] - even * waves[3, y]
        for x in range(SIDE):
            plane[y, x] -= with_cos * waves[0, x] + with_sin * waves[1, x]
    return even, odd
