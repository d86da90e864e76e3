"""Stills composed in the image plane, without a world."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from tracker.camera import Lens
from tracker.simulator.effects.sensor import build_colour_matrix
from tracker.simulator.noise import add_noise, sample_noise_tile
from tracker.simulator.sampling import choose_uniform, sample_log_uniform
from tracker.simulator.scenery.land import split_plots
from tracker.simulator.scenery.library import Photo
from tracker.simulator.world.texels import to_channels

# BGR: white, yellow, cyan, green, magenta, red, blue, black
BAR_COLOURS = np.array([(1, 1, 1), (0, 1, 1), (1, 1, 0), (0, 1, 0), (1, 0, 1), (0, 0, 1), (1, 0, 0), (0, 0, 0)])
BINARY_BAR_COLOURS = np.arange(1, 9)[:, None] >> np.arange(3)[::-1] & 1  # red, green, yellow, blue and so on
# BGR: sand, concrete, stubble, pasture, a turbid river, shallow and deep water
PALE_GROUND_COLOURS = [
    (160, 172, 190),
    (165, 168, 168),
    (135, 175, 185),
    (125, 165, 150),
    (145, 155, 140),
    (150, 145, 105),
    (135, 110, 85),
]


def crop_photo(
    photo: Photo, lens: Lens, rng: Generator, min_zoom: float = 0.6, stretch: float = 1.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A randomly rotated crop inside `photo`, which is first widened by the factor `stretch`.

    Returns its image, its labels, and gravity in optical axes.
    """
    angle, zoom = rng.uniform(0, math.tau), rng.uniform(min_zoom, 1)
    if rng.random() < 0.4:  # only a nearly level crop can be as wide as the photo
        angle, zoom = rng.normal(0, 0.08) + choose_uniform(rng, (0, math.pi)), rng.uniform(0.85, 1)
    transform = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    transform[:, 0] *= choose_uniform(rng, (-1, 1))
    transform[0] /= stretch
    half_crop, half_photo = (np.array(lens.size) - 1) / 2, (np.array(photo.texels.shape[::-1]) - 1) / 2
    transform *= ((half_photo - 1) / (np.abs(transform) @ half_crop)).min() * zoom
    half_extent = np.abs(transform) @ half_crop
    x = rng.uniform(half_extent[0], 2 * half_photo[0] - half_extent[0])
    y = photo.slope * x + photo.offset + half_extent[1] * rng.uniform(-0.8, 0.8)
    y = np.clip(y, half_extent[1], 2 * half_photo[1] - half_extent[1])
    to_photo = np.column_stack([transform, np.array([x, y]) - transform @ half_crop])
    crop = cv2.warpAffine(to_channels(photo.texels), to_photo, lens.size, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
    a, b, c = np.array([-photo.slope, 1]) @ to_photo - (0, 0, photo.offset)  # a·x + b·y + c > 0 on the ground
    down = np.array([a * lens.fx, b * lens.fy, a * lens.cx + b * lens.cy + c])
    return cv2.cvtColor(crop, cv2.COLOR_BGRA2BGR), cv2.extractChannel(crop, 3), down / np.linalg.norm(down)


def join_photos(first: np.ndarray, second: np.ndarray, rng: Generator) -> np.ndarray:
    """Join two images along a random, nearly straight line, often with a strip on it: a hedge, a road or surf."""
    size, angle = first.shape[1::-1], rng.uniform(0, math.tau)
    x, y = np.linspace(-0.5, 0.5, 128, dtype=np.float32) + rng.uniform(-0.4, 0.4, (2, 1)).astype(np.float32)
    distance = np.add.outer(y * math.sin(angle), x * math.cos(angle))  # in image sides
    distance += sample_log_uniform(rng, 0.001, 0.015) * sample_noise_tile(rng, 128, 3, 0.7)
    layers = [(second, distance)]
    if rng.random() < 0.5:
        strip = cv2.convertScaleAbs(first[::-1], alpha=rng.uniform(0.3, 1), beta=choose_uniform(rng, (0, 0, 60, 130)))
        outline = 1 + rng.uniform(0, 0.5) * sample_noise_tile(rng, 128, 12, 0.9)
        layers.append((strip, sample_log_uniform(rng, 0.004, 0.04) * outline - np.abs(distance)))
    for layer, inside in layers:
        alpha = np.clip(cv2.resize(inside, size) * (size[0] / sample_log_uniform(rng, 1, 4)) + 0.5, 0, 1)
        first = cv2.blendLinear(layer, first, alpha, 1 - alpha)
    return first


def fade_ground(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `image` as pale, smooth ground, which resembles a sky."""
    matrix = sample_log_uniform(rng, 0.2, 1) * build_colour_matrix(rng.uniform(0.2, 1))
    colour = choose_uniform(rng, PALE_GROUND_COLOURS) * rng.normal(1, 0.03, 3) * rng.uniform(0.7, 1.2)
    return cv2.transform(image, np.column_stack([matrix, colour - matrix @ cv2.mean(image)[:3]]))


def recolour_image(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Change the hue, saturation and contrast more than any camera does, so that a few photos stand for many."""
    colours = build_colour_matrix(rng.uniform(0.3, 1.5), rng.normal(0, 0.6)) * rng.normal(1, 0.1, (3, 1))
    gain = rng.uniform(0.7, 1.5)
    return cv2.transform(image, np.column_stack([gain * colours, [(1 - gain) * 70] * 3]))


def generate_panels(size: tuple[int, int], rng: Generator) -> np.ndarray:
    """Walls, a bench, doors and boxes: flat, softly lit patches with long straight edges."""
    side = 256
    wall = np.empty((side, side, 3), np.uint8)
    boxes = list(split_plots(rng, (0, 0, side, side), sample_log_uniform(rng, 25, 110)))
    for x, y in rng.integers(side, size=(choose_uniform(rng, (0, 4, 12, 30)), 2)).tolist():
        boxes.append((x, y, x + int(sample_log_uniform(rng, 2, 90)), y + int(sample_log_uniform(rng, 2, 90))))
    for x0, y0, x1, y1 in boxes:
        hue = choose_uniform(rng, [(1, 1, 1), (0.9, 0.97, 1), (0.55, 0.75, 1), (1, 0.93, 0.85)]) * rng.normal(
            1, 0.05, 3
        )
        cv2.rectangle(wall, (x0, y0), (x1, y1), (hue * rng.uniform(30, 250)).tolist(), -1)
    angle, scale = rng.uniform(0, math.tau), rng.uniform(0.5, 1) * side / size[0]
    cos, sin, (tilt_x, tilt_y) = scale * math.cos(angle), scale * math.sin(angle), rng.uniform(-0.25, 0.6, 2) / size
    to_wall = np.array([[cos, -sin, 0], [sin, cos, 0], [tilt_x, tilt_y, 1]])
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    image = cv2.warpPerspective(wall, to_wall, size, flags=flags, borderMode=cv2.BORDER_WRAP)
    brightness = cv2.resize(rng.integers(150, 255, (3, 4, 1), np.uint8).repeat(3, axis=2), size)
    return cv2.multiply(image, brightness, scale=1 / 220)


def draw_flat_scene(lens: Lens, down: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """A test card with its labels: blue over green or brown, or light grey over dark. The lens must be a pinhole."""
    ray_x, ray_y = (np.arange(lens.width) - lens.cx) / lens.fx, (np.arange(lens.height) - lens.cy) / lens.fy
    signed_distance = (np.add.outer(ray_y * down[1], ray_x * down[0]) + down[2])[..., None].astype(np.float32)
    sky, ground = _sample_card_colours(rng)
    sky = sky * (
        1
        + choose_uniform(rng, (0, 0, 0.3, 0.6))
        * np.maximum(signed_distance, -0.8)
        * rng.uniform((0, 0.5, 1), (0.5, 1, 1.2))
    )
    ground_image = np.full((lens.height, lens.width, 3), ground, np.uint8)
    if rng.random() < 0.4:
        ground_image = add_noise(ground_image, rng, sample_log_uniform(rng, 2, 25), sample_log_uniform(rng, 1, 6))
    image = np.where(signed_distance > 0, ground_image, np.clip(sky, 0, 255).astype(np.uint8))
    image = add_noise(image, rng, sample_log_uniform(rng, 1, 8)) if rng.random() < 0.4 else image
    return image, (signed_distance[..., 0] <= 0).astype(np.uint8) * 255


def _sample_card_colours(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    brightness = min(rng.uniform(160, 275), 255)
    if rng.random() < 0.45:
        return np.full(3, brightness), np.full(3, brightness * max(rng.uniform(-0.1, 0.65), 0))
    whiteness = max(rng.uniform(-0.15, 1), 0) ** 0.5 * 0.85
    green, brown = ((-0.2, 0.8, -0.2), (0.6, 1, 0.8)), ((-0.1, 0.5, 0.8), (0.6, 0.8, 1))
    hue = np.maximum(rng.uniform(*choose_uniform(rng, (green, brown))), 0)
    sky = brightness * np.array([1, whiteness + (1 - whiteness) * max(rng.uniform(-0.1, 0.7), 0), whiteness])
    return sky, hue * sample_log_uniform(rng, 50, 255)


def generate_test_card(size: tuple[int, int], rng: Generator) -> np.ndarray:
    """A video test signal: rows of colour bars, grey steps and ramps, at times with shapes drawn over them."""
    width, height = size
    card = np.empty((height, width, 3), np.uint8)
    tops = [0, *np.sort(rng.integers(height // 4, height, choose_uniform(rng, (0, 0, 1, 2, 3))))]
    for top in tops:
        bars = choose_uniform(rng, (BAR_COLOURS, BINARY_BAR_COLOURS, rng.permutation(BAR_COLOURS)))[
            : rng.integers(6, 9)
        ]
        colours = bars * choose_uniform(rng, (180, 191, 255))
        if is_ramp := len(tops) > 1 and rng.random() < 0.45:
            hue = BAR_COLOURS[0 if rng.random() < 0.5 else rng.integers(7)]
            colours = np.linspace(0, 255, rng.integers(5, 12))[:, None] * hue
        interpolation = cv2.INTER_LINEAR if rng.random() < 0.15 + 0.4 * is_ramp else cv2.INTER_NEAREST
        card[top:] = cv2.resize(colours[None].astype(np.uint8), (width, 1), interpolation=interpolation)
    for _ in range(choose_uniform(rng, (0, 1, 3, 8))):
        start, end = (rng.uniform(-0.2, 1.2, (2, 2)) * size).astype(int).tolist()
        colour = (255 * choose_uniform(rng, list(BAR_COLOURS)) * rng.uniform(0.5, 1.5)).tolist()
        cv2.line(card, start, end if rng.random() < 0.6 else start, colour, int(sample_log_uniform(rng, 1, width / 6)))
    return cv2.resize(cv2.transpose(card), size) if rng.random() < 0.2 else card


def generate_static(size: tuple[int, int], rng: Generator) -> np.ndarray:
    blank = np.full((size[1], size[0], 3), int(rng.integers(20, 200)), np.uint8)
    return add_noise(blank, rng, sample_log_uniform(rng, 10, 80), sample_log_uniform(rng, 1, 8) * size[0] / 640)
