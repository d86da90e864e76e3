import math

import numpy as np
import pytest

from tracker import InputError
from tracker.logs import csv_table, files
from tracker.logs.files import read_attitude_log, read_gyro_log
from tracker.logs.series import AttitudeLog, GyroLog

CLEAN = "time_s,roll_deg,pitch_deg\n1000.5,10.5,-2.25\n1000.6,20,3\n1000.7,-30.125,4\n"


def read_rows(tmp_path, text, encoding="utf-8", **units):
    (tmp_path / "truth.csv").write_bytes(text.encode(encoding))
    log = read_attitude_log(tmp_path / "truth.csv", **units)
    return np.column_stack([log.time_s, np.degrees(log.values)])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";").replace(".", ","), "utf-8"),
        (CLEAN.replace(",", ";").replace(".", ",").replace("1000", "1.000"), "utf-8"),
        (CLEAN.replace("1000.5", '"1,000.5"').replace("-", "\N{MINUS SIGN}"), "utf-8"),
        ("Flight 3, roll test\n\n" + CLEAN.replace("\n", ",,\n,,,,\n"), "utf-8"),
        (CLEAN.replace("time_s,roll_deg,pitch_deg", "Time (s), Roll (°), Pitch [deg]"), "cp1252"),
        (CLEAN + "1000.8,,\n1000.9,#N/A,#N/A\n1001", "utf-8"),
        ("pitch_deg,roll_deg,time_s\n4,-30.125,1000.7\n3,20,1000.6\n-2.25,10.5,1000.5\n", "utf-8"),
    ],
)
def test_csv_variants_match_clean_file(tmp_path, text, encoding):
    expected = [[1000.5, 10.5, -2.25], [1000.6, 20, 3], [1000.7, -30.125, 4]]
    np.testing.assert_allclose(read_rows(tmp_path, text, encoding), expected)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("timestamp,TimeUS,DesRoll,Roll,DesPitch,Pitch,DesYaw,Yaw,AEKF", "1.7e9,{us},9,2,9,-1,0,0,3"),
        ("timestamp,ATTITUDE.time_boot_ms,ATTITUDE.roll,ATTITUDE.pitch,ATTITUDE.rollspeed", "1.7e9,{ms},{r},{p},9"),
        ("timestamp,timestamp_sample,q[0],q[1],q[2],q[3],quat_reset_counter", "9{us},{us},{q},0"),
        ("timestamp,rollspeed,q[0],q[1],q[2],q[3]", "{us},9,{q}"),
        ("time_boot_ms,q1,q2,q3,q4", "{ms},{q}"),
        ("loopIteration, time (us), gyroADC[0], roll, pitch, heading", "0, {us}, 0, 2.00, 1.00, 70.00"),
        ("Loop Iteration,Time (us),Roll,Pitch", "0,{us},2,1"),
        ("loopIteration,time (us),attitude[0],attitude[1],attitude[2]", "0,{us},20,10,700"),
        ('"Product","Blackbox"\n"loopIteration","time","heading[0]","heading[1]"', "0,{us},{r},0.01745329252"),
        ("sep=,\nOSD.flyTime,OSD.flyTime [s],OSD.pitch,OSD.roll,GIMBAL.pitch,GIMBAL.roll", "0m 5s,{s},-1,2,9,9"),
        ("Date,Time,FM,Ptch(rad),Roll(rad)", '2027-01-01,00:00:0{s},"ACRO",0.01745329252,{r}'),
    ],
)
def test_flight_logs_are_read_in_their_own_units(tmp_path, header, row):
    roll, pitch, yaw = np.radians([2, -1, 70])  # small enough to pass for radians
    (cr, cp, cy), (sr, sp, sy) = np.cos([roll / 2, pitch / 2, yaw / 2]), np.sin([roll / 2, pitch / 2, yaw / 2])
    q = (
        cr * cp * cy + sr * sp * sy,
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
    )
    rows = [
        row.format(s=ms / 1000, ms=ms, us=1000 * ms, r=roll, p=pitch, q=",".join(map(str, q))) for ms in (5000, 5100)
    ]
    np.testing.assert_allclose(read_rows(tmp_path, "\n".join([header, *rows])), [[5, 2, -1], [5.1, 2, -1]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no CSV header"),
        ("roll_deg,pitch_deg\n1,2\n", "no column of times"),
        ("loopIteration,time (us),gyroADC[0]\n0,0,0\n", "--simulate-imu"),
        ("GYROFLOW IMU LOG\nt,gx,gy,gz\n", "give it as --gyro-log"),
        ("H Product:Blackbox flight data recorder\n", "raw blackbox log"),
        ("\0\0\0 ftypisom", "binary file of an unknown format"),
        ("PK\x03\x04", "spreadsheet workbook"),
        ("\x01\x02\x03\x04\x00", "binary file of an unknown format"),
        ("time_s,roll_deg\n", "0 different times"),
        ("time_s,roll,pitch\n0,0.5,0.1\n1,0.6,0.1\n", "--truth-angle-unit"),
        ("time,roll_deg\n0,5\n1,6\n", "--truth-time-unit"),
        ("time_s,roll_rad\n0,5\n1,60\n", "line 3 has an angle out of range"),
        ("time_s,roll_deg\n0,5\n1,left\n", "line 3: 'left' is not a number"),
        ("time_s,roll_deg\n0,5,5\n1,6,5\n", "line 2 has 3 cells under 2 columns"),
        ("time_s,roll_deg,roll_deg\n0,5,5\n1,6,5\n", "two columns are called roll_deg"),
        ("time_s,roll_deg\n" + "".join(f"{t % 20},0\n" for t in range(40)), "backwards at line 22"),
    ],
)
def test_ambiguous_file_is_rejected_with_specific_message(tmp_path, text, message):
    with pytest.raises(InputError, match=f"truth.csv: .*{message}"):
        read_rows(tmp_path, text)


def test_options_supply_unstated_units(tmp_path):
    rows = read_rows(tmp_path, "time,roll,pitch\n0,1,0\n1,0.5,0\n", time_unit="ms", angle_unit="rad")
    np.testing.assert_allclose(rows, [[0, math.degrees(1), 0], [0.001, math.degrees(0.5), 0]])


def test_interpolation_crosses_inverted_flight_but_no_gap():
    log = AttitudeLog(np.array([0, 0.1, 0.2, 5]), np.radians([[170], [-170], [-160], [0]]))
    roll, _ = log.interpolate_attitude(np.array([0.05, 5, -1, 2, 6]))
    np.testing.assert_allclose(abs(np.degrees(roll)), [180, 0, np.nan, np.nan, np.nan], atol=1e-9)


def test_betaflight_quaternion_is_in_forward_left_up_axes(tmp_path):
    half_sine = round(32767 * math.sin(math.radians(15)))
    header = "time (us),imuQuaternion[0],imuQuaternion[1],imuQuaternion[2]"
    rows = read_rows(tmp_path, f"{header}\n0,{half_sine},0,0\n1000,0,{half_sine},0\n2000,0,0,{half_sine}\n")
    np.testing.assert_allclose(rows, [[0, 30, 0], [0.001, 0, -30], [0.002, 0, 0]], atol=0.01)


def test_time_of_day_continues_past_midnight(tmp_path):
    rows = read_rows(tmp_path, "Date,Time,Ptch(rad),Roll(rad)\nx,23:59:59.900,0,0\nx,00:00:00.100,0,0\n")
    np.testing.assert_allclose(rows[:, 0], [86399.9, 86400.1])


@pytest.mark.parametrize("row", ['"1,000","1,234",0', "1.000;1.234;0"])
def test_digit_grouping_in_decidegrees_is_not_a_decimal_mark(tmp_path, row):
    text = "time (us),attitude[0],attitude[1]\n{}\n2000,5,0\n".replace(",", row[-2]).format(row)
    rows = read_rows(tmp_path, text)
    np.testing.assert_allclose(rows[:, :2], [[0.001, 123.4], [0.002, 0.5]])


def test_chunk_boundaries_change_neither_values_nor_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_table, "CHUNK_LENGTH", 50)
    rows = [f"{index},{index % 90}.5" if index % 17 else "" for index in range(1, 300)]
    expected = [[index, index % 90 + 0.5] for index in range(1, 300) if index % 17]
    np.testing.assert_allclose(read_rows(tmp_path, "\n".join(["time_s,roll_deg", *rows])), expected)
    with pytest.raises(InputError, match="line 301 has an angle out of range"):
        read_rows(tmp_path, "\n".join(["time_s,roll_deg", *rows, "300,999"]))


@pytest.mark.parametrize(("module", "limit"), [(csv_table, "MAX_ROW_COUNT"), (files, "MAX_FILE_BYTES")])
def test_oversized_log_is_rejected(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match="truth.csv: .*over .*keep one flight"):
        read_rows(tmp_path, CLEAN)


GCSV = "GYROFLOW IMU LOG\nversion,1.3\nid,test\norientation,{}\ntscale,0.001\ngscale,0.001745329252\nt,gx,gy,gz"


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("time_ms,p_deg_s,q_deg_s,r_deg_s", "10,20,30"),
        ("time (ms), gyroADC[0], gyroADC[1], gyroADC[2]", "10, -20, -30"),
        ("time (ms), gyroADC[0] (rad/s), gyroADC[1] (rad/s), gyroADC[2] (rad/s)", "0.174533,-0.349066,-0.523599"),
        ("TimeMS,GyrX,GyrY,GyrZ", "0.174533,0.349066,0.523599"),
        (GCSV.format("YxZ"), "200,-300,-100"),  # x right, y up, z backward
        (GCSV.format("zyx"), "100,200,300"),  # Gyroflow's orientation for ArduPilot's axes
        (GCSV.format("ZYx"), "100,-200,-300"),  # and for Betaflight's
    ],
)
def test_gyro_rates_are_converted_to_forward_right_down(tmp_path, header, cells):
    (tmp_path / "gyro.csv").write_text(f"{header}\n5000,{cells}\n5001,{cells}\n")
    log = read_gyro_log(tmp_path / "gyro.csv")
    np.testing.assert_allclose(np.c_[log.time_s, np.degrees(log.values)], [[5, 10, 20, 30], [5.001, 10, 20, 30]], 1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN, "no CSV header with gyro rates"),
        ("t,gx,gy,gz\n0,1,2,3\n", "no CSV header with gyro rates"),
        (GCSV.format("XXZ"), "line 4: orientation"),
        (GCSV.format("XYZ").replace("gscale", "note"), "no gscale"),
        (GCSV.format("XYZ"), "0 different times"),
    ],
)
def test_unusable_gyro_log_is_rejected(tmp_path, text, message):
    (tmp_path / "gyro.csv").write_text(text)
    with pytest.raises(InputError, match=f"gyro.csv: .*{message}"):
        read_gyro_log(tmp_path / "gyro.csv")


@pytest.mark.parametrize(("rate_hz", "vibration"), [(1000, 1.0), (10, 0.0)])
def test_frame_rates_are_not_aliased_and_not_extrapolated(rate_hz, vibration):
    time_s = np.arange(0, 2, 1 / rate_hz)
    rates = time_s + vibration * np.cos(2 * np.pi * 120 * time_s)  # point samples at 30 Hz would give an offset of 1
    log = GyroLog(time_s, np.outer(rates, [1, 2, 3]))
    assert log.compute_mean_rates(31 / 30, 1 / 30) == pytest.approx(np.array([1, 2, 3]) * 31 / 30, rel=0.03)
    assert log.compute_mean_rates(2.1, 1 / 30) is None
