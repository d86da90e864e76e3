"""Training of the candidate scorer: a softmax over every candidate, both polarities and "none", with soft labels."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from tracker.horizon.detect.candidate_features import CANDIDATE_FEATURE_COUNT, SIDE_FEATURE_COUNT
from tracker.horizon.detect.candidates import MAX_CANDIDATE_COUNT
from tracker.horizon.detect.network import OUTPUT_COUNT, Network
from tracker.horizon.detect.selection import LOGIT, PREDICTED_OFFSET, PREDICTED_TILT
from tracker.training.example_pool import Collector, PreprocessedExample
from tracker.training.line_errors import MAX_OFFSET_WPX, compute_end_offsets
from tracker.training.mlp import Hyperparameters, Perceptron, generate_batches, softmax, to_fixed_point

HYPERPARAMETERS = Hyperparameters((128, 48), epochs=6, batch_size=128, weight_decay=0.3, input_noise_sigma=0.18)
# By the error at a candidate's worse end, in working pixels. Refinement corrects small errors and the verifier judges
# uneven skylines, so "none" is correct only when every candidate is far from the ground truth.
LABEL_WEIGHTS = (2.5, 5, 8, 15), (1, 0.3, 0.03, 0)
NONE_LABEL_WEIGHTS = (8, 15), (0, 0.03)


def _collect_candidates(preprocessed: PreprocessedExample) -> Iterator[tuple]:
    plane_normals, features = preprocessed.candidates
    projection = preprocessed.detector.generator.projection
    end_offsets = np.full((2 * MAX_CANDIDATE_COUNT, 2), MAX_OFFSET_WPX)
    end_offsets[: 2 * len(plane_normals)] = compute_end_offsets(projection, plane_normals, preprocessed.example.gravity)
    is_present = np.arange(MAX_CANDIDATE_COUNT) < len(plane_normals)
    yield to_fixed_point(features[:, ::2].T * is_present[:, None]), is_present.repeat(2), end_offsets


CANDIDATE_COLLECTOR = Collector(
    _collect_candidates,
    np.dtype(
        [
            ("features", np.int16, (MAX_CANDIDATE_COUNT, CANDIDATE_FEATURE_COUNT)),
            ("is_present", bool, 2 * MAX_CANDIDATE_COUNT),
            ("end_offsets", np.float32, (2 * MAX_CANDIDATE_COUNT, 2)),
        ]
    ),
)


def fit_candidate_scorer(records: np.ndarray, rng: Generator) -> Network:
    sample = _build_inputs(rng.choice(records, 3 * HYPERPARAMETERS.batch_size))
    scorer = Perceptron(sample, OUTPUT_COUNT, HYPERPARAMETERS, rng)
    for indices, learning_rate in generate_batches(len(records), HYPERPARAMETERS, rng):
        batch = records[indices]
        scorer.backward(_compute_gradient(scorer.forward(_build_inputs(batch)), batch), learning_rate)
    return scorer.export_network()


def _build_inputs(batch: np.ndarray) -> np.ndarray:
    """The second polarity has the features of its two sides swapped."""
    inputs = batch["features"].repeat(2, axis=1)
    first_side, second_side = slice(SIDE_FEATURE_COUNT), slice(SIDE_FEATURE_COUNT, 2 * SIDE_FEATURE_COUNT)
    inputs[:, 1::2, first_side] = batch["features"][..., second_side]
    inputs[:, 1::2, second_side] = batch["features"][..., first_side]
    return inputs


def _compute_gradient(outputs: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Two more outputs regress the ground truth's offset and tilt, for the verifier."""
    end_offsets, gradient = batch["end_offsets"], np.zeros_like(outputs)
    first, last = end_offsets[..., 0], end_offsets[..., 1]
    errors = np.maximum(np.abs(first), np.abs(last))
    labels = np.column_stack([np.interp(errors, *LABEL_WEIGHTS), np.interp(errors.min(axis=1), *NONE_LABEL_WEIGHTS)])
    logits = np.where(batch["is_present"], outputs[..., LOGIT], -99)
    probabilities = softmax(np.column_stack([logits, np.zeros(len(logits))]), axis=1)
    weighted = probabilities * labels
    gradient[..., LOGIT] = (probabilities - weighted / weighted.sum(axis=1, keepdims=True))[:, :-1]
    weights = 0.3 * (errors < LABEL_WEIGHTS[0][-1]) * (probabilities[:, :-1] + 0.1)
    for output, target in ((PREDICTED_OFFSET, (first + last) / 6), (PREDICTED_TILT, np.abs(first - last) / 3)):
        gradient[..., output] = weights * np.clip(outputs[..., output] - target, -0.5, 0.5)
    return gradient
