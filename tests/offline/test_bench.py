"""The benchmark's output and status rules. No test asserts a speed."""

import itertools
import json
from types import SimpleNamespace

import numba
import pytest

from tracker import Fix, InputError
from tracker.benchmarks import service
from tracker.benchmarks.measurement import BenchmarkResult
from tracker.benchmarks.table import format_row


def test_the_figures_are_measured_and_the_budget_follows_the_reference_time(horizon, short_flight):
    parts = "--only", "update", "--only", "replay", "--only", "clients"
    result = horizon("bench", short_flight, *parts, "--seconds", 0.1, "--json")
    reference, update, *others = json.loads(result.out)["figures"]
    assert len(others) == 13 and all(figure["value"] > 0 for figure in [reference, update, *others])
    assert update["budget"] == pytest.approx(0.33 * 2.8 * reference["value"])


@pytest.mark.parametrize(("value", "end"), [(0.5, "goal met"), (2.0, "in budget"), (2.01, "OVER"), (None, "1.00")])
def test_status_compares_the_value_with_the_limit_and_target(value, end):
    assert format_row(BenchmarkResult("latency", value, "ms", limit=2.0, target=1.0)).endswith(end)


def test_a_bad_video_is_rejected_at_once(horizon):
    result = horizon("bench", "absent.mp4")
    assert (result.status, len(result.log)) == (2, 1) and "absent.mp4: no such file" in result.log[0]


def test_a_service_that_tracks_nothing_times_out(monkeypatch):
    fixes = iter([Fix("tracking", age_s=0.002)])
    horizon = SimpleNamespace(latest=lambda: next(fixes, None), envelope=SimpleNamespace(update_ns=1))
    stalled_service = service.RunningService(SimpleNamespace(pid=None, poll=lambda: None), "", horizon)
    monkeypatch.setattr(service, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    with pytest.raises(InputError, match="a video that moves"):
        stalled_service.collect_overheads_ms(1)


def test_the_camera_path_is_measured_through_a_real_service(horizon, short_flight):
    result = horizon("bench", short_flight, "--only", "camera", "--seconds", 0.2, "--json")
    conversion, latency, ratio, _ = (figure["value"] for figure in json.loads(result.out)["figures"])
    assert latency > 0 and ratio == pytest.approx(latency / conversion)


def test_compile_rejects_a_cache_that_it_cannot_write(horizon, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file/cache"))
    result = horizon("compile")
    assert (result.status, len(result.log)) == (2, 1) and "cannot write the kernel cache" in result.log[0]
