"""One pass of the encoder: an image, a bit weight and a quantiser to a file."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlda_engine.codec import streams
from mlda_engine.codec.analysis import ImageAnalysis, analyse_image, get_initial_lines
from mlda_engine.codec.container import Header, serialize_container
from mlda_engine.codec.estimates import build_line_templates
from mlda_engine.codec.fitting import extract_tile
from mlda_engine.codec.leaves import TILE_SIDE, Square, render_leaves
from mlda_engine.codec.prediction import allocate_neighbour_buffers
from mlda_engine.codec.search import allocate_search_buffers, search_tile
from mlda_engine.codec.symbols import STREAM_COUNT, TOKEN_COUNT
from mlda_engine.codec.workspace import MAX_LEAF_SYMBOL_COUNT, NODE_COUNT, PruningRules, Workspace
from mlda_engine.metrics import psnr_db


class Encoded(NamedTuple):
    data: bytes
    picture: np.ndarray  # the image that `decode` returns
    psnr_db: float


def compute_quantiser(bit_weight: float) -> int:
    """Return the header's quantiser that suits `bit_weight`."""
    return max(round(8 * math.log2(3 * bit_weight)), 0)


class ImageEncoder:
    """Encodes one image at any bit weight. Each pass takes its rate costs from the previous pass's statistics."""

    def __init__(self, image: np.ndarray, on_tile: Callable[[], object], analysis: ImageAnalysis | None = None) -> None:
        self.image, self._on_tile = image, on_tile
        self.analysis = analysis or analyse_image(image)
        self.counts = np.zeros((STREAM_COUNT, TOKEN_COUNT), np.int64)
        height, width = image.shape[:2]
        self.pixel_count = height * width
        self._tiles = [Square(x, y, TILE_SIDE) for y in range(0, height, TILE_SIDE) for x in range(0, width, TILE_SIDE)]
        self._fits = np.zeros((len(self._tiles), NODE_COUNT, 5), np.float32)
        self._buffers = allocate_search_buffers()

    def encode_pass(self, bit_weight: float, quantiser: int, rules: PruningRules) -> Encoded:
        """Minimise squared error + `bit_weight` x bits, with the error summed over three channels."""
        height, width, channels = self.image.shape
        palette, edge_ramp_width = self.analysis
        header = Header(
            width=width,
            height=height,
            channels=channels,
            edge_ramp_width=edge_ramp_width,
            quantiser=quantiser,
            palette=palette,
        )
        neighbours = allocate_neighbour_buffers(width, height)
        rate_costs = bit_weight * streams.compute_symbol_bits(self.counts)
        reconstruction, tile_symbols = np.empty_like(self.image), []
        for tile, fits in zip(self._tiles, self._fits, strict=True):
            planes, table = extract_tile(self.image, tile.x, tile.y)
            workspace = Workspace(
                quantiser_scale=header.quantiser_scale,
                channels=channels,
                edge_ramp_width=edge_ramp_width,
                bit_weight=bit_weight,
                rules=rules,
                rate_costs=rate_costs,
                palette=palette,
                neighbours=neighbours,
                planes=planes,
                table=table,
                split_estimates=np.empty(NODE_COUNT),
                fits=fits,
                initial_lines=get_initial_lines(),
                line_templates=build_line_templates(),
                projections=np.empty((3, len(get_initial_lines())), np.float32),
                candidate_symbols=np.empty(MAX_LEAF_SYMBOL_COUNT, np.uint16),
            )
            symbol_count, leaf_count = search_tile(workspace, tile, self._buffers)
            render_leaves(self._buffers.leaves[:leaf_count], edge_ramp_width, reconstruction)
            tile_symbols.append(self._buffers.symbols[:symbol_count].copy())
            self._on_tile()
        self.counts, by_stream = streams.split_streams(tile_symbols)
        data = serialize_container(header, streams.encode_streams(by_stream))
        return Encoded(data=data, picture=reconstruction, psnr_db=psnr_db(self.image, reconstruction))
