"""Type aliases of both packages. This module imports nothing, so that the client can use it."""

type Vector = tuple[float, float, float]
type Line = tuple[float, float, float, float]  # x1, y1, x2, y2
type Colour = tuple[int, int, int]  # blue, green, red
