"""Damage inside a frame of a bare stream, whose transport cannot report it.

FFmpeg decodes most damaged H.265 slices without an error, and a few H.264 ones. But an intact frame covers the whole
image and uses exactly its own bytes, whereas after damage the entropy decoder stops early or reads on. Parsing needs no
reference frames, so decoding the packet alone, and then with another ending, shows which is the case.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import cast

import av
import numpy as np
from av.codec.context import Flags2

from tracker.video.decoding.bitstream import START_CODE
from tracker.video.decoding.ffmpeg_log import get_event_counter
from tracker.video.decoding.headers import H264_IDR, H264_SLICE, HEVC_VCL

FILLER = bytes(range(0x5A, 0x7A))
MIN_ALTERED_SLICE_BYTES = 256  # a smaller slice may have no pixels that depend on its last bytes

type SliceDecoder = Callable[..., np.ndarray]


def has_damaged_slices(codec_name: str, data: bytes, parameter_sets: bytes) -> bool:
    """`data` and `parameter_sets` are in Annex B form."""
    decode_slices = functools.cache(
        lambda *slices: _decode_alone(codec_name, START_CODE.join([parameter_sets, *slices]))
    )
    is_hevc, units = codec_name == "hevc", filter(None, (unit.rstrip(b"\0") for unit in data.split(START_CODE)[1:]))
    slices = [
        unit for unit in units if (unit[0] >> 1 in HEVC_VCL if is_hevc else unit[0] & 31 in (H264_SLICE, H264_IDR))
    ]
    image = decode_slices(*slices)
    if not image.size or image.min() == image.max():
        return False  # it does not decode alone, so the main decoder decides
    if not is_hevc:  # the H.264 decoder reports holes, overlaps and overreads itself
        return _has_unread_bytes(decode_slices, slices)
    if not image[len(image) * 2 // 3 :].reshape(2, -1).any(axis=0).all():  # new buffers have U = V = 0
        return True
    # A slice would overwrite the overrun of the one before it. So each is decoded last, after the frame's first.
    groups = [slices[:1], *([slices[0], unit] for unit in slices[1:])]
    return any(_has_overread(decode_slices, group) or _has_unread_bytes(decode_slices, group) for group in groups)


def _has_overread(decode_slices: SliceDecoder, slices: list[bytes]) -> bool:
    """Whether the image depends on bytes after the last slice."""
    return not np.array_equal(decode_slices(*slices), decode_slices(*slices[:-1], slices[-1] + FILLER))


def _has_unread_bytes(decode_slices: SliceDecoder, slices: list[bytes]) -> bool:
    """Whether the image is independent of the last slice's last bytes."""
    *others, last = slices
    if len(last) < MIN_ALTERED_SLICE_BYTES or last.endswith(b"\0\0\3"):  # the latter is padding
        return False
    image, shortened = decode_slices(*slices), last[: -len(FILLER)]
    return bool(image.size) and all(
        np.array_equal(image, decode_slices(*others, shortened + ending)) for ending in (FILLER, b"")
    )


def _decode_alone(codec_name: str, data: bytes) -> np.ndarray:
    """The planes of YUV 4:2:0, or an empty array if the decoder reports damage."""
    codec = av.VideoCodecContext.create(codec_name, "r")
    codec.thread_count, codec.options = 1, {"skip_loop_filter": "all"}
    codec.flags2 |= Flags2.show_all
    get_event_counter().pop_events()
    with contextlib.suppress(av.FFmpegError):
        frames = [*codec.decode(av.Packet(data)), *codec.decode(None)]
        if frames and not get_event_counter().pop_events()["slice_damage"]:
            return cast(av.VideoFrame, frames[0]).to_ndarray(format="yuv420p")
    return np.empty(0)
