"""The camera's roll and pitch on the airframe: with the aircraft level, they are the camera's own attitude."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mlda_engine.errors import InputError
from tracker.attitude import compute_gravity, compute_roll_and_pitch
from tracker.factory import create_tracker
from tracker.fix import Fix
from tracker.offline.replay import ReplayOptions, track_frames
from tracker.offline.segment import VideoSegment

MIN_FRAME_COUNT, MIN_VALID_FRACTION = 10, 0.5
SPREAD_QUANTILE, MAX_SPREAD_DEG = 0.8, 2.0


@dataclass(frozen=True)
class MountEstimate:
    roll_deg: float
    pitch_deg: float | None  # None without a lens
    frame_count: int
    spread_deg: float  # the SPREAD_QUANTILE of the frames' angles from the estimate
    sigma_deg: float  # the tracker's sigma, which averaging frames of one scene does not reduce
    yaw_deg: float = 0.0  # unobservable from a horizon, so copied from the settings

    def format_toml(self) -> str:
        angles = {"roll_deg": self.roll_deg, "pitch_deg": self.pitch_deg, "yaw_deg": self.yaw_deg or None}
        return "\n".join(["[mount]", *(f"{key} = {angle:z.2f}" for key, angle in angles.items() if angle is not None)])

    def format_description(self) -> str:
        text = f"from {self.frame_count} frames, spread {self.spread_deg:.2f} deg, sigma {self.sigma_deg:.2f} deg"
        return text if self.pitch_deg is not None else f"{text}; pitch needs the lens: give --camera FILE or --hfov DEG"


def find_mount(path: Path, options: ReplayOptions, start_s: float, seconds: float) -> MountEstimate:
    """The settings' own mount and altitude are for the flight, so neither applies here."""
    zero_mount = {f"mount.{axis}_deg": 0.0 for axis in ("roll", "pitch", "yaw")}
    ground_options = replace(options, overrides={"tracker.altitude_m": 0.0, **options.overrides, **zero_mount})
    with options.open(path) as video:
        tracked = track_frames(
            VideoSegment(video, start_s, seconds), create_tracker(ground_options.load_settings(video))
        )
        return replace(estimate_mount(fix for _, fix, _ in tracked), yaw_deg=options.load_settings(video).mount.yaw_deg)


def estimate_mount(fixes: Iterable[Fix]) -> MountEstimate:
    """From the fixes of a tracker that was given no mount. The median rejects brief disturbances."""
    fixes = list(fixes)
    if len(fixes) < MIN_FRAME_COUNT:
        raise InputError(
            f"calibration needs at least {MIN_FRAME_COUNT} frames, not {len(fixes)}: give a few seconds of video"
        )
    valid = [fix for fix in fixes if fix.valid]
    if len(valid) < max(MIN_FRAME_COUNT, MIN_VALID_FRACTION * len(fixes)):
        raise InputError(
            f"a horizon is in {len(valid)} of {len(fixes)} frames, and must be in half of them and in "
            f"at least {MIN_FRAME_COUNT}: film an open, level skyline, or select a segment with --start-s and --seconds"
        )
    gravity_vectors = np.array([compute_gravity(fix.measured_roll or 0.0, fix.measured_pitch or 0.0) for fix in valid])
    gravity = np.median(gravity_vectors, axis=0)
    gravity /= max(np.linalg.norm(gravity), 1e-9)
    spread_deg = math.degrees(np.quantile(np.arccos((gravity_vectors @ gravity).clip(-1, 1)), SPREAD_QUANTILE))
    if spread_deg > MAX_SPREAD_DEG:
        raise InputError(
            f"the horizon moves by {spread_deg:.1f} degrees: rest the aircraft level and still, "
            "or select a static segment with --start-s and --seconds"
        )
    roll_deg, pitch_deg = map(math.degrees, compute_roll_and_pitch(gravity))
    sigma_deg = math.degrees(np.median([max(fix.roll_sigma or 0, fix.pitch_sigma or 0) for fix in valid]))
    return MountEstimate(
        roll_deg=roll_deg,
        pitch_deg=None if valid[0].pitch is None else pitch_deg,
        frame_count=len(valid),
        spread_deg=spread_deg,
        sigma_deg=sigma_deg,
    )
