"""The detector's front end: preprocessing, cell features, the MLDA tree, and candidates with their features."""

import numpy as np

from mlda_engine.runtime.jit import kernel
from mlda_engine.runtime.simd import aligned_zeros
from mlda_engine.tree import TreeBuilder, prune_by_distances
from mlda_engine.types import Vector
from tracker.camera import Lens
from tracker.horizon.detect.candidate_features import CANDIDATE_FEATURE_COUNT, extract_candidate_features
from tracker.horizon.detect.candidates import EDGES_PER_PROPOSAL, MAX_CANDIDATE_COUNT, PROPOSAL_COUNT, find_candidates
from tracker.horizon.detect.network import BATCH_WIDTH, compute_probabilities
from tracker.horizon.detect.priors import compute_sky_log_odds
from tracker.horizon.preprocess.cells import (
    CELL_COUNT,
    GRID_SIDE,
    PRIOR_FEATURE_COUNT,
    SKY_LOG_ODDS,
    STATISTIC_COUNT,
    extract_prior_features,
    measure_cells,
)
from tracker.horizon.preprocess.frame_view import FrameView
from tracker.horizon.preprocess.working_image import TREE_SIDE, WorkingImage
from tracker.horizon.projection import ProjectionTable, build_projection_table
from tracker.layers import Layers

DEFAULT_LEAF_COUNT = 52  # of the full tree's 64
NOISE_VARIANCE = 2.0
COLUMN_COUNTS = BATCH_WIDTH, 2 * MAX_CANDIDATE_COUNT  # of the candidate features, in a local and in a full search
NO_PREDICTION = (0.0, 0.0, 0.0)


class CandidateGenerator:
    """The buffers for one lens and frame size. Each frame overwrites them."""

    def __init__(self, lens: Lens, mask: np.ndarray | None = None, leaves: int = DEFAULT_LEAF_COUNT) -> None:
        self.lens, self.leaves = lens, leaves
        self.projection, usable = build_projection_table(lens)
        if mask is not None:
            usable &= mask
        self.working_image = WorkingImage(usable)
        self.cells = aligned_zeros((STATISTIC_COUNT, CELL_COUNT), np.float32)
        self.features = aligned_zeros((PRIOR_FEATURE_COUNT, CELL_COUNT), np.float32)
        self._builder = TreeBuilder(TREE_SIDE, TREE_SIDE, max_vertices=32)
        self.tree = self._builder.tree
        self._plane_normals = np.zeros((MAX_CANDIDATE_COUNT, 3))
        self._local_features, self._all_features = (
            aligned_zeros((CANDIDATE_FEATURE_COUNT, count), np.float32) for count in COLUMN_COUNTS
        )

    def preprocess_frame(self, frame: FrameView, is_locked: bool = False) -> None:
        """Fill the working image, its cells and their features. `frame` comes from `create_frame_view`.

        With `is_locked`, a link that had no periodic interference in the last frame is assumed to have none now.
        """
        self.working_image.load(frame, is_locked)
        _describe_cells(self.working_image.planes, self.cells, self.features)

    def analyze_frame(self, priors: np.ndarray) -> None:
        """Compute the preprocessed frame's sky log odds and its pruned tree."""
        compute_sky_log_odds(priors, self.features, self.cells)
        tree = self._builder.build_tree(self.working_image.samples, NOISE_VARIANCE)
        prune_by_distances(tree.parents, tree.distances, self.leaves, tree.roles)

    def generate_candidates(
        self, prediction: Vector = NO_PREDICTION, max_count: int = MAX_CANDIDATE_COUNT
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the analysed frame's candidates as plane normals (n, 3), and a feature column for each polarity."""
        return self._find_candidates(PROPOSAL_COUNT, prediction, max_count, self._all_features)

    def generate_local_candidates(self, prediction: Vector) -> tuple[np.ndarray, np.ndarray]:
        """The same for the edges near `prediction` alone."""
        return self._find_candidates(0, prediction, EDGES_PER_PROPOSAL, self._local_features)

    def _find_candidates(
        self, proposal_count: int, prediction: Vector, max_count: int, features: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        tree, pixels, plane_normals = self.tree, self.working_image.pixels, self._plane_normals[:max_count]
        atoms = tree.discriminants, tree.means, tree.distances, tree.roles
        count = describe_candidates(
            self.projection, pixels, self.cells, atoms, proposal_count, prediction, plane_normals, features
        )
        return plane_normals[:count], features

    def build_layers(self, horizon: np.ndarray) -> Layers:
        tree, scale = self.tree, np.tile(self.lens.size, 2) / TREE_SIDE
        leaves = tree.leaves
        corners, sides = tree.squares[leaves, :2], tree.squares[leaves, 2:]
        squares = np.hstack([corners, corners + sides]) * scale - 0.5
        discriminants = (tree.discriminants[leaves[tree.distances[leaves] > 0]] + 0.5) * scale - 0.5
        sky_probabilities = compute_probabilities(self.cells[SKY_LOG_ODDS].reshape(GRID_SIDE, GRID_SIDE))
        return Layers(squares, discriminants, sky_probabilities, horizon)


@kernel
def _describe_cells(planes: np.ndarray, cells: np.ndarray, features: np.ndarray) -> None:
    measure_cells(planes, cells)
    extract_prior_features(cells, features)


@kernel
def describe_candidates(
    projection: ProjectionTable,
    pixels: np.ndarray,
    cells: np.ndarray,
    atoms: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    proposal_count: int,
    prediction: Vector,
    plane_normals: np.ndarray,
    features: np.ndarray,
) -> int:
    """Find the candidates and fill their `features`. Return their count."""
    support = np.empty(len(plane_normals))
    count = find_candidates(projection, pixels, atoms, proposal_count, prediction, plane_normals, support)
    extract_candidate_features(projection, pixels, cells, plane_normals[:count], support, features)
    return count
