"""The MLDA dictionary: every discriminant that joins two vertices on a square's perimeter."""

import functools
from dataclasses import dataclass

import numpy as np

from mlda_engine.errors import InputError

BAND_HEIGHT = 8  # rows that are summed at a time
BLOCK_SIZE = 16  # discriminants that are scored at a time


@dataclass(frozen=True)
class Dictionary:
    """The discriminants of a square of `side` pixels whose vertices are `spacing` pixels apart.

    Coordinates run from (0, 0) at the square's top-left corner to (side, side).
    """

    side: int
    spacing: int

    def __post_init__(self) -> None:
        if not 0 < self.spacing <= self.side or self.side % self.spacing:
            raise InputError(f"spacing={self.spacing} must be a positive divisor of side={self.side}")

    @functools.cached_property
    def vertices(self) -> np.ndarray:
        """(v, 2) points, clockwise from the top-left corner."""
        offsets = np.arange(0, self.side, self.spacing)
        zeros, sides = np.zeros_like(offsets), np.full_like(offsets, self.side)
        return np.stack(
            [np.r_[offsets, sides, sides - offsets, zeros], np.r_[zeros, offsets, sides, sides - offsets]], axis=1
        )

    @functools.cached_property
    def discriminants(self) -> np.ndarray:
        """(n, 4) lines x1, y1, x2, y2. Each points up the screen, or to the right if it is horizontal."""
        first, second = (self.vertices[index] for index in np.triu_indices(len(self.vertices), 1))
        on_one_edge = ((first == second) & (first % self.side == 0)).any(axis=1)
        dx, dy = (second - first).T
        is_reversed = (dy > 0) | ((dy == 0) & (dx < 0))
        return np.where(is_reversed[:, None], np.c_[second, first], np.c_[first, second])[~on_one_edge]

    @functools.cached_property
    def cuts(self) -> np.ndarray:
        """[band, discriminant, row in band]: how many of the row's pixel centres lie strictly on the left.

        Padded with zeros to whole bands and blocks.
        """
        x1, y1, x2, y2 = self.discriminants.T[:, :, None]
        is_horizontal = y1 == y2
        cuts = np.zeros((-(-self.side // BAND_HEIGHT), -(-len(x1) // BLOCK_SIZE) * BLOCK_SIZE, BAND_HEIGHT), np.uint16)
        for band, table in enumerate(cuts):
            y = band * BAND_HEIGHT + np.arange(BAND_HEIGHT) + 0.5
            crossing = x1 + (y - y1) * (x2 - x1) / np.where(is_horizontal, 1, y2 - y1)
            table[: len(x1)] = np.where(is_horizontal, (y < y1) * self.side, np.ceil(crossing - 0.5).clip(0, self.side))
        return cuts

    def __len__(self) -> int:
        return len(self.discriminants)


@functools.lru_cache(maxsize=32)
def get_dictionary(side: int, spacing: int) -> Dictionary:
    """One shared dictionary for each size, so that its tables are built once."""
    return Dictionary(side, spacing)
