"""Image similarity metrics."""

import math

import cv2
import numpy as np


def psnr_db(original: np.ndarray, copy: np.ndarray) -> float:
    """Peak signal-to-noise ratio of two uint8 images, over all channels. Infinite if they are equal."""
    squared_error = cv2.norm(original, copy, cv2.NORM_L2SQR)
    return 10 * math.log10(255**2 * original.size / squared_error) if squared_error else math.inf
