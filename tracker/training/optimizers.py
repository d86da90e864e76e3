"""Optimizers that update float32 parameters in place."""

import math

import numpy as np

MUON_MOMENTUM = 0.95
MUON_UPDATE_RMS = 0.2  # about Adam's, so that both take the same learning rate
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315  # five iterations bring singular values to between 0.6 and 1.2


class Adam:
    def __init__(self, parameters: list[np.ndarray]) -> None:
        self._state = [(values, np.zeros_like(values), np.full_like(values, 1e-12)) for values in parameters]
        self._step_count = 0

    def step(self, gradients: list[np.ndarray], learning_rate: float) -> None:
        self._step_count += 1
        learning_rate *= math.sqrt(1 - 0.99**self._step_count) / (1 - 0.9**self._step_count)
        for (values, first, second), gradient in zip(self._state, gradients, strict=True):
            first += 0.1 * (gradient + 1e-20 - first)  # the small terms keep idle units' moments from going denormal
            second += 0.01 * (gradient * gradient + 1e-20 - second)
            values -= learning_rate * first / (np.sqrt(second) + 1e-8)


class Muon:
    """Momentum with orthogonalised steps (Jordan et al., 2024), which converges faster on correlated features."""

    def __init__(self, matrices: list[np.ndarray]) -> None:
        self._state = [(matrix, np.zeros_like(matrix)) for matrix in matrices]

    def step(self, gradients: list[np.ndarray], learning_rate: float) -> None:
        for (matrix, momentum), gradient in zip(self._state, gradients, strict=True):
            momentum *= MUON_MOMENTUM
            momentum += gradient + 1e-12
            scale = learning_rate * MUON_UPDATE_RMS * math.sqrt(max(matrix.shape))
            matrix -= scale * orthogonalize_matrix(gradient + MUON_MOMENTUM * momentum)


def orthogonalize_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return `matrix` with the same singular vectors, and singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (np.linalg.norm(matrix) + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * (gram @ gram)) @ matrix
    return matrix
