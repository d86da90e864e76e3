"""What each coded frame's headers say about its references (H.264 clause 7.3, H.265 clause 7.3)."""

import contextlib
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import av

from tracker.video.decoding.bitstream import (
    START_CODE,
    BitReader,
    find_recovery_point,
    remove_emulation_prevention,
    split_nal_units,
)

SLICE_HEADER_BYTES = 32  # enough for the fields that are read
MAX_PARAMETER_SETS = 12
H264_SLICE, H264_IDR, H264_SEI, H264_SPS, H264_PPS = 1, 5, 6, 7, 8
H264_HIGH_PROFILES = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}
H264_INTRA_SLICES = {2, 4}
HEVC_RASL, HEVC_IRAP, HEVC_CRA, HEVC_VCL = (8, 9), range(16, 24), 21, range(32)
HEVC_PARAMETER_SETS, HEVC_SEI = (32, 33, 34), 39


@dataclass(slots=True)
class FrameHeader:
    has_slices: bool = False
    is_damaged: bool = False  # it is malformed, or lacks its first slice
    is_reference: bool = True
    is_second_field: bool = False
    is_intra: bool = False
    is_idr: bool = False  # no later frame refers to an earlier one
    is_leading: bool = False  # it follows an intra frame, is displayed before it, and may refer across it
    recovery_count: int | None = None  # a recovery point: the image is correct after this many reference frames
    missing_count: int = 0  # reference frames that are missing before it, modulo `modulus`
    max_reference_count: int = 1
    position: int = 0  # frames since the IDR frame, by the bitstream's own counter
    modulus: int = 256  # of that counter


class HeaderParser:
    """For codecs whose headers are not read: each frame depends on all since the key frame."""

    def __init__(self, codec: av.VideoCodecContext) -> None:
        self._codec = codec
        self._key_pts: int | None = None
        self._length_bytes = 0
        self._parameter_sets: deque[bytes] = deque(maxlen=MAX_PARAMETER_SETS)

    def build_parameter_packet(self) -> av.Packet | None:
        """The latest in-band parameter sets, for a codec that has not been given every packet."""
        size = self._length_bytes
        units = [(len(unit).to_bytes(size) if size else START_CODE) + unit for unit in self._parameter_sets]
        return av.Packet(b"".join(units)) if units else None

    def parse_packet(self, packet: av.Packet) -> FrameHeader:
        is_intra = packet.is_keyframe or self._codec.codec.intra_only
        self._key_pts = packet.pts if is_intra else self._key_pts
        return FrameHeader(
            has_slices=True,
            is_intra=is_intra,
            is_idr=is_intra and not self._codec.has_b_frames,
            is_leading=packet.pts is not None and self._key_pts is not None and packet.pts < self._key_pts,
        )


class _NalParser(HeaderParser):
    def parse_packet(self, packet: av.Packet) -> FrameHeader:
        header = FrameHeader()
        try:
            units = [unit for unit in split_nal_units(bytes(packet), self._length_bytes) if len(unit) > 1]
            header.is_damaged = not units
            for unit in units:
                self._parse_unit(unit, header)
        except ValueError, KeyError:  # KeyError: an unknown parameter set
            header.is_damaged = header.is_reference = True
        return header

    def _parse_unit(self, unit: bytes, header: FrameHeader) -> None:
        raise NotImplementedError


class HevcParser(_NalParser):
    """The decoder checks each reference picture set itself, so only unit types are read."""

    def __init__(self, codec: av.VideoCodecContext) -> None:
        super().__init__(codec)
        extradata, self._position, self._max_temporal_id = codec.extradata or b"", 0, 0
        if len(extradata) > 22 and extradata[:3] not in (b"\0\0\0", b"\0\0\1"):  # hvcC
            self._length_bytes = (extradata[21] & 3) + 1

    def _parse_unit(self, unit: bytes, header: FrameHeader) -> None:
        unit_type, layer_id, temporal_id = unit[0] >> 1 & 63, int.from_bytes(unit[:2]) >> 3 & 63, unit[1] & 7
        if layer_id:
            return
        if unit_type in HEVC_PARAMETER_SETS:
            self._parameter_sets.append(unit)
        elif unit_type == HEVC_SEI and (payload := find_recovery_point(unit[2:])):
            header.recovery_count = max(payload.read_signed(), 0)
        elif unit_type in HEVC_VCL and not header.has_slices:
            self._max_temporal_id = max(self._max_temporal_id, temporal_id)
            header.has_slices, header.is_leading = True, unit_type in HEVC_RASL
            header.is_damaged |= not BitReader(unit[2:3]).read_bits(1)  # first_slice_segment_in_pic_flag
            header.is_intra = unit_type in HEVC_IRAP
            header.is_idr = header.is_intra and unit_type != HEVC_CRA
            header.is_reference = header.is_intra or bool(unit_type % 2) or temporal_id < self._max_temporal_id
            header.position = self._position = 0 if header.is_idr else self._position + 1


class _Sps(NamedTuple):
    has_colour_planes: bool
    frame_num_bits: int
    order_count_bits: int  # 0 unless pic_order_cnt_type is 0
    max_reference_count: int
    has_fields: bool


class H264Parser(_NalParser):
    """FFmpeg conceals a gap in frame_num without any signal, so it is checked here."""

    def __init__(self, codec: av.VideoCodecContext) -> None:
        super().__init__(codec)
        self._sps_by_id: dict[int, _Sps] = {}
        self._sps_id_by_pps_id: dict[int, int] = {}
        self._frame_num = self._position = self._intra_position = 0
        self._has_open_field = False
        self._allowed_frame_nums: set[int] | None = None
        with contextlib.suppress(ValueError, IndexError, KeyError):
            for unit in self._split_extradata(codec.extradata or b""):
                self._parse_unit(unit, FrameHeader())

    def _split_extradata(self, extradata: bytes) -> list[bytes]:
        if extradata[:1] != b"\1":
            return list(split_nal_units(extradata))
        self._length_bytes, units, offset = (extradata[4] & 3) + 1, [], 5  # avcC
        for count_mask in 31, 255:
            count, offset = extradata[offset] & count_mask, offset + 1
            for _ in range(count):
                start, offset = offset + 2, offset + 2 + int.from_bytes(extradata[offset : offset + 2])
                units.append(extradata[start:offset])
        return units

    def _parse_unit(self, unit: bytes, header: FrameHeader) -> None:
        unit_type = unit[0] & 31
        if unit_type in (H264_SLICE, H264_IDR):
            self._parse_slice(unit, header)
        elif unit_type == H264_SEI and (payload := find_recovery_point(unit[1:])):
            header.recovery_count = payload.read_unsigned()
        elif unit_type in (H264_SPS, H264_PPS):
            self._parameter_sets.append(unit)
            bits = BitReader(remove_emulation_prevention(unit[1:]))
            if unit_type == H264_SPS:
                self._parse_sps(bits)
            else:
                pps_id = bits.read_unsigned() % 256
                self._sps_id_by_pps_id[pps_id] = bits.read_unsigned()

    def _parse_sps(self, bits: BitReader) -> None:
        profile, sps_id, has_colour_planes = bits.read_bits(24) >> 16, bits.read_unsigned(), False
        if profile in H264_HIGH_PROFILES:
            is_444 = bits.read_unsigned() == 3
            has_colour_planes = is_444 and bool(bits.read_bits(1))
            bits.read_unsigned(), bits.read_unsigned(), bits.read_bits(1)  # bit depths, transform bypass
            for list_index in range(bits.read_bits(1) * (12 if is_444 else 8)):
                scale = 8 * bits.read_bits(1)
                for _ in range(16 if list_index < 6 else 64):  # a scale of 0 ends the scaling list
                    scale = scale and (scale + bits.read_signed()) % 256
        frame_num_bits, order_count_type = bits.read_unsigned() + 4, bits.read_unsigned()
        order_count_bits = bits.read_unsigned() + 4 if order_count_type == 0 else 0
        if max(frame_num_bits, order_count_bits) > 16:
            raise ValueError("a counter is longer than 16 bits")
        if order_count_type == 1:
            bits.read_bits(1), bits.read_signed(), bits.read_signed()
            for _ in range(bits.read_unsigned()):
                bits.read_signed()
        max_reference_count = bits.read_unsigned()
        bits.read_bits(1), bits.read_unsigned(), bits.read_unsigned()  # gaps allowed, width, height
        self._sps_by_id[sps_id % 32] = _Sps(
            has_colour_planes=has_colour_planes,
            frame_num_bits=frame_num_bits,
            order_count_bits=order_count_bits,
            max_reference_count=max_reference_count,
            has_fields=not bits.read_bits(1),
        )

    def _parse_slice(self, unit: bytes, header: FrameHeader) -> None:
        bits = BitReader(remove_emulation_prevention(unit[1:SLICE_HEADER_BYTES]))
        first_macroblock, is_intra = bits.read_unsigned(), bits.read_unsigned() % 5 in H264_INTRA_SLICES
        sps = self._sps_by_id[self._sps_id_by_pps_id[bits.read_unsigned()]]
        bits.read_bits(2 * sps.has_colour_planes)
        frame_num, frame_num_modulus = bits.read_bits(sps.frame_num_bits), 1 << sps.frame_num_bits
        if header.has_slices:  # a burst can join the start of one frame to the end of another
            header.is_damaged |= frame_num != self._frame_num
            header.is_reference |= header.is_damaged
            header.is_intra &= is_intra or sps.has_fields  # an intra frame's second field may refer to its first
            return
        header.max_reference_count = sps.max_reference_count
        is_field = sps.has_fields and bool(bits.read_bits(1))
        header.has_slices, header.is_intra, header.is_damaged = True, is_intra, first_macroblock > 0
        header.is_idr, header.is_reference = unit[0] & 31 == H264_IDR, bool(unit[0] & 0x60)
        if not header.is_idr and self._allowed_frame_nums and frame_num not in self._allowed_frame_nums:
            header.missing_count = (frame_num - max(self._allowed_frame_nums)) % frame_num_modulus
        header.is_second_field = is_field and self._has_open_field and frame_num == self._frame_num
        self._has_open_field = is_field and not header.is_second_field
        self._frame_num, self._allowed_frame_nums = frame_num, {(frame_num + header.is_reference) % frame_num_modulus}
        if self._has_open_field:
            self._allowed_frame_nums.add(frame_num)
        if is_intra and not header.is_idr:  # it may reset frame_num (memory management operation 5)
            self._allowed_frame_nums.add(1)

        header.modulus, step = frame_num_modulus, (frame_num - self._position) % frame_num_modulus
        if sps.order_count_bits:  # two counts a frame, in display order
            bits.read_bits(is_field), header.is_idr and bits.read_unsigned()
            header.modulus = modulus = 1 << sps.order_count_bits - 1
            step = (bits.read_bits(sps.order_count_bits) // 2 - self._position + modulus // 2) % modulus - modulus // 2
        header.position = self._position = 0 if header.is_idr else self._position + step
        self._intra_position = self._position if is_intra else self._intra_position
        header.is_leading = self._position < self._intra_position


def create_header_parser(codec: av.VideoCodecContext) -> HeaderParser:
    return {"h264": H264Parser, "hevc": HevcParser}.get(codec.name, HeaderParser)(codec)
