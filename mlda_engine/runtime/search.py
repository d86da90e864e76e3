"""Array searches without branches, which would be mispredicted."""

import numpy as np

from mlda_engine.runtime.jit import inline


@inline
def find_value(values: np.ndarray, value: float | np.number) -> int:
    """The first index of `value`, or 0 if it is absent."""
    index = count = np.int32(len(values))
    for i in range(len(values)):
        index = min(index, np.int32(i) if values[i] == value else count)
    return int(index) if index < count else 0
