"""A mask file from the regions that the tracker finds fixed to the camera during a flight."""

import math
from pathlib import Path

import cv2
import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.io.outputs import write_atomically
from tracker.drawing import downscale_image, draw_mask
from tracker.horizon.motion.fixed_regions import MASK_SIDE
from tracker.offline.calibration.footage import Footage

PREVIEW_WIDTH = 320  # at which the frames are averaged
MIN_FRAME_FRACTION = 0.35  # of the frames with any mask, in which a pixel must be masked
MIN_FRAME_COUNT, MIN_ROLL_RANGE_DEG = 30, 15
MAX_MASKED_FRACTION = 0.5


def write_mask(footage: Footage, out: Path, preview: Path | None) -> float:
    """Write the mask to `out`, and return the masked fraction of the frame."""
    footage.validate_output_paths(out, preview)
    counts, frame_count, masked_frame_count = np.zeros((MASK_SIDE, MASK_SIDE)), 0, 0
    total, size, rolls_deg = np.zeros(0), (0, 0), set[int]()
    for frame, fix, tracker in footage.track_frames():
        image = downscale_image(frame.image, PREVIEW_WIDTH)
        if not frame_count:
            total, size = np.zeros(image.shape), (frame.pixels.shape[1], frame.pixels.shape[0])
        elif frame.pixels.shape[1::-1] != size:
            raise InputError("the frame size changes: choose a part with --start-s and --seconds")
        cv2.accumulate(image, total)
        counts += (masked := tracker.get_masked_regions())
        frame_count, masked_frame_count = frame_count + 1, masked_frame_count + bool(masked.any())
        if fix.roll is not None:
            rolls_deg.add(round(math.degrees(fix.roll)))

    # A mask that comes and goes in a few frames is a mistake of the tracker's. No mask proves nothing without turns.
    masked = counts > max(MIN_FRAME_FRACTION * masked_frame_count, MIN_FRAME_COUNT / 2)
    if frame_count < MIN_FRAME_COUNT or (len(rolls_deg) < MIN_ROLL_RANGE_DEG and not masked.any()):
        raise InputError("the scenery moves too little to tell it from the airframe: use a flight with some turns")
    if masked.mean() > MAX_MASKED_FRACTION:
        raise InputError(f"{masked.mean():.0%} would be masked: move the camera, or paint the mask")
    mean_frame = cv2.resize((total / frame_count).astype(np.uint8), size)  # only fixed things are sharp in it
    draw_mask(mean_frame, masked)
    mask = cv2.resize(np.where(masked, 0, 255).astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
    for file, image in ((out, mask), (preview, mean_frame)):
        if file:
            with write_atomically(file) as temporary_path:
                temporary_path.write_bytes(cv2.imencode(file.suffix, image)[1].data)
    return float(masked.mean())
