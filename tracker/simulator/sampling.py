"""Sampling from distributions and sequences."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * math.pow(high / low, rng.random())


def choose_uniform[Item](rng: Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.random() * len(items))]


def choose_weighted[Item](rng: Generator, weights: Mapping[Item, float]) -> Item:
    cumulative_weights = np.cumsum(list(weights.values()))
    return list(weights)[int(cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1], side="right"))]
