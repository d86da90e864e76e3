"""Camera intrinsics, independent of the video's frame size."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self, get_args

from mlda_engine.errors import InputError
from tracker.camera.lens import Lens, LensKind

MAX_FOV_WITHOUT_KIND_DEG = 100
MAX_FOV_DEG = {"pinhole": 170, "fisheye": 360}
ASPECT_TOLERANCE = 0.01  # accepts 854×480 and 1920×1088 as 16:9


@dataclass(frozen=True)
class Camera:
    """A calibration, or just a field of view. Make one with `from_file` or `from_fov`."""

    lens: Lens
    any_aspect: bool = False  # a horizontal field of view does not constrain the image height

    @classmethod
    def from_fov(cls, hfov_deg: float, lens: str | None = None) -> Self:
        """An ideal "pinhole" or (equidistant) "fisheye" that spans `hfov_deg` across the image's width."""
        if lens not in (None, *get_args(LensKind)):
            raise InputError(f"the lens must be pinhole or fisheye, not {lens!r}")
        if lens is None and hfov_deg > MAX_FOV_WITHOUT_KIND_DEG:
            raise InputError(
                f"a field of view over {MAX_FOV_WITHOUT_KIND_DEG}° needs the kind of lens too: "
                "--lens pinhole or --lens fisheye (lens= in Python)"
            )
        kind: LensKind = "fisheye" if lens == "fisheye" else "pinhole"
        if not 5 <= hfov_deg <= MAX_FOV_DEG[kind]:
            raise InputError(f"a {kind}'s field of view must be 5 to {MAX_FOV_DEG[kind]} degrees, not {hfov_deg:g}")
        half = math.radians(hfov_deg) / 2
        focal = 0.5 / (half if kind == "fisheye" else math.tan(half))
        return cls(Lens(1, 1, focal, focal, 0.0, 0.0, kind), any_aspect=True)

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        """Read an OpenCV, ROS, Kalibr or Gyroflow calibration."""
        from tracker.camera.files import read_lens  # the parsers are slow to import

        return cls(read_lens(Path(path)))

    def for_size(self, width: int, height: int) -> Lens:
        """The lens for video of this size."""
        lens = self.lens
        if self.any_aspect:
            return Lens(width, height, lens.fx * width, lens.fy * width, (width - 1) / 2, (height - 1) / 2, lens.kind)
        if abs(width * lens.height / (height * lens.width) - 1) > ASPECT_TOLERANCE:
            raise InputError(
                f"the lens was calibrated at {lens.width}x{lens.height} and the video is {width}x{height}, another "
                "aspect ratio: calibrate in the video's mode, or give its field of view"
            )
        return lens.resize(width, height)
