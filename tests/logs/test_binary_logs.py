"""Logs are written here from the formats' specifications, with a roll of 0.2, a pitch of -0.1 and rates of 1, 2, 3."""

import math
import struct

import numpy as np
import pytest
from pymavlink.dialects.v20 import common as mavlink

from tracker import InputError
from tracker.logs.files import read_attitude_log, read_gyro_log

TIMES_US = range(5_000_000, 6_000_000, 100_000)


def encode_dataflash():
    def encode_format(message_type, length, name, types, columns):
        return struct.pack("<2sBBB4s16s64s", b"\xa3\x95", 128, message_type, length, name, types, columns)

    data = encode_format(128, 89, b"FMT", b"BBnNZ", b"Type,Length,Name,Format,Columns")
    data += encode_format(10, 17, b"ATT", b"Qccc", b"TimeUS,DesRoll,Roll,Pitch")
    data += encode_format(11, 24, b"IMU", b"QBfff", b"TimeUS,I,GyrX,GyrY,GyrZ")
    for time_us in TIMES_US:
        data += struct.pack("<2sBQhhh", b"\xa3\x95", 10, time_us, 999, 1146, -573)
        data += struct.pack("<2sBQBfff", b"\xa3\x95", 11, time_us - 1, 1, 9, 9, 9)
        data += struct.pack("<2sBQBfff", b"\xa3\x95", 11, time_us, 0, 1, 2, 3) + b"garbage" * 9
    return data + b"\xa3\x95\x0a\x01"  # a truncated message


def encode_tlog():
    data = b""
    for index, time_us in enumerate(TIMES_US):
        boot_ms = time_us // 1000 - (4000 if index > 5 else 0)  # a reboot
        for component, values in ((154, [9] * 6), (1, (0.2, -0.1, 0, 1, 2, 3))):  # a gimbal and the autopilot
            link = mavlink.MAVLink(None, 1, component)
            link.signing.secret_key, link.signing.sign_outgoing = bytes(32), index % 3 == 1
            packet = mavlink.MAVLink_attitude_message(boot_ms, *values).pack(link, force_mavlink1=index % 3 == 2)
            timestamp = struct.pack(">Q", 1_800_000_000_000_000 + time_us)
            data += timestamp + packet[:12] + b"\xff" + packet[13:] + timestamp + packet  # a corrupt copy comes first
    return data


def encode_ulog():
    def encode_message(kind, payload):
        return struct.pack("<Hc", len(payload), kind) + payload

    (cr, cp), (sr, sp) = np.cos([0.1, -0.05]), np.sin([0.1, -0.05])
    data = b"ULog\x01\x12\x35\x01" + bytes(8) + encode_message(b"B", bytes(40))
    data += encode_message(b"F", b"vehicle_attitude:uint64_t timestamp;float[4] q;")
    data += encode_message(b"F", b"sensor_combined:uint64_t timestamp;float[3] gyro_rad;")
    data += encode_message(b"A", b"\0\0\0vehicle_attitude") + encode_message(b"A", b"\0\1\0sensor_combined")
    for time_us in TIMES_US:
        data += encode_message(b"D", struct.pack("<HQ4f", 0, time_us, cr * cp, sr * cp, cr * sp, -sr * sp))
        data += encode_message(b"D", struct.pack("<HQ3f", 1, time_us, 1, 2, 3))
    return data


@pytest.mark.parametrize("encode_log", [encode_dataflash, encode_tlog, encode_ulog])
@pytest.mark.parametrize(("read_log", "expected"), [(read_attitude_log, [0.2, -0.1]), (read_gyro_log, [1, 2, 3])])
def test_log_is_identified_by_content_and_read_silently(tmp_path, capfd, encode_log, read_log, expected):
    (tmp_path / "log").write_bytes(encode_log())
    log = read_log(tmp_path / "log")
    np.testing.assert_allclose(log.time_s, 1e-6 * np.array(TIMES_US), atol=1e-6)
    np.testing.assert_allclose(log.values, [expected] * len(TIMES_US), atol=math.radians(0.01))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (encode_dataflash().replace(b"ATT", b"XYZ"), "no ATT messages"),
        (encode_dataflash().replace(b"Qccc", b"Q?cc"), "damaged"),
        (encode_ulog().replace(b"vehicle_attitude", b"vehicle_altitude"), "no vehicle_attitude topic"),
    ],
    ids=["no ATT", "damaged FMT", "no topic"],
)
def test_unusable_log_gives_one_line_that_names_the_file(tmp_path, data, message):
    (tmp_path / "log").write_bytes(data)
    with pytest.raises(InputError, match=f"^.*/log: .*{message}[^\n]*$"):
        read_attitude_log(tmp_path / "log")
