"""The leveller script in real ArduPlane firmware, on the real service and bridge. docs/arduplane.md has the command."""

import contextlib
import math
import os
import socket
import subprocess
from pathlib import Path

import pytest
from pymavlink.dialects.v20.ardupilotmega import PLANE_MODE_MANUAL

from tests.autopilot.arduplane_sitl import COMPANION_PORT, FPS, HEIGHT, HFOV_DEG, SWITCH, WIDTH, ArduPlaneSitl
from tests.service.harness import HORIZON, get_free_endpoint

BINARY = os.environ.get("ARDUPLANE_SITL")
RECOVERY_S = 2
CAPTURE = (
    f"capture = {{ format = 'rawvideo', pixel_format = 'bgr24', width = {WIDTH}, height = {HEIGHT}, fps = {FPS} }}"
)

pytestmark = pytest.mark.skipif(not BINARY, reason="ARDUPLANE_SITL does not name an arduplane binary")


def measure_release_s(plane, cause_release):
    """In MANUAL with deflected sticks, return the time from `cause_release()` until all three servos follow them."""

    def count_following_servos():
        outputs = plane.latest["SERVO_OUTPUT_RAW"]
        return sum(pwm > 1700 for pwm in (outputs.servo1_raw, outputs.servo2_raw, outputs.servo4_raw))

    plane.sticks |= {1: 1900, 2: 1900, 4: 1900}
    plane.run_for(1)
    assert count_following_servos() == 0
    cause_release()
    release_s = plane.run_until(lambda: count_following_servos() == 3)
    plane.sticks |= {1: 1500, 2: 1500, 4: 1500}
    return release_s


@pytest.mark.parametrize("forwards_gyro", [False, True], ids=["camera only", "biased gyro forwarded"])
def test_the_script_levels_with_biased_gyros_and_returns_control(start_service, tmp_path, forwards_gyro):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "SITL listens on every interface: use unshare -n"
    gyro_flags = ["--gyro", get_free_endpoint()] if forwards_gyro else []
    with contextlib.ExitStack() as stack:
        service = start_service(
            "-", "--hfov", HFOV_DEG, *gyro_flags, settings=CAPTURE, stdin=subprocess.PIPE, bufsize=0
        )
        plane = ArduPlaneSitl(Path(BINARY).resolve(), tmp_path, stack)

        def start_bridge():
            flags = ["--endpoint", service.endpoint, "--rate-hz", "25", *gyro_flags]
            bridge = stack.enter_context(
                subprocess.Popen([*HORIZON, "mavlink", f"tcp:127.0.0.1:{COMPANION_PORT}", *flags])
            )
            stack.callback(bridge.kill)
            return bridge

        plane.take_off(height_m=250)
        plane.run_until(lambda: service.collector.messages)
        plane.video_pipe, bridge = service.process.stdin, start_bridge()
        plane.run_for(6)

        plane.set_parameters(SIM_GYR1_BIAS_X=0.3, SIM_GYR2_BIAS_X=0.3)
        start_s = plane.time_s
        plane.run_until(lambda: abs(plane.poses[-1].roll) > math.radians(45))  # FBWA is still commanding level flight
        print(f"\nFBWA rolled to 45° in {plane.time_s - start_s:.1f} s")
        plane.sticks[SWITCH] = 2000
        recovery_rolls_deg = [abs(math.degrees(pose.roll)) for pose in plane.run_for(RECOVERY_S)]
        last_banked_index = max(index for index, roll_deg in enumerate(recovery_rolls_deg) if roll_deg >= 5)
        print(f"within 5° after {RECOVERY_S * (last_banked_index + 1) / len(recovery_rolls_deg):.1f} s")
        poses = plane.run_for(30)
        max_roll_deg = max(abs(math.degrees(pose.roll)) for pose in poses)
        print(f"max roll in the next 30 s: {max_roll_deg:.1f}°")
        print(f"final pitch {math.degrees(poses[-1].pitch):.1f}°, climb {poses[-1].height_m - poses[0].height_m:.0f} m")
        assert max_roll_deg < 5 and poses[-1].height_m > 100
        assert any("IMU and camera differ" in text for text in plane.texts)

        def kill_service():
            plane.video_pipe = None
            service.process.kill()

        plane.set_mode(PLANE_MODE_MANUAL)
        releases_s = {"switch": measure_release_s(plane, lambda: plane.sticks.update({SWITCH: 1000}))}
        plane.sticks[SWITCH] = 2000
        plane.run_for(4)
        releases_s["bridge killed"] = measure_release_s(plane, bridge.kill)
        start_bridge()
        plane.run_for(7)
        releases_s["service killed"] = measure_release_s(plane, kill_service)
        print("control returned:", ", ".join(f"{name} {seconds:.2f} s" for name, seconds in releases_s.items()))
        assert max(releases_s.values()) < 0.5
