"""The offset between a video's clock and a flight log's, by cross-correlation of their manoeuvres.

The compared signal is the rotation over a short window, not the attitude, so a log whose attitude drifts still matches.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mlda_engine.errors import InputError
from tracker.logs.series import AttitudeLog, GyroLog, TimeSeries, compute_gravity_vectors
from tracker.offline.fix_table import FixTable

SAMPLE_INTERVAL_S = 0.025
WINDOW_LENGTHS = 20, 80  # in samples: the short one tolerates outages, and the long one lifts slow turns above noise
MIN_OVERLAP_FRACTION = 0.5  # of the shorter signal
MIN_OVERLAP_WINDOW_COUNT = 2
NOISE_VARIANCE = np.radians(0.3) ** 2  # less variance than this is noise, not a manoeuvre
MAX_ALIGNMENT_COST, CONCLUSIVE_COST = 0.3, 0.1
MIN_PEAK_SEPARATION_S, AMBIGUITY_FACTOR, AMBIGUITY_MARGIN = 1.0, 2.0, 0.005
ALTERNATIVE_COST_RATIO = 0.7  # a log's alternative interpretation must fit this much better than its default
SAME_CLOCK_TOLERANCE_S = 0.15  # on a shared clock, an offset this small is the tracker's lag, which must count as error


@dataclass(frozen=True)
class Alignment[Log: TimeSeries]:
    log: Log  # the interpretation that fits the video
    offset_s: float  # the log's time at the video's time 0
    offset_source: str  # "given", "recorded", "assumed" or "estimated"


def align_log[Log: (AttitudeLog, GyroLog)](fixes: FixTable, log: Log, offset_s: float | None) -> Alignment[Log]:
    """Estimate the offset if `offset_s` is None, and resolve `log.alternative`. Raises unless one offset fits."""
    measured = _extract_attitudes(fixes)
    if offset_s is not None and (measured is None or log.alternative is None):
        return Alignment(log, offset_s, "given")
    hint = f"give --{'gyro' if isinstance(log, GyroLog) else 'truth'}-offset-s, the log's time at the video's time 0"
    is_same_clock = log.is_native and abs(log.time_s[0] - fixes["time_s"][0]) <= SAME_CLOCK_TOLERANCE_S
    if measured is None:
        if isinstance(log, GyroLog) and not is_same_clock:
            raise InputError(f"the video has too few valid fixes to align the log: {hint}")
        return Alignment(log, 0.0, "assumed")

    log, offsets, costs = _select_interpretation(measured, log, offset_s)
    if offset_s is not None:
        return Alignment(log, offset_s, "given")

    best_index = int(costs.argmin())
    is_match = costs[best_index] <= MAX_ALIGNMENT_COST
    is_plausible = costs <= AMBIGUITY_FACTOR * costs[best_index] + AMBIGUITY_MARGIN
    if is_same_clock and (not is_match or abs(offsets[is_plausible]).min() <= SAME_CLOCK_TOLERANCE_S):
        return Alignment(log, 0.0, "assumed")
    if not is_match:
        raise InputError(f"no manoeuvre matches the log (another flight, no turns, or a wrong mount?): {hint}")
    is_secondary = is_plausible & (abs(offsets - offsets[best_index]) > MIN_PEAK_SEPARATION_S)
    if is_secondary.any():
        secondary_s = offsets[is_secondary][costs[is_secondary].argmin()]
        raise InputError(f"clock offsets of {offsets[best_index]:.2f} s and {secondary_s:.2f} s both fit: {hint}")
    refinement_s = SAMPLE_INTERVAL_S * _interpolate_minimum(costs[best_index - 1 : best_index + 2])
    return Alignment(log, float(offsets[best_index] + refinement_s), "estimated")


def _select_interpretation[Log: (AttitudeLog, GyroLog)](
    measured: AttitudeLog, log: Log, offset_s: float | None
) -> tuple[Log, np.ndarray, np.ndarray]:
    """`log` or its alternative, whichever fits at `offset_s` or at its own best offset, and its cost curve."""
    candidates, scores = [], []
    for interpretation in log.list_interpretations():
        offsets, costs = _compute_cost_curve(measured, interpretation)
        candidates.append((interpretation, offsets, costs))
        scores.append(costs.min() if offset_s is None else costs[abs(offsets - offset_s).argmin()])
    return candidates[-1 if scores[-1] < ALTERNATIVE_COST_RATIO * scores[0] else 0]


def _extract_attitudes(fixes: FixTable) -> AttitudeLog | None:
    time_s, indices = np.unique(fixes["time_s"][fixes.valid], return_index=True)
    if len(time_s) < 2:
        return None
    angles = np.column_stack([fixes["roll"], fixes["pitch"]])[fixes.valid][indices].astype(float)
    return AttitudeLog(time_s, angles if np.isfinite(angles).all() else angles[:, :1])


def _compute_cost_curve(measured: AttitudeLog, log: AttitudeLog | GyroLog) -> tuple[np.ndarray, np.ndarray]:
    """Candidate offsets and the alignment cost of each, for the window length that fits best."""
    curves = []
    for window_length in WINDOW_LENGTHS:
        curves.append(_compute_window_costs(measured, log, window_length))
        if curves[-1][1].min() <= CONCLUSIVE_COST:
            break
    return min(curves, key=lambda curve: curve[1].min())


def _compute_window_costs(
    measured: AttitudeLog, log: AttitudeLog | GyroLog, window_length: int
) -> tuple[np.ndarray, np.ndarray]:
    video_times, log_times = _make_time_grid(measured), _make_time_grid(log)
    roll, pitch = measured.interpolate_attitude(video_times)
    blind_axes = None
    if isinstance(log, AttitudeLog):
        with_pitch = measured.has_pitch and log.has_pitch
        video_steps = _compute_angle_steps(roll, pitch, with_pitch)
        log_steps = _compute_angle_steps(*log.interpolate_attitude(log_times), with_pitch)
    elif measured.has_pitch:
        gravity = compute_gravity_vectors(roll, pitch)
        video_steps, log_steps = np.cross(gravity[1:], gravity[:-1]), log.integrate_rates(log_times)
        blind_axes = gravity[window_length // 2 : -window_length // 2]  # a horizon does not show rotation about gravity
    else:
        video_steps, log_steps = _compute_angle_steps(roll, pitch, False), log.integrate_rates(log_times)[:, :1]
    if min(len(video_steps), len(log_steps)) < window_length:
        return np.zeros(1), np.full(1, np.inf)
    video_rotations, log_rotations = (
        sliding_window_view(steps, window_length, axis=0).sum(axis=-1) for steps in (video_steps, log_steps)
    )
    lags = np.arange(1 - len(video_rotations), len(log_rotations))
    costs = _compute_costs(video_rotations, log_rotations, blind_axes, MIN_OVERLAP_WINDOW_COUNT * window_length)
    return log_times[0] - video_times[0] + SAMPLE_INTERVAL_S * lags, costs


def _make_time_grid(series: TimeSeries) -> np.ndarray:
    return np.arange(series.time_s[0], series.time_s[-1] + SAMPLE_INTERVAL_S / 2, SAMPLE_INTERVAL_S)


def _compute_angle_steps(roll: np.ndarray, pitch: np.ndarray, with_pitch: bool) -> np.ndarray:
    """The change of roll, and optionally of pitch, between samples. Roll is weighted down near the vertical."""
    roll_steps = (np.diff(roll) + np.pi) % (2 * np.pi) - np.pi
    if not with_pitch:
        return roll_steps[:, None]
    return np.column_stack([roll_steps * np.cos((pitch[1:] + pitch[:-1]) / 2), np.diff(pitch)])


def _compute_costs(video: np.ndarray, log: np.ndarray, blind_axes: np.ndarray | None, min_count: float) -> np.ndarray:
    """For each lag, var(video - log) / (var(video) + var(log)) where both are known: 0 identical, 1 uncorrelated.

    `video` is (n, k) and `log` is (m, k). The component of `log` along `blind_axes` (n, k) is removed first. Variances
    ignore a constant difference, such as a gyro bias gives. Every sum over the overlap is a correlation, by FFT.
    A lag with fewer than `min_count` samples in the overlap costs infinity.
    """
    lag_count, axis_count = len(video) + len(log) - 1, video.shape[1]
    size = 1 << lag_count.bit_length()

    def correlate(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Summed over the columns."""
        spectra = (np.fft.rfft(a[::-1], size) * np.fft.rfft(b, size) for a, b in zip(first.T, second.T, strict=True))
        return np.fft.irfft(sum(spectra, np.zeros(size // 2 + 1)), size)[:lag_count]

    in_video, in_log = (np.isfinite(signal).all(axis=1, keepdims=True) for signal in (video, log))
    video, log = np.where(in_video, video, 0), np.where(in_log, log, 0)
    axes = np.zeros_like(video) if blind_axes is None else np.nan_to_num(blind_axes)
    projections = in_video[..., None] * (np.eye(axis_count) - axes[:, :, None] * axes[:, None])
    count = np.maximum(np.rint(correlate(in_video, in_log)), 1)
    variance = correlate((video**2).sum(axis=1, keepdims=True), in_log) / count
    covariance = correlate(np.einsum("nij,nj->ni", projections, video), log) / count
    for axis in range(axis_count):
        video_mean, log_mean = correlate(video[:, [axis]], in_log) / count, correlate(projections[:, axis], log) / count
        variance += correlate(projections[:, axis], log * log[:, [axis]]) / count - video_mean**2 - log_mean**2
        covariance -= video_mean * log_mean
    min_count = max(MIN_OVERLAP_FRACTION * min(in_video.sum(), in_log.sum()), min_count)
    return np.where(count >= min_count, 1 - 2 * covariance / (variance + NOISE_VARIANCE), np.inf)


def _interpolate_minimum(costs: np.ndarray) -> float:
    """The vertex of the parabola through three equally spaced `costs`, in samples from the middle one."""
    if len(costs) < 3 or not np.isfinite(costs).all():
        return 0.0
    before, middle, after = costs
    return float((before - after) / max(2 * (before - 2 * middle + after), 1e-12))
