"""Frames made from first principles, with none of the product's geometry."""

import math

import cv2
import numpy as np

SIZE = (320, 240)
_NOISE = np.random.default_rng(5).random((3, 64, 64)).astype(np.float32)
FIELDS = np.dstack([30 + 30 * _NOISE[0], 70 + 50 * _NOISE[0], 45 + 50 * _NOISE[1]]).repeat(8, 0).repeat(8, 1)
FIELDS += np.random.default_rng(6).normal(0, 7, (512, 512, 1)).astype(np.float32)


def compute_gravity(roll_deg, pitch_deg):
    """Forward, right, down."""
    roll, pitch = math.radians(roll_deg), math.radians(pitch_deg)
    return np.array([-math.sin(pitch), math.sin(roll) * math.cos(pitch), math.cos(roll) * math.cos(pitch)])


def render_scene(roll_deg=0.0, pitch_deg=0.0, *, hfov_deg=70, fisheye=False, size=SIZE, dip_deg=0.0):
    """Blue sky over fields, as a forward camera sees them."""
    width, height = size
    right, down = np.meshgrid(np.arange(width) - (width - 1) / 2, np.arange(height) - (height - 1) / 2)
    radius, half = np.hypot(right, down) + 1e-9, math.radians(hfov_deg) / 2
    angle = radius / (width / 2) * half if fisheye else np.arctan(radius / (width / 2) * math.tan(half))
    rays = np.dstack([np.cos(angle), np.sin(angle) * right / radius, np.sin(angle) * down / radius])
    g = compute_gravity(roll_deg, pitch_deg)
    east = np.array([0, math.cos(math.radians(roll_deg)), -math.sin(math.radians(roll_deg))])
    sine_below_horizon = rays @ g - math.sin(math.radians(dip_deg))
    u, v = (
        np.float32(rays @ axis / (np.abs(sine_below_horizon) + 0.03) * 40 % 511) for axis in (east, np.cross(east, g))
    )
    ground = cv2.remap(FIELDS, u, v, cv2.INTER_LINEAR)
    sky = np.array([240, 215, 195]) - np.abs(sine_below_horizon)[..., None] * (25, 80, 130)
    alpha = np.clip(sine_below_horizon * width / (2 * half) + 0.5, 0, 1)[..., None]
    return np.uint8(sky + alpha * (ground - sky))


def compute_error_deg(fix, roll_deg, pitch_deg):
    return math.degrees(math.acos(min(1, compute_gravity(roll_deg, pitch_deg) @ fix.down)))
