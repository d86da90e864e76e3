"""Labelled frames as stills, and their geometric augmentation."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from tracker.evaluation.dataset import Label
from tracker.horizon.projection import DEFAULT_CAMERA
from tracker.simulator.flat_scenes import crop_photo
from tracker.simulator.sampling import choose_uniform
from tracker.simulator.scenery.library import PHOTO_WIDTH, Photo
from tracker.simulator.stills import Still
from tracker.simulator.world.texels import SKY, UNKNOWN, to_texels

CROP_SIZES = (320, 240), (400, 400), (480, 360), (480, 320), (512, 288), (640, 320), (640, 480)
CROP_LENSES = [DEFAULT_CAMERA.for_size(*size) for size in CROP_SIZES]
CROP_PROBABILITY = 0.9


def read_labelled_frame(label: Label) -> Still:
    image = label.read_image()
    lens = (label.camera or DEFAULT_CAMERA).for_size(*image.shape[1::-1])
    gravity = label.compute_gravity(lens)
    sky = np.full(image.shape[:2], UNKNOWN, np.uint8)  # without a horizon: all sky, all ground or indoors
    if gravity is not None:
        grid = np.stack(np.meshgrid(*[(np.arange(32) + 0.5) / 32] * 2), axis=-1) * lens.size - 0.5
        signed_distance = cv2.resize(np.nan_to_num(lens.rays(grid) @ gravity).astype(np.float32), lens.size)
        sky = (signed_distance < 0).astype(np.uint8) * SKY
    return Still(image=image, sky=sky, lens=lens, down=gravity, kind="labelled")


def augment_labelled_frame(frame: Still, rng: Generator) -> Still:
    """Return a rotated crop, or at times, and wherever the horizon is curved or absent, the frame itself."""
    if rng.random() > CROP_PROBABILITY or not (photo := build_photo(frame)):
        return frame
    lens = choose_uniform(rng, CROP_LENSES)
    image, sky, gravity = crop_photo(photo, lens, rng)
    return replace(frame, image=image, sky=sky, lens=lens, down=gravity)


def build_photo(frame: Still) -> Photo | None:
    """Return the frame, mirrored until its sky is at the top. None if it has no straight horizon."""
    image, sky, lens, gravity = frame.image, frame.sky, frame.lens, frame.down
    if gravity is None or lens.kind != "pinhole" or any(lens.distortion):
        return None
    a, b = gravity[0] / lens.fx, gravity[1] / lens.fy
    c = gravity[2] - a * lens.cx - b * lens.cy  # a·x + b·y + c > 0 on the ground
    if (scale := 2 * PHOTO_WIDTH / max(lens.size)) < 1:
        image, sky = (
            cv2.resize(plane, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for plane in (image, sky)
        )
        a, b, c = a / scale, b / scale, c + (a + b) * (0.5 / scale - 0.5)
    if abs(a) > abs(b):
        image, sky, a, b = cv2.transpose(image), cv2.transpose(sky), b, a
    if b < 0:
        image, sky, b, c = cv2.flip(image, 0), cv2.flip(sky, 0), -b, c + b * (len(image) - 1)
    return Photo(to_texels(image, sky), slope=-a / b, offset=-c / b, is_flat=True)
