"""Large occluders with a straight edge, which imitate a horizon. They take and return what those in `overlays` do."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from tracker.simulator.noise import add_noise
from tracker.simulator.sampling import choose_uniform, sample_log_uniform
from tracker.simulator.world.texels import UNKNOWN

# BGR: a lens cap, a dark airframe, a white one, a finger that light shines through, and one lit from the front
OBSTRUCTION_COLOURS = [(10, 10, 10), (40, 40, 42), (222, 220, 218), (45, 55, 130), (120, 140, 190)]
FILL_COLOURS = [(128, 128, 128), (0, 135, 0), (0, 0, 0), (255, 0, 255)]  # what decoders put in place of lost rows
MENU_ITEMS = ["PROFILE >", "FEATURES", "OSD SETUP >", "VTX POWER 25", "RATES 1", "SAVE / EXIT", "MAX ALT 120"]


def add_obstruction(image: np.ndarray, sky: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """A finger, a lens cap or a wing close to the lens, and so out of focus."""
    angle, size = rng.uniform(0, math.tau), image.shape[1::-1]
    x, y = np.meshgrid(*[np.linspace(-0.5, 0.5, 96, dtype=np.float32)] * 2)
    across, along = x * math.cos(angle) + y * math.sin(angle), y * math.cos(angle) - x * math.sin(angle)
    distance = across - rng.uniform(-0.15, 0.35) - choose_uniform(rng, (0, 0, rng.uniform(0, 0.8))) * along**2
    alpha = np.clip(cv2.resize(distance, size) / sample_log_uniform(rng, 0.004, 0.12) + 0.5, 0, 1)
    shading = rng.normal(1, choose_uniform(rng, (0, 0.03, 0.12)), (3, 3, 1)) * rng.normal(1, 0.06, 3)
    colour = cv2.resize(np.clip(shading * choose_uniform(rng, OBSTRUCTION_COLOURS), 0, 255).astype(np.uint8), size)
    return cv2.blendLinear(image, add_noise(colour, rng, 1.5), 1 - alpha, alpha), np.where(alpha > 0.1, UNKNOWN, sky)


def add_decoder_fill(image: np.ndarray, sky: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows after a transmission error, in one colour."""
    first_row, image, sky = round(len(image) * rng.uniform(0.2, 0.9)), image.copy(), sky.copy()
    image[first_row:], sky[first_row:] = choose_uniform(rng, FILL_COLOURS), UNKNOWN
    return image, sky


def add_menu(image: np.ndarray, sky: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """An on-screen menu: lines of text on a translucent panel."""
    (height, width), image, sky = sky.shape, image.copy(), sky.copy()
    edge, inset = round(height * rng.uniform(0.3, 0.7)), round(width * choose_uniform(rng, (0, 0, 0.1, 0.2)))
    region = choose_uniform(rng, (slice(edge), slice(edge, None))), slice(inset, width - inset)
    panel = cv2.convertScaleAbs(image[region], alpha=rng.uniform(0, 0.5), beta=choose_uniform(rng, (0, 0, 30)))
    left, line_height = round(panel.shape[1] * rng.uniform(0.05, 0.4)), round(height * rng.uniform(0.06, 0.11))
    for baseline in range(line_height, len(panel), line_height):
        text = choose_uniform(rng, MENU_ITEMS)
        cv2.putText(panel, text, (left, baseline), 0, line_height / 48, (255, 255, 255), max(1, width // 300))
    image[region], sky[region] = panel, UNKNOWN
    return image, sky
