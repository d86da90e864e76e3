"""A scene that is also a clock. It rolls at a steady rate, so a fix's roll tells when its frame was captured."""

import functools
import math
from pathlib import Path

import cv2
import numpy as np

CLIPS = Path(__file__).parents[2] / "replay_videos"
FLIGHT = CLIPS / "farmland.mp4"
ROTATION_PERIOD_S = 12.0
SIZE = 320, 240
NOISE_LEVELS = 2.0


@functools.cache
def get_level_scene():
    """The bundled flight begins with its wings level."""
    return cv2.VideoCapture(str(FLIGHT)).read()[1]


def render_scene(roll_deg, size=SIZE):
    """Right bank raises the horizon's right end, which is OpenCV's positive rotation."""
    width, height = size
    rotation = cv2.getRotationMatrix2D((319.5, 239.5), roll_deg, math.hypot(*size) / 470)
    rotation[:, 2] += (width - 640) / 2, (height - 480) / 2
    return cv2.warpAffine(get_level_scene(), rotation, size)


def add_noise(image, seed):
    noise = np.random.default_rng(seed).standard_normal(image.shape[:2], np.float32)[..., None]
    return (image + NOISE_LEVELS * noise).clip(0, 255).astype(np.uint8)


def get_roll_deg_at(time_s):
    return time_s / ROTATION_PERIOD_S % 1 * 360


def get_true_age_s(message):
    """The age of a valid fix's frame at publication, independent of its timestamps. At least -1."""
    shown_s = message["measured_roll"] / math.tau * ROTATION_PERIOD_S
    return (message["t_publish_ns"] / 1e9 - shown_s + 1) % ROTATION_PERIOD_S - 1
