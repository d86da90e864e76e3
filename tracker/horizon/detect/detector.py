"""Single-frame detection: rank the candidates, refine and verify the best few, and return the best result."""

import math
import statistics
from typing import NamedTuple

import numpy as np

from mlda_engine.runtime.simd import aligned_zeros
from mlda_engine.types import Vector
from tracker.attitude import compute_angle_between
from tracker.horizon.detect.candidate_generator import NO_PREDICTION, CandidateGenerator
from tracker.horizon.detect.candidates import MIN_SEPARATION_WPX
from tracker.horizon.detect.line_refiner import LineRefiner
from tracker.horizon.detect.model import Model
from tracker.horizon.detect.network import BATCH_WIDTH, evaluate
from tracker.horizon.detect.segmenter import Segmenter
from tracker.horizon.detect.selection import CandidateQueue
from tracker.horizon.detect.verification import EMBEDDING_SIZE, Measurement, verify_line
from tracker.horizon.preprocess.frame_view import FrameView

MAX_PASS_COUNT = 3  # refinements of one frame, which bounds its time
MAX_VIDEO_PASS_COUNT = 2  # the same in a video, whose next frame is another attempt
DECISIVE_LOGIT = 3.0  # a hypothesis with this HIT_LOGIT ends the search
MAX_SINGLE_PASS_SIGMA = math.radians(1)  # a larger rotation sigma triggers a second refinement
MAX_AGREEMENT_WPX = 5.0  # two hypotheses that differ by less are the same line
MIN_CONFLICT_WPX = 10.0  # two hypotheses that differ by more cannot both be correct
MIN_SEGMENTED_LOG_ODDS = -2.0  # the segmenter cannot make a less likely line a fix
MIN_LOCK_LOG_ODDS = 3.0
MAX_LOCK_ERROR_WPX = 2.5  # between the prediction and the measurement
FULL_SEARCH_INTERVAL = 5  # frames; a locked track must still compete with the rest of the frame


class Hypothesis(NamedTuple):
    hit_logit: float
    measurement: Measurement
    evidence: float = 0.0  # the segmenter's term in both log odds

    def add_evidence(self, evidence: float) -> Hypothesis:
        measurement = self.measurement._replace(log_odds=self.measurement.log_odds + evidence)
        return Hypothesis(self.hit_logit + evidence, measurement, evidence)


class Detector:
    """The buffers for one lens and frame size.

    While confident measurements agree with the predictions, most frames are searched near the prediction only.
    """

    def __init__(self, generator: CandidateGenerator, dip: float = 0.0) -> None:
        self.generator, self.queue, self.refiner = generator, CandidateQueue(generator), LineRefiner(generator, dip)
        self.segmenter = Segmenter(generator)
        self._locked_evidence: float | None = None  # from the frame that began the lock
        self._is_segmented = False
        self._embeddings = aligned_zeros((EMBEDDING_SIZE, BATCH_WIDTH), np.float32)
        self._refined: tuple[Vector, Vector] | None = None  # the start and the result of the line in the buffers
        self._local_searches_left = self._passes_left = 0

    @property
    def is_locked(self) -> bool:
        """Whether the next frame with a prediction is searched near it first."""
        return self._local_searches_left > 0

    def detect(
        self, frame: FrameView, model: Model, priors: np.ndarray, prediction: Vector, pass_count: int = MAX_PASS_COUNT
    ) -> Measurement | None:
        """Return the best line, if any. `frame` must be the one that the generator preprocessed last."""
        self.generator.analyze_frame(priors)
        self._passes_left, self._refined, self._is_segmented = pass_count, None, False
        if self.is_locked and prediction != NO_PREDICTION:
            self._local_searches_left -= 1
            self.queue.fill(model.chooser, *self.generator.generate_local_candidates(prediction))
            start = self.queue.pop_candidate(self.refiner.line_features)
            hypothesis = self.examine_line(frame, model, start) if start else None
            measurement = hypothesis and self._add_segmenter_evidence(model, hypothesis, prediction).measurement
            if measurement and self._confirms_lock(measurement, prediction):
                return measurement
        self.queue.fill(model.chooser, *self.generator.generate_candidates(prediction, model.candidate_count))
        best = self._search(frame, model, prediction)
        self._locked_evidence = best.evidence if best and self._confirms_lock(best.measurement, prediction) else None
        self._local_searches_left = 0 if self._locked_evidence is None else FULL_SEARCH_INTERVAL - 1
        return best.measurement if best else None

    def _add_segmenter_evidence(self, model: Model, hypothesis: Hypothesis, prediction: Vector) -> Hypothesis:
        """The frame after a locked one is not segmented: it may already need a local and a full search."""
        if self._locked_evidence is not None and prediction != NO_PREDICTION:
            is_locked_line = self._compute_distance_wpx(hypothesis.measurement, prediction) < MAX_AGREEMENT_WPX
            return hypothesis.add_evidence(self._locked_evidence) if is_locked_line else hypothesis
        if hypothesis.measurement.log_odds < MIN_SEGMENTED_LOG_ODDS:
            return hypothesis
        if not self._is_segmented:
            self.segmenter.segment_frame(model.segmenter)
            self._is_segmented = True
        gravity = hypothesis.measurement.gravity
        return hypothesis.add_evidence(self.segmenter.compute_log_odds(model.agreement_weights, gravity))

    def _confirms_lock(self, measurement: Measurement, prediction: Vector) -> bool:
        if measurement.log_odds < MIN_LOCK_LOG_ODDS or prediction == NO_PREDICTION:
            return False
        return self._compute_distance_wpx(measurement, prediction) < MAX_LOCK_ERROR_WPX

    def _compute_distance_wpx(self, measurement: Measurement, gravity: Vector) -> float:
        angle = compute_angle_between(measurement.gravity, gravity)
        return angle / self.generator.projection.radians_per_working_pixel

    def _search(self, frame: FrameView, model: Model, prediction: Vector) -> Hypothesis | None:
        """Examine the queue's candidates in turn, while passes are left."""
        hypotheses: list[Hypothesis] = []
        for _ in range(model.hypothesis_count):
            if not (self._passes_left and (start := self.queue.pop_candidate(self.refiner.line_features))):
                break
            if hypothesis := self.examine_line(frame, model, start, may_reuse=not hypotheses):
                hypotheses.append(self._add_segmenter_evidence(model, hypothesis, prediction))
                if hypotheses[-1].hit_logit > DECISIVE_LOGIT:
                    break
        if not hypotheses:
            return None
        hit_logit, best, evidence = max(hypotheses)
        log_odds = self._combine_log_odds(best, hypotheses) if len(hypotheses) > 1 else best.log_odds
        can_repeat = self._passes_left and best is hypotheses[-1].measurement  # the refiner has its line features
        if can_repeat and best.log_odds > 0 and best.rotation_sigma > MAX_SINGLE_PASS_SIGMA:
            # A misaligned band may have cut off the skyline. The log odds are calibrated for the first pass only.
            second = self.examine_line(frame, model, best.gravity)
            if second and second.measurement.sigma < best.sigma:
                best = second.measurement
        return Hypothesis(hit_logit, best._replace(log_odds=log_odds), evidence)

    def _combine_log_odds(self, best: Measurement, hypotheses: list[Hypothesis]) -> float:
        """The mean over the same line's hypotheses, whose maximum would be biased, against the conflicting ones."""
        agreeing, conflicting_odds = [], 0.0
        for _, other, _ in hypotheses:
            distance_wpx = self._compute_distance_wpx(other, best.gravity)
            agreeing += [other.log_odds] * (distance_wpx <= MAX_AGREEMENT_WPX)
            conflicting_odds += math.exp(min(other.log_odds, 30)) * (distance_wpx > MIN_CONFLICT_WPX)
        return statistics.fmean(agreeing or [best.log_odds]) - math.log1p(conflicting_odds)

    def examine_line(self, frame: FrameView, model: Model, start: Vector, may_reuse: bool = False) -> Hypothesis | None:
        """Refine the line of gravity `start`, then correct it and estimate its confidence and sigmas.

        With `may_reuse`, the last refinement serves again if it started from the same line, and costs no pass.
        """
        refiner, projection = self.refiner, self.generator.projection
        tolerance = MIN_SEPARATION_WPX * projection.radians_per_working_pixel
        if not (may_reuse and self._refined and compute_angle_between(start, self._refined[0]) < tolerance):
            self._passes_left, self._refined = self._passes_left - 1, None
            if not (gravity := refiner.refine_line(frame, model.placer, start)):
                return None
            evaluate(model.encoder, refiner.segment_features, self._embeddings)
            self._refined = start, gravity
        gravity = self._refined[1]
        hit_logit, fields = verify_line(
            model.verifier, projection, refiner.sample_points, refiner.line_features, self._embeddings, gravity
        )
        return Hypothesis(hit_logit, Measurement(*fields))
