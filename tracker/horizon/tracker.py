"""The tracker: frames in, fixes out. It has no clock, and reads files only in its constructor."""

import math
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.types import Vector
from mlda_engine.validation import validate_image
from tracker.attitude import compute_gravity, compute_horizon_dip
from tracker.camera import Camera, Mount
from tracker.fix import Fix
from tracker.horizon.detect.candidate_generator import DEFAULT_LEAF_COUNT, NO_PREDICTION, CandidateGenerator
from tracker.horizon.detect.detector import MAX_PASS_COUNT, MAX_VIDEO_PASS_COUNT, Detector
from tracker.horizon.detect.model import DEFAULT_MODEL_PATH, Model
from tracker.horizon.detect.verification import Measurement
from tracker.horizon.motion.analyzer import FROZEN, SYNC_LOST, MotionAnalyzer
from tracker.horizon.preprocess.frame_validity import get_rejection_reason
from tracker.horizon.preprocess.frame_view import FrameView, create_frame_view
from tracker.horizon.preprocess.mask import read_mask
from tracker.horizon.projection import DEFAULT_CAMERA
from tracker.horizon.tracking.adaptation import AdaptivePriors
from tracker.horizon.tracking.fix_builder import FixBuilder
from tracker.horizon.tracking.track_manager import INVERTED, TrackManager
from tracker.layers import Layers
from tracker.yuv import Pixels, YuvImage

MIN_CONFIDENCE = 0.7
MAX_SIGMA = math.radians(4)
MIN_FRAME_SIDE = 32  # pixels
MAX_GYRO_RATE = math.radians(4000)  # rad/s; beyond the range of gyros
UNKNOWN_LENS_ERROR = 0.3  # relative, of the default camera's focal length
REPEAT_TIMEOUT_S = 0.05


class HorizonTracker:
    """Finds the horizon in uint8 BGR or grey arrays, or in a `YuvImage`. One tracker serves one thread.

    camera: the lens. Without it there is no pitch.
    mount: the camera's orientation on the aircraft.
    model: a file from `horizon train`, instead of the default model.
    mask: an image, or its path, that is black where the frame is to be ignored.
    altitude_m: height above the terrain, from which the horizon's dip follows.
    min_confidence: the minimum confidence of a valid fix.
    leaves: the leaf budget of the pruned tree.
    """

    def __init__(
        self,
        camera: Camera | None = None,
        *,
        mount: Mount | None = None,
        model: Model | str | PathLike[str] | None = None,
        mask: np.ndarray | str | PathLike[str] | None = None,
        altitude_m: float | None = None,
        min_confidence: float | None = None,
        leaves: int | None = None,
    ) -> None:
        if not isinstance(camera, Camera | None):
            raise TypeError(f"camera must be a Camera, from Camera.from_file or from_fov, not {type(camera).__name__}")
        if not isinstance(mount, Mount | None):
            raise TypeError(f"mount must be a Mount(roll_deg, pitch_deg, yaw_deg), not {type(mount).__name__}")
        self._camera, self._has_lens = camera or DEFAULT_CAMERA, camera is not None
        self._model = model if isinstance(model, Model) else Model.load(model or DEFAULT_MODEL_PATH)
        self._mask = None if mask is None else read_mask(mask if isinstance(mask, np.ndarray) else Path(mask))
        self._dip = compute_horizon_dip(_validate_range("altitude_m", altitude_m, 0, 0, 40_000))
        self._min_confidence = _validate_range("min_confidence", min_confidence, MIN_CONFIDENCE, 0, 1)
        self._leaf_count = int(_validate_range("leaves", leaves, DEFAULT_LEAF_COUNT, 1, math.inf))
        self._fix_builder = FixBuilder(mount or Mount(), self._has_lens, self._dip)
        self._detector: Detector | None = None
        self._analyzer: MotionAnalyzer | None = None
        self._likely_gravity: Vector | None = None  # of the last frame's line, even if it gave no fix
        self._has_layers = False
        self._priors: AdaptivePriors
        self.reset()

    def detect(self, frame: Pixels, time_s: float | None = None) -> Fix:
        """Detect the horizon in one frame, with no history."""
        detector, view = self._get_detector(frame), create_frame_view(frame)
        _preprocess_frame(detector, view, self._usable)
        measurement, reason = self._measure_horizon(detector, view, self._model.priors, NO_PREDICTION, MAX_PASS_COUNT)
        confidence = _compute_sigmoid(measurement.log_odds) if measurement else 0.0
        if measurement is None or (reason := self._get_rejection_reason(measurement, confidence)):
            return self._fix_builder.build_invalid_fix(time_s, confidence, reason)
        return self._fix_builder.build_frame_fix(detector.generator, time_s, measurement, confidence)

    def update(self, frame: Pixels, time_s: float, rates: Sequence[float] | None = None) -> Fix:
        """Track the horizon into the next frame of a video. `rates` are the gyro's body rates in rad/s."""
        if not math.isfinite(time_s := float(time_s)):
            raise InputError(f"time_s must be a finite number of seconds, not {time_s}")
        gyro, detector, view = self._convert_gyro_rates(rates), self._get_detector(frame), create_frame_view(frame)
        generator, manager = detector.generator, self._track_manager
        analyzer = self._analyzer = self._analyzer or MotionAnalyzer(generator.projection, self._usable)
        track = manager.track
        is_locked = detector.is_locked and manager.is_confirmed and not track.miss_count
        _preprocess_frame(detector, view, analyzer.fixed_regions.usable, is_locked)

        # Without a ground plane, low flight mimics a pitch rate, and a true horizon would seem fixed to the camera.
        gravity = track.gravity if manager.is_confirmed else self._likely_gravity
        is_horizon_still = None if track.miss_count else manager.is_horizon_still
        motion, fault = analyzer.analyze_frame(
            generator.working_image.planes, time_s, track.rates, gravity, is_horizon_still
        )
        if fault:
            return self._report_fault(fault, time_s)
        if analyzer.cut_detector.is_after_cut:
            manager.report_cut()
        lens_error = analyzer.lens_check.relative_error if self._has_lens else UNKNOWN_LENS_ERROR
        manager.predict_tracks(time_s, motion, gyro, lens_error)

        prediction = track.gravity if manager.is_confirmed else NO_PREDICTION
        priors = self._priors.get_priors(time_s)
        measurement, reason = self._measure_horizon(detector, view, priors, prediction)
        if measurement and self._likely_gravity and manager.needs_second_search(measurement):
            second, _ = self._measure_horizon(detector, view, priors, self._likely_gravity, MAX_PASS_COUNT)
            measurement = second if second and second.log_odds > measurement.log_odds else measurement
        self._likely_gravity = measurement.gravity if measurement and measurement.log_odds > 0 else None
        confidence = 0.0
        if measurement:
            confidence = _compute_sigmoid(measurement.log_odds + manager.get_log_odds_bonus(measurement))
            if not (reason := self._get_rejection_reason(measurement, confidence)):
                polarity = analyzer.check_polarity(measurement.gravity, motion)
                if polarity.is_inverted:
                    manager.reject_line(measurement)
                    reason, confidence = INVERTED, 0.0
                    self._likely_gravity, self._priors = None, AdaptivePriors(self._model.priors)
                elif reason := manager.associate_measurement(measurement, polarity.is_suspect):
                    confidence = 0.0
                else:
                    own_confidence = _compute_sigmoid(measurement.log_odds)
                    self._priors.update_priors(generator, measurement.gravity, own_confidence, time_s)
        manager.end_frame()
        self._last_fix = self._fix_builder.build_track_fix(
            generator, manager, analyzer.lens_check, measurement, confidence, reason
        )
        return self._last_fix

    def reset(self) -> None:
        """Discard all that was learned from past frames: the track, gyro bias, fixed regions and adapted priors."""
        self._track_manager, self._priors = TrackManager(), AdaptivePriors(self._model.priors)
        self._analyzer = None
        self._likely_gravity = None
        self._last_fix = Fix(status="no_video")

    def layers(self) -> Layers:
        """The last frame's pruned tree, sky probability, horizon and fixed regions."""
        if not (self._detector and self._has_layers):
            return Layers(horizon=self._fix_builder.horizon, masked=self.get_masked_regions())
        layers = self._detector.generator.build_layers(self._fix_builder.horizon)
        return replace(layers, masked=self.get_masked_regions())

    def get_masked_regions(self) -> np.ndarray:
        """`layers().masked` alone, which is much quicker."""
        return self._analyzer.fixed_regions.masked if self._analyzer else np.zeros((1, 1), bool)

    def project_horizon(self, roll: float, pitch: float, frame_size: tuple[int, int]) -> np.ndarray:
        """The horizon at this attitude of the aircraft, as an (n, 2) polyline in a frame of (width, height) pixels."""
        return self._fix_builder.project_horizon(self._resize(*frame_size).generator, compute_gravity(roll, pitch))

    def warm_up(self) -> None:
        """Compile or load every kernel now, so that the first frame is not late."""
        frame = np.full((122, 160, 3), (230, 180, 150), np.uint8)
        frame[60:] = np.random.default_rng(0).integers(30, 110, (31, 80, 3)).repeat(2, axis=0).repeat(2, axis=1)
        tracker = HorizonTracker(DEFAULT_CAMERA, model=self._model, min_confidence=0)
        for index in range(3):
            tracker.update(frame[index : index + 120], index / 30, (0.0, -0.25, 0.0))
        generator, gravity = tracker._resize(160, 120).generator, (0.0, 1.0, 0.0)
        AdaptivePriors(self._model.priors).update_priors(generator, gravity, 1.0, 0.0)

    def _get_detector(self, frame: Pixels) -> Detector:
        if not isinstance(frame, YuvImage):
            validate_image(frame)
        return self._resize(frame.shape[1], frame.shape[0])

    def _resize(self, width: int, height: int) -> Detector:
        """The detector for frames of this size. A new size resets the tracker."""
        if self._detector is None or self._detector.generator.lens.size != (width, height):
            if min(width, height) < MIN_FRAME_SIDE:
                raise InputError(f"a frame must be at least {MIN_FRAME_SIDE} pixels a side, not {width}x{height}")
            mask = self._mask.get_usable(width, height) if self._mask else None
            generator = CandidateGenerator(self._camera.for_size(width, height), mask, self._leaf_count)
            self._detector, self._usable = Detector(generator, self._dip), generator.working_image.usable
            self.reset()
        return self._detector

    def _report_fault(self, fault: str, time_s: float) -> Fix:
        """A frame that repeats once, as after a change of frame rate, has the same measurement as before."""
        last = self._last_fix
        if fault == FROZEN and last.valid and 0 <= time_s - (last.time_s or 0) < REPEAT_TIMEOUT_S:
            return replace(last, time_s=time_s)
        if fault == SYNC_LOST:
            self._track_manager.delete_tracks()
        self._has_layers = False
        return self._fix_builder.build_invalid_fix(time_s, 0.0, fault, status="no_video")

    def _measure_horizon(
        self,
        detector: Detector,
        frame: FrameView,
        priors: np.ndarray,
        prediction: Vector,
        pass_count: int = MAX_VIDEO_PASS_COUNT,
    ) -> tuple[Measurement | None, str | None]:
        """The preprocessed frame's best measurement, or the reason why there is none."""
        reason = get_rejection_reason(detector.generator.cells)
        self._has_layers = not reason
        measurement = None if reason else detector.detect(frame, self._model, priors, prediction, pass_count)
        return measurement, None if measurement else reason or "no line across the image"

    def _get_rejection_reason(self, measurement: Measurement, confidence: float) -> str | None:
        if not confidence >= self._min_confidence:
            return "no line looks like a horizon" if confidence < 0.2 else "low confidence"
        is_precise = max(measurement.offset_sigma, measurement.rotation_sigma) <= MAX_SIGMA
        return None if is_precise else "skyline too uneven or short"

    def _convert_gyro_rates(self, rates: Sequence[float] | None) -> Vector | None:
        """`rates` in optical axes; None if they are absent, NaN or over MAX_GYRO_RATE (a failed gyro)."""
        if rates is None:
            return None
        if len(rates) != 3:
            raise InputError(f"rates must be three numbers (p, q, r), not {len(rates)}")
        p, q, r = map(float, rates)
        return self._fix_builder.rotate_to_optical((p, q, r)) if math.hypot(p, q, r) < MAX_GYRO_RATE else None


def _preprocess_frame(detector: Detector, frame: FrameView, usable: np.ndarray, is_locked: bool = False) -> None:
    detector.generator.working_image.usable = usable
    detector.generator.preprocess_frame(frame, is_locked)


def _compute_sigmoid(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def _validate_range(name: str, value: float | None, default: float, low: float, high: float) -> float:
    if value is not None and not (low <= value <= high and math.isfinite(value)):
        raise InputError(f"{name} must be from {low} to {high}, not {value}")
    return default if value is None else value
