"""ArduPlane's software-in-the-loop build, with a pilot on one MAVLink port and a rendered camera on its true pose."""

import math
import shutil
import socket
import subprocess
import time
from pathlib import Path

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from tests.service.harness import wait_until
from tracker import Camera
from tracker.attitude import EARTH_RADIUS_M
from tracker.simulator.camera import Pose, SimulatedCamera

SCRIPT = Path(__file__).parents[2] / "ardupilot/horizon_leveller.lua"
PILOT_PORT, COMPANION_PORT = 5760, 5762
WIDTH, HEIGHT, HFOV_DEG, FPS = 320, 240, 90, 25
HOME_ALTITUDE_M = 100
SWITCH = 7  # RC channel
PARAMETERS = {"SCR_ENABLE": 1, f"RC{SWITCH}_OPTION": 300, "FLTMODE_CH": 0, "SERIAL1_BAUD": 115, "SIM_RATE_HZ": 400}
WIND = {"SIM_WIND_SPD": 5, "SIM_WIND_DIR": 45, "SIM_WIND_TURB": 0.5}


class ArduPlaneSitl:
    def __init__(self, binary, directory, stack):
        self.sticks = {1: 1500, 2: 1500, 3: 1000, 4: 1500, SWITCH: 1000}
        self.latest, self.texts, self.poses, self.video_pipe = {}, [], [], None
        self._acknowledged_parameters = set()
        self._camera = SimulatedCamera(Camera.from_fov(HFOV_DEG).for_size(WIDTH, HEIGHT))
        self._camera.render(Pose())  # compiles
        (directory / "scripts").mkdir()
        shutil.copy(SCRIPT, directory / "scripts")
        defaults = "".join(f"{name} {value}\n" for name, value in (PARAMETERS | WIND).items())
        (directory / "test.parm").write_text(defaults)
        command = [binary, "--model", "plane", "--home", f"1,1,{HOME_ALTITUDE_M},0", "--wipe"]
        command += ["--defaults", "@ROMFS/models/plane.parm,test.parm"]
        log = stack.enter_context((directory / "sitl.log").open("w"))
        self._process = stack.enter_context(subprocess.Popen(command, cwd=directory, stdout=log, stderr=log))
        stack.callback(self._process.kill)
        self._socket = stack.enter_context(socket.socket())
        wait_until(lambda: self._socket.connect_ex(("127.0.0.1", PILOT_PORT)) == 0)
        self._socket.settimeout(60)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._codec = mavlink.MAVLink(self._socket.makefile("wb", buffering=0), 255, 190)
        self._codec.robust_parsing = True
        self.run_until(lambda: "Horizon: leveller loaded" in self.texts)
        rates_hz = {mavlink.MAVLINK_MSG_ID_SIM_STATE: FPS, mavlink.MAVLINK_MSG_ID_SERVO_OUTPUT_RAW: 33}
        for message_id, rate_hz in rates_hz.items():
            self.send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, 1e6 / rate_hz)
        self.run_until(lambda: self.poses and "SERVO_OUTPUT_RAW" in self.latest)

    @property
    def time_s(self):
        """The simulation's clock."""
        return self.latest["SERVO_OUTPUT_RAW"].time_usec / 1e6

    def send_command(self, command, *parameters):
        self._codec.command_long_send(1, 1, command, 0, *parameters, *[0] * (7 - len(parameters)))

    def set_mode(self, mode):
        self.send_command(mavlink.MAV_CMD_DO_SET_MODE, mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED, mode)
        self.run_until(lambda: self.latest["HEARTBEAT"].custom_mode == mode)

    def set_parameters(self, **values):
        for name, value in values.items():
            self._codec.param_set_send(1, 1, name.encode(), value, mavlink.MAV_PARAM_TYPE_REAL32)
        self.run_until(lambda: values.keys() <= self._acknowledged_parameters)

    def take_off(self, height_m):
        self.set_mode(mavlink.PLANE_MODE_FLY_BY_WIRE_A)
        deadline_s = self.time_s + 120
        while not self.latest["HEARTBEAT"].base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED:
            assert self.time_s < deadline_s, self.texts[-5:]
            self.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)
            self.run_for(2)
        self.sticks |= {2: 1850, 3: 2000}
        self.run_until(lambda: self.poses[-1].height_m > height_m)
        self.sticks |= {2: 1500, 3: 1600}

    def run_for(self, duration_s):
        """Return the true poses of the next `duration_s` of simulated time."""
        start_index, end_s = len(self.poses), self.time_s + duration_s
        self.run_until(lambda: self.time_s >= end_s)
        return self.poses[start_index:]

    def run_until(self, predicate, timeout_s=240):
        """Return the wall-clock time in seconds until `predicate` was true."""
        start_s = time.monotonic()
        while not predicate():
            assert time.monotonic() < start_s + timeout_s and self._process.poll() is None, self.texts[-5:]
            pose_count = len(self.poses)
            for message in self._codec.parse_buffer(self._socket.recv(1 << 16)) or []:
                self._handle_message(message)
            if len(self.poses) > pose_count:
                self._codec.rc_channels_override_send(1, 1, *(self.sticks.get(channel, 0) for channel in range(1, 9)))
                if self.video_pipe:
                    self.video_pipe.write(self._camera.render(self.poses[-1]).tobytes())
        return time.monotonic() - start_s

    def _handle_message(self, message):
        if message.get_type() == "STATUSTEXT":
            self.texts.append(message.text)
        elif message.get_type() == "PARAM_VALUE":
            self._acknowledged_parameters.add(message.param_id)
        if message.get_srcComponent() != mavlink.MAV_COMP_ID_AUTOPILOT1:
            return
        self.latest[message.get_type()] = message
        if message.get_type() == "SIM_STATE":
            north_m, east_m = (math.radians(e7 / 1e7 - 1) * EARTH_RADIUS_M for e7 in (message.lat_int, message.lon_int))
            height_m = message.alt - HOME_ALTITUDE_M
            self.poses.append(Pose(message.roll, message.pitch, message.yaw, north_m, east_m, height_m))
