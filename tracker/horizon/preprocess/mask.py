"""The user's mask: black where the view is to be ignored."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.io.images import read_bgr
from mlda_engine.validation import validate_image
from tracker.horizon.projection import SIDE

ASPECT_TOLERANCE = 0.03  # allows for the rounding of a small mask's size


class Mask(NamedTuple):
    usable: np.ndarray  # (SIDE, SIDE) booleans, true for the working pixels that are entirely unmasked
    width: int
    height: int

    def get_usable(self, width: int, height: int) -> np.ndarray:
        """For frames of this size. A mask of another aspect ratio would hide the wrong part."""
        if abs(width * self.height / (height * self.width) - 1) > ASPECT_TOLERANCE:
            raise InputError(
                f"the mask is {self.width}x{self.height}, an aspect ratio of {self.width / self.height:.2f}, and the "
                f"video is {width}x{height}, {width / height:.2f}: paint the mask on a frame of this video"
            )
        return self.usable


def read_mask(mask: np.ndarray | Path) -> Mask:
    if isinstance(mask, Path):
        mask = read_bgr(mask)
    mask = mask.astype(np.uint8) if mask.dtype == bool else mask
    validate_image(mask)
    grey = mask.reshape(*mask.shape[:2], -1).max(axis=2)
    used = cv2.resize((grey > grey.max() / 2).astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA) > 0.99
    if not used.any():
        raise InputError("the mask hides the whole view: it must be white where the scenery is, and black elsewhere")
    return Mask(usable=used, width=mask.shape[1], height=mask.shape[0])
