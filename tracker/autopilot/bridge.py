"""The event loop between the service and the autopilot."""

import logging
import time

from tracker.autopilot import messages
from tracker.autopilot.attitude_buffer import AttitudeBuffer
from tracker.autopilot.attitude_request import SECOND_NS, AttitudeRequester
from tracker.autopilot.cross_check import CrossCheck
from tracker.autopilot.session import FIRMWARE_NAMES, MavlinkSession
from tracker.client import Subscriber
from tracker.fix import Fix
from tracker.stream.autopilot_attitude import Attitude, AttitudeSender
from tracker.stream.gyro import MAX_AGE_NS, GyroSender
from tracker.stream.wire import get_clock_name

log = logging.getLogger(__name__)

MAX_POLL_TIMEOUT_S = 0.02
POLLS_PER_PERIOD = 4
FIX_TIMEOUT_NS = 3 * SECOND_NS


class Bridge:
    """Sends fixes to the autopilot. Only body rates reach the tracker, so it stays independent of the EKF."""

    def __init__(
        self,
        session: MavlinkSession,
        subscriber: Subscriber,
        cross_check: CrossCheck,
        gyro: GyroSender | None,
        recorder: AttitudeSender,
        rate_hz: float,
        max_age_s: float,
    ) -> None:
        self._session, self._subscriber, self._cross_check = session, subscriber, cross_check
        self._gyro, self._recorder = gyro, recorder
        self._period_ns, self._max_age_ns = round(SECOND_NS / rate_hz), max_age_s * SECOND_NS
        self._poll_timeout_s = min(MAX_POLL_TIMEOUT_S, 1 / (POLLS_PER_PERIOD * rate_hz))
        self._attitudes = AttitudeBuffer()
        self._requester = AttitudeRequester(self._attitudes)
        self._fix: Fix | None = None
        self._capture_ns, self._next_report_ns = time.monotonic_ns(), 0
        self._warned_of_timeout = False
        self._is_service_local = False  # our timestamps mean nothing on another host

    def run_iteration(self) -> None:
        for message in self._session.receive_attitudes(self._poll_timeout_s):
            has_standard_rates = self._session.firmware in FIRMWARE_NAMES.values()
            if attitude := self._attitudes.add_message(message, time.monotonic_ns(), has_standard_rates):
                self._forward_attitude(attitude)
        self._receive_fix()
        if self._session.firmware and self._session.system_id:
            self._send_estimate(now_ns := time.monotonic_ns())
            is_px4 = self._session.firmware == "PX4"
            if request := self._requester.get_due_request(self._session.system_id, is_px4, now_ns):
                self._session.send_message(request)

    def _forward_attitude(self, attitude: Attitude) -> None:
        if self._gyro and attitude.rates and time.monotonic_ns() - attitude.t_ns < MAX_AGE_NS:
            self._gyro.send(attitude.rates, attitude.t_ns)
        if self._is_service_local:
            self._recorder.send_attitude(attitude)

    def _receive_fix(self) -> None:
        if not (fix := self._subscriber.latest(0)) or not (envelope := self._subscriber.envelope):
            if time.monotonic_ns() > self._capture_ns + FIX_TIMEOUT_NS and not self._warned_of_timeout:
                log.warning("no fresh fixes: is the service running? Replayed fixes need --allow-replay")
                self._warned_of_timeout = True
            return
        self._fix, self._capture_ns, self._warned_of_timeout = fix, self._subscriber.capture_time_ns, False
        self._is_service_local = envelope.clock == get_clock_name()
        if self._gyro and not self._is_service_local:
            log.warning("not forwarding body rates: the service is on another host, with another clock")
            self._gyro = None
        attitude = self._attitudes.find_nearest(self._capture_ns)
        if attitude and (text := self._cross_check.compare_attitudes(fix, attitude, self._capture_ns / SECOND_NS)):
            log.warning("%s", text.to_dict()["text"])
            self._session.send_message(text)

    def _send_estimate(self, now_ns: int) -> None:
        if now_ns < self._next_report_ns:
            return
        self._next_report_ns = max(self._next_report_ns + self._period_ns, now_ns + self._period_ns // 2)
        fix, t_ns = (self._fix, self._capture_ns) if now_ns - self._capture_ns <= self._max_age_ns else (None, now_ns)
        for message in messages.build_estimate(fix, t_ns, for_px4=self._session.firmware == "PX4"):
            self._session.send_message(message)
