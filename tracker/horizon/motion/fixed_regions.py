"""Regions that are fixed to the camera: an airframe, on-screen text, a finger.

A pixel on an edge must change when the scene moves across it. One that does not is fixed, until it changes or its edge
fades. An area that fixed pixels enclose, and in which nothing changes while the scene moves, is masked with them.
"""

from typing import Any

import numpy as np

from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import aligned_zeros, load, reduce_sum, splat, store
from mlda_engine.types import Vector
from tracker.horizon.motion.matching import get_first_row
from tracker.horizon.projection import RAY_STEPS, SIDE, ProjectionTable

MASK_SIDE = SIDE // 2  # the pyramid's second level; lengths here are in its pixels
FLOW_CELL = 4  # pixels a side that share one flow vector
FLOW_SIDE = MASK_SIDE // FLOW_CELL
MIN_GRADIENT = 4.0  # grey levels per pixel
MIN_CHANGE, CHANGE_SHIFT = 4.0, 0.25  # a change is this many grey levels, plus what this shift would do
MAX_RELIEF = 0.3  # the inverse distance, in units of 1 / height, of a tree above the horizon
MIN_COSINE = 0.35  # between flow and gradient: flow along an edge proves nothing
MIN_TRAVEL, MAX_STEP = 2.2, 0.8  # of the scene across an unchanged pixel, in all and counted for one frame
TRAVEL_TIME_S, REFERENCE_TIME_S = 2.0, 1.0  # time constants, which absorb drift of the motion and of the exposure
RELEASE_FRAMES, FADE_TIME_S = 4, 4.0  # frames of change, or time without an edge, that release a pixel
MIN_NEIGHBOUR_COUNT = 3  # fixed pixels among 3 x 3; fewer are a coincidence
MIN_FIXED_COUNT = 12
LABEL_INTERVAL = 5  # frames, while the count of fixed pixels changes little
MAX_ACTIVITY = 0.03  # the fraction of an enclosed area that may have changed lately
ACTIVITY_TIME_S = 0.5

_REFERENCE, _TRAVEL, _SCORE, _ACTIVITY = range(4)  # planes of the state; a pixel with a positive score is fixed
_FREE, _OUTLINE, _INTERIOR = range(3)  # values of the labels
_AREA, _WIDTH = MASK_SIDE**2, 16
_DX_WEIGHTS = np.pad(np.full(MASK_SIDE - 2, 0.5, np.float32), 1)  # of the central difference, which an end column lacks


class FixedRegionMask:
    def __init__(self, projection: ProjectionTable, static_usable: np.ndarray) -> None:
        self._geometry = _build_flow_geometry(projection)
        self._state = aligned_zeros((4, MASK_SIDE, MASK_SIDE), np.float32)
        self._labels = np.zeros((MASK_SIDE, MASK_SIDE), np.uint8)
        self._static_usable, self._may_have_labels = static_usable, True
        self._unlabelled_count, self._fixed_count = LABEL_INTERVAL, 0  # frames since labelling, and pixels then
        self.usable = static_usable.copy()  # (SIDE, SIDE), 0 where either mask hides the working image

    @property
    def masked(self) -> np.ndarray:
        """(MASK_SIDE, MASK_SIDE) booleans."""
        return self._labels != _FREE

    def update_mask(
        self, pyramid: np.ndarray, dt: float, rotation: Vector, translation: Vector, gravity: Vector
    ) -> None:
        """`rotation` and `translation` are those of the last `dt` seconds, or zero if they are uncertain."""
        count = _score_pixels(pyramid, self._geometry, rotation, translation, gravity, dt, self._state)
        self._unlabelled_count += 1
        is_due = self._unlabelled_count >= LABEL_INTERVAL or abs(count - self._fixed_count) >= 2 * MIN_FIXED_COUNT
        if is_due and (count >= MIN_FIXED_COUNT or self._may_have_labels):
            self._unlabelled_count, self._fixed_count = 0, count
            self._may_have_labels = _label_regions(self._state, self._labels, self._static_usable, self.usable) > 0


def _build_flow_geometry(projection: ProjectionTable) -> np.ndarray:
    """(15, FLOW_SIDE²): each cell's ray, then its x and y flow per unit of rotation, and per unit of translation."""
    stride = RAY_STEPS // FLOW_SIDE
    grid = projection.rays[..., :3].astype(float)
    rays, along_y, along_x = (
        table[stride // 2 :: stride, stride // 2 :: stride].reshape(-1, 3)
        for table in (grid, *np.gradient(grid, MASK_SIDE / RAY_STEPS, axis=(0, 1)))
    )
    to_x, to_y = np.linalg.pinv(np.stack([along_x, along_y], axis=-1)).transpose(1, 0, 2)
    columns = [rays, np.cross(to_x, rays), np.cross(to_y, rays), -to_x, -to_y]
    return np.ascontiguousarray(np.hstack(columns).T, np.float32)


@kernel
def _score_pixels(
    pyramid: np.ndarray,
    geometry: np.ndarray,
    rotation: Vector,
    translation: Vector,
    gravity: Vector,
    dt: float,
    state: np.ndarray,
) -> int:
    """Update `state` (4, MASK_SIDE, MASK_SIDE) from one frame. Returns the count of fixed pixels."""
    flow, counts = np.empty((4, MASK_SIDE), np.float32), splat(f32(0), _WIDTH)
    travel_decay, reference_gain = f32(max(1 - dt / TRAVEL_TIME_S, 0)), f32(min(dt / REFERENCE_TIME_S, 1))
    fade, activity_decay = f32(dt / FADE_TIME_S), f32(dt / ACTIVITY_TIME_S)
    for y in range(MASK_SIDE):
        for column in range(FLOW_SIDE if y % FLOW_CELL == 0 else 0):
            cell = y // FLOW_CELL * FLOW_SIDE + column
            inverse_distance = rotation_x = rotation_y = translation_x = translation_y = 0.0
            for k in range(3):
                inverse_distance += geometry[k, cell] * gravity[k]
                rotation_x += geometry[3 + k, cell] * rotation[k]
                rotation_y += geometry[6 + k, cell] * rotation[k]
                translation_x += geometry[9 + k, cell] * translation[k]
                translation_y += geometry[12 + k, cell] * translation[k]
            nearest = 2 * max(inverse_distance, 0.0) + MAX_RELIEF
            for x in range(FLOW_CELL * column, FLOW_CELL * (column + 1)):
                flow[0, x], flow[1, x] = rotation_x, rotation_y
                flow[2, x], flow[3, x] = nearest * translation_x, nearest * translation_y
        row = get_first_row(1) + y
        above, below = row - (y > 0), row + (y < MASK_SIDE - 1)
        for x in range(0, MASK_SIDE, _WIDTH):
            start, offset = row * SIDE + x, y * MASK_SIDE + x
            luma = load(pyramid, start, _WIDTH)
            dx = (load(pyramid, start + 1, _WIDTH) - load(pyramid, start - 1, _WIDTH)) * load(_DX_WEIGHTS, x, _WIDTH)
            dy = (load(pyramid, below * SIDE + x, _WIDTH) - load(pyramid, above * SIDE + x, _WIDTH)) * 0.5
            u, v = load(flow, x, _WIDTH), load(flow, MASK_SIDE + x, _WIDTH)
            gradient, speed = _estimate_length(dx, dy), _estimate_length(u, v)
            # The pixel's distance is unknown: of the flows from infinity to the nearest, take the one closest to 0.
            far = dx * u + dy * v
            near = far + dx * load(flow, 2 * MASK_SIDE + x, _WIDTH) + dy * load(flow, 3 * MASK_SIDE + x, _WIDTH)
            normal_flow = (max(min(far, near), 0) + min(max(far, near), 0)) / (gradient + 1e-3)
            is_edge = _is_positive(gradient - MIN_GRADIENT)
            step = normal_flow / max(speed * (1 / MAX_STEP), 1) * _is_positive(abs(normal_flow) - speed * MIN_COSINE)

            change = luma - load(state, _REFERENCE * _AREA + offset, _WIDTH)
            is_changed = _is_positive(abs(change) - gradient * CHANGE_SHIFT - MIN_CHANGE)
            is_still = is_changed * -1 + 1
            travel = (load(state, _TRAVEL * _AREA + offset, _WIDTH) * travel_decay + step * is_edge) * is_still
            score = load(state, _SCORE * _AREA + offset, _WIDTH) - is_changed * (1 / RELEASE_FRAMES)
            score += _is_positive(score) * (is_edge * is_still * (1 / RELEASE_FRAMES / 2 + fade) - fade)
            score = min(max(score, _is_positive(abs(travel) - MIN_TRAVEL) * is_edge), 1)
            activity = max(load(state, _ACTIVITY * _AREA + offset, _WIDTH) - activity_decay, is_changed)
            store(state, _REFERENCE * _AREA + offset, luma - change * is_still * (1 - reference_gain))
            store(state, _TRAVEL * _AREA + offset, travel)
            store(state, _SCORE * _AREA + offset, score)
            store(state, _ACTIVITY * _AREA + offset, activity)
            counts += _is_positive(score)
    return int(reduce_sum(counts))


@inline
def _is_positive(lanes: Any) -> Any:
    """1 or 0 in each lane."""
    return min(max(lanes * 1e6, 0), 1)


@inline
def _estimate_length(x: Any, y: Any) -> Any:
    """Within 4% of hypot(x, y)."""
    return max(abs(x), abs(y)) * 0.96 + min(abs(x), abs(y)) * 0.4


@kernel
def _label_regions(state: np.ndarray, labels: np.ndarray, static_usable: np.ndarray, usable: np.ndarray) -> int:
    """Fill `labels` (MASK_SIDE, MASK_SIDE) and `usable` (SIDE, SIDE). Returns the count of masked pixels."""
    # A border of one pixel saves the bounds checks. `regions` is -1 there and on outlines, and 0 until it is filled.
    side = MASK_SIDE + 2
    regions, queue = np.full(side * side, -1, np.int16), np.empty(_AREA, np.int16)
    is_fixed = np.zeros(side * side, np.uint8)
    for y in range(MASK_SIDE):
        for x in range(MASK_SIDE):
            regions[(y + 1) * side + x + 1], is_fixed[(y + 1) * side + x + 1] = 0, state[_SCORE, y, x] > 0
    fixed_count = 0
    for index in range(side * side):
        if is_fixed[index]:
            count = 0
            for k in range(9):
                count += is_fixed[index + (k // 3 - 1) * side + k % 3 - 1]
            for k in range(9 if count >= MIN_NEIGHBOUR_COUNT else 0):
                regions[index + (k // 3 - 1) * side + k % 3 - 1] = -1
            fixed_count += count >= MIN_NEIGHBOUR_COUNT

    # Flood each area between the outlines. `region_labels` will say which of them are interiors.
    region_labels, region_count, total_active_count = np.zeros(_AREA, np.uint8), 0, 0
    for seed in range(side * side):
        if regions[seed] == 0:
            region_count += 1
            regions[seed], queue[0], head, size, active_count, interior_count = region_count, seed, 0, 1, 0, 0
            while head < size:
                index, head = queue[head], head + 1
                active_count += state[_ACTIVITY, index // side - 1, index % side - 1] > 0
                interior_count += labels[index // side - 1, index % side - 1] == _INTERIOR
                for neighbour in (index - 1, index + 1, index - side, index + side):
                    if regions[neighbour] == 0:
                        regions[neighbour], queue[size], size = region_count, neighbour, size + 1
            total_active_count += active_count
            if active_count <= MAX_ACTIVITY * size:
                region_labels[region_count] = _INTERIOR if 2 * interior_count > size else _OUTLINE
    is_moving, masked_count = total_active_count > 2 * MAX_ACTIVITY * _AREA, 0
    for y in range(MASK_SIDE):
        for x in range(MASK_SIDE):
            region = regions[(y + 1) * side + x + 1]
            label = _OUTLINE if region < 0 else _FREE
            if region > 0 and region_labels[region] >= (_OUTLINE if is_moving else _INTERIOR):
                label = _INTERIOR
            labels[y, x] = label if fixed_count >= MIN_FIXED_COUNT else _FREE
            masked_count += labels[y, x] != _FREE
    for y in range(SIDE):
        for x in range(SIDE):
            usable[y, x] = static_usable[y, x] * (labels[y >> 1, x >> 1] == _FREE)
    return masked_count
