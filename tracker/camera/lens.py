"""Pixels to rays and back, by OpenCV's pinhole and fisheye models."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from mlda_engine.errors import InputError

LensKind = Literal["pinhole", "fisheye"]  # no `type` alias, which get_args cannot read

MAX_COEFFICIENT_COUNT = {"pinhole": 12, "fisheye": 4}
MAX_FIELD_ANGLE = {"pinhole": math.radians(89), "fisheye": math.pi}  # from the optical axis
TABLE_SIZE = 8192
MAX_ITERATIONS = 30
TOLERANCE = 1e-6  # in focal lengths


@dataclass(frozen=True)
class Lens:
    """A lens at one image size. (0, 0) is the centre of the top-left pixel.

    `distortion` is in OpenCV's order, and may stop early: k1 k2 p1 p2 k3 k4 k5 k6 s1 s2 s3 s4 for a pinhole,
    k1 k2 k3 k4 for a fisheye.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    kind: LensKind = "pinhole"
    distortion: tuple[float, ...] = ()
    skew: float = 0.0

    def __post_init__(self) -> None:
        numbers = (self.width, self.height, self.fx, self.fy, self.cx, self.cy, self.skew, *self.distortion)
        if not all(map(math.isfinite, numbers)):
            raise InputError("the lens has a value that is not a finite number")
        if min(self.width, self.height, self.fx, self.fy) <= 0:
            raise InputError("the lens's image size and focal lengths must be positive")
        if len(self.distortion) > MAX_COEFFICIENT_COUNT[self.kind]:
            limit = MAX_COEFFICIENT_COUNT[self.kind]
            raise InputError(f"a {self.kind} has at most {limit} distortion coefficients, not {len(self.distortion)}")

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def resize(self, width: int, height: int) -> Self:
        """The lens of the same image, resampled to another size."""
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(
            self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy, skew=self.skew * sx
        )

    def rays(self, pixels: ArrayLike) -> np.ndarray:
        """(..., 2) pixels to (..., 3) unit rays; NaN where the model has folded over."""
        points = np.asarray(pixels, dtype=float)
        y = (points[..., 1] - self.cy) / self.fy
        x = (points[..., 0] - self.cx - self.skew * y) / self.fx
        if self.kind == "fisheye":
            radius = np.maximum(np.sqrt(x * x + y * y), 1e-12)
            angle = self._undistort_radius(radius)
            scale = np.sin(angle) / radius
            return np.stack([x * scale, y * scale, np.cos(angle)], axis=-1)
        if any(self.distortion):
            x, y = self._undistort_pinhole(x, y)
        z = 1 / np.sqrt(x * x + y * y + 1)
        return np.stack([x * z, y * z, z], axis=-1)

    def pixels(self, rays: ArrayLike) -> np.ndarray:
        """(..., 3) rays of any length to (..., 2) pixels, perhaps outside the frame; NaN outside the model's domain."""
        x, y, z = np.moveaxis(np.asarray(rays, dtype=float), -1, 0)
        axis_distance = np.maximum(np.sqrt(x * x + y * y), 1e-300)
        if self.kind == "fisheye":
            radius = np.arctan2(axis_distance, z)
        else:
            radius = axis_distance / np.where(z > 0, np.maximum(z, 1e-12 * axis_distance), np.nan)
        radius = np.where(radius <= self._radius_table[0][-1], radius, np.nan)
        x, y = x / axis_distance * radius, y / axis_distance * radius
        gain, (dx, dy) = self._compute_radial_gain(radius), self._compute_decentring(x, y)
        x, y = x * gain + dx, y * gain + dy
        return np.stack([self.fx * x + self.skew * y + self.cx, self.fy * y + self.cy], axis=-1)

    @cached_property
    def _coefficients(self) -> tuple[float, ...]:
        return (*self.distortion, *[0.0] * (MAX_COEFFICIENT_COUNT[self.kind] - len(self.distortion)))

    @property
    def _is_decentred(self) -> bool:
        return self.kind == "pinhole" and any(self.distortion[2:4] + self.distortion[8:])

    def _compute_radial_gain(self, radius: np.ndarray) -> np.ndarray:
        """Distorted over ideal radius. The ideal radius is a fisheye's angle from the axis, or a pinhole's tangent."""
        r2 = radius * radius
        if self.kind == "fisheye":
            k1, k2, k3, k4 = self._coefficients
            return 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))
        k1, k2, _, _, k3, k4, k5, k6 = self._coefficients[:8]
        return (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))

    def _compute_decentring(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray | float, np.ndarray | float]:
        """The pinhole's tangential and thin-prism terms."""
        if not self._is_decentred:
            return 0.0, 0.0
        p1, p2, s1, s2, s3, s4 = self._coefficients[2:4] + self._coefficients[8:]
        r2, along = x * x + y * y, 2 * (p2 * x + p1 * y)
        return x * along + r2 * (p2 + s1 + s2 * r2), y * along + r2 * (p1 + s3 + s4 * r2)

    @cached_property
    def _radius_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Ideal and distorted radii, out to where the polynomial folds over and stops describing a lens."""
        angles = np.linspace(0, MAX_FIELD_ANGLE[self.kind], TABLE_SIZE)
        ideal = angles if self.kind == "fisheye" else np.tan(angles)
        distorted = ideal * self._compute_radial_gain(ideal)
        is_decreasing = np.diff(distorted) <= 0
        end = int(is_decreasing.argmax()) + 1 if is_decreasing.any() else TABLE_SIZE
        return ideal[:end], distorted[:end]

    def _undistort_radius(self, radius: np.ndarray, fill_value: float | None = math.nan) -> np.ndarray:
        ideal, distorted = self._radius_table
        return np.interp(radius, distorted, ideal, right=fill_value)

    def _undistort_pinhole(self, xd: np.ndarray, yd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The table inverts the radial part, and iteration the small decentring."""
        dx, dy = self._compute_decentring(xd, yd)
        for _ in range(MAX_ITERATIONS):
            x, y = xd - dx, yd - dy
            radius = np.maximum(np.sqrt(x * x + y * y), 1e-12)
            scale = self._undistort_radius(radius, fill_value=None) / radius
            x, y = x * scale, y * scale
            (last_dx, last_dy), (dx, dy) = (dx, dy), self._compute_decentring(x, y)
            not_converged = np.abs(dx - last_dx) + np.abs(dy - last_dy) > TOLERANCE
            if not not_converged.any():
                break
        folded = not_converged | (radius > self._radius_table[1][-1])
        return np.where(folded, np.nan, x), np.where(folded, np.nan, y)
