"""The trained parameters and their file, a NumPy archive of plain arrays."""

import zipfile
import zlib
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.io.outputs import write_atomically
from tracker.horizon.detect.candidate_features import CANDIDATE_FEATURE_COUNT
from tracker.horizon.detect.candidates import MAX_CANDIDATE_COUNT, MAX_VOTED_COUNT
from tracker.horizon.detect.network import OUTPUT_BLOCK_SIZE, OUTPUT_COUNT, Network
from tracker.horizon.detect.segment_features import SEGMENT_FEATURE_COUNT
from tracker.horizon.detect.segmenter import AGREEMENT_WEIGHT_COUNT, TOPOLOGY
from tracker.horizon.detect.skyline_features import SKYLINE_FEATURE_COUNT
from tracker.horizon.detect.verification import EMBEDDING_SIZE, VERIFIER_FEATURE_COUNT, VERIFIER_OUTPUT_COUNT
from tracker.horizon.preprocess.cells import PRIOR_FEATURE_COUNT

VERSION = 2
DEFAULT_MODEL_PATH = Path(__file__).with_name("model.npz")
NETWORK_SIZES = {  # inputs and outputs
    "chooser": (CANDIDATE_FEATURE_COUNT, OUTPUT_COUNT),
    "placer": (SKYLINE_FEATURE_COUNT, OUTPUT_COUNT),
    "encoder": (SEGMENT_FEATURE_COUNT, EMBEDDING_SIZE),
    "verifier": (VERIFIER_FEATURE_COUNT, VERIFIER_OUTPUT_COUNT),
}
VECTOR_SIZES = {"segmenter": TOPOLOGY.weight_count, "agreement_weights": AGREEMENT_WEIGHT_COUNT}
SEARCH_LIMITS = {"candidate_count": MAX_CANDIDATE_COUNT, "hypothesis_count": 2 * MAX_CANDIDATE_COUNT}
VERSION_1_INPUT_COUNTS = {"placer": 32, "verifier": 52}
MAX_BYTES = 20_000_000  # uncompressed; 30 times the shipped model


@dataclass(frozen=True)
class Model:
    priors: np.ndarray
    chooser: Network  # the candidate scorer
    placer: Network  # the skyline localizer
    encoder: Network  # of a line's segments, for the verifier
    verifier: Network  # corrections, confidence and sigmas
    segmenter: np.ndarray  # the weights of its TOPOLOGY
    agreement_weights: np.ndarray  # of its evidence for a line
    # The search that the verifier was trained on, and is calibrated for.
    candidate_count: int
    hypothesis_count: int  # the candidates that may be refined and verified

    def save(self, path: Path) -> None:
        arrays = {f"{name}_{i}": layer for name in NETWORK_SIZES for i, layer in enumerate(getattr(self, name))}
        arrays |= {name: getattr(self, name) for name in (*VECTOR_SIZES, *SEARCH_LIMITS)}
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, version=VERSION, priors=self.priors, **arrays)

    @classmethod
    def load(cls, path: str | PathLike[str] = DEFAULT_MODEL_PATH) -> Self:
        try:
            with zipfile.ZipFile(path) as zip_file, np.load(path) as archive:
                if sum(entry.file_size for entry in zip_file.infolist()) > MAX_BYTES:
                    raise InputError(f"{path} is too large for a model")
                if not 1 <= (version := int(archive["version"])) <= VERSION:
                    raise InputError(f"{path} is a model of version {version}; this release reads 1 to {VERSION}")
                arrays = {name: np.asarray(array, np.float32, order="C") for name, array in archive.items()}
            if version == 1:
                arrays |= _migrate_version_1(arrays)
            priors, side = arrays["priors"], PRIOR_FEATURE_COUNT + 1
            if not (
                priors.size
                and priors.shape == (2, priors.shape[1], side, side)
                and all(np.isfinite(array).all() for array in arrays.values())
                and all(arrays[name].shape == (size,) for name, size in VECTOR_SIZES.items())
                and all(1 <= float(arrays[name]) <= limit for name, limit in SEARCH_LIMITS.items())
            ):
                raise ValueError
            return cls(
                priors=priors,
                **{name: _validate_network(arrays, name) for name in NETWORK_SIZES},
                segmenter=arrays["segmenter"],
                agreement_weights=arrays["agreement_weights"],
                candidate_count=int(arrays["candidate_count"]),
                hypothesis_count=int(arrays["hypothesis_count"]),
            )
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except zipfile.BadZipFile, zlib.error, EOFError, LookupError, NotImplementedError, TypeError, ValueError:
            raise InputError(f"{path} is not a model from `horizon train`, or is damaged") from None


def _migrate_version_1(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the arrays that change: later inputs and outputs get zero weights, and the search stays as it was."""
    changes = {"candidate_count": np.array(MAX_VOTED_COUNT), "hypothesis_count": np.array(1)}
    changes |= {name: np.zeros(size, np.float32) for name, size in VECTOR_SIZES.items()}
    for name, count in VERSION_1_INPUT_COUNTS.items():
        changes[f"{name}_0"] = np.insert(arrays[f"{name}_0"], [count] * (NETWORK_SIZES[name][0] - count), 0, axis=1)
    changes["verifier_2"] = np.pad(arrays["verifier_2"], ((0, VERIFIER_OUTPUT_COUNT - OUTPUT_COUNT), (0, 0)))
    for i, shape in enumerate([(0, SEGMENT_FEATURE_COUNT + 1), (0, 1), (EMBEDDING_SIZE, 1)]):
        changes[f"encoder_{i}"] = np.zeros(shape, np.float32)
    return changes


def _validate_network(arrays: dict[str, np.ndarray], name: str) -> Network:
    """Return the layers of network `name`. Its shapes must be checked here: the kernels have no bounds checks."""
    layers = arrays[f"{name}_0"], arrays[f"{name}_1"], arrays[f"{name}_2"]
    width, output_count = NETWORK_SIZES[name]
    for layer in layers:
        if layer.shape[1:] != (width + 1,) or len(layer) % OUTPUT_BLOCK_SIZE:
            raise ValueError
        width = len(layer)
    if width != output_count:
        raise ValueError
    return layers
