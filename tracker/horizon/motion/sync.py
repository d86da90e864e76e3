"""Loss of analog sync. The frame is then shifted with wrap-around, and a horizon in it has the wrong attitude."""

import numpy as np

from mlda_engine.runtime.jit import f32, inline, kernel
from tracker.horizon.projection import SIDE

# Each sign after the first keeps sync lost for this many more frames, since a blank sky can hide the signs.
HOLD_FRAME_COUNT, MAX_HOLD_S = 4, 1.5
# The vertical blanking interval: a flat black bar across the frame. Lengths are in working pixels.
MAX_BAR_LUMA, MAX_BAR_DEVIATION, MIN_BAR_CONTRAST = 30.0, 3.0, 8.0  # grey levels
MIN_BAR_HEIGHT, MAX_BAR_HEIGHT = 4, 20
# Wrap-around: opposite borders differ no more than neighbouring lines do, and much less than lines INSET from them,
# which in a merely symmetric scene are as alike as the borders.
INSET = 6
MAX_NEIGHBOUR_RATIO, MAX_INSET_RATIO, MAX_VARIATION_RATIO = 1.6, 0.66, 0.9
MAX_DIFFERENCE = 16.0  # grey levels that one pixel may contribute, so that no single edge decides
MIN_INSET_DIFFERENCE = 0.5


class SyncMonitor:
    def __init__(self) -> None:
        self._hold_s, self._had_bar = 0.0, False

    def is_sync_lost(self, luma: np.ndarray, weight: np.ndarray, usable: np.ndarray, dt: float) -> bool:
        """`luma` and `weight` are the working image's, `usable` is the user's mask, and `dt` the frame interval."""
        has_bar, is_wrapped = _find_signs(luma, weight, usable)
        has_sign = is_wrapped or (has_bar and self._had_bar)  # a propeller can be a bar for one frame
        was_lost, self._had_bar = self._hold_s > 0, has_bar
        if has_sign:
            self._hold_s = min(self._hold_s + (HOLD_FRAME_COUNT * dt if was_lost else dt / 2), MAX_HOLD_S)
        else:
            self._hold_s = max(self._hold_s - dt, 0.0)
        return has_sign or self._hold_s > 0


@kernel
def _find_signs(luma: np.ndarray, weight: np.ndarray, usable: np.ndarray) -> tuple[bool, bool]:
    """Whether there is a blanking bar, and whether the frame wraps around. The arrays have rows of SIDE."""
    is_wrapped, lines = False, np.empty((6, SIDE), np.float32)
    for axis in range(2):
        for k in range(6):
            line = (0, 1, INSET, SIDE - 1 - INSET, SIDE - 2, SIDE - 1)[k]
            for i in range(SIDE):
                lines[k, i] = luma[i, line] if axis else luma[line, i]
        ends = weight[SIDE // 2, :: SIDE - 1] if axis else weight[:: SIDE - 1, SIDE // 2]
        is_letterboxed = not (ends[0] or ends[1])
        is_wrapped |= not is_letterboxed and _is_wrapped(lines)

    first = 0
    for y in range(SIDE):
        if not (usable[y, SIDE // 2] and _is_blank(luma, y)):
            if first >= 2 and y < SIDE - 1 and MIN_BAR_HEIGHT <= y - first <= MAX_BAR_HEIGHT:
                above = below = 0
                for x in range(SIDE):
                    above += luma[first - 2, x] > luma[first + 1, x] + MIN_BAR_CONTRAST
                    below += luma[y + 1, x] > luma[y - 2, x] + MIN_BAR_CONTRAST
                if min(above, below) > 0.6 * SIDE and max(above, below) > 0.8 * SIDE:
                    return True, is_wrapped
            first = y + 1
    return False, is_wrapped


@inline
def _is_wrapped(lines: np.ndarray) -> bool:
    """`lines` (6, SIDE) are the lines 0, 1 and INSET from one border, then INSET, 1 and 0 from the opposite one."""
    borders = neighbours = insets = variation = f32(0)
    limit = f32(MAX_DIFFERENCE)
    for i in range(SIDE):
        borders += min(abs(lines[0, i] - lines[5, i]), limit)
        neighbours += min(abs(lines[0, i] - lines[1, i]), limit) + min(abs(lines[4, i] - lines[5, i]), limit)
        insets += min(abs(lines[2, i] - lines[3, i]), limit)
    for i in range(SIDE - 2 * INSET):
        variation += min(abs(lines[0, i] - lines[0, i + 2 * INSET]), limit)  # a painted border has none
    return (
        insets > MIN_INSET_DIFFERENCE * SIDE
        and neighbours / 2 / MAX_NEIGHBOUR_RATIO < borders < neighbours / 2 * MAX_NEIGHBOUR_RATIO
        and borders < min(MAX_INSET_RATIO * insets, MAX_VARIATION_RATIO * variation)
    )


@inline
def _is_blank(luma: np.ndarray, y: int) -> bool:
    if luma[y, SIDE // 2] > 2 * MAX_BAR_LUMA:
        return False
    mean = deviation = f32(0)
    for x in range(SIDE):
        mean += luma[y, x] * f32(1 / SIDE)
    for x in range(SIDE):
        deviation += abs(luma[y, x] - mean) * f32(1 / SIDE)
    return mean < MAX_BAR_LUMA and deviation < MAX_BAR_DEVIATION
