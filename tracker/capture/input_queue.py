"""Video that has reached this host and that we have not read yet, as when the processor is overloaded."""

import contextlib
import fcntl
import stat
import sys
import termios
from pathlib import Path

SLACK_BYTES = 4096


def find_input_descriptors() -> list[int]:
    """FFmpeg does not expose its descriptor, but no other socket or pipe of this process carries much data."""
    descriptors = []
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            mode = link.stat().st_mode
            if link.name not in ("1", "2") and (stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode)):
                descriptors.append(int(link.name))
    return descriptors


def has_backlog(descriptors: list[int], frame_bytes: int) -> bool:
    return count_unread_bytes(descriptors) > 2 * frame_bytes + SLACK_BYTES


def count_unread_bytes(descriptors: list[int]) -> int:
    return max(map(_count_queued_bytes, descriptors), default=0)


def _count_queued_bytes(descriptor: int) -> int:
    try:
        return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
    except OSError:
        return 0
