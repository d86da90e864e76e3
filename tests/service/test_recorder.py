import csv
import math
import resource
import time
from types import SimpleNamespace

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from tests.service import clock_scene
from tests.service.harness import LAUNCH_TIMEOUT_S, Service, get_free_endpoint, has_exited, run_horizon, wait_until
from tracker.stream.gyro import GyroSender
from tracker.video.files import read_video


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    """A recorded flight with a gyro, whose lens file is gone by the time of the replay."""
    directory, gyro = tmp_path_factory.mktemp("flight"), get_free_endpoint()
    lens = directory / "lens.yaml"
    lens.write_bytes(clock_scene.FLIGHT.with_suffix(".yaml").read_bytes())
    (earlier := directory / "0007-earlier.mcap").write_text("an earlier flight")
    with Service(
        directory, clock_scene.FLIGHT, "--camera", lens, "--record", directory, "--gyro", gyro, "--loop"
    ) as service:
        service.wait_for()
        with GyroSender(gyro) as sender:
            for rates, delay_ns in (
                ((9, 9, 9), 10**9),
                ((math.nan, 0, 0), 0),
                ((8, 8, 8), -(10**9)),
                ((0.3, 0.0, 0.0), 0),
            ):
                end_frame_count = service.collector.frame_count + 12
                while service.collector.frame_count < end_frame_count:
                    sender.send(rates, time.monotonic_ns() - delay_ns)
                    time.sleep(0.01)
        service.wait_for(count=10)
    lens.unlink()
    assert earlier.read_text() == "an earlier flight"
    [path] = directory.glob("0008-*.mcap")
    return SimpleNamespace(path=path, sent={message["seq"]: message for message in service.collector.messages})


def test_rosbags_reads_the_published_messages(flight):
    topics = {}
    with AnyReader([flight.path]) as reader:
        for connection, _, data in reader.messages():
            topics.setdefault(connection.topic, []).append(reader.deserialize(data, connection.msgtype))
    fixes = topics["/horizon/fix"]
    pairs = [(fix, flight.sent[fix.seq]) for fix in fixes if fix.seq in flight.sent]
    assert len(pairs) > 40
    for fix, expected in pairs:
        assert all(np.array_equal(getattr(fix, key), value) for key, value in expected.items() if value is not None)
    assert len(topics["/camera/image/compressed"]) == sum(fix.frame >= 0 for fix in fixes)
    assert sum(len(marker.points) > 1 for marker in topics["/horizon/annotations"]) >= sum(fix.valid for fix in fixes)
    # Rates that are old, from the future or not numbers never reach the tracker, nor do any once the gyro is silent.
    assert {imu.angular_velocity.x for imu in topics["/gyro"]} == {0.3}
    assert topics["/gyro"][-1].header.stamp not in [fix.header.stamp for fix in fixes[-3:]]


def test_replay_uses_the_recorded_intrinsics(flight):
    result = run_horizon("replay", flight.path)
    rows = {int(row["frame"]): row for row in csv.DictReader(result.stdout.splitlines())}
    pairs = [(fix, rows[fix["frame"]]) for fix in flight.sent.values() if fix["valid"] and fix["frame"] in rows]
    matches = [
        all(
            row[f"{angle}_deg"] and abs(float(row[f"{angle}_deg"]) - math.degrees(fix[angle])) < 1
            for angle in ("roll", "pitch")
        )
        for fix, row in pairs
    ]
    assert len(matches) > 40 and sum(matches) > 0.9 * len(matches)


def test_run_plays_a_recording_with_its_lens_and_a_mount_override(flight, tmp_path):
    with Service(tmp_path, flight.path, "--mount-pitch-deg", -10, "--loop") as service:
        service.wait_for(count=10)
    pitches = {fix["time_s"]: fix["pitch"] for fix in flight.sent.values() if fix["valid"]}
    played = [fix for fix in service.collector.messages if fix["valid"] and fix["time_s"] in pitches]
    assert math.degrees(played[0]["pitch"] - pitches[played[0]["time_s"]]) == pytest.approx(10, abs=1)


def test_a_mount_override_keeps_the_recorded_lens(flight):
    plain, tilted = (run_horizon("replay", flight.path, "--mount-pitch-deg", tilt) for tilt in (0, -10))
    assert tilted.returncode == 0, tilted.stderr
    before, after = (
        float(list(csv.DictReader(result.stdout.splitlines()))[5]["pitch_deg"]) for result in (plain, tilted)
    )
    assert after - before == pytest.approx(10, abs=1)


def test_a_slow_or_full_disk_and_a_kill_affect_only_the_recording(start_service, fake_camera, tmp_path):
    url = fake_camera.url.replace("//", "//pilot:hunter2@")
    service = start_service(url, "--record", tmp_path, settings="capture.options = { auth_token = 'hunter2' }")
    service.wait_for(count=5)

    recorder = service.get_worker("recorder")
    recorder.suspend()  # as in a write that does not return
    service.wait_for(count=30)
    assert service.get_health()["unrecorded"] > 0
    recorder.rlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))  # every write fails
    recorder.resume()
    service.wait_for(count=10)
    recorder.kill()

    second = wait_until(lambda: next(tmp_path.glob("0002-*.mcap"), None))
    service.wait_for(count=35)
    recorder = service.get_worker("recorder")
    recorder.kill()
    last = service.collector.get_messages_since(0)[-1]
    service.process.kill()
    wait_until(lambda: has_exited(recorder))
    with read_video(second) as video:
        frames = list(video)
    assert frames[-1].index >= last["frame"] - 30
    assert not service.collector.stale
    assert b"hunter2" not in second.read_bytes() and "hunter2" not in service.log + str(
        service.collector.get_messages_since(0)
    )


def test_recording_pauses_below_keep_free_mb(start_service, fake_camera, tmp_path):
    service = start_service(fake_camera.url, "--record", tmp_path, settings="record.keep_free_mb = 1_000_000_000")
    service.wait_for()
    wait_until(lambda: "keep_free_mb" in service.log)
    assert service.get_health()["unrecorded"] > 0 and not list(tmp_path.glob("*.mcap"))


def test_a_missing_lens_file_is_named_and_leaves_no_empty_recordings(start_service, tmp_path):
    (lens := tmp_path / "lens.yaml").write_bytes(clock_scene.FLIGHT.with_suffix(".yaml").read_bytes())
    service = start_service(clock_scene.FLIGHT, "--loop", "--camera", lens, "--record", tmp_path)
    wait_until(lambda: "recording to" in service.log, LAUNCH_TIMEOUT_S)
    lens.unlink()
    service.get_worker("recorder").kill()
    wait_until(lambda: "lens.yaml: No such file" in service.log, LAUNCH_TIMEOUT_S)
    assert len(list(tmp_path.glob("*.mcap"))) == 1
