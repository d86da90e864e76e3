"""The MAVLink session with one autopilot: system ids, firmware type and heartbeats."""

import logging
import math
import time
from collections.abc import Iterator

from pymavlink.dialects.v20 import common as mavlink

from tracker.autopilot import messages
from tracker.autopilot.transport import Transport

log = logging.getLogger(__name__)

GROUND_STATION_ID = 255  # a heartbeat under this id would hide the loss of the real one from the failsafe
INITIAL_HEARTBEAT_DELAY_S = 1.5  # time to learn the system id; some links send nothing until they receive a packet
HEARTBEAT_TIMEOUT_S = 3.0
FIRMWARE_NAMES = {mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA: "ArduPilot", mavlink.MAV_AUTOPILOT_PX4: "PX4"}
OTHER_FIRMWARE = "an autopilot"


class MavlinkSession:
    """Without a `system_id` it binds permanently to the first autopilot whose heartbeat arrives."""

    def __init__(self, transport: Transport, system_id: int | None, component_id: int) -> None:
        self.system_id = system_id
        self.firmware: str | None = None  # None while no heartbeat arrives
        self._transport = transport
        self._codec = mavlink.MAVLink(transport, system_id or 1, component_id)
        self._codec.robust_parsing = True
        self._last_heartbeat_s, self._warned_of_timeout = time.monotonic(), False
        self._next_heartbeat_s = -math.inf if system_id else time.monotonic() + INITIAL_HEARTBEAT_DELAY_S

    def receive_attitudes(self, timeout_s: float) -> Iterator[mavlink.MAVLink_attitude_message]:
        """Wait up to `timeout_s` for data, yield its ATTITUDE messages, and send a heartbeat if one is due."""
        for message in self._codec.parse_buffer(self._transport.read(timeout_s)) or []:
            if message.get_srcComponent() != mavlink.MAV_COMP_ID_AUTOPILOT1:
                continue
            if isinstance(message, mavlink.MAVLink_heartbeat_message):
                self._handle_heartbeat(message)
            elif isinstance(message, mavlink.MAVLink_attitude_message) and message.get_srcSystem() == self.system_id:
                yield message
        self._update_heartbeat(time.monotonic())

    def send_message(self, message: messages.Message) -> None:
        if messages.is_allowed(message):
            self._codec.send(message)

    def _handle_heartbeat(self, heartbeat: mavlink.MAVLink_heartbeat_message) -> None:
        sender = heartbeat.get_srcSystem()
        if heartbeat.autopilot == mavlink.MAV_AUTOPILOT_INVALID or not 0 < sender < GROUND_STATION_ID:
            return
        if self.system_id not in (None, sender):
            return
        self.system_id = self._codec.srcSystem = sender
        self._transport.reply_to_last_sender()
        firmware = FIRMWARE_NAMES.get(heartbeat.autopilot, OTHER_FIRMWARE)
        if self.firmware is None:
            log.info("connected to %s, system %d", firmware, sender)
            if firmware == "PX4":
                log.info("PX4 forwards warnings to the ground station only with this port's MAV_n_FORWARD = 1")
            self._next_heartbeat_s = -math.inf
        self.firmware, self._last_heartbeat_s, self._warned_of_timeout = firmware, time.monotonic(), False

    def _update_heartbeat(self, now_s: float) -> None:
        if now_s >= self._next_heartbeat_s:
            self.send_message(messages.build_heartbeat())
            self._next_heartbeat_s = now_s + 1
        if now_s > self._last_heartbeat_s + HEARTBEAT_TIMEOUT_S and not self._warned_of_timeout:
            peer_name = f"system {self.system_id}" if self.system_id else "an autopilot"
            log.warning("no heartbeat from %s: check the wiring, the baud rate and the port's protocol", peer_name)
            self.firmware, self._warned_of_timeout = None, True
