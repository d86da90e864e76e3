"""Training of the verifier and its segment encoder, on examples that are new to the earlier stages."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from mlda_engine.runtime.jit import get_python_function
from mlda_engine.sphere import cross
from tracker.horizon.detect import verification
from tracker.horizon.detect.network import Network, compute_probabilities
from tracker.horizon.detect.segment_features import ODD_FEATURES, SEGMENT_COUNT, SEGMENT_FEATURE_COUNT
from tracker.horizon.detect.selection import LINE_FEATURE_COUNT
from tracker.horizon.detect.verification import EMBEDDING_SIZE, POOLING_WEIGHTS, compute_centre_ray
from tracker.training.example_pool import Collector, PreprocessedExample
from tracker.training.mlp import Hyperparameters, Perceptron, generate_batches, to_fixed_point

HYPERPARAMETERS = Hyperparameters((96, 48), epochs=5, batch_size=256, weight_decay=0.1, input_noise_sigma=0.2)
ENCODER_HYPERPARAMETERS = replace(HYPERPARAMETERS, widths=(128, 48), input_noise_sigma=0.35)
HYPOTHESIS_COUNT = 3
CORRECT_LIMITS, HIT_LIMITS = (5.0, 6.0), (2.5, 2.5)  # the error in degrees, and the offset in working pixels
MAX_REGRESSED_DEG = 12.0  # only lines within this train the corrections and the sigmas
# In the confidence's loss, since new scenery causes more gross errors than the examples show. That holds most where
# there is no horizon, and least under link noise, which hides the details that could be memorised.
GROSS_ERROR_WEIGHT, NO_HORIZON_WEIGHT, LINK_NOISE_WEIGHT = 4.0, 8.0, 0.2
MIN_SIGMA_DEG = 0.15  # a real skyline is never exactly level, however straight
# Calibration for new scenery, measured on sites held out of training.
LOGIT_GAIN, SIGMA_GAIN = 0.8, 1.05
DEGREES_OF_FREEDOM = 4  # of the errors' Student's t distribution
RECORD_TYPE = np.dtype(
    [
        ("segment_features", np.int16, (SEGMENT_COUNT, SEGMENT_FEATURE_COUNT)),
        ("line_features", np.int16, LINE_FEATURE_COUNT),
        ("is_near", bool),
        ("offset", np.float32),  # to the ground truth, in working pixels
        ("rotation", np.float32),  # degrees
        ("degrees_per_working_pixel", np.float32),
        ("lens_sigma", np.float32),  # degrees
        ("error_weight", np.float32),  # in the confidence's loss, if the line is incorrect
    ]
)

_cross = get_python_function(cross)  # NumPy's takes longer than a refinement


def build_hypothesis_collector(scorer: Network, localizer: Network) -> Collector:
    return Collector(functools.partial(_collect_hypotheses, scorer, localizer), RECORD_TYPE)


def _collect_hypotheses(scorer: Network, localizer: Network, preprocessed: PreprocessedExample) -> Iterator[tuple]:
    example, frame, detector, candidates, _ = preprocessed
    projection, refiner = detector.generator.projection, detector.refiner
    scale = projection.radians_per_working_pixel
    detector.queue.fill(scorer, *candidates)
    for _ in range(HYPOTHESIS_COUNT):
        start = detector.queue.pop_candidate(refiner.line_features)
        if not (gravity := start and refiner.refine_line(frame, localizer, start)):
            continue
        errors, weight = (False, 0.0, 0.0), NO_HORIZON_WEIGHT if example.gravity is None else GROSS_ERROR_WEIGHT
        if example.gravity is not None and example.gravity @ gravity > math.cos(math.radians(MAX_REGRESSED_DEG)):
            centre_ray = compute_centre_ray(projection, refiner.sample_points, gravity)
            rotation = example.gravity @ _cross(gravity, centre_ray)
            errors, weight = (True, -example.gravity @ centre_ray / scale, math.degrees(rotation)), 1.0
        weight *= LINK_NOISE_WEIGHT if example.has_link_noise else 1
        features = to_fixed_point(refiner.segment_features.T), to_fixed_point(refiner.line_features)
        yield *features, *errors, math.degrees(scale), math.degrees(example.lens_sigma), weight


def fit_verifier(records: np.ndarray, rng: Generator) -> tuple[Network, Network]:
    """Return the segment encoder and the verifier, trained end to end."""
    pooling = POOLING_WEIGHTS.astype(np.float32)
    sample = rng.choice(records, 4 * HYPERPARAMETERS.batch_size)
    encoder = Perceptron(sample["segment_features"], EMBEDDING_SIZE, ENCODER_HYPERPARAMETERS, rng)
    embeddings = rng.normal(0, 0.5, (len(sample), len(pooling) * EMBEDDING_SIZE))
    sample_inputs = np.hstack([sample["line_features"], to_fixed_point(embeddings)])
    verifier = Perceptron(sample_inputs, verification.VERIFIER_OUTPUT_COUNT, HYPERPARAMETERS, rng)
    for indices, learning_rate in generate_batches(len(records), HYPERPARAMETERS, rng):
        batch = _mirror_half(records[indices])
        pooled = (pooling @ encoder.forward(batch["segment_features"])).reshape(len(batch), -1)
        outputs = verifier.forward(np.hstack([batch["line_features"], to_fixed_point(pooled)]))
        gradient = verifier.compute_input_gradient(verifier.backward(_compute_gradient(outputs, batch), learning_rate))
        encoder.backward(
            pooling.T @ gradient[:, LINE_FEATURE_COUNT:].reshape(len(batch), len(pooling), -1), learning_rate
        )
    network = verifier.export_network()
    sigma_per_scale = math.sqrt(DEGREES_OF_FREEDOM / (DEGREES_OF_FREEDOM - 2))
    network[-1][[verification.LOG_OFFSET_SIGMA, verification.LOG_ROTATION_SIGMA], -1] += math.log(
        SIGMA_GAIN * sigma_per_scale
    )
    network[-1][verification.CONFIDENCE_LOGIT] *= LOGIT_GAIN
    return encoder.export_network(), network


def _mirror_half(batch: np.ndarray) -> np.ndarray:
    half = batch[::2]
    half["segment_features"] = half["segment_features"][:, ::-1]
    half["segment_features"][..., ODD_FEATURES] *= -1
    half["rotation"] *= -1
    return batch


def _compute_gradient(outputs: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Cross-entropy for the two logits, and a Student's t likelihood for the corrections and their sigmas."""
    offset = batch["offset"] - outputs[:, verification.OFFSET_CORRECTION]
    rotation = batch["rotation"] - outputs[:, verification.ROTATION_CORRECTION]
    scale, is_near, gradient = batch["degrees_per_working_pixel"], batch["is_near"], np.zeros_like(outputs)
    angle, probabilities = np.hypot(offset * scale, rotation), compute_probabilities(outputs)
    for output, (max_angle, max_offset) in (
        (verification.CONFIDENCE_LOGIT, CORRECT_LIMITS),
        (verification.HIT_LOGIT, HIT_LIMITS),
    ):
        label = is_near & (angle < max_angle) & (np.abs(offset) < max_offset)
        gradient[:, output] = (probabilities[:, output] - label) * np.where(label, 1, batch["error_weight"])
    weight = 0.4 * is_near * (0.2 + 0.8 * probabilities[:, verification.CONFIDENCE_LOGIT])
    for correction, log_sigma, error, extra_error in (
        (
            verification.OFFSET_CORRECTION,
            verification.LOG_OFFSET_SIGMA,
            offset,
            np.hypot(batch["lens_sigma"], MIN_SIGMA_DEG) / scale,
        ),
        (verification.ROTATION_CORRECTION, verification.LOG_ROTATION_SIGMA, rotation, MIN_SIGMA_DEG),
    ):
        sigma = np.exp(np.clip(outputs[:, log_sigma], -5, 5))
        squared = (error**2 + extra_error**2) / sigma**2
        influence = (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM + squared)
        gradient[:, log_sigma] = weight * (1 - influence * squared)
        # Scaled by sigma, so that the precise lines, which need no correction, do not dominate.
        gradient[:, correction] = -weight * influence * error / sigma
    return gradient
