"""The file layout: header, palette, range coder words and checksum."""

import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.io.images import validate_image_size

MAGIC = b"\x89WDG"
VERSION = 1
HEADER = struct.Struct("<4sBHHBBBB")
CHECKSUM = struct.Struct("<I")
MAX_BYTES_PER_PIXEL, MAX_OVERHEAD_BYTES = 8, 4096  # lossless noise takes under 4 bytes a pixel


class Header(NamedTuple):
    width: int
    height: int
    channels: int
    edge_ramp_width: int  # in sixteenths of a pixel
    quantiser: int  # see `quantiser_scale`
    palette: np.ndarray  # 0xRRGGBB

    @property
    def quantiser_scale(self) -> int:
        """The scale of every quantiser step. It doubles when `quantiser` increases by 8."""
        return (8 + self.quantiser % 8) << (self.quantiser // 8) >> 4


def serialize_container(header: Header, words: bytes) -> bytes:
    colours = b"".join(int(colour).to_bytes(3, "little")[: header.channels] for colour in header.palette)
    body = HEADER.pack(MAGIC, VERSION, *header[:-1], len(header.palette)) + colours + words
    return body + CHECKSUM.pack(zlib.crc32(body))


def read_container(path: Path) -> bytes:
    """Return the file's bytes. A foreign or oversized file is not read to its end."""
    with path.open("rb") as file:
        start = file.read(HEADER.size + CHECKSUM.size)
        return start + file.read(_validate_header(start))


def _validate_header(data: bytes) -> int:
    """Validate the signature, version and image size in `data`, and return the maximum file size in bytes."""
    if not data or not MAGIC.startswith(data[: len(MAGIC)]):
        raise InputError("not a file written by `mlda encode`" if data else "the file is empty")
    if len(data) < HEADER.size + CHECKSUM.size:
        raise InputError("the file is cut short")
    _, version, width, height, *_ = HEADER.unpack_from(data)
    if version != VERSION:
        raise InputError(f"the file has format version {version}, and this release reads version {VERSION}")
    validate_image_size(width, height)
    return MAX_OVERHEAD_BYTES + MAX_BYTES_PER_PIXEL * width * height


def parse_container(data: bytes) -> tuple[Header, bytes]:
    """Validate `data`, and return its header and range coder words."""
    if len(data) > _validate_header(data):
        raise InputError("the file is damaged: it is too long for an image of its size")
    _, _, width, height, channels, edge_ramp_width, quantiser, colour_count = HEADER.unpack_from(data)
    body = data[: -CHECKSUM.size]
    if CHECKSUM.pack(zlib.crc32(body)) != data[-CHECKSUM.size :]:
        raise InputError("the file is damaged or cut short: its checksum is wrong")
    start = HEADER.size + colour_count * channels
    if channels not in (1, 3) or edge_ramp_width == 0 or start >= len(body) or (len(body) - start) % 4:
        raise InputError("the file is damaged: its header is invalid")
    values = np.frombuffer(body[HEADER.size : start], np.uint8).reshape(colour_count, channels)
    header = Header(
        width=width,
        height=height,
        channels=channels,
        edge_ramp_width=edge_ramp_width,
        quantiser=quantiser,
        palette=pack_colours(values),
    )
    return header, body[start:]


def pack_colours(values: np.ndarray) -> np.ndarray:
    """Convert (n, 3) BGR or (n, 1) grey values to (n,) 0xRRGGBB."""
    return (values.astype(np.int64) << np.array([0, 8, 16])).sum(axis=1)
