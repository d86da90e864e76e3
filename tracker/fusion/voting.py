"""Decides which inputs to trust when their attitudes conflict."""

import math

import numpy as np

from tracker.fusion.estimates import Estimates

AGREEMENT_ANGLE = math.radians(5)  # allows for mount errors and for terrain that differs between the views
GATE_SIGMAS = 3.0
MIN_QUARANTINE_S, MAX_QUARANTINE_S = 0.3, 5.0


class Voter:
    """Rejects the minority of a conflict, and both sides of a tie.

    A rejected input stays in quarantine for as long as its conflict lasted, or until another camera confirms it.
    Otherwise a wrong camera would be published whenever its opponent lost the horizon.
    """

    def __init__(self, input_count: int) -> None:
        self._conflict_start_s = np.zeros(input_count)
        self._quarantine_end_s = np.full(input_count, -math.inf)

    def select_inputs(
        self, indices: np.ndarray, estimates: Estimates, is_measured: np.ndarray, now_s: float
    ) -> np.ndarray:
        """Return whether each of the inputs `indices` (n,), with `estimates` at one time, is accepted."""
        angles = np.arccos(np.clip(estimates.gravity @ estimates.gravity.T, -1, 1))
        variances = np.linalg.eigvalsh(estimates.covariance)[:, -1]  # along each input's least certain direction
        conflicts = angles > np.maximum(GATE_SIGMAS * np.sqrt(variances[:, None] + variances), AGREEMENT_ANGLE)
        is_quarantined = now_s < self._quarantine_end_s[indices]
        is_accepted = _resolve_conflicts(conflicts, is_quarantined)

        self._conflict_start_s[indices[~is_accepted & ~is_quarantined]] = now_s
        rejected = indices[~is_accepted]
        duration_s = np.clip(now_s - self._conflict_start_s[rejected], MIN_QUARANTINE_S, MAX_QUARANTINE_S)
        self._quarantine_end_s[rejected] = now_s + duration_s

        confirmations = (angles <= AGREEMENT_ANGLE) & is_accepted & is_measured & ~np.eye(len(indices), dtype=bool)
        self._quarantine_end_s[indices[is_accepted & confirmations.any(axis=1)]] = -math.inf
        return now_s >= self._quarantine_end_s[indices]


def _resolve_conflicts(conflicts: np.ndarray, is_quarantined: np.ndarray) -> np.ndarray:
    """Remove the inputs with the most `conflicts` (n, n), quarantined ones first, until no conflict is left."""
    is_accepted = np.ones(len(conflicts), bool)
    while (counts := (conflicts & is_accepted).sum(axis=1) * is_accepted).any():
        scores = counts + len(conflicts) * (is_quarantined & (counts > 0))
        is_accepted &= scores < scores.max()
    return is_accepted
