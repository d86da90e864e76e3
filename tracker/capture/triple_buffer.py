"""A lock-free triple buffer that passes the newest frame from the capture process to the daemon.

Pixels are in three slots of shared memory. A socket holds at most one message, which names a slot, and the receiver of
the message owns that slot. Before each send the writer tries to reclaim its previous message. If that fails, the reader
has it, and has thereby released its previous slot. So one slot is always free to write, neither side blocks, and a
writer that dies during a write has sent no message.

Nothing is signalled through the memory itself. Every change of owner is a send or a receive on one socket queue, under
the kernel's lock on it, which orders the pixel writes and reads on weakly ordered processors such as ARM too.
"""

import ctypes
import functools
import math
import mmap
import os
import select
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from mlda_engine.errors import InputError
from mlda_engine.types import Vector

if TYPE_CHECKING:
    import numpy as np

    from tracker.yuv import Pixels, YuvImage, YuvLayout

SLOT_COUNT = 3
MAX_PIXELS = 1 << 25  # 8K video; only the pages that are written take memory
SLOT_BYTES = 3 * MAX_PIXELS
MAX_MESSAGE_BYTES = 8192
MFD_CLOEXEC = 1  # from linux/memfd.h


class CaptureMessage(msgspec.Struct, array_like=True):
    """`ready`: a file awaits `start`. `ended` and `invalid_input` are final, and the other faults transient."""

    kind: Literal["frame", "ready", "frozen", "damaged", "lost", "ended", "invalid_input"]
    reason: str = ""
    index: int = 0
    time_s: float = 0.0
    capture_time_s: float = 0.0
    rates: Vector | None = None
    duplicate_count: int = 0  # cumulative, in this process
    may_reconnect: bool = True
    slot: int = 0
    shape: tuple[int, ...] = ()  # of a BGR frame
    yuv_layout: tuple[str, int, int, tuple[int, ...], str, bool] | None = None  # of any other


class FrameReader:
    """Creates the buffer. The memory is anonymous, so it is freed however the processes exit."""

    def __init__(self) -> None:
        self._socket, self._writer_socket = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._file = create_anonymous_file(b"mav-horizon-frames")
        os.ftruncate(self._file, SLOT_COUNT * SLOT_BYTES)
        self._memory = mmap.mmap(self._file, 0)
        self._get_yuv_slot = _cache_yuv_slots(self._memory)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._decode = msgspec.msgpack.Decoder(CaptureMessage).decode

    @property
    def descriptors(self) -> tuple[int, int, int]:
        """The arguments of `FrameWriter`."""
        return self._file, self._writer_socket.fileno(), self._socket.fileno()

    def close_writer_descriptors(self) -> None:
        """After this, the writer's exit reads as end of file."""
        self._writer_socket.close()
        os.close(self._file)

    def start(self) -> None:
        self._socket.send(b"!")

    def receive(self, timeout_s: float) -> CaptureMessage | None:
        """Releases the previous frame. Raises EOFError once the writer has exited."""
        if not self._poll.poll(max(math.ceil(timeout_s * 1000), 0)):
            return None
        try:
            data = self._socket.recv(MAX_MESSAGE_BYTES, socket.MSG_DONTWAIT)
        except BlockingIOError:  # reclaimed, and a newer one follows
            return None
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        return self._decode(data)

    def get_image(self, message: CaptureMessage) -> Pixels:
        if message.yuv_layout:
            return self._get_yuv_slot(message.slot, message.yuv_layout)[1]
        return _get_slot_array(self._memory, message.slot, message.shape)

    def close(self) -> None:
        """The memory is unmapped when its last frame is released."""
        self._socket.close()


class FrameWriter:
    def __init__(self, file: int, sending_end: int, receiving_end: int) -> None:
        self._memory = mmap.mmap(file, 0)
        self._get_yuv_slot = _cache_yuv_slots(self._memory)
        self._socket, self._reclaim_socket = socket.socket(fileno=sending_end), socket.socket(fileno=receiving_end)
        self._sent_slot: int | None = None
        self._reader_slot: int | None = None
        self._encode = msgspec.msgpack.Encoder().encode

    def get_free_buffer(self, layout: YuvLayout) -> tuple[np.ndarray, YuvImage]:
        """The bytes of the slot that the next `send` uses, and the view of them that it does not copy."""
        return self._get_yuv_slot(self._get_free_slot(), layout)

    def send(self, message: CaptureMessage, image: Pixels | None = None) -> None:
        if image is not None:
            self._write_image(message, image)
        try:
            self._reclaim_socket.recv(MAX_MESSAGE_BYTES, socket.MSG_DONTWAIT)
        except BlockingIOError:
            self._reader_slot = self._reader_slot if self._sent_slot is None else self._sent_slot
        self._sent_slot = None if image is None else message.slot
        self._socket.send(self._encode(message))

    def wait_for_start(self) -> None:
        self.send(CaptureMessage("ready"))
        self._socket.recv(1)

    def _write_image(self, message: CaptureMessage, image: Pixels) -> None:
        from tracker.yuv import YuvImage  # here, like NumPy

        message.slot = self._get_free_slot()
        if not isinstance(image, YuvImage):
            message.shape = image.shape
            _get_slot_array(self._memory, message.slot, image.shape)[...] = image
            return
        message.yuv_layout = image.layout
        remaining, slot_image = self._get_yuv_slot(message.slot, image.layout)
        for plane in () if image is slot_image else image.planes:
            remaining[: plane.size], remaining = plane, remaining[plane.size :]

    def _get_free_slot(self) -> int:
        return min({*range(SLOT_COUNT)} - {self._sent_slot, self._reader_slot})


def _cache_yuv_slots(memory: mmap.mmap) -> Callable[[int, tuple[Any, ...]], tuple[np.ndarray, YuvImage]]:
    """Returns a function from a slot and a layout to the slot's bytes and their view, which is reused."""

    @functools.lru_cache(SLOT_COUNT)
    def get_yuv_slot(slot: int, layout: tuple[Any, ...]) -> tuple[np.ndarray, YuvImage]:
        from tracker.yuv import YuvImage, YuvLayout  # here, like NumPy

        array = _get_slot_array(memory, slot, (sum(YuvLayout(*layout).plane_sizes),))
        return array, YuvImage.from_layout(array, layout)

    return get_yuv_slot


def _get_slot_array(memory: mmap.mmap, slot: int, shape: tuple[int, ...]) -> np.ndarray:
    import numpy as np  # here, so that the daemon starts its children before its own slow imports

    if math.prod(shape) > SLOT_BYTES:
        raise InputError(f"a frame of {math.prod(shape)} bytes is over the limit of {MAX_PIXELS >> 20} megapixels")
    return np.ndarray(shape, np.uint8, memory, slot * SLOT_BYTES)


def create_anonymous_file(name: bytes) -> int:
    """From the C library, because portable builds of Python have no `os.memfd_create`."""
    if (file := ctypes.CDLL(None, use_errno=True).memfd_create(name, MFD_CLOEXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return file
