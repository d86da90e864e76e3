"""Fitting the sky and ground priors."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from mlda_engine.errors import InputError
from tracker.horizon.detect.priors import pack_gaussian
from tracker.horizon.preprocess.cells import PRIOR_FEATURE_COUNT, WEIGHT
from tracker.simulator.world.texels import GROUND, SKY
from tracker.training.example_pool import Collector, PreprocessedExample
from tracker.training.mlp import softmax

COMPONENT_COUNT = 6
CELLS_PER_FRAME = 12  # of each class
ITERATION_COUNT = 30
COVARIANCE_REGULARIZATION = 5e-4  # without it, grey images make a component singular


def _collect_cells(preprocessed: PreprocessedExample) -> Iterator[tuple]:
    generator, labels = preprocessed.detector.generator, preprocessed.example.sky.ravel()
    for label in (SKY, GROUND):
        unmasked = np.flatnonzero((labels == label) & (generator.cells[WEIGHT] > 0.9))
        for i in preprocessed.rng.permutation(unmasked)[:CELLS_PER_FRAME]:
            yield generator.features[:, i].copy(), label


CELL_COLLECTOR = Collector(
    _collect_cells, np.dtype([("features", np.float32, PRIOR_FEATURE_COUNT), ("label", np.uint8)])
)


def fit_priors(records: np.ndarray, rng: Generator) -> np.ndarray:
    classes = (records["features"][records["label"] == label].astype(float) for label in (SKY, GROUND))
    return np.array([_fit_mixture(points, rng) for points in classes])


def _fit_mixture(points: np.ndarray, rng: Generator) -> list[np.ndarray]:
    """Expectation-maximisation."""
    if len(points) < 10 * COMPONENT_COUNT:
        raise InputError("the examples show too little sky or too little ground")
    responsibilities = softmax(-20 * ((points[:, None] - rng.choice(points, COMPONENT_COUNT)) ** 2).sum(axis=2), axis=1)
    for _ in range(ITERATION_COUNT):
        mixture = []
        for weights in responsibilities.T:
            mean = weights @ points / weights.sum()
            covariance = (points - mean).T * weights @ (points - mean) / weights.sum()
            mixture.append(
                pack_gaussian(
                    weights.mean(), mean, covariance + COVARIANCE_REGULARIZATION * np.eye(PRIOR_FEATURE_COUNT)
                )
            )
        likelihoods = [g[-1, -1] - ((points @ g[:-1, :-1].T + g[:-1, -1]) ** 2).sum(axis=1) / 2 for g in mixture]
        responsibilities = softmax(np.transpose(likelihoods), axis=1)
    return mixture
