"""`horizon fuse`: a subscriber for each input, and one publisher, in one thread."""

import logging
import time

import zmq

from tracker.client import Subscriber
from tracker.fix import Fix
from tracker.fusion.fuser import FusedFix, Fuser
from tracker.stream.publisher import Publisher

log = logging.getLogger(__name__)

HEARTBEAT_PERIOD_S = 0.05
CONNECT_TIMEOUT_S = 2.0  # before an input is first reported as silent
WARNING_PERIOD_S = 30.0  # for each input and state
WARNINGS: dict[str, str] = {
    "silent": "gives no fresh fix",
    "no_lens": "gives no pitch and is ignored: start its service with --hfov DEG or --camera FILE",
    "rejected": "disagrees with another camera: check its lens and mount",
    "replay": "plays a recording, and is ignored because another input is live",
}


class FusionService:
    """Fuses recordings only until the first live fix arrives, so that no message mixes the two."""

    def __init__(self, subscribers: dict[str, Subscriber], publisher: Publisher, max_age_s: float) -> None:
        self._subscribers, self._publisher, self._max_age_s = subscribers, publisher, max_age_s
        self._fuser = Fuser(len(subscribers), max_age_s)
        self._source: str | None = None
        self._frame_count = 0
        connected_s = time.monotonic() + CONNECT_TIMEOUT_S
        self._next_warning_s = {(index, "silent"): connected_s for index in range(len(subscribers))}

    def run(self) -> None:
        """Run until KeyboardInterrupt, and then publish a last `no_video`."""
        subscribers = list(self._subscribers.values())
        try:
            while True:
                zmq.select([subscriber.socket for subscriber in subscribers], [], [], HEARTBEAT_PERIOD_S)
                for index, subscriber in enumerate(subscribers):
                    self._receive_fix(index, subscriber)
                if fused := self._fuser.fuse(time.monotonic()):
                    self._publish(fused)
        finally:
            fix = Fix(status="no_video", reason="the service stopped")
            self._publish(FusedFix(fix=fix, capture_time_s=time.monotonic(), input_states=()))

    def _receive_fix(self, index: int, subscriber: Subscriber) -> None:
        if not ((fix := subscriber.latest(timeout=0)) and subscriber.envelope):
            return
        source = subscriber.envelope.source
        if (self._source, source) == ("live", "replay"):
            self._warn(index, "replay")
            return
        if source != self._source:
            self._source, self._fuser = source, Fuser(len(self._subscribers), self._max_age_s)
        self._fuser.add_fix(index, fix, subscriber.capture_time_ns / 1e9)

    def _publish(self, fused: FusedFix) -> None:
        states, has_video = fused.input_states, fused.fix.status != "no_video"
        extra = {"source": self._source or "live", "inputs": states, "disagreement": "rejected" in states}
        frame = self._frame_count if has_video else None
        self._publisher.send(fused.fix, frame, round(fused.capture_time_s * 1e9), extra=extra)
        self._frame_count += has_video
        for index, state in enumerate(states):
            if state in WARNINGS:
                self._warn(index, state)

    def _warn(self, index: int, topic: str) -> None:
        now_s = time.monotonic()
        if now_s >= self._next_warning_s.get((index, topic), 0):
            self._next_warning_s[index, topic] = now_s + WARNING_PERIOD_S
            log.warning("%s %s", list(self._subscribers)[index], WARNINGS[topic])
