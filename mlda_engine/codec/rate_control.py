"""`encode`: the search for the bit weight that gives the smallest file at a requested PSNR."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from mlda_engine.codec.encoder import Encoded, ImageEncoder, compute_quantiser
from mlda_engine.codec.workspace import PruningRules
from mlda_engine.errors import InputError
from mlda_engine.validation import validate_image

LOSSLESS_LOG_WEIGHT, MAX_LOG_WEIGHT = -12.0, 26.0  # log2 of the bit weight
MAX_LOG_WEIGHT_STEP = 6
DEFAULT_SLOPE_DB, MIN_SLOPE_DB, MAX_SLOPE_DB = 2.0, 0.8, 4.0  # the PSNR lost when the bit weight doubles
MIN_SECANT_STEP, LOCAL_SLOPE_DB = 0.2, 3.0  # the slope measured over a shorter step is mostly noise
MAX_SPARSE_BYTE_RATIO = 6  # of the file size in bytes to the square root of the pixel count
LARGE_FILE_BYTES = 100_000
PILOT_PASS_COUNT, PILOT_LOG_WEIGHT_OFFSET = 4, -3
PATCH_SIDE = 32  # in pixels
MIN_MOSAIC_SIDE, MAX_MOSAIC_SIDE = 3, 24  # in patches
MIN_AREA_RATIO = 9  # of an image to its mosaic


class Effort(NamedTuple):
    tolerance_db: float  # the accepted excess over the requested PSNR
    fixed_quantiser_range_db: float  # within this of the requested PSNR, only the bit weight changes
    max_pass_count: int
    rules: PruningRules


CONSERVATIVE_RULES = PruningRules(
    flat_leaf_bits=12.0,
    min_child_bits=0.0,
    min_wedgelet_bits=0.0,
    min_error_ratio=0.0,
    max_template_gain=3.0,
    max_template_side=0,
)
AGGRESSIVE_RULES = PruningRules(
    flat_leaf_bits=6.0,
    min_child_bits=2.0,
    min_wedgelet_bits=2.0,
    min_error_ratio=1.5,
    max_template_gain=1.75,
    max_template_side=16,
)
HIGH_EFFORT = Effort(tolerance_db=0.03, fixed_quantiser_range_db=0.0, max_pass_count=12, rules=CONSERVATIVE_RULES)
MEDIUM_EFFORT = Effort(tolerance_db=0.12, fixed_quantiser_range_db=0.4, max_pass_count=9, rules=AGGRESSIVE_RULES)
LOW_EFFORT = Effort(tolerance_db=0.4, fixed_quantiser_range_db=0.4, max_pass_count=4, rules=AGGRESSIVE_RULES)


class SecantSearch:
    """Steps the log2 of the bit weight toward a target PSNR.

    There is no bracket: the PSNR at a weight drifts as the symbol statistics adapt, which would invalidate one.
    """

    def __init__(self, log_weight: float) -> None:
        self.log_weight, self._slope_db = min(max(log_weight, LOSSLESS_LOG_WEIGHT), MAX_LOG_WEIGHT), DEFAULT_SLOPE_DB
        self._previous: tuple[float, float] | None = None

    @property
    def bit_weight(self) -> float:
        return 2.0**self.log_weight

    def update_weight(self, psnr_db: float, target_db: float) -> None:
        """Take one step, given the `psnr_db` of a pass at the current weight."""
        psnr_db = min(psnr_db, 100)
        if self._previous:
            step, loss_db = self.log_weight - self._previous[0], self._previous[1] - psnr_db
            is_measurable = abs(step) > MIN_SECANT_STEP
            self._slope_db = min(max(loss_db / step, MIN_SLOPE_DB), MAX_SLOPE_DB) if is_measurable else LOCAL_SLOPE_DB
        self._previous = self.log_weight, psnr_db
        step = min(max((psnr_db - target_db) / self._slope_db, -MAX_LOG_WEIGHT_STEP), MAX_LOG_WEIGHT_STEP)
        self.log_weight = min(max(self.log_weight + step, LOSSLESS_LOG_WEIGHT), MAX_LOG_WEIGHT)


def encode(image: np.ndarray, psnr: float, on_tile: Callable[[], object] = lambda: None) -> Encoded:
    """Return the smallest file found that decodes to at least `psnr` dB against the uint8 `image`.

    An infinite `psnr` is lossless. `on_tile` is called after each tile of each pass, for a progress bar.
    """
    validate_image(image)
    if not psnr > 0:
        raise InputError(f"psnr must be a positive PSNR in decibels, not {psnr}")
    pixels = np.ascontiguousarray(image).reshape(*image.shape[:2], -1)
    encoder = ImageEncoder(pixels, on_tile)
    log_weight, effort = 11 + (40 - psnr) / 2.5, HIGH_EFFORT  # typical of a cartoon
    if math.isfinite(psnr) and (mosaic := _build_mosaic(pixels)) is not None:
        pilot_encoder = ImageEncoder(mosaic, on_tile, encoder.analysis)
        pilot_log_weight, effort = _run_pilot_search(pilot_encoder, psnr, log_weight, encoder.pixel_count)
        if effort is not HIGH_EFFORT:  # a mosaic cuts a cartoon's contours, which misleads the search
            log_weight, encoder.counts = pilot_log_weight, pilot_encoder.counts
    best = _search_bit_weight(encoder, psnr, log_weight, effort)
    return best._replace(picture=best.picture if image.shape[2:] == (3,) else best.picture[..., 0])


def _build_mosaic(image: np.ndarray) -> np.ndarray | None:
    """Return a square mosaic of patches of `image` for the pilot search, or None if `image` is too small.

    The sample is stratified by gradient magnitude, so that its rate and distortion are close to the whole image's.
    """
    row_count, column_count = image.shape[0] // PATCH_SIDE, image.shape[1] // PATCH_SIDE
    side = min(math.isqrt(row_count * column_count // MIN_AREA_RATIO), MAX_MOSAIC_SIDE)
    if side < MIN_MOSAIC_SIDE:
        return None
    image = image[: row_count * PATCH_SIDE, : column_count * PATCH_SIDE]
    gradient = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    activity = gradient.reshape(row_count, PATCH_SIDE, column_count, -1).sum(axis=1, dtype=np.uint16).sum(axis=2)
    ranks = ((np.arange(side * side) + 0.5) * activity.size / side**2).astype(int)
    rows, columns = np.divmod(np.sort(np.argsort(activity, axis=None, kind="stable")[ranks]), column_count)
    patches = image.reshape(row_count, PATCH_SIDE, column_count, PATCH_SIDE, -1)[rows, :, columns]
    grid = patches.reshape(side, side, PATCH_SIDE, PATCH_SIDE, -1).swapaxes(1, 2)
    return grid.reshape(side * PATCH_SIDE, side * PATCH_SIDE, -1)


def _run_pilot_search(encoder: ImageEncoder, psnr: float, log_weight: float, pixel_count: int) -> tuple[float, Effort]:
    """Return the log weight and the effort for an image of `pixel_count` pixels, whose mosaic `encoder` holds."""
    search = SecantSearch(log_weight + PILOT_LOG_WEIGHT_OFFSET)
    for _ in range(PILOT_PASS_COUNT):
        result = encoder.encode_pass(search.bit_weight, compute_quantiser(search.bit_weight), AGGRESSIVE_RULES)
        effort = _select_effort(len(result.data) * pixel_count / encoder.pixel_count, pixel_count)
        search.update_weight(result.psnr_db, psnr + effort.tolerance_db / 2)
    return search.log_weight, effort


def _search_bit_weight(encoder: ImageEncoder, psnr: float, log_weight: float, effort: Effort) -> Encoded:
    """Return the smallest file found that reaches `psnr`. The pass limit is exceeded only until one does."""
    search, best, quantiser, pass_count = SecantSearch(log_weight), None, None, 0
    while True:
        has_statistics, is_lossless = encoder.counts.any(), search.log_weight == LOSSLESS_LOG_WEIGHT
        if quantiser is None or is_lossless:
            quantiser = compute_quantiser(search.bit_weight)
        result, pass_count = encoder.encode_pass(search.bit_weight, quantiser, effort.rules), pass_count + 1
        previous_effort, effort = effort, _select_effort(len(result.data), encoder.pixel_count)
        if pass_count == 1 and effort is HIGH_EFFORT and previous_effort is not HIGH_EFFORT:
            encoder.counts[:] = 0  # the pilot overestimated a cartoon, so its statistics are discarded
            return _search_bit_weight(encoder, psnr, search.log_weight, effort)
        excess_db = min(result.psnr_db, 100) - min(psnr, 100)
        if result.psnr_db >= psnr:
            if best is None or len(result.data) < len(best.data):
                best = result
            if has_statistics and excess_db < effort.tolerance_db:
                return best
        elif is_lossless:
            raise InputError(f"{psnr:g} dB cannot be reached: the maximum is {result.psnr_db:.2f} dB")
        remaining_pass_count = effort.max_pass_count - pass_count
        if best is not None and remaining_pass_count <= 0:
            return best
        # Quantiser steps are integers, so a change of quantiser can move the PSNR by more than the tolerance.
        if abs(excess_db) >= effort.fixed_quantiser_range_db:
            quantiser = None
        # The margin doubles with each pass over the limit, so the search terminates.
        search.update_weight(result.psnr_db, psnr + effort.tolerance_db * 2 ** max(-1, -remaining_pass_count - 1))


def _select_effort(byte_count: float, pixel_count: int) -> Effort:
    """A sparse file, whose size is that of a few contours, has cheap passes; a larger file has slower ones."""
    if byte_count <= MAX_SPARSE_BYTE_RATIO * math.sqrt(pixel_count):
        return HIGH_EFFORT
    return MEDIUM_EFFORT if byte_count <= LARGE_FILE_BYTES else LOW_EFFORT
