"""FFmpeg reports lost RTP packets and concealed macroblocks only in its log. This counts those messages.

A caller compares a count before and after a call. The tests provoke each kind, so a changed message fails them.
"""

import functools
import logging
import re
import threading
from collections import Counter
from typing import Literal

import av

type EventKind = Literal["packet_loss", "container_damage", "slice_damage", "missing_reference"]

PATTERNS: dict[EventKind, re.Pattern[str]] = {
    "packet_loss": re.compile("RTP: missed|RTP: PT=.*bad cseq|Circular buffer overrun"),
    "container_damage": re.compile(
        ".*(EBML number|exceeds containing master element|File ended prematurely|max resync size)"
    ),
    "slice_damage": re.compile(
        "concealing|error while decoding|decode_slice_header error|CABAC_MAX_BIN|Two slices reporting|Duplicate POC"
        r"|Skipping invalid undecodable NALU: [12]?\d$|entry_point_offset table"
    ),
    "missing_reference": re.compile("Could not find ref"),
}


class _ThreadEvents(threading.local):
    def __init__(self) -> None:
        self.counts: Counter[EventKind] = Counter()


class EventCounter(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.total_count = 0  # of all threads, including a decoder's own
        self._thread_events = _ThreadEvents()

    def emit(self, record: logging.LogRecord) -> None:
        for kind, pattern in PATTERNS.items():
            if pattern.match(record.getMessage()):
                self._thread_events.counts[kind] += 1
                self.total_count += 1

    def pop_events(self) -> Counter[EventKind]:
        """The calling thread's events since its previous call."""
        counts, self._thread_events.counts = self._thread_events.counts, Counter()
        return counts


@functools.cache
def get_event_counter() -> EventCounter:
    """FFmpeg's messages go no further, since they can quote an address with its password."""
    counter, logger = EventCounter(), logging.getLogger("libav")
    logger.setLevel(logging.INFO)
    logger.parent = logging.Logger("ffmpeg")  # detached from the root logger
    logger.parent.addHandler(counter)
    av.logging.set_skip_repeated(False)
    av.logging.set_level(av.logging.INFO)
    return counter
