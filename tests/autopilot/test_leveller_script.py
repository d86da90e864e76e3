"""ardupilot/horizon_leveller.lua under Lua 5.3, with fakes of the ArduPilot bindings that it calls."""

import math
import struct
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import pytest
from lupa.lua53 import LuaError, LuaRuntime

from tracker.autopilot.messages import build_estimate
from tracker.fix import Fix

SCRIPT = Path(__file__).parents[2] / "ardupilot/horizon_leveller.lua"
CONVENTIONAL = (4, 19, 70, 21)  # SERVOn_FUNCTION: aileron, elevator, throttle, rudder
TARGET_PITCH = math.radians(3)
BANKED = Fix("tracking", roll=0.5, pitch=TARGET_PITCH, confidence=0.9)
SENDER_CLOCK_OFFSET_MS = 123_456


class FakeArduPlane:
    def __init__(self, functions=CONVENTIONAL, **parameters):
        self.parameters = {"MAV_SYSID": 7, "MIXING_GAIN": 0.5, "HZN_ROLL_P": 0.8, "HZN_ROLL_D": 0.05}
        for number, function in enumerate(functions, 1):
            values = {"FUNCTION": function, "MIN": 1000, "TRIM": 1500, "MAX": 2000, "REVERSED": 0}
            self.parameters |= {f"SERVO{number}_{name}": value for name, value in values.items()}
        self.parameters |= parameters
        self.now_ms, self.switch_position, self.has_rc, self.sender_offset_ms = 0, 2, True, SENDER_CLOCK_OFFSET_MS
        self.queue, self.overrides, self.texts = deque(), {}, []
        self.lua = LuaRuntime(encoding=None, unpack_returned_tuples=True)
        bind = self._bind_methods
        switch = bind(get_aux_switch_pos=lambda: self.switch_position)
        bindings = {
            "Parameter": lambda name: bind(get=lambda: self.parameters[name.decode()]),
            "millis": lambda: bind(toint=lambda: self.now_ms),
            "param": bind(
                add_table=lambda *_: True,
                add_param=lambda _key, _index, name, value: self.parameters.setdefault(f"HZN_{name.decode()}", value),
                get=lambda name: self.parameters.get(name.decode()),
            ),
            "rc": bind(find_channel_for_option={300: switch}.get, has_valid_input=lambda: self.has_rc),
            "gcs": bind(send_text=lambda _, text: self.texts.append(text.decode())),
            "SRV_Channels": bind(set_output_pwm_chan_timeout=self._set_override),
            "mavlink": bind(
                init=lambda *_: None,
                register_rx_msgid=lambda _: None,
                receive_chan=lambda: self.queue.popleft() if self.queue else None,
            ),
        }
        for name, binding in bindings.items():
            self.lua.globals()[name.encode()] = binding
        self.update, self.period_ms = self.lua.execute(SCRIPT.read_bytes())

    @property
    def outputs(self):
        """The overridden outputs' pulse widths, by channel index."""
        return {index: servo.pwm for index, servo in self.overrides.items() if self.now_ms < servo.expiry_ms}

    def send_fix(self, fix, delay_ms=0, system_id=7, component_id=191, header_format="<HBBBBBIB", size=298):
        """Queue the bridge's messages for `fix`, as the firmware's mavlink_message_t structures."""
        for message in build_estimate(fix, (self.now_ms + self.sender_offset_ms - delay_ms) * 10**6, for_px4=False):
            payload = struct.pack("<If", message.time_boot_ms, message.value) + message.name.encode()
            header = struct.pack(header_format, 0, 0xFD, len(payload), 0, 0, 0, system_id, component_id)
            arrival = self._bind_methods(toint=lambda now_ms=self.now_ms: now_ms)
            self.queue.append(((header + b"\xfb\0\0" + payload).ljust(size, b"\xaa"), 0, arrival))

    def run_for(self, duration_ms, fix=None, fix_period_ms=40, **options):
        for elapsed_ms in range(0, duration_ms, self.period_ms):
            self.now_ms += self.period_ms
            if fix and elapsed_ms % fix_period_ms == 0:
                self.send_fix(fix, **options)
            self.update()
        return self.outputs

    def _bind_methods(self, **methods):
        return self.lua.table_from(
            {name.encode(): lambda _, *args, method=method: method(*args) for name, method in methods.items()}
        )

    def _set_override(self, index, pwm, timeout_ms):
        self.overrides[index] = SimpleNamespace(pwm=pwm, expiry_ms=self.now_ms + timeout_ms)


@pytest.fixture
def plane():
    plane = FakeArduPlane()
    assert plane.run_for(200, BANKED)
    return plane


@pytest.mark.parametrize("layout", [{}, {"header_format": "<HBBBBBBB", "size": 291}], ids=["4.8", "older"])
def test_a_right_bank_gives_left_aileron_and_leaves_the_throttle(layout):
    assert FakeArduPlane().run_for(200, BANKED, **layout) == {0: 1300, 1: 1500, 3: 1500}


@pytest.mark.parametrize(
    ("functions", "parameters", "roll", "pitch_error", "expected"),
    [
        (CONVENTIONAL, {}, 0.0, -0.2, {0: 1500, 1: 1650, 3: 1500}),
        (CONVENTIONAL, {}, -3.0, -0.5, {0: 2000, 1: 1500, 3: 1500}),  # inverted: no pull
        (CONVENTIONAL, {"SERVO1_REVERSED": 1, "SERVO1_TRIM": 1600}, 0.5, 0.0, {0: 1760, 1: 1500, 3: 1500}),
        ((77, 78, 70), {}, 0.5, 0.0, {0: 1600, 1: 1400}),  # left elevon up, right elevon down
        ((24, 25, 79, 80), {}, 0.0, -0.2, {0: 1500, 1: 1500, 2: 1575, 3: 1575}),
    ],
)
def test_servo_mixing(functions, parameters, roll, pitch_error, expected):
    fix = Fix("tracking", roll=roll, pitch=TARGET_PITCH + pitch_error, confidence=0.9)
    assert FakeArduPlane(functions, **parameters).run_for(200, fix) == expected


def test_the_roll_rate_is_damped_across_the_wrap_at_180_degrees():
    plane = FakeArduPlane(HZN_ROLL_P=0)
    for step in range(10):
        roll = math.remainder(2.4 + 0.08 * step + 0.1, math.tau)  # 2 rad/s
        outputs = plane.run_for(40, Fix("tracking", roll=roll, pitch=0.0, confidence=0.9))
    assert roll < 0 and outputs[0] == pytest.approx(1500 - 500 * 0.05 * 2, abs=1)


@pytest.mark.parametrize(("name", "value"), [("switch_position", 1), ("has_rc", False)])
def test_the_switch_and_rc_failsafe_release_in_one_update(plane, name, value):
    setattr(plane, name, value)
    assert not plane.run_for(10, BANKED)


@pytest.mark.parametrize("fix", [Fix("coasting", roll=0.5, pitch=0.0, confidence=0.9), Fix("no_horizon")])
def test_an_unmeasured_fix_releases_in_one_update(plane, fix):
    assert not plane.run_for(10, fix) and not plane.run_for(1500, fix)
    assert plane.texts[-1] == "Horizon: no attitude, not levelling"
    assert plane.run_for(200, BANKED)


@pytest.mark.parametrize(
    "options",
    [
        {"fix": None},
        {"fix": BANKED, "delay_ms": 400},
        {"fix": BANKED, "system_id": 8},
        {"fix": BANKED, "component_id": 1},
        {"fix": Fix("tracking", roll=0.5, confidence=0.9)},
        {"fix": Fix("tracking", roll=math.nan, pitch=0.0, confidence=0.9)},
    ],
    ids=["silence", "backlog", "other vehicle", "other component", "no lens", "NaN"],
)
def test_unusable_input_releases_within_the_maximum_age(plane, options):
    assert not plane.run_for(300, **options)
    assert not any(plane.run_for(40, **options) for _ in range(200))


def test_a_backlog_after_a_long_stall_is_not_used(plane):
    plane.run_for(8000)
    assert not plane.run_for(1000, BANKED, delay_ms=8000)


def test_a_repeated_timestamp_does_not_count_as_fresh(plane):
    for delay_ms in range(40, 360, 40):
        outputs = plane.run_for(40, BANKED, delay_ms=delay_ms)
    assert not outputs


def test_the_override_expires_if_the_script_stops(plane):
    plane.now_ms += 100
    assert not plane.outputs


def test_it_does_not_engage_at_the_bridges_default_rate():
    plane = FakeArduPlane()
    plane.run_for(3000, BANKED, fix_period_ms=200)
    assert not plane.overrides


def test_it_engages_again_after_the_sender_reboots(plane):
    plane.sender_offset_ms = 0
    assert plane.run_for(200, BANKED)


@pytest.mark.parametrize(("functions", "parameters"), [((4, 70), {}), ((77, 78, 16), {}), ((4, 19), {"Q_ENABLE": 1})])
def test_an_unsupported_airframe_is_rejected(functions, parameters):
    with pytest.raises(LuaError, match="Horizon: "):
        FakeArduPlane(functions, **parameters)
