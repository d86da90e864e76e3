"""Refinement of one line on the full frame, and the features from which the verifier judges the result."""

import numpy as np

from mlda_engine.runtime.jit import kernel
from mlda_engine.runtime.simd import aligned_zeros
from mlda_engine.types import Vector
from tracker.horizon.detect.candidate_generator import CandidateGenerator
from tracker.horizon.detect.network import OUTPUT_COUNT, Network, evaluate
from tracker.horizon.detect.segment_features import SEGMENT_COUNT, SEGMENT_FEATURE_COUNT, extract_segment_features
from tracker.horizon.detect.selection import LINE_FEATURE_COUNT
from tracker.horizon.detect.skyline_features import (
    OFFSET_BIN_COUNT,
    PLANE_COUNT,
    ROW_COUNT,
    SKYLINE_FEATURE_COUNT,
    extract_skyline_features,
    read_band,
    subtract_interference,
)
from tracker.horizon.detect.skyline_fit import fit_skyline
from tracker.horizon.detect.verification import has_cells_on_both_sides
from tracker.horizon.great_circle import SAMPLE_COUNT, allocate_sample_points, sample_great_circle
from tracker.horizon.preprocess.frame_view import FrameView
from tracker.horizon.projection import ProjectionTable


class LineRefiner:
    """Buffers that each line overwrites. `dip` is the horizon's angle below level, in radians."""

    def __init__(self, generator: CandidateGenerator, dip: float) -> None:
        self._generator, self._dip = generator, dip
        self.sample_points = allocate_sample_points()
        self.skyline_features = aligned_zeros((SKYLINE_FEATURE_COUNT, OFFSET_BIN_COUNT * SAMPLE_COUNT), np.float32)
        self.segment_features = aligned_zeros((SEGMENT_FEATURE_COUNT, SEGMENT_COUNT), np.float32)
        self.line_features = np.zeros(LINE_FEATURE_COUNT, np.float32)
        self._logits = aligned_zeros((OUTPUT_COUNT, OFFSET_BIN_COUNT * SAMPLE_COUNT), np.float32)

    def read_band(self, frame: FrameView, gravity: Vector) -> bool:
        """Fill `sample_points` and `skyline_features` along this line. Return False if its visible arc is too short."""
        projection, image = self._generator.projection, self._generator.working_image
        return _describe_band(
            frame, projection, image.pixels, image.interference, gravity, self.sample_points, self.skyline_features
        )

    def refine_line(self, frame: FrameView, localizer: Network, start: Vector) -> Vector | None:
        """Return the gravity of the skyline near `start`, and fill `segment_features` and the fit's `line_features`."""
        if not self.read_band(frame, start):
            return None
        generator = self._generator
        evaluate(localizer, self.skyline_features, self._logits)
        return _fit_and_describe_line(
            generator.projection,
            generator.working_image.pixels,
            generator.cells,
            start,
            self._dip,
            self.skyline_features,
            self._logits,
            self.sample_points,
            self.line_features,
            self.segment_features,
        )


# Each call from Python costs microseconds, so these two kernels join the steps before and after the localizer.
@kernel
def _describe_band(
    frame: FrameView,
    projection: ProjectionTable,
    pixels: np.ndarray,
    interference: np.ndarray,
    gravity: Vector,
    sample_points: np.ndarray,
    skyline_features: np.ndarray,
) -> bool:
    if not sample_great_circle(projection, gravity, sample_points):
        return False
    band = np.empty((PLANE_COUNT, ROW_COUNT, SAMPLE_COUNT), np.float32)
    read_band(frame, pixels, sample_points, band)
    subtract_interference(interference, sample_points, band)
    extract_skyline_features(band, skyline_features)
    return True


@kernel
def _fit_and_describe_line(
    projection: ProjectionTable,
    pixels: np.ndarray,
    cells: np.ndarray,
    start: Vector,
    dip: float,
    skyline_features: np.ndarray,
    logits: np.ndarray,
    sample_points: np.ndarray,
    line_features: np.ndarray,
    segment_features: np.ndarray,
) -> Vector | None:
    gravity, probabilities, line_bins = fit_skyline(
        projection, sample_points, start, dip, skyline_features, logits, line_features
    )
    if not has_cells_on_both_sides(projection, cells, gravity):
        return None
    extract_segment_features(pixels, cells, sample_points, skyline_features, probabilities, line_bins, segment_features)
    return gravity
