"""Worker processes that render examples and return only their features, so that no image is ever stored."""

import contextlib
import functools
import mmap
import multiprocessing
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from tracker.camera import Lens
from tracker.horizon.detect.candidate_generator import CandidateGenerator
from tracker.horizon.detect.detector import Detector
from tracker.horizon.preprocess.frame_view import FrameView, create_frame_view
from tracker.training.examples import Example, ExampleGenerator

CHUNK_SIZE = 25  # scenes
ALIGNMENT = 64  # bytes


class PreprocessedExample(NamedTuple):
    example: Example
    frame: FrameView
    detector: Detector  # its generator has preprocessed the frame
    candidates: tuple[np.ndarray, np.ndarray]  # from `generate_candidates`; empty before there are priors
    rng: Generator


class Collector(NamedTuple):
    collect: Callable[[PreprocessedExample], Iterator[tuple]]  # yields any number of records
    record_type: np.dtype


class ExamplePool:
    def __init__(self, executor: ProcessPoolExecutor) -> None:
        self._executor = executor

    def collect_records(self, scenes: range, priors: np.ndarray | None, *collectors: Collector) -> list[np.ndarray]:
        """Return an array of records for each collector."""
        chunks = [scenes[start : start + CHUNK_SIZE] for start in range(0, len(scenes), CHUNK_SIZE)]
        results = self._executor.map(functools.partial(_collect_chunk, priors, collectors), chunks)
        buffers = [bytearray() for _ in collectors]  # these grow in place, unlike a concatenation
        for result in tqdm(results, "rendering", len(chunks), unit=" chunks", leave=False, disable=None):
            for buffer, records in zip(buffers, result, strict=True):
                buffer += records
        return [np.frombuffer(buffer, dtype) for buffer, (_, dtype) in zip(buffers, collectors, strict=True)]


@contextlib.contextmanager
def open_pool(create_generator: Callable[[], ExampleGenerator]) -> Iterator[ExamplePool]:
    """The workers share the generator's photos through one memory-mapped file."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers, where a second thread only spins on another's core
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as directory:
        with ProcessPoolExecutor(1, context) as loader:  # this process would keep the photos' freed memory
            arguments = loader.submit(_dump_generator, create_generator, Path(directory) / "arrays").result()
        with ProcessPoolExecutor(None, context, _load_generator, arguments) as executor:
            yield ExamplePool(executor)


def _dump_generator(create_generator: Callable[[], ExampleGenerator], path: Path) -> tuple[bytes, Path, list[slice]]:
    generator, spans = create_generator(), []
    with path.open("wb") as file:

        def write_buffer(buffer: pickle.PickleBuffer) -> None:
            spans.append(slice(file.tell(), file.tell() + file.write(buffer)))
            file.write(bytes(ALIGNMENT - file.tell() % ALIGNMENT))

        return pickle.dumps(generator, protocol=5, buffer_callback=write_buffer), path, spans


_generator: ExampleGenerator


def _load_generator(pickled: bytes, path: Path, spans: list[slice]) -> None:
    global _generator
    with path.open("rb") as file:
        arrays = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    _generator = pickle.loads(pickled, buffers=[arrays[span] for span in spans])
    cv2.setNumThreads(1)


def _collect_chunk(priors: np.ndarray | None, collectors: Sequence[Collector], scenes: range) -> list[bytes]:
    records: list[list[tuple]] = [[] for _ in collectors]
    for scene in scenes:
        rng = np.random.default_rng(scene)
        for example in _generator.generate_examples(scene):
            preprocessed = _preprocess_example(example, priors, rng)
            for rows, collector in zip(records, collectors, strict=True):
                rows += collector.collect(preprocessed)
    return [np.array(rows, dtype).tobytes() for rows, (_, dtype) in zip(records, collectors, strict=True)]


def _preprocess_example(example: Example, priors: np.ndarray | None, rng: Generator) -> PreprocessedExample:
    frame, detector = create_frame_view(example.image), _get_detector(example.lens)
    generator, candidates = detector.generator, (np.empty(0), np.empty(0))
    lens_mask = generator.working_image.usable
    if example.usable is not None:
        generator.working_image.usable = lens_mask * example.usable
    generator.preprocess_frame(frame)
    generator.working_image.usable = lens_mask
    if priors is not None:
        generator.analyze_frame(priors)
        candidates = generator.generate_candidates()
    return PreprocessedExample(example=example, frame=frame, detector=detector, candidates=candidates, rng=rng)


@functools.lru_cache(maxsize=90)
def _get_detector(lens: Lens) -> Detector:
    return Detector(CandidateGenerator(lens))
