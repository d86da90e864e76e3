"""The tracker's intermediate results for its last frame, for drawing."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Layers:
    """In the input frame's pixels."""

    squares: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))  # the leaves: x0, y0, x1, y1
    discriminants: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))  # of the leaves that have one
    sky_probability: np.ndarray = field(default_factory=lambda: np.full((1, 1), 0.5, np.float32))  # a coarse grid
    horizon: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))  # a polyline, empty if there is no fix
    # A coarse grid over the frame, true where a region was found to be fixed to the camera and is ignored.
    masked: np.ndarray = field(default_factory=lambda: np.zeros((1, 1), bool))
