"""The message allowlist, attitude timestamps, and the cross-check."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from pymavlink.dialects.v20 import common as mavlink

from tracker.autopilot import messages
from tracker.autopilot.attitude_buffer import AttitudeBuffer
from tracker.autopilot.attitude_request import AttitudeRequester
from tracker.autopilot.cross_check import CrossCheck
from tracker.autopilot.session import MavlinkSession
from tracker.camera.mount import build_rotation_matrix
from tracker.fix import Fix
from tracker.stream.autopilot_attitude import Attitude

MS = 1_000_000


def get_sent_packets(message):
    sent = []
    MavlinkSession(SimpleNamespace(write=sent.append), 1, 191).send_message(message)
    return sent


def build_zero_message(message_type):
    lengths = dict(zip(message_type.ordered_fieldnames, message_type.array_lengths, strict=True))
    fields = zip(message_type.fieldnames, message_type.fieldtypes, strict=True)
    return message_type(*(b"" if c_type == "char" else [0] * lengths[name] or 0 for name, c_type in fields))


def test_only_allowlisted_message_types_are_sent():
    passed = {
        message_type.msgname
        for message_type in mavlink.mavlink_map.values()
        if get_sent_packets(build_zero_message(message_type))
    }
    assert passed == {"HEARTBEAT", "NAMED_VALUE_FLOAT", "DEBUG_VECT", "STATUSTEXT"}
    request = messages.build_attitude_request(1, 25)
    assert get_sent_packets(request)
    request.command = mavlink.MAV_CMD_COMPONENT_ARM_DISARM
    assert not get_sent_packets(request)


@pytest.mark.parametrize("value", [math.nan, math.inf, -1e300])
def test_a_value_outside_finite_float32_is_not_sent(value):
    assert not get_sent_packets(mavlink.MAVLink_debug_vect_message(b"HORIZON", 0, 0.0, value, 1.0))


@pytest.mark.parametrize("for_px4", [False, True])
def test_an_unknown_angle_is_never_sent_as_zero(for_px4):
    def get_values(fix):
        sent = messages.build_estimate(fix, 60 * 86_400_000 * MS, for_px4)  # 60 days of uptime overflow the timestamp
        assert all(map(get_sent_packets, sent))
        return {message.name: message.value for message in sent}

    assert get_values(Fix("tracking", roll=0.5, confidence=0.9)) == {"HZN_CONF": 0.9, "HZN_ROLL": 0.5}
    assert get_values(Fix("no_horizon", confidence=0.3)) == get_values(None) == {"HZN_CONF": 0}


def build_attitude_message(boot_ms, roll=0.0):
    return mavlink.MAVLink_attitude_message(boot_ms, roll, 0, 0, 0, 0, 0)


def test_attitudes_are_timestamped_by_the_autopilots_clock():
    buffer = AttitudeBuffer()
    for boot_ms in range(5000, 6000, 40):
        buffer.add_message(build_attitude_message(boot_ms), (boot_ms + 70_000) * MS, True)
    late = buffer.add_message(build_attitude_message(6000, roll=1.0), 78_000 * MS, True)
    assert late.t_ns == pytest.approx(76_000 * MS, abs=MS)
    assert buffer.find_nearest(76_010 * MS).roll == 1.0 and buffer.find_nearest(78_000 * MS) is None
    assert buffer.add_message(build_attitude_message(5960), 78_001 * MS, True) is None
    assert buffer.add_message(build_attitude_message(6040, math.nan), 78_002 * MS, True) is None

    rebooted = [
        buffer.add_message(build_attitude_message(boot_ms), (boot_ms + 90_000) * MS, True)
        for boot_ms in range(0, 1000, 40)
    ]
    assert rebooted[0] is None and rebooted[-1].t_ns == 90_960 * MS


def fly_manoeuvre(scales, rate_hz, has_standard_rates, amplitude=1.0):
    """Return (expected, converted) rates over 20 s, with INAV's angle resolution of 0.1° and a biased, noisy gyro."""

    def get_angles(time_s):
        return amplitude * np.array([0.8 * math.sin(time_s), 0.3 * math.sin(0.7 * time_s), 3 + 0.3 * time_s])

    buffer, rng, pairs = AttitudeBuffer(), np.random.default_rng(0), []
    for time_s in np.arange(0, 20, 1 / rate_hz):
        start, end = (build_rotation_matrix(*get_angles(time_s + step_s)) for step_s in (0, 1e-6))
        rates = (start.T @ end)[[2, 0, 1], [1, 2, 0]] / 1e-6 + rng.normal(0.005, 0.01, 3)
        angles = [math.remainder(angle, math.tau) for angle in get_angles(time_s) + rng.normal(0, 0.001, 3)]
        message = mavlink.MAVLink_attitude_message(
            round(1000 * time_s), *np.radians(np.degrees(angles).round(1)), *rates * scales
        )
        if attitude := buffer.add_message(message, round(1e9 * time_s), has_standard_rates):
            pairs.append((tuple(rates), attitude.rates))
    return pairs


@pytest.mark.parametrize("rate_hz", [2, 25])
@pytest.mark.parametrize("scales", [(1, 1, 1), (1, -1, -1), np.degrees([1, -1, -1])], ids=["MAVLink", "INAV", "deg/s"])
def test_rates_of_an_unknown_autopilot_are_withheld_until_their_convention_is_identified(scales, rate_hz):
    pairs = fly_manoeuvre(scales, rate_hz, has_standard_rates=False)
    assert all(actual is None or actual == pytest.approx(expected) for expected, actual in pairs)
    assert all(actual for _, actual in pairs[3 * rate_hz :])
    assert not any(actual for _, actual in fly_manoeuvre(scales, rate_hz, has_standard_rates=False, amplitude=0))


def test_inav_that_identifies_as_ardupilot_is_corrected_and_ardupilot_is_not():
    inav = fly_manoeuvre(np.degrees([1, -1, -1]), 25, has_standard_rates=True)[25:]
    ardupilot = [pair for amplitude in (0, 1) for pair in fly_manoeuvre((1, 1, 1), 25, True, amplitude)]
    assert all(actual == pytest.approx(expected) for expected, actual in inav + ardupilot)


@pytest.mark.parametrize(
    ("is_px4", "configured_hz", "link_scale", "expected_hz"),
    [(True, 100, 0.115, 11.5), (True, 15, 0.5, 50), (False, 50, 1, 50), (False, 4, 1, 25)],
)
def test_the_request_never_lowers_the_attitude_rate(is_px4, configured_hz, link_scale, expected_hz):
    buffer, next_ms = AttitudeBuffer(), 0
    requester = AttitudeRequester(buffer)
    for now_ms in range(6000):
        if now_ms >= next_ms:
            buffer.add_message(build_attitude_message(now_ms), now_ms * MS, True)
            next_ms += 1000 / (link_scale * configured_hz)
        if request := requester.get_due_request(1, is_px4, now_ms * MS):
            assert 1e6 / request.param2 >= configured_hz
            configured_hz = 1e6 / request.param2
    assert link_scale * configured_hz == pytest.approx(expected_hz)


def build_fix(roll_deg, pitch_deg=0.0, **fields):
    pitch = None if pitch_deg is None else math.radians(pitch_deg)
    return Fix("tracking", roll=0.0, pitch=0.0, measured_roll=math.radians(roll_deg), measured_pitch=pitch, **fields)


def build_attitude(roll_deg=0.0, pitch_deg=0.0, rates=(0, 0, 0)):
    return Attitude(0, math.radians(roll_deg), math.radians(pitch_deg), 0.0, rates)


def run_cross_check(*segments):
    """The second and the severity of each text, for segments of (seconds, fix, attitude) at 30 fps."""
    check = CrossCheck(math.radians(10), 3.0)
    pairs = [pair for seconds, *pair in segments for _ in range(round(30 * seconds))]
    texts = [(round(index / 30), check.compare_attitudes(*pair, index / 30)) for index, pair in enumerate(pairs)]
    return [(second, text.severity) for second, text in texts if text]


def test_cross_check_warns_after_three_seconds_repeats_and_clears():
    assert run_cross_check((15, build_fix(20), build_attitude()), (5, build_fix(0), build_attitude())) == [
        (3, 4),
        (13, 4),
        (18, 5),
    ]


@pytest.mark.parametrize(
    ("fix", "imu", "warns"),
    [
        (build_fix(179), build_attitude(-179), False),
        (build_fix(179, None), build_attitude(-179), False),
        (build_fix(0, 88), build_attitude(180, 88), False),  # 4° apart, across the vertical
        (build_fix(40, None), build_attitude(0, 80), False),
        (build_fix(15, roll_sigma=0.1), build_attitude(), False),
        (build_fix(25), build_attitude(rates=(math.pi, 0, 0)), False),  # a delayed frame in a fast roll
        (replace(build_fix(40), status="coasting"), build_attitude(), False),
        (build_fix(15), build_attitude(rates=None), True),
        (build_fix(math.inf), build_attitude(), False),
        (replace(build_fix(0), roll=1.0), build_attitude(), False),
        (build_fix(15), build_attitude(rates=(0, 0, 3)), True),
        (build_fix(15, None), build_attitude(), True),
        (build_fix(0, 15), build_attitude(), True),
        (build_fix(180), build_attitude(), True),
    ],
)
def test_disagreement_threshold(fix, imu, warns):
    assert bool(run_cross_check((4, fix, imu))) == warns


def test_glitches_neither_accumulate_nor_mask_a_fault():
    agreeing, disagreeing, unmeasured = (
        (build_fix(0), build_attitude()),
        (build_fix(30), build_attitude()),
        (Fix("no_horizon"), build_attitude()),
    )
    assert not run_cross_check(*[(1, *disagreeing), (2, *agreeing)] * 10)
    assert not run_cross_check(*[(2, *disagreeing), (20, *unmeasured)] * 3)
    assert run_cross_check(*[(0.9, *disagreeing), (0.1, *agreeing)] * 5) == [(4, 4)]
    assert run_cross_check((4, *disagreeing), (20, *unmeasured), (1, *agreeing)) == [(3, 4)]
