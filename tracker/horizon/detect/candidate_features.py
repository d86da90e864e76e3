"""The candidate scorer's input: one column of features for each candidate and polarity.

A column holds the sky side's features, the ground side's, the edge's and the frame's. A side has ROW_COUNT rows of
pixels, then BAND_COUNT bands of cell statistics. No feature depends on image orientation: aircraft fly inverted.
"""

import math
from typing import Any

import numpy as np

from mlda_engine.runtime.gathers import load_columns
from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import extract_lane, load, make_shuffle, reduce_sum, splat, store
from mlda_engine.types import Vector
from tracker.horizon.detect.candidates import get_row_vector
from tracker.horizon.detect.network import compress_signed
from tracker.horizon.great_circle import (
    NORMAL_X,
    NORMAL_Y,
    SAMPLE_COUNT,
    X,
    Y,
    allocate_sample_points,
    sample_great_circle,
)
from tracker.horizon.preprocess import cells as cell
from tracker.horizon.preprocess.cells import CELL_COUNT, CELL_SIDE, GRID_SIDE, STATISTIC_COUNT
from tracker.horizon.preprocess.working_image import read_strip
from tracker.horizon.projection import RAY_STEPS, ProjectionTable

ROW_OFFSETS_WPX = (0.5, 1.5, 2.5, 3.5, 5.0, 7.0, 9.5, 12.5)  # from the line, on each side
NEAR_BAND_OFFSETS_WPX = (3.5, 8.0)  # sampled cell by cell
FAR_BAND_STARTS_WPX = (6.0, 18.0, 40.0)  # summed block by block
ROW_COUNT, BAND_COUNT = len(ROW_OFFSETS_WPX), len(NEAR_BAND_OFFSETS_WPX) + len(FAR_BAND_STARTS_WPX)
# A row's features. Features 0 to 2 are its mean colour; the last row has its sample count as ACROSS_LUMA.
ALONG_LUMA, ALONG_CHROMA, ACROSS_LUMA = range(3, ROW_FEATURE_COUNT := 6)
SIDE_FEATURE_COUNT = ROW_COUNT * ROW_FEATURE_COUNT + BAND_COUNT * STATISTIC_COUNT
# The edge's features. The first four are the mean step in each quarter of the line, sorted for symmetry.
MIN_END_STEP, MAX_END_STEP, MIN_MIDDLE_STEP, MAX_MIDDLE_STEP, VISIBLE_COUNT, STEP_CONSISTENCY = range(6)
SHARP_STEP_RATIO, MEDIUM_STEP_RATIO, MEAN_STEP, WEAK_STEP_COUNT, ARC_LENGTH, SUPPORT = range(
    6, EDGE_FEATURE_COUNT := 12
)
# The frame's features. Features 0 to 5 are the means of the cell statistics from LUMA to COLOUR_GRADIENT.
MEAN_LOG_ODDS, SATURATION, TYPICAL_TEXTURE, BRIGHT_FRACTION, DARK_FRACTION, VISIBLE_FRACTION = range(
    6, FRAME_FEATURE_COUNT := 12
)
CANDIDATE_FEATURE_COUNT = 2 * SIDE_FEATURE_COUNT + EDGE_FEATURE_COUNT + FRAME_FEATURE_COUNT

BLOCK_GRID_SIDE = GRID_SIDE // 2  # a block is 2 x 2 cells
BLOCK_COUNT = BLOCK_GRID_SIDE**2
_COPY_COUNT = 4  # of each sum, so that an addition need not wait for the one before it
_SIGNED_ROW_OFFSETS_WPX = np.outer((-1, 1), ROW_OFFSETS_WPX).astype(np.float32).ravel()
_STEP_ROWS = (0, 1, 4)  # the rows of the sharp, medium and broad steps
LUMA_SIGMA, CHROMA_SIGMA = 14, 15  # standard deviations, in a cell's unused lanes
_broadcast_weight = make_shuffle([3] * 4)


@kernel
def extract_candidate_features(
    projection: ProjectionTable,
    pixels: np.ndarray,
    cells: np.ndarray,
    plane_normals: np.ndarray,
    support: np.ndarray,
    candidate_features: np.ndarray,
) -> None:
    """Fill `candidate_features` (CANDIDATE_FEATURE_COUNT, >= 2n) for `plane_normals` (n, 3) and their `support`.

    Column 2i takes gravity along plane normal i, and column 2i + 1 against it.
    """
    (by_cell, by_block), block_rays = _transpose_cells(cells), _get_block_rays(projection)
    sample_points, strip = allocate_sample_points(), np.empty((SAMPLE_COUNT, 2, ROW_COUNT, 4), np.float32)
    bands, frame = np.empty((2, BAND_COUNT, STATISTIC_COUNT), np.float32), np.empty(FRAME_FEATURE_COUNT, np.float32)
    row = np.empty(CANDIDATE_FEATURE_COUNT, np.float32)
    _describe_frame(cells, frame)
    for i in range(len(plane_normals)):
        length = sample_great_circle(projection, get_row_vector(plane_normals, i), sample_points)
        if not length:
            for k in range(CANDIDATE_FEATURE_COUNT):
                candidate_features[k, 2 * i] = candidate_features[k, 2 * i + 1] = 0
            continue
        read_strip(pixels, sample_points, _SIGNED_ROW_OFFSETS_WPX, strip)
        _sum_near_bands(by_cell, sample_points, bands)
        _sum_far_bands(block_rays, by_block, get_row_vector(plane_normals, i), bands)
        _describe_sides(strip, bands, sample_points, row)
        _describe_edge(strip, row[2 * SIDE_FEATURE_COUNT :])
        row[2 * SIDE_FEATURE_COUNT + ARC_LENGTH], row[2 * SIDE_FEATURE_COUNT + SUPPORT] = length, 100 * support[i]
        for k in range(FRAME_FEATURE_COUNT):
            row[CANDIDATE_FEATURE_COUNT - FRAME_FEATURE_COUNT + k] = frame[k]
        compress_signed(row, CANDIDATE_FEATURE_COUNT)
        for k in range(SIDE_FEATURE_COUNT):
            candidate_features[k, 2 * i] = candidate_features[SIDE_FEATURE_COUNT + k, 2 * i + 1] = row[k]
            candidate_features[SIDE_FEATURE_COUNT + k, 2 * i] = candidate_features[k, 2 * i + 1] = row[
                SIDE_FEATURE_COUNT + k
            ]
        for k in range(2 * SIDE_FEATURE_COUNT, CANDIDATE_FEATURE_COUNT):
            candidate_features[k, 2 * i] = candidate_features[k, 2 * i + 1] = row[k]


@inline
def _transpose_cells(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted statistics as (cells, STATISTIC_COUNT) and (blocks, STATISTIC_COUNT)."""
    by_cell, tile = (
        np.empty((CELL_COUNT, STATISTIC_COUNT), np.float32),
        np.empty((STATISTIC_COUNT, STATISTIC_COUNT), np.float32),
    )
    for first in range(0, CELL_COUNT, STATISTIC_COUNT):
        weight = load(cells, first, STATISTIC_COUNT)
        for k in range(STATISTIC_COUNT):
            store(
                tile,
                k * STATISTIC_COUNT,
                load(cells, k * CELL_COUNT + first, STATISTIC_COUNT) * weight if k else weight,
            )
        for k, sigma_index in ((cell.LUMA, LUMA_SIGMA), (cell.CHROMA_BLUE_RED, CHROMA_SIGMA)):
            value = load(cells, k * CELL_COUNT + first, STATISTIC_COUNT)
            store(tile, sigma_index * STATISTIC_COUNT, value * value * weight)
        for k, column in enumerate(load_columns(tile, 0, STATISTIC_COUNT)):
            store(by_cell, (first + k) * STATISTIC_COUNT, column)
    by_block = np.empty((BLOCK_COUNT, STATISTIC_COUNT), np.float32)
    for block in range(BLOCK_COUNT):
        index = block // BLOCK_GRID_SIDE * 2 * GRID_SIDE + block % BLOCK_GRID_SIDE * 2
        summed = (
            _load_statistics(by_cell, index)
            + _load_statistics(by_cell, index + 1)
            + _load_statistics(by_cell, index + GRID_SIDE)
            + _load_statistics(by_cell, index + GRID_SIDE + 1)
        )
        store(by_block, block * STATISTIC_COUNT, summed)
    return by_cell, by_block


@inline
def _load_statistics(vectors: np.ndarray, i: int) -> Any:
    return load(vectors, i * STATISTIC_COUNT, STATISTIC_COUNT)


@inline
def _describe_frame(cells: np.ndarray, frame: np.ndarray) -> None:
    for k in range(MEAN_LOG_ODDS + 1):
        frame[k] = cell.compute_frame_mean(cells, cell.LUMA + k if k < MEAN_LOG_ODDS else cell.SKY_LOG_ODDS)
    saturation = inverse_texture = bright = dark = weight = f32(1e-6)
    for i in range(CELL_COUNT):
        w, luma = cells[cell.WEIGHT, i], cells[cell.LUMA, i]
        saturation += w * (abs(cells[cell.CHROMA_BLUE_RED, i]) + abs(cells[cell.CHROMA_GREEN, i]))
        inverse_texture += w / (cells[cell.HIGH_FREQUENCY, i] + f32(0.5))
        bright, dark, weight = bright + w * f32(luma > 240), dark + w * f32(luma < 20), weight + w
    frame[SATURATION], frame[TYPICAL_TEXTURE] = saturation / weight, weight / inverse_texture
    frame[BRIGHT_FRACTION] = 30 * bright / weight
    frame[DARK_FRACTION], frame[VISIBLE_FRACTION] = 30 * dark / weight, 30 * weight / CELL_COUNT


@inline
def _sum_near_bands(by_cell: np.ndarray, sample_points: np.ndarray, bands: np.ndarray) -> None:
    for side in range(2):
        sign = f32(2 * side - 1)
        for band in range(len(NEAR_BAND_OFFSETS_WPX)):
            summed, distance_wpx = splat(f32(0), STATISTIC_COUNT), sign * f32(NEAR_BAND_OFFSETS_WPX[band])
            for i in range(SAMPLE_COUNT):
                x = (sample_points[X, i] + distance_wpx * sample_points[NORMAL_X, i]) / CELL_SIDE
                y = (sample_points[Y, i] + distance_wpx * sample_points[NORMAL_Y, i]) / CELL_SIDE
                if 0 <= x < GRID_SIDE and 0 <= y < GRID_SIDE:
                    summed += _load_statistics(by_cell, int(y) * GRID_SIDE + int(x))
            store(bands, (side * BAND_COUNT + band) * STATISTIC_COUNT, summed)


@inline
def _get_block_rays(projection: ProjectionTable) -> np.ndarray:
    """Return (3, BLOCK_COUNT), scaled so that a dot product with a plane normal is in working pixels."""
    rays, stride = np.empty((3, BLOCK_COUNT), np.float32), RAY_STEPS // BLOCK_GRID_SIDE
    for row in range(BLOCK_GRID_SIDE):
        for column in range(BLOCK_GRID_SIDE):
            for k in range(3):
                component = projection.rays[row * stride + stride // 2, column * stride + stride // 2, k]
                rays[k, row * BLOCK_GRID_SIDE + column] = component * f32(1 / projection.radians_per_working_pixel)
    return rays


@inline
def _sum_far_bands(block_rays: np.ndarray, by_block: np.ndarray, plane_normal: Vector, bands: np.ndarray) -> None:
    slot_count = 1 + len(FAR_BAND_STARTS_WPX)  # on each side; the first is too near
    slots, x, y, z = np.empty(BLOCK_COUNT, np.uint32), f32(plane_normal[0]), f32(plane_normal[1]), f32(plane_normal[2])
    for block in range(BLOCK_COUNT):
        distance_wpx = x * block_rays[0, block] + y * block_rays[1, block] + z * block_rays[2, block]
        slot = f32(slot_count) * f32(distance_wpx > 0)
        for start in FAR_BAND_STARTS_WPX:
            slot += f32(abs(distance_wpx) > f32(start))
        slots[block] = np.int32(slot)
    sums = np.zeros((2 * slot_count, _COPY_COUNT, STATISTIC_COUNT), np.float32)
    for block in range(BLOCK_COUNT):
        index = slots[block] * _COPY_COUNT + block % _COPY_COUNT
        store(sums, index * STATISTIC_COUNT, _load_statistics(sums, index) + _load_statistics(by_block, block))
    for side in range(2):
        for band in range(len(FAR_BAND_STARTS_WPX)):
            summed = splat(f32(0), STATISTIC_COUNT)
            for copy in range(_COPY_COUNT):
                summed += _load_statistics(sums, (side * slot_count + 1 + band) * _COPY_COUNT + copy)
            store(bands, (side * BAND_COUNT + len(NEAR_BAND_OFFSETS_WPX) + band) * STATISTIC_COUNT, summed)


_SIDE_LANES = 4 * ROW_COUNT
_broadcast_row_weights = make_shuffle([i // 4 * 4 + 3 for i in range(_SIDE_LANES)])
_shift_rows = make_shuffle([min(i + 4, _SIDE_LANES - 4 + i % 4) for i in range(_SIDE_LANES)])


@inline
def _describe_sides(strip: np.ndarray, bands: np.ndarray, sample_points: np.ndarray, row: np.ndarray) -> None:
    """Fill both sides of `row`: each strip row's relative colour and texture, then each band's statistics."""
    sums = np.empty((2, 3, ROW_COUNT, 4), np.float32)
    for side in range(2):
        colour = along = across = previous = splat(f32(0), _SIDE_LANES)
        for i in range(SAMPLE_COUNT):
            current = load(strip, (2 * i + side) * _SIDE_LANES, _SIDE_LANES)
            colour += current
            along += abs(current - previous) * _broadcast_row_weights(current * previous)
            across += abs(current - _shift_rows(current)) * _broadcast_row_weights(current * _shift_rows(current))
            previous = current
        for k, summed in enumerate((colour, along, across)):
            store(sums, (3 * side + k) * _SIDE_LANES, summed)
    edge = load(sums, 0, 4) + load(sums, 3 * _SIDE_LANES, 4)
    edge = edge / max(_broadcast_weight(edge), 1)
    # Orientation is taken relative to the line: near a horizon, perspective aligns texture with it.
    dx, dy = sample_points[NORMAL_X, SAMPLE_COUNT // 2], sample_points[NORMAL_Y, SAMPLE_COUNT // 2]
    cosine, sine = (dx * dx - dy * dy) / (dx * dx + dy * dy), 2 * dx * dy / (dx * dx + dy * dy)
    for side in range(2):
        for j in range(ROW_COUNT):
            out, count = row[side * SIDE_FEATURE_COUNT + j * ROW_FEATURE_COUNT :], sums[side, 0, j, 3]
            scale = f32(1) / max(count, f32(1))
            for channel in range(3):
                out[channel] = (sums[side, 0, j, channel] - count * extract_lane(edge, channel)) * scale
            out[ALONG_LUMA] = sums[side, 1, j, 0] * scale
            out[ALONG_CHROMA] = (sums[side, 1, j, 1] + sums[side, 1, j, 2]) * scale
            out[ACROSS_LUMA] = sums[side, 2, j, 0] * scale if j < ROW_COUNT - 1 else count
        for band in range(BAND_COUNT):
            out, count = (
                row[side * SIDE_FEATURE_COUNT + ROW_COUNT * ROW_FEATURE_COUNT + band * STATISTIC_COUNT :],
                bands[side, band, 0],
            )
            store(out, 0, _load_statistics(bands, side * BAND_COUNT + band) / max(count, f32(1e-3)))
            for k, sigma_index in ((cell.LUMA, LUMA_SIGMA), (cell.CHROMA_BLUE_RED, CHROMA_SIGMA)):
                out[sigma_index] = math.sqrt(max(out[sigma_index] - out[k] * out[k], f32(0)))
            for channel in range(3):
                out[cell.LUMA + channel] -= extract_lane(edge, channel) * f32(count > 0)
            cos2, sin2, scale = out[cell.ORIENTATION_COS2], out[cell.ORIENTATION_SIN2], 20 / (out[cell.GRADIENT] + 0.2)
            out[cell.ORIENTATION_COS2] = (cos2 * cosine + sin2 * sine) * scale
            out[cell.ORIENTATION_SIN2] = abs(sin2 * cosine - cos2 * sine) * scale
            out[cell.WEIGHT] = min(count, 100)


@inline
def _describe_edge(strip: np.ndarray, out: np.ndarray) -> None:
    """Fill the edge features: the uniformity and sharpness of the colour step along the line."""
    steps, mean = np.empty((SAMPLE_COUNT, 3, 4), np.float32), splat(f32(0), 4)
    for i in range(SAMPLE_COUNT):
        for k in range(3):
            first_side, second_side = (
                load(strip, 4 * (2 * i * ROW_COUNT + _STEP_ROWS[k]), 4),
                load(strip, 4 * ((2 * i + 1) * ROW_COUNT + _STEP_ROWS[k]), 4),
            )
            store(steps, 4 * (3 * i + k), (first_side - second_side) * _broadcast_weight(first_side * second_side))
        mean += load(steps, 4 * (3 * i + 1), 4)
    direction = mean / (math.sqrt(reduce_sum(mean * mean)) + 1e-3)
    for k in range(EDGE_FEATURE_COUNT):
        out[k] = 0
    for i in range(SAMPLE_COUNT):
        sharp, step = reduce_sum(load(steps, 12 * i, 4) * direction), reduce_sum(load(steps, 12 * i + 4, 4) * direction)
        broad, visibility = reduce_sum(load(steps, 12 * i + 8, 4) * direction), strip[i, 0, 1, 3] * strip[i, 1, 1, 3]
        out[i * 4 // SAMPLE_COUNT] += step * f32(4 / SAMPLE_COUNT)
        out[VISIBLE_COUNT] += visibility
        out[STEP_CONSISTENCY] += step / (abs(step) + f32(2))
        out[SHARP_STEP_RATIO] += sharp / (abs(broad) + abs(sharp) + f32(2))
        out[MEDIUM_STEP_RATIO] += step / (abs(broad) + abs(step) + f32(2))
        out[MEAN_STEP] += reduce_sum(abs(load(steps, 12 * i + 4, 4))) * f32(1 / SAMPLE_COUNT)
        out[WEAK_STEP_COUNT] += visibility * f32(step < f32(0.3 / SAMPLE_COUNT) * reduce_sum(mean * direction))
    ends, middles = (min(out[0], out[3]), max(out[0], out[3])), (min(out[1], out[2]), max(out[1], out[2]))
    out[MIN_END_STEP], out[MAX_END_STEP], out[MIN_MIDDLE_STEP], out[MAX_MIDDLE_STEP] = ends + middles
