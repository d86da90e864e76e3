"""NAL units and their bit fields, as H.264 and H.265 share them."""

from collections.abc import Iterator

START_CODE = b"\0\0\1"
MAX_HEADER_BYTES = 4096  # of a parameter set or SEI unit
RECOVERY_POINT_SEI = 6
ZERO_RUN = bytes(16)  # emulation prevention rules it out inside a NAL unit


class BitReader:
    """Raises ValueError past the end of the data."""

    def __init__(self, data: bytes) -> None:
        self._value, self._remaining_count = int.from_bytes(data), 8 * len(data)

    def read_bits(self, count: int) -> int:
        self._remaining_count -= count
        result = self._value >> self._remaining_count  # a negative shift is a ValueError
        self._value -= result << self._remaining_count
        return result

    def read_unsigned(self) -> int:
        """ue(v), the Exp-Golomb code."""
        return self.read_bits(2 * (self._remaining_count - self._value.bit_length()) + 1) - 1

    def read_signed(self) -> int:
        """se(v)"""
        code = self.read_unsigned()
        return (code + 1) // 2 if code % 2 else -code // 2


def split_nal_units(data: bytes, length_bytes: int = 0) -> Iterator[bytes]:
    """The start of each unit. `length_bytes` is the size of MP4's length prefix, or 0 for Annex B start codes."""
    if not length_bytes:
        end = data.find(START_CODE)
        while end >= 0:
            start, end = end + 3, data.find(START_CODE, end + 3)
            yield data[start : min(len(data) if end < 0 else end, start + MAX_HEADER_BYTES)]
        return
    end = 0
    while end + length_bytes < len(data):
        start = end + length_bytes
        end = start + int.from_bytes(data[end:start])
        if end > len(data):
            raise ValueError("a NAL unit is longer than its packet")
        if data.find(ZERO_RUN, start, end) >= 0 and data[end - 1]:
            raise ValueError("a NAL unit has a zeroed part")
        if end == start and not data[start:].strip(b"\0"):
            return  # zero padding
        yield data[start : min(end, start + MAX_HEADER_BYTES)]


def remove_emulation_prevention(data: bytes) -> bytes:
    return data.replace(b"\0\0\3", b"\0\0")


def find_recovery_point(sei: bytes) -> BitReader | None:
    """The payload of the recovery point message among those of an SEI unit."""
    data, offset = remove_emulation_prevention(sei), 0
    while offset + 2 < len(data):
        fields = []
        for _ in "type", "size":
            run_length = len(data) - offset - len(data[offset:].lstrip(b"\xff"))
            fields.append(sum(data[offset : offset + run_length + 1]))
            offset += run_length + 1
        if fields[0] == RECOVERY_POINT_SEI:
            return BitReader(data[offset : offset + fields[1]])
        offset += fields[1]
    return None
