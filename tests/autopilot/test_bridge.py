"""The real `horizon mavlink`, between a publisher and a pymavlink peer that simulates the autopilot."""

import contextlib
import math
import os
import select
import socket
import subprocess
import sys
import time
import tty
from pathlib import Path

import msgpack
import pytest
import zmq
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from rosbags.highlevel import AnyReader

from tracker import InputError
from tracker.autopilot.transport import Transport
from tracker.config import StreamSettings
from tracker.fix import Fix
from tracker.stream.publisher import Publisher
from tracker.stream.snapshot_client import SnapshotClient
from tracker.stream.sockets import Sockets

COMMAND = [sys.executable, "-m", "tracker", "mavlink"]
ALLOWED = {"HEARTBEAT", "NAMED_VALUE_FLOAT", "DEBUG_VECT", "STATUSTEXT", "COMMAND_LONG"}
BANKED = Fix("tracking", roll=0.5, pitch=-0.125, measured_roll=0.5, measured_pitch=-0.125, confidence=0.75)
RATES = (0.25, -0.125, 0.0625)
SYSTEM_ID = 7


class FakeAutopilot:
    """A fake autopilot and a fix publisher. Like a real autopilot, it sends ATTITUDE only on request."""

    def __init__(self, stack, directory):
        self.stack, self.directory = stack, directory
        self.fix, self.attitude, self.firmware = BANKED, (0.5, -0.125), mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
        self.received, self.rates, self.attitude_requested, self.boot_s = [], [], False, time.monotonic() - 100
        self.connection = self.peer = None
        self.codec = mavlink.MAVLink(self, SYSTEM_ID, 1)

    def start(self, connection, *flags, live=True):
        sockets = self.stack.enter_context(contextlib.closing(Sockets(StreamSettings())))
        endpoint, gyro = (f"ipc://@{os.urandom(8).hex()}" for _ in range(2))
        self.publisher, self.gyro = Publisher(sockets, endpoint, live), sockets.bind(zmq.SUB, gyro)
        flags = ["--endpoint", endpoint, "--gyro", gyro, "--rate-hz", "20", "--warn-after-s", "0.3", *flags]
        self.process = self.stack.enter_context(subprocess.Popen([*COMMAND, connection, *flags]))
        self.stack.callback(self.process.kill)

    def open_udp_socket(self):
        self.connection = self.stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.connection.bind(("127.0.0.1", 0))
        return f"udpout:127.0.0.1:{self.connection.getsockname()[1]}"

    def open_serial_port(self):
        master, slave = os.openpty()
        tty.setraw(slave)
        os.set_blocking(master, False)
        self.stack.callback(os.close, slave)
        self.connection = self.stack.enter_context(os.fdopen(master, "r+b", buffering=0))
        (device := self.directory / "autopilot").unlink(missing_ok=True)
        device.symlink_to(os.ttyname(slave))
        return str(device)

    def write(self, data):
        if self.peer:
            self.connection.sendto(data, self.peer)
        elif not isinstance(self.connection, socket.socket):
            self.connection.write(data)

    def run_until(self, predicate):
        """Run until a received message satisfies `predicate`, and return it."""
        deadline_s, start = time.monotonic() + 30, len(self.received)
        while not (matches := [message for message in self.received[start:] if predicate(message)]):
            assert time.monotonic() < deadline_s and self.process.poll() is None, self.received[-5:]
            self.run_iteration()
        return matches[0]

    def run_iteration(self):
        time.sleep(0.02)
        if self.fix:
            self.publisher.send(self.fix, 0, time.monotonic_ns())
        self.codec.heartbeat_send(mavlink.MAV_TYPE_FIXED_WING, self.firmware, 0, 0, 4)
        self.codec.meminfo_send(0, 0)  # of a dialect that the bridge does not know
        if self.attitude_requested:
            self.codec.attitude_send(int(1000 * (time.monotonic() - self.boot_s)), *self.attitude, 2.0, *RATES)
        while select.select([self.connection], [], [], 0)[0]:
            is_udp = isinstance(self.connection, socket.socket) and self.connection.type == socket.SOCK_DGRAM
            data, self.peer = self.connection.recvfrom(4096) if is_udp else (self.connection.read(4096), None)
            self.received += (messages := self.codec.parse_buffer(data) or [])
            self.attitude_requested |= any(map(has_type("COMMAND_LONG"), messages))
        while self.gyro.poll(0):
            self.rates.append(msgpack.unpackb(self.gyro.recv()))


@pytest.fixture
def autopilot(tmp_path):
    """After every test, asserts that the bridge sent only allowed messages and exited with status 0."""
    with contextlib.ExitStack() as stack:
        yield (autopilot := FakeAutopilot(stack, tmp_path))
        autopilot.process.terminate()
        assert autopilot.process.wait(30) == 0
    for message in autopilot.received:
        fields = message.to_dict()
        assert message.get_type() in ALLOWED and fields.get("command", 511) == 511
        assert all(math.isfinite(value) for value in fields.values() if isinstance(value, float))
        assert message.get_srcSystem() != 255 and message.get_srcComponent() == 191


def has_type(name):
    return lambda message: message.get_type() == name


def has_name(name, value=None):
    return lambda message: getattr(message, "name", None) == name and value in (None, getattr(message, "value", None))


def test_ardupilot_over_udp_receives_the_estimate_and_only_its_rates_are_forwarded(autopilot):
    autopilot.start(autopilot.open_udp_socket(), "--system-id", str(SYSTEM_ID))
    heartbeat = autopilot.run_until(has_type("HEARTBEAT"))
    assert (heartbeat.get_srcSystem(), heartbeat.type, heartbeat.autopilot) == (SYSTEM_ID, 18, 8)
    for name, value in {"HZN_ROLL": 0.5, "HZN_PITCH": -0.125, "HZN_CONF": 0.75}.items():
        autopilot.run_until(has_name(name, value))
    autopilot.run_until(lambda _: len(autopilot.rates) > 20)
    request = next(filter(has_type("COMMAND_LONG"), autopilot.received))
    assert (request.target_system, request.target_component) == (SYSTEM_ID, 1)
    assert (request.param1, request.param2) == (30, 40_000)
    assert all(sample == {"rates": list(RATES), "t_ns": sample["t_ns"]} for sample in autopilot.rates)
    assert 0 < time.monotonic_ns() - autopilot.rates[-1]["t_ns"] < 5e9
    assert not any(map(has_type("STATUSTEXT"), autopilot.received))

    for no_fix in (Fix("coasting", roll=0.5, pitch=0.1, roll_sigma=0.001, confidence=0.99), None):
        autopilot.fix = BANKED
        autopilot.run_until(has_name("HZN_ROLL"))
        autopilot.fix = no_fix
        autopilot.run_until(has_name("HZN_CONF", 0))
    autopilot.received.clear()
    autopilot.run_until(lambda _: len(autopilot.received) > 5)
    assert not any(map(has_name("HZN_ROLL"), autopilot.received))


def test_px4_over_a_serial_port_is_warned_and_reconnected_after_a_replug(autopilot):
    autopilot.firmware = mavlink.MAV_AUTOPILOT_PX4
    autopilot.start(autopilot.open_serial_port())
    vector = autopilot.run_until(has_type("DEBUG_VECT"))
    assert (vector.get_srcSystem(), vector.name, vector.x, vector.y, vector.z) == (
        SYSTEM_ID,
        "HORIZON",
        0.5,
        -0.125,
        0.75,
    )

    autopilot.connection.write(bytes(range(256)) * 3)  # noise on the wire
    autopilot.attitude = (0.5, -0.125 + math.radians(25))
    warning = autopilot.run_until(has_type("STATUSTEXT"))
    assert (warning.severity, warning.text) == (4, "Horizon: IMU and camera differ by 25 deg")

    autopilot.connection.close()
    autopilot.open_serial_port()
    autopilot.attitude_requested, autopilot.boot_s, autopilot.attitude = False, time.monotonic(), (0.5, -0.125)
    assert "agree again" in autopilot.run_until(lambda m: m.get_type() == "STATUSTEXT" and m.severity != 4).text


def test_a_udp_listener_replies_to_the_autopilot_and_not_the_ground_station(autopilot):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        autopilot.open_udp_socket()
        autopilot.peer = probe.getsockname()
    autopilot.start(f"udpin:127.0.0.1:{autopilot.peer[1]}")
    station = autopilot.stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    station.bind(("127.0.0.1", 0))
    station_heartbeat = mavlink.MAVLink_heartbeat_message(mavlink.MAV_TYPE_GCS, 0, 0, 0, 4, 3).pack(
        mavlink.MAVLink(None, 255, 1)
    )
    run_autopilot = autopilot.run_iteration
    autopilot.run_iteration = lambda: (station.sendto(station_heartbeat, autopilot.peer), run_autopilot())
    assert autopilot.run_until(has_name("HZN_ROLL")).get_srcSystem() == SYSTEM_ID
    assert not select.select([station], [], [], 0)[0]


def test_the_real_service_receives_the_rates_and_an_inverted_imu_is_reported(autopilot, start_service, tmp_path):
    clip, gyro = Path(__file__).parents[2] / "replay_videos/farmland.mp4", f"ipc://@{os.urandom(8).hex()}"
    service = start_service(clip, "--loop", "--hfov", "70", "--gyro", gyro, "--record", tmp_path)
    service.wait_for(lambda message: message["valid"])
    autopilot.attitude = (math.pi, 0.0)
    autopilot.start(
        autopilot.open_udp_socket(),
        "--endpoint",
        service.endpoint,
        "--gyro",
        gyro,
        "--allow-replay",
        "--system-id",
        "7",
    )
    assert 150 <= int(autopilot.run_until(has_type("STATUSTEXT")).text.split()[-2]) <= 180
    with SnapshotClient(service.endpoint, image=False) as client:
        autopilot.run_until(lambda _: (snapshot := client.receive(0)) and snapshot.rates == RATES)
    service.stop()
    with AnyReader(list(tmp_path.glob("*.mcap"))) as reader:
        connections = [connection for connection in reader.connections if connection.topic == "/autopilot/imu"]
        imu = reader.deserialize(next(reader.messages(connections))[2], connections[0].msgtype)
    assert math.hypot(imu.orientation.x, imu.orientation.y) == pytest.approx(1)  # inverted


@pytest.mark.parametrize("flags", [[], ["--allow-replay"]])
def test_a_recording_reaches_the_autopilot_only_on_request(autopilot, flags):
    with socket.create_server(("127.0.0.1", 0)) as server:
        autopilot.start(f"tcp:127.0.0.1:{server.getsockname()[1]}", *flags, live=False)
        server.settimeout(30)
        autopilot.connection = autopilot.stack.enter_context(os.fdopen(server.accept()[0].detach(), "r+b", buffering=0))
    autopilot.run_until(has_name("HZN_ROLL") if flags else lambda _: len(autopilot.received) > 12)
    assert any(map(has_name("HZN_ROLL"), autopilot.received)) == bool(flags)


@pytest.mark.parametrize(
    ("arguments", "error_message"),
    [
        (["{directory}/absent"], "absent: No such file or directory\n"),
        (["{directory}/flight.tlog"], "cannot open"),
        (["udp://127.0.0.1:14550"], "udpin:HOST:PORT"),
        (["udpin:127.0.0.1:99999"], "udpin:HOST:PORT"),
        (["{directory}/absent", "--system-id", "255"], "--system-id"),
        (["{directory}/absent", "--warn-deg", "nan"], "--warn-deg"),
    ],
)
def test_invalid_input_gives_one_error_line(tmp_path, arguments, error_message):
    (tmp_path / "flight.tlog").write_text("kept")
    arguments = [text.format(directory=tmp_path) for text in (*arguments, "--endpoint", "ipc://{directory}/none")]
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and error_message in result.stderr
    assert (tmp_path / "flight.tlog").read_text() == "kept"


def test_a_serial_port_in_use_is_reported():
    with contextlib.ExitStack() as stack:
        for end in (ends := os.openpty()):
            stack.callback(os.close, end)
        stack.callback(Transport(os.ttyname(ends[1]), 57600).close)
        with pytest.raises(InputError, match="another program is using it"):
            Transport(os.ttyname(ends[1]), 57600)
