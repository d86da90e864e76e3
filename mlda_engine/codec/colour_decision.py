"""Rate-distortion choice of how a leaf's colour is coded."""

from typing import NamedTuple

import numpy as np

from mlda_engine.codec import prediction, symbols
from mlda_engine.codec.fitting import Triple, round_half_up
from mlda_engine.codec.leaves import get_channel
from mlda_engine.codec.symbols import (
    ColourPrediction,
    get_signed_cost,
    get_symbol_cost,
    get_unsigned_cost,
    write_signed,
    write_symbol,
    write_unsigned,
)
from mlda_engine.codec.workspace import Workspace
from mlda_engine.runtime.jit import inline


class Region(NamedTuple):
    """The pixels that one colour of a leaf covers."""

    side: int  # of the leaf's square
    area: float  # in pixels, each weighted by its squared coverage
    fitted: Triple  # the least-squares BGR colour


class CodedColour(NamedTuple):
    value: int  # 0xRRGGBB
    source: int
    payload: tuple[int, int, int]  # the palette index, or the three quantised residuals
    rate_cost: float


@inline
def choose_colour(workspace: Workspace, predicted: ColourPrediction, region: Region) -> CodedColour:
    """Return the coded colour of minimum cost. A source whose symbol alone exceeds the best cost is skipped."""
    rate_costs = workspace.rate_costs
    source_cost = get_symbol_cost(rate_costs, predicted.stream, symbols.FIRST_PREDICTION)
    best = CodedColour(predicted.first, symbols.FIRST_PREDICTION, (0, 0, 0), source_cost)
    min_cost = _compute_cost(best, region)
    for source in (symbols.SECOND_PREDICTION, symbols.RESIDUAL, symbols.FROM_PALETTE):
        source_cost = get_symbol_cost(rate_costs, predicted.stream, source)
        if source_cost >= min_cost or (source == symbols.FROM_PALETTE and len(workspace.palette) == 0):
            continue
        if source == symbols.SECOND_PREDICTION:
            colour = CodedColour(predicted.second, source, (0, 0, 0), source_cost)
        elif source == symbols.RESIDUAL:
            colour = _choose_residual(workspace, predicted, region, source_cost)
        else:
            index = _find_nearest_colour(workspace.palette, region.fitted)
            rate_cost = source_cost + get_unsigned_cost(rate_costs, symbols.PALETTE_INDEX, index)
            colour = CodedColour(workspace.palette[index], source, (index, 0, 0), rate_cost)
        cost = _compute_cost(colour, region)
        if cost < min_cost:
            best, min_cost = colour, cost
    return best


@inline
def write_colour(
    buffer: np.ndarray, offset: int, colour: CodedColour, predicted: ColourPrediction, channels: int
) -> int:
    """Write the symbols of `colour` at `offset`, and return the next offset."""
    offset = write_symbol(buffer, offset, predicted.stream, colour.source)
    if colour.source == symbols.FROM_PALETTE:
        offset = write_unsigned(buffer, offset, symbols.PALETTE_INDEX, colour.payload[0])
    elif colour.source == symbols.RESIDUAL:
        for index in range(channels):
            offset = write_signed(buffer, offset, symbols.get_residual_stream(predicted) + index, colour.payload[index])
    return offset


@inline
def _choose_residual(
    workspace: Workspace, predicted: ColourPrediction, region: Region, source_cost: float
) -> CodedColour:
    """Return the better of two quantised residuals: the nearest without chroma, and the nearest in every channel."""
    step = prediction.compute_colour_step(workspace.quantiser_scale, region.side)
    blue = (region.fitted[0] - get_channel(predicted.base, 0)) / step
    green = (region.fitted[1] - get_channel(predicted.base, 1)) / step
    red = (region.fitted[2] - get_channel(predicted.base, 2)) / step
    best = _code_residual(workspace, predicted, step, (round_half_up((blue + green + red) / 3), 0, 0), source_cost)
    common = round_half_up(green)
    payload = common, round_half_up(blue - common), round_half_up(red - common)
    if payload[1] or payload[2]:
        nearest = _code_residual(workspace, predicted, step, payload, source_cost)
        if _compute_cost(nearest, region) < _compute_cost(best, region):
            return nearest
    return best


@inline
def _code_residual(
    workspace: Workspace, predicted: ColourPrediction, step: int, payload: tuple[int, int, int], source_cost: float
) -> CodedColour:
    rate_costs, stream = workspace.rate_costs, symbols.get_residual_stream(predicted)
    rate_cost = source_cost + get_signed_cost(rate_costs, stream, payload[0])
    if workspace.channels == 3:
        rate_cost += get_signed_cost(rate_costs, stream + 1, payload[1])
        rate_cost += get_signed_cost(rate_costs, stream + 2, payload[2])
    value = prediction.add_colour_residual(predicted.base, step * payload[0], step * payload[1], step * payload[2])
    return CodedColour(value, symbols.RESIDUAL, payload, rate_cost)


@inline
def _find_nearest_colour(palette: np.ndarray, fitted: Triple) -> int:
    nearest, min_distance = 0, np.inf
    for index in range(len(palette)):
        distance = _compute_squared_distance(palette[index], fitted)
        if distance < min_distance:
            nearest, min_distance = index, distance
    return nearest


@inline
def _compute_cost(colour: CodedColour, region: Region) -> float:
    return region.area * _compute_squared_distance(colour.value, region.fitted) + colour.rate_cost


@inline
def _compute_squared_distance(colour: int, fitted: Triple) -> float:
    blue, green = get_channel(colour, 0) - fitted[0], get_channel(colour, 1) - fitted[1]
    red = get_channel(colour, 2) - fitted[2]
    return blue * blue + green * green + red * red
