"""Occluders: parts of the airframe, and on-screen text.

Each function returns a new image and new labels, with the occluded pixels UNKNOWN. Equal seeds draw the same overlay,
so it is static through a flight.
"""

import math

import cv2
import numpy as np
from numpy.random import Generator

from tracker.simulator.sampling import choose_uniform, sample_log_uniform
from tracker.simulator.world.texels import UNKNOWN

AIRFRAME_COLOURS = [
    (235, 235, 235),
    (200, 200, 205),
    (30, 30, 30),
    (70, 68, 66),
    (40, 40, 200),
    (30, 200, 240),
    (190, 110, 40),
]
OSD_FORMATS = [
    "{:.1f}V",
    "ALT {:.0f}m",
    "{:.0f} km/h",
    "RSSI {:.0f}",
    "{:.1f}A",
    "SAT {:.0f}",
    "02:{:02.0f}",
    "{:.0f}mAh",
]
ELLIPSE_ANGLES = np.linspace(0, math.tau, 40, endpoint=False)


def add_airframe(image: np.ndarray, sky: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """A nose, a wing or propellers."""
    outlines, opacity = choose_uniform(
        rng, (_generate_nose, _generate_nose, _generate_wing, _generate_propeller, _generate_rotor_tips)
    )(rng)
    if rng.random() < 0.25:  # the camera may be mounted any way up
        axes, flip = choose_uniform(rng, ([0, 1], [1, 0])), rng.random() < 0.5
        outlines = [(1 - outline if flip else outline)[:, axes] for outline in outlines]
    size = image.shape[1::-1]
    coverage: np.ndarray = np.zeros(sky.shape, np.uint8)
    for outline in outlines:
        cv2.fillPoly(coverage, [(16 * outline * size).astype(np.int32)], (255,), cv2.LINE_AA, 4)
    blur = 1 + 2 * round(size[0] * rng.uniform(0, 0.004 if opacity == 1 else 0.015))
    coverage = cv2.blur(coverage, (blur, blur))
    shading = rng.uniform(0.55, 1.05, (3, 3, 1)) * min(1, 0.3 + cv2.mean(image)[1] / 150)
    colour = cv2.resize(
        np.clip(
            shading * choose_uniform(rng, AIRFRAME_COLOURS if opacity == 1 else AIRFRAME_COLOURS[2:5]), 0, 255
        ).astype("u1"),
        size,
    )
    alpha = coverage * np.float32(opacity / 255)
    return cv2.blendLinear(image, colour, 1 - alpha, alpha), np.where(coverage > 32, UNKNOWN, sky)


def _generate_nose(rng: Generator) -> tuple[list[np.ndarray], float]:
    centre, radii = (rng.normal(0.5, 0.04), 1.1), (rng.uniform(0.1, 0.45), rng.uniform(0.2, 0.45))
    across = np.cos(ELLIPSE_ANGLES) * (1 + rng.uniform(0, 0.5) * np.sin(ELLIPSE_ANGLES))
    return [np.column_stack([across, np.sin(ELLIPSE_ANGLES)]) * radii + centre], 1.0


def _generate_wing(rng: Generator) -> tuple[list[np.ndarray], float]:
    root, length, chord = rng.uniform(0.1, 1), rng.uniform(0.2, 0.65), rng.uniform(0.06, 0.3)
    tip = root + rng.normal(0, 0.15)
    wing = np.array([(-0.05, root), (length, tip), (length + 0.02, tip + 0.3 * chord), (-0.05, root + chord)])
    mirrored = wing * (-1, 1) + (1, 0)
    return ([wing, mirrored] if length < 0.33 else [choose_uniform(rng, (wing, mirrored))]), 1.0


def _generate_propeller(rng: Generator) -> tuple[list[np.ndarray], float]:
    """A rolling shutter cuts a propeller into curved bars."""
    x, count = np.linspace(-0.05, 1.05, 20), int(rng.integers(1, 6))
    middle = rng.normal(0, 0.25) * (x - 0.5) + rng.normal(0, 0.4) * (x - 0.5) ** 2
    half_width = sample_log_uniform(rng, 0.008, 0.05) * np.sin(np.linspace(0.1, 3, 20))
    bar = np.column_stack([np.r_[x, x[::-1]], np.r_[middle - half_width, (middle + half_width)[::-1]]])
    first, gap = rng.uniform(0.1, 0.6), rng.uniform(0.1, 0.25)
    return [bar + (0, first + gap * blade) for blade in range(count)], rng.uniform(0.2, 0.75)


def _generate_rotor_tips(rng: Generator) -> tuple[list[np.ndarray], float]:
    disc = np.column_stack([np.cos(ELLIPSE_ANGLES), np.sin(ELLIPSE_ANGLES)]) * (
        rng.uniform(0.15, 0.35),
        rng.uniform(0.04, 0.2),
    )
    y = rng.uniform(0.1, 1)
    return [disc + (0, y), disc + (1, y)], rng.uniform(0.3, 0.9)


def add_backdrop(image: np.ndarray, sky: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """A translucent strip at the top or the bottom, as behind a caption."""
    row_count = round(len(sky) * rng.uniform(0.05, 0.22))
    strip, image, sky = choose_uniform(rng, (slice(row_count), slice(-row_count, None))), image.copy(), sky.copy()
    opacity = rng.uniform(0.3, 0.8)
    image[strip] = cv2.convertScaleAbs(
        image[strip], alpha=1 - opacity, beta=opacity * choose_uniform(rng, (0, 0, 0, 60, 255))
    )
    sky[strip] = UNKNOWN
    return image, sky


def add_text(image: np.ndarray, sky: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Telemetry near the borders, at times with a cross-hair and an artificial horizon unrelated to the attitude."""
    height, width = sky.shape
    glyph_mask, scale = np.zeros_like(sky), width / 640
    size, thickness = rng.uniform(0.5, 0.9) * scale, max(1, round(1.6 * scale))
    for _ in range(rng.integers(3, 13)):
        x, y = rng.uniform(0, 0.85), choose_uniform(rng, (0.07, 0.14, 0.88, 0.96))
        if rng.random() < 0.25:
            x, y = choose_uniform(rng, (0.02, 0.84)), rng.uniform(0.2, 0.8)
        text = choose_uniform(rng, OSD_FORMATS).format(rng.uniform(0, 60))
        cv2.putText(glyph_mask, text, (int(x * width), int(y * height)), 0, size, (255,), thickness, cv2.LINE_AA)
    if rng.random() < 0.5:
        cv2.drawMarker(glyph_mask, (width // 2, height // 2), (255,), cv2.MARKER_CROSS, round(24 * scale), thickness)
    if rng.random() < 0.4:
        along = np.linspace(-0.22, 0.22, 18)
        points = np.column_stack([0.5 + along, rng.normal(0.5, 0.1) + rng.normal(0, 0.4) * along]) * (width, height)
        cv2.polylines(
            glyph_mask, list(points.astype(np.int32).reshape(-1, 2, 2)), False, (255,), thickness, cv2.LINE_AA
        )
    outline = cv2.dilate(glyph_mask, np.ones((2 * thickness + 1,) * 2, np.uint8))
    darkened = cv2.subtract(image, cv2.cvtColor(outline, cv2.COLOR_GRAY2BGR))
    return cv2.add(darkened, cv2.cvtColor(glyph_mask, cv2.COLOR_GRAY2BGR)), np.where(outline > 32, UNKNOWN, sky)
