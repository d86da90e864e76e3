"""The result type of the benchmarks, and CPU pinning for their measurements."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import cv2


@dataclass(frozen=True)
class BenchmarkResult:
    """Lower is better. `limit` and `target` have the unit of `value`, which is None if it was not measured."""

    name: str
    value: float | None
    unit: str
    limit: float | None = None
    target: float | None = None
    note: str = ""

    @property
    def status(self) -> str:
        if self.value is None:
            return ""
        if self.target is not None and self.value <= self.target:
            return "goal met"
        if self.limit is None:
            return ""
        return "in budget" if self.value <= self.limit else "OVER"

    def to_json_object(self) -> dict[str, object]:
        """Return one entry of `figures` in `horizon bench --json`, whose keys are public."""
        return {
            "name": self.name,
            "value": self.value,
            "unit": self.unit,
            "budget": self.limit,
            "goal": self.target,
            "note": self.note,
            "verdict": self.status,
        }


@contextmanager
def pin_to_one_core() -> Iterator[None]:
    """Pin this thread, and those that it starts, to the last core: efficiency cores are usually numbered first."""
    cores, thread_count = os.sched_getaffinity(0), cv2.getNumThreads()
    os.sched_setaffinity(0, {max(cores)})
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
        cv2.setNumThreads(thread_count)
