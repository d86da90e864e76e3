"""The degradations of an analog video link."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from tracker.simulator.effects.sensor import build_colour_matrix
from tracker.simulator.noise import add_noise
from tracker.simulator.sampling import choose_uniform, sample_log_uniform


@dataclass(frozen=True)
class AnalogChannel:
    """Lengths are in pixels at an image width of 640, and amplitudes in grey levels."""

    blur_width: float
    ghost_alpha: float  # weight of the multipath echo
    ghost_delay: float
    jitter: float
    saturation: float
    gain: float
    black_level: float
    noise_sigma: float
    noise_streak_length: float
    interference: tuple[float, float, float]  # amplitude in blue, green and red
    interference_period: float
    interference_angle: float
    mean_band_count: float  # noise bands per frame

    @classmethod
    def from_strength(cls, strength: float = 1.0) -> Self:
        """All degradations at once. `strength` 1 is a poor link; at 3 the image is barely recognisable."""
        return cls(
            blur_width=3 * strength,
            ghost_alpha=0.12 * strength,
            ghost_delay=14.0,
            jitter=0.8 * strength,
            saturation=1 - 0.3 * strength,
            gain=1 - 0.08 * strength,
            black_level=8 * strength,
            noise_sigma=14 * strength,
            noise_streak_length=2.0,
            interference=(14 * strength, -6 * strength, 10 * strength),
            interference_period=45.0,
            interference_angle=0.3,
            mean_band_count=1.2 * strength,
        )

    @classmethod
    def random(cls, rng: Generator) -> Self:
        def keep_randomly(probability: float, value: float) -> float:
            return value if rng.random() < probability else 0.0

        hue = rng.normal(0, 0.7, 3) + rng.normal(0, 0.6)
        blue, green, red = (keep_randomly(0.85, rng.uniform(4, 32)) * hue / np.abs(hue).max()).tolist()
        return cls(
            blur_width=keep_randomly(0.85, rng.uniform(2, 10)),
            ghost_alpha=keep_randomly(0.6, rng.uniform(0.05, 0.35)),
            ghost_delay=rng.uniform(4, 35),
            jitter=keep_randomly(0.6, sample_log_uniform(rng, 0.5, 4)),
            saturation=keep_randomly(0.88, rng.uniform(0.25, 1.15)),
            gain=rng.uniform(0.6, 1.25),
            black_level=rng.uniform(-15, 30),
            noise_sigma=sample_log_uniform(rng, 6, 40),
            noise_streak_length=sample_log_uniform(rng, 1, 4),
            interference=(blue, green, red),
            interference_period=sample_log_uniform(rng, 8, 220),
            interference_angle=rng.normal(0, 0.5) if rng.random() < 0.6 else rng.uniform(0, math.pi),
            mean_band_count=choose_uniform(rng, (0, 1, 2, 2, 3)),
        )

    def transmit(self, image: np.ndarray, rng: Generator) -> np.ndarray:
        scale = image.shape[1] / 640
        image = cv2.transform(
            image, np.column_stack([self.gain * build_colour_matrix(self.saturation), [self.black_level] * 3])
        )
        if self.blur_width * scale >= 1.5:
            image = cv2.blur(image, (2 * round(self.blur_width * scale / 2) + 1, 1))
        if self.ghost_alpha:
            echo = cv2.copyMakeBorder(image, 0, 0, round(self.ghost_delay * scale), 0, cv2.BORDER_WRAP)
            image = cv2.addWeighted(image, 1 - self.ghost_alpha, echo[:, : image.shape[1]], self.ghost_alpha, 0)
        if self.jitter:
            image = _shift_rows(image, np.round(rng.normal(0, self.jitter * scale, len(image))).astype(int))
        for _ in range(rng.poisson(self.mean_band_count)):
            _draw_band(image, rng, scale)
        if any(self.interference):
            image = cv2.addWeighted(image, 1, self._generate_interference(image, rng, scale), 1, -128)
        return add_noise(image, rng, self.noise_sigma * math.sqrt(min(scale, 1)), self.noise_streak_length * scale)

    def _generate_interference(self, image: np.ndarray, rng: Generator, scale: float) -> np.ndarray:
        """sin(a + b) = sin a cos b + cos a sin b, so the pattern is a product of two thin matrices."""
        wavenumber = math.tau / (self.interference_period * scale)
        rows = np.arange(image.shape[0]) * wavenumber * math.cos(self.interference_angle) + rng.uniform(0, math.tau)
        columns = np.arange(image.shape[1])[:, None] * wavenumber * math.sin(self.interference_angle)
        row_factors = np.column_stack([np.sin(rows), np.cos(rows)]).astype(np.float32)
        column_factors = np.stack([np.cos(columns) * self.interference, np.sin(columns) * self.interference]).astype(
            np.float32
        )
        return cv2.convertScaleAbs(row_factors @ column_factors.reshape(2, -1), beta=128).reshape(image.shape)


def add_link_noise(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Return the BGR `image` after transmission over a random channel."""
    return AnalogChannel.random(rng).transmit(image, rng)


def _shift_rows(image: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    margin = int(np.abs(shifts).max())
    padded = cv2.copyMakeBorder(image, 0, 0, margin, margin, cv2.BORDER_REPLICATE).reshape(len(image), -1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 3 * image.shape[1], axis=1)
    return windows[np.arange(len(image)), 3 * (margin + shifts)].reshape(image.shape)


def _draw_band(image: np.ndarray, rng: Generator, scale: float) -> None:
    top = int(rng.integers(len(image)))
    band = image[top : top + math.ceil(scale * (rng.uniform(3, 40) if rng.random() < 0.93 else rng.uniform(40, 150)))]
    faded = cv2.convertScaleAbs(
        band, alpha=(signal_gain := rng.uniform(0, 0.6)), beta=(1 - signal_gain) * rng.uniform(60, 190)
    )
    band[:] = add_noise(faded, rng, rng.uniform(25, 70), rng.uniform(2, 12) * scale)
