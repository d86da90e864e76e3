"""Online adaptation of the colour and texture priors. The model's own components always stay in the mixture."""

import numpy as np

from mlda_engine.runtime.jit import f32, kernel
from mlda_engine.types import Vector
from tracker.horizon.detect.candidate_generator import CandidateGenerator
from tracker.horizon.detect.priors import GROUND, SKY, write_gaussian
from tracker.horizon.preprocess.cells import CELL_COUNT, PRIOR_FEATURE_COUNT, WEIGHT, compute_cell_distance
from tracker.horizon.projection import ProjectionTable

MIN_CONFIDENCE = 0.99  # of a fix that updates the priors
UPDATE_INTERVAL_S = 0.25
FORGETTING_FACTOR = 0.9  # the weight that each update leaves to the earlier ones
EXPIRY_S = 3.0  # without an update
MIN_DISTANCE_WPX = 5.0  # between the horizon and the cells that are used
MIN_CELL_COUNT = 200
COMPONENT_WEIGHT = 0.05  # in the mixture
COVARIANCE_REGULARIZATION = 0.004  # variance added to every feature


class AdaptivePriors:
    def __init__(self, model_priors: np.ndarray) -> None:
        self._model_priors = model_priors
        self._adapted = np.concatenate([model_priors, model_priors[:, :1]], axis=1)
        self._moments = np.zeros((2, PRIOR_FEATURE_COUNT + 1, PRIOR_FEATURE_COUNT + 1))
        self._update_time_s, self._side = -np.inf, SKY

    def get_priors(self, time_s: float) -> np.ndarray:
        return self._adapted if 0 < time_s - self._update_time_s < EXPIRY_S else self._model_priors

    def update_priors(self, generator: CandidateGenerator, gravity: Vector, confidence: float, time_s: float) -> None:
        """Updates sky and ground alternately, which spreads the work over frames."""
        if confidence < MIN_CONFIDENCE or 0 <= time_s - self._update_time_s < UPDATE_INTERVAL_S:
            return
        if self.get_priors(time_s) is self._model_priors:
            self._moments[:], self._adapted[:, -1] = 0, self._model_priors[:, 0]
        self._update_time_s, self._side = time_s, SKY + GROUND - self._side
        moments = self._moments[self._side]
        _accumulate_moments(
            generator.projection, generator.cells, generator.features, gravity, self._side == GROUND, moments
        )
        _fit_component(moments, self._adapted[self._side, -1])


@kernel
def _fit_component(moments: np.ndarray, component: np.ndarray) -> None:
    """Fill `component` with the Gaussian of `moments`, if they are of enough cells."""
    count = moments[-1, -1]
    if count > MIN_CELL_COUNT:
        mean, covariance = np.empty(PRIOR_FEATURE_COUNT), np.empty((PRIOR_FEATURE_COUNT, PRIOR_FEATURE_COUNT))
        for j in range(PRIOR_FEATURE_COUNT):
            mean[j] = moments[-1, j] / count
            for k in range(j + 1):
                covariance[j, k] = moments[j, k] / count - mean[j] * mean[k] + COVARIANCE_REGULARIZATION * (j == k)
        write_gaussian(COMPONENT_WEIGHT, mean, covariance, component)


@kernel
def _accumulate_moments(
    projection: ProjectionTable,
    cells: np.ndarray,
    features: np.ndarray,
    gravity: Vector,
    ground: bool,
    moments: np.ndarray,
) -> None:
    """Update `moments` (PRIOR_FEATURE_COUNT + 1)², the decaying sum of x xᵀ over one side, for x = (features, 1)."""
    selected = np.empty((PRIOR_FEATURE_COUNT + 1, CELL_COUNT), np.float32)
    for i in range(CELL_COUNT):
        distance = compute_cell_distance(projection, i, gravity)
        selected[PRIOR_FEATURE_COUNT, i] = (
            cells[WEIGHT, i] > 0.5 and (distance if ground else -distance) > MIN_DISTANCE_WPX
        )
    for k in range(PRIOR_FEATURE_COUNT):
        for i in range(CELL_COUNT):
            selected[k, i] = features[k, i] * selected[PRIOR_FEATURE_COUNT, i]
    for j in range(PRIOR_FEATURE_COUNT + 1):
        for k in range(j + 1):
            total = f32(0)
            for i in range(CELL_COUNT):
                total += selected[j, i] * selected[k, i]
            moments[j, k] = moments[k, j] = FORGETTING_FACTOR * moments[j, k] + total
