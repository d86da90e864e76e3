"""What the sigmas of the detector and of image motion leave out."""

import math

from tracker.horizon.motion.estimator import Motion

# No image shows that a straight skyline is itself a little tilted or low: rising land, an unknown dip.
SKYLINE_SIGMA = math.radians(0.15)
# A single frame's sigma is doubled at this value: among hills, the errors have long tails.
RUGGED_SIGMA = math.radians(1.8)
# Its gain and its minimum. Land raises a whole skyline more often than it tilts one.
OFFSET_CALIBRATION, ROTATION_CALIBRATION = (0.8, SKYLINE_SIGMA), (0.7, math.radians(0.12))
# The filter's counterparts. They are lower, because it models a line's white noise and jumps separately.
SKYLINE_GAIN, RUGGED_SKYLINE_SIGMA = 0.7, math.radians(2.3)
# A track with the first sigma has as much error again that never decorrelates. That error is at most the second.
TERRAIN_SIGMA, MAX_TERRAIN_SIGMA = math.radians(1), math.radians(2)
MOTION_SCALE_SIGMA = 0.001  # of the rotation, with a correct lens
# Drift for a translation by the height, over the track's sigma: hills in the skyline mean relief on the ground too.
RELIEF_DRIFT_RATIO = 0.7
SATURATION_SPEED = 0.5  # heights per second; beyond it, the motion's own covariance has the relief
# A fit with a larger sigma than the first has few patches, and a fixed outline may bias it. The bias is the square of
# the excess over the second.
WEAK_FIT_SIGMA, WEAK_FIT_SCALE = math.radians(0.05), math.radians(0.15)


def compute_drift_sigma(motion: Motion, lens_error: float) -> float:
    """Radians of error in `motion` that may persist. `lens_error` is the focal length's relative error."""
    scale_error = (MOTION_SCALE_SIGMA + lens_error / 10) * math.hypot(*motion.rotation)
    outline_error = max(math.sqrt(motion.variance) - WEAK_FIT_SIGMA, 0.0) ** 2 / WEAK_FIT_SCALE
    return scale_error + outline_error


def compute_relief_drift(motion: Motion, dt: float, tilt_sigma: float) -> float:
    """The same for the ground's relief. `tilt_sigma` is the track's at its last measurement."""
    translation = math.hypot(*motion.translation)
    return RELIEF_DRIFT_RATIO * tilt_sigma * translation / (1 + translation / (SATURATION_SPEED * dt))


def widen_sigma(sigma: float, gain: float, min_sigma: float) -> float:
    """The sigma of a single frame's fix, from the detector's."""
    return math.hypot(gain * sigma * (1 + sigma / RUGGED_SIGMA), min_sigma)


def compute_skyline_sigma(sigma: float) -> float:
    """The sigma of the filter's skyline state, from the detector's."""
    return SKYLINE_GAIN * sigma * (1 + sigma / RUGGED_SKYLINE_SIGMA)


def compute_terrain_sigma(tilt_sigma: float) -> float:
    """The error that the filter cannot average away: a nearby slope looks the same for longer than a track lasts."""
    return math.hypot(SKYLINE_SIGMA, min(tilt_sigma**2 / TERRAIN_SIGMA, MAX_TERRAIN_SIGMA))
