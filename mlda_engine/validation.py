"""Validation of an image's type, shape and size."""

import numpy as np

from mlda_engine.errors import InputError

MAX_SIDE = 16_000  # pixels; the sums over a band of longer rows could overflow 32 bits
MAX_PIXELS = 64_000_000


def validate_image(image: np.ndarray) -> None:
    if not isinstance(image, np.ndarray):
        description = "None, which is what OpenCV returns when a read fails" if image is None else type(image).__name__
        raise TypeError(f"an image must be a NumPy array, not {description}")
    if image.dtype != np.uint8:
        raise InputError(f"an image must be uint8, not {image.dtype}")
    if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)) or not image.size:
        raise InputError(f"an image must be (height, width) or (height, width, 3), not {image.shape}")
    validate_image_size(image.shape[1], image.shape[0])


def validate_image_size(width: int, height: int) -> None:
    if min(width, height) < 1:
        raise InputError(f"an image's width and height must be positive, not {width}x{height}")
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise InputError(f"{width}x{height} is over the limit of {MAX_SIDE} a side or {MAX_PIXELS // 10**6} megapixels")
