"""Camera variation: optics, exposure, colour, noise and compression."""

import functools
import math

import cv2
import numpy as np
from numpy.random import Generator

from tracker.simulator.noise import add_noise
from tracker.simulator.sampling import choose_uniform, sample_log_uniform

LUMA = np.array([0.114, 0.587, 0.299])
LEVELS = np.linspace(0, 1, 256)
HUE_ROTATION = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


def build_colour_matrix(saturation: float, hue: float = 0.0) -> np.ndarray:
    """A 3×3 BGR matrix that scales the saturation and rotates the hue by the small angle `hue`, in radians."""
    return LUMA + saturation * (np.eye(3) - LUMA + hue * HUE_ROTATION)


def apply_auto_exposure(image: np.ndarray) -> np.ndarray:
    """Scale `image` so that its mean luma approaches the range 80 to 180."""
    level = max(np.dot(cv2.mean(image[::8])[:3], LUMA), 1)
    gain = min(np.clip(level, 80, 180) / level, 4) ** 0.8
    return image if gain == 1 else cv2.convertScaleAbs(image, alpha=gain)


def vary_camera(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Apply random vignetting, colour response, blur and noise to the BGR `image`."""
    scale = image.shape[1] / 640
    if rng.random() < 0.4:
        image = cv2.multiply(image, _get_vignette(*image.shape[:2], int(rng.integers(6))), scale=1 / 240)
    image = cv2.LUT(cv2.transform(image, _sample_colour_matrix(rng)), _sample_tone_curve(rng))
    image = _apply_random_blur(image, rng, scale)
    if rng.random() < 0.6:
        image = add_noise(image, rng, sample_log_uniform(rng, 0.7, 7) * math.sqrt(scale))
    return image


def compress_randomly(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `image` after JPEG compression, more often at a high quality than at a low one."""
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.triangular(30, 88, 96))])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))


def convert_to_thermal(image: np.ndarray, sky: np.ndarray, rng: Generator) -> np.ndarray:
    """Low-contrast greyscale, with a sky near the ground's temperature at the horizon and colder with elevation."""
    grey, is_sky = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).astype(np.float32), sky == 255
    height = cv2.distanceTransform(is_sky.astype(np.uint8), cv2.DIST_L2, 3) / image.shape[1]
    ground = (grey - cv2.mean(grey, (~is_sky).astype(np.uint8))[0]) * sample_log_uniform(rng, 0.15, 0.9)
    clouds = (grey - cv2.mean(grey, is_sky.astype(np.uint8))[0]) * sample_log_uniform(rng, 0.05, 0.4)
    step = sample_log_uniform(rng, 2, 40) * choose_uniform(rng, (1, 1, 1, -0.3))
    sky_offset = step + rng.uniform(15, 80) * np.tanh(height / sample_log_uniform(rng, 0.1, 0.4))
    warmth = np.where(is_sky, clouds - sky_offset, ground) + rng.uniform(110, 170)
    return cv2.cvtColor(cv2.GaussianBlur(np.clip(warmth, 0, 255).astype(np.uint8), (3, 3), 0), cv2.COLOR_GRAY2BGR)


def _sample_colour_matrix(rng: Generator) -> np.ndarray:
    exposure = math.exp(rng.normal(0, 0.16))
    if (choice := rng.random()) < 0.08:  # dusk, or glare
        exposure = sample_log_uniform(rng, 0.08, 0.6) if choice < 0.04 else rng.uniform(1.3, 2.5)
    if rng.random() < 0.07:
        return exposure * build_colour_matrix(0)
    warmth, green = rng.normal(0, (0.05, 0.025)) * (5 if rng.random() < 0.08 else 1)  # a wrong white balance
    balance = exposure * np.exp([[-warmth], [green], [warmth]])
    return balance * build_colour_matrix(rng.uniform(0.55, 1.4), rng.normal(0, 0.13))


def _sample_tone_curve(rng: Generator) -> np.ndarray:
    tones = LEVELS ** math.exp(rng.normal(0, 0.2))
    tones += rng.uniform(-0.3, 0.6) * (tones * tones * (3 - 2 * tones) - tones)
    black, white = (rng.uniform(0, 0.25), rng.uniform(0.6, 1)) if rng.random() < 0.15 else (0, 1)
    return np.round(255 * (black + (white - black) * tones)).astype(np.uint8)


def _apply_random_blur(image: np.ndarray, rng: Generator, scale: float) -> np.ndarray:
    if (choice := rng.random()) < 0.3:
        return cv2.GaussianBlur(image, (0, 0), max(0.4, sample_log_uniform(rng, 0.7, 3) * scale))
    if choice < 0.42:  # sharpening, which puts a halo along the skyline
        amount = rng.uniform(0.3, 1.2)
        return cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), max(0.6, 1.5 * scale)), -amount, 0)
    if choice < 0.45:  # forward motion close to the ground smears the image radially
        zoom = cv2.getRotationMatrix2D((image.shape[1] / 2, image.shape[0] / 2), 0, rng.uniform(1.01, 1.03))
        return cv2.addWeighted(image, 0.5, cv2.warpAffine(image, zoom, image.shape[1::-1]), 0.5, 0)
    if choice < 0.5:  # motion blur
        radius = max(1, round(rng.uniform(2, 7) * scale))
        dx, dy = (int(step) for step in rng.integers(-radius, radius + 1, 2))
        blur_kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
        cv2.line(blur_kernel, (radius - dx, radius - dy), (radius + dx, radius + dy), (1.0,))
        return cv2.filter2D(image, -1, blur_kernel / blur_kernel.sum())
    return image


@functools.lru_cache(maxsize=24)
def _get_vignette(height: int, width: int, variant: int) -> np.ndarray:
    """A gain image in 255ths, darker in the corners. A `variant` above 2 adds colour shading, as small lenses do."""
    x, y = np.meshgrid(np.linspace(-1, 1, 32), np.linspace(-1, 1, 32))
    falloff = (0.15, 0.3, 0.5)[variant % 3] * np.array([1.1, 0.85, 1.25] if variant > 2 else [1, 1, 1])
    return cv2.resize((255 * (1 - falloff * (x * x + y * y)[..., None] / 2)).astype(np.uint8), (width, height))
