"""An image's graph: the atoms that stand out from the local texture and continue their neighbours."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.graph.adjacency import EdgeAttributes, find_close_pairs
from mlda_engine.graph.atom_grid import CHROMA_GAIN, convert_to_opponent_samples, fit_atom_grid
from mlda_engine.graph.coherence import compute_coherence
from mlda_engine.graph.graph import Graph
from mlda_engine.validation import validate_image

LEAF_SIDES = (4, 8, 16, 32, 64)
MIN_TEXTURE = 3.0  # grey levels
WINDOW_SIDE = 5  # squares, over which the texture is measured and a seed keeps weaker atoms
HALF_SALIENCE_RATIO = 1.5  # of an atom's contrast to the local texture
MIN_SUPPORT, SEED_SUPPORT, FULL_SUPPORT = 0.12, 0.4, 0.5
MAX_WEIGHT = 1.5  # the cost of a pixel of an atom without support; 1 with full support
COARSE_WEIGHT = 1.3  # atoms of twice the size are less precise
REDUNDANT_SUPPORT = 0.6
BRIDGE_WEIGHT = 2.0
MAX_BRIDGE_LEAVES = 4.5
MIN_BRIDGE_COSINE = 0.93
MAX_OPEN_COHERENCE, MIN_CHAIN_COHERENCE = 0.35, 0.6  # beyond a chain's last atom, and before it


class _Segments(NamedTuple):
    lines: np.ndarray  # (n, 4)
    steps: np.ndarray  # (n, 3) unit vectors: the left colour minus the right
    weights: np.ndarray  # (n,)


def build_graph(image: np.ndarray, *, leaf_side: int = 8, min_contrast: float | None = None) -> Graph:
    """The graph of a uint8 image's edges, from atoms of `leaf_side` pixels and of twice that.

    An atom's support grows with its contrast relative to the local texture, and with the collinear atoms that continue
    it. By default the supported atoms are kept, and short breaks between collinear chains are bridged. With
    `min_contrast`, the atoms whose sides differ by that many grey levels are kept instead.
    """
    validate_image(image)
    if leaf_side not in LEAF_SIDES:
        raise InputError(f"leaf_side must be one of {', '.join(map(str, LEAF_SIDES))}, not {leaf_side}")
    if min_contrast is not None and not 0 < min_contrast <= 255:
        raise InputError(f"min_contrast must be above 0 and at most 255, not {min_contrast}")
    height, width = image.shape[:2]
    fine, fine_support = _trace_edges(image, leaf_side, min_contrast, MAX_BRIDGE_LEAVES)
    parts = [fine]
    if min(height, width) >= 4 * leaf_side:
        even = image[: height // 2 * 2, : width // 2 * 2]
        halved = cv2.resize(even, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
        coarse, _ = _trace_edges(halved, leaf_side, min_contrast, MAX_BRIDGE_LEAVES / 2)
        lines = 2 * coarse.lines + 0.5
        # They add nothing where the fine atoms are fully supported.
        columns, rows = ((lines[:, :2] + lines[:, 2:]) // (2 * leaf_side)).astype(int).T
        is_needed = (
            fine_support[rows.clip(0, len(fine_support) - 1), columns.clip(0, fine_support.shape[1] - 1)]
            < REDUNDANT_SUPPORT
        )
        weights = COARSE_WEIGHT * coarse.weights
        parts.append(_Segments(lines=lines[is_needed], steps=coarse.steps[is_needed], weights=weights[is_needed]))
    lines, steps, weights = map(np.concatenate, zip(*parts, strict=True))
    # Squares at the right and lower borders extend past the image.
    lines = lines.clip(-0.5, np.tile([width, height], 2) - 0.5)
    kept = (lines[:, :2] != lines[:, 2:]).any(axis=1)
    attributes = EdgeAttributes(weights=weights[kept], steps=steps[kept], leaf_side=leaf_side)
    return replace(Graph.from_discriminants(lines[kept], (width, height)), attributes=attributes)


def _trace_edges(
    image: np.ndarray, side: int, min_contrast: float | None, max_bridge_leaves: float
) -> tuple[_Segments, np.ndarray]:
    """The kept atoms and the bridges, and the support (rows, columns) at each square of `side` pixels."""
    atoms = fit_atom_grid(convert_to_opponent_samples(image), side)
    contrasts = np.sqrt(np.einsum("...i,...i", atoms.steps, atoms.steps))
    end_coherence = compute_coherence(atoms, contrasts, side)
    coherence = (end_coherence[..., 0] + end_coherence[..., 1]) / 2
    texture = cv2.medianBlur((contrasts * (1 - coherence)).mean(axis=0), WINDOW_SIDE) + MIN_TEXTURE
    support = coherence * contrasts**2 / (contrasts**2 + (HALF_SALIENCE_RATIO * texture) ** 2)
    if min_contrast is None:
        is_near_seed = cv2.dilate(support.max(axis=0), np.ones((WINDOW_SIDE, WINDOW_SIDE))) >= SEED_SUPPORT
        kept = np.flatnonzero((support >= MIN_SUPPORT) & is_near_seed)
    else:
        kept = np.flatnonzero(atoms.steps**2 @ [1, CHROMA_GAIN**-2, CHROMA_GAIN**-2] >= min_contrast**2)
    weights = 1 + (MAX_WEIGHT - 1) * (1 - support.ravel()[kept] / FULL_SUPPORT).clip(0) ** 2
    segments = _Segments(
        lines=atoms.lines.reshape(-1, 4)[kept],
        steps=atoms.steps.reshape(-1, 3)[kept] / contrasts.reshape(-1, 1)[kept],
        weights=weights,
    )
    if min_contrast is None:
        bridges = _find_bridges(segments, end_coherence.reshape(-1, 2)[kept], max_bridge_leaves * side)
        segments = _Segments(*map(np.concatenate, zip(segments, bridges, strict=True)))
    return segments, support.max(axis=0)


def _find_bridges(segments: _Segments, end_coherence: np.ndarray, max_length: float) -> _Segments:
    """Join the ends of chains that face each other with the same two sides, as across a shadow or a tree."""
    atoms, ends = np.nonzero((end_coherence < MAX_OPEN_COHERENCE) & (end_coherence[:, ::-1] > MIN_CHAIN_COHERENCE))
    points, inner_points = (segments.lines.reshape(-1, 2, 2)[atoms, end].astype(float) for end in (ends, 1 - ends))
    headings = (points - inner_points) / np.linalg.norm(points - inner_points, axis=1, keepdims=True)
    steps = segments.steps[atoms] * (2 * ends - 1)[:, None]  # as seen along the heading
    first, second, lengths = find_close_pairs(points, max_length)
    gaps = points[second] - points[first]
    alignment = np.minimum((gaps * headings[first]).sum(axis=1), -(gaps * headings[second]).sum(axis=1))
    is_bridge = (alignment > MIN_BRIDGE_COSINE * lengths) & ((steps[first] * steps[second]).sum(axis=1) < -0.5)
    first, second = first[is_bridge], second[is_bridge]
    lines = np.c_[points[first], points[second]]
    return _Segments(lines=lines, steps=steps[first], weights=np.full(len(first), BRIDGE_WEIGHT))
