"""A lens file from ordinary flight video."""

import math
from pathlib import Path

import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.io.outputs import write_atomically
from tracker.camera import Camera
from tracker.camera.files import write_ros
from tracker.horizon.tracker import HorizonTracker
from tracker.offline.calibration.correspondences import CornerTracker, FramePair
from tracker.offline.calibration.footage import Footage
from tracker.offline.calibration.lens_fit import LensEstimate, Observation, fit_lens

MAX_PAIR_COUNT = 300  # more would only take longer
MIN_REUSE_FRACTION = 0.9  # of frames with a horizon, for the first pass's frame pairs to serve the second
MAX_PINHOLE_BEND = 0.03  # beyond this relative distortion, the first pass's straight horizons are measured again


def write_lens(footage: Footage, out: Path) -> LensEstimate:
    """Write the estimate to `out` as a ROS camera_info file, with two more keys for its uncertainty."""
    footage.validate_output_paths(out)
    estimate, pairs = _estimate_lens(footage, None, None)
    if estimate.lens.kind == "fisheye" or abs(estimate.lens.distortion[0]) > MAX_PINHOLE_BEND:
        estimate, _ = _estimate_lens(footage, Camera(estimate.lens), pairs)
    with write_atomically(out) as temporary_path:
        write_ros(estimate.lens, temporary_path)
        with temporary_path.open("a") as file:
            file.write(f"hfov_deg: {math.degrees(estimate.hfov):.2f}\n")
            file.write(f"hfov_sigma_deg: {math.degrees(estimate.hfov_sigma):.2f}\n")
    return estimate


def _estimate_lens(
    footage: Footage, camera: Camera | None, pairs: list[FramePair] | None
) -> tuple[LensEstimate, list[FramePair] | None]:
    """`camera` serves to find the horizon, whose plane is the ground's in the motion model.

    Corners are followed unless `pairs` are given. The pairs are returned if another pass would find few more.
    """
    corner_tracker, horizons, size = CornerTracker(), dict[int, np.ndarray](), None
    for frame, _, tracker in footage.track_frames(
        lambda settings: HorizonTracker(camera, model=settings.tracker.model, mask=settings.tracker.mask)
    ):
        layers, size = tracker.layers(), size or (frame.pixels.shape[1], frame.pixels.shape[0])
        if frame.pixels.shape[1::-1] != size:
            raise InputError("the frame size changes: choose a part with --start-s and --seconds")
        horizons[frame.index] = layers.horizon
        if not pairs:
            corner_tracker.add_frame(frame.image, frame.index, frame.time_s, layers.masked, len(layers.horizon) > 0)
        if len(corner_tracker.pairs) == MAX_PAIR_COUNT or (pairs and frame.index >= pairs[-1].first_index):
            break
    pairs = [pair for pair in pairs or corner_tracker.pairs if len(horizons[pair.first_index])]
    estimate = fit_lens([Observation(points, horizons[index]) for index, points in pairs], size or (1, 1))
    horizon_fraction = np.mean([len(horizon) > 0 for horizon in horizons.values()])
    return estimate, pairs if horizon_fraction >= MIN_REUSE_FRACTION else None
