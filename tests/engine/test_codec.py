"""The codec: exact round trips, the requested PSNR, and a decoder that survives any bytes."""

import hashlib
import math
import struct
import zlib

import cv2
import numpy as np
import pytest

pytest.importorskip("constriction")

from mlda_engine import InputError, decode, encode
from mlda_engine.codec.fitting import compute_coverage_moments, extract_tile
from mlda_engine.codec.leaves import Square
from mlda_engine.synthetic import draw_collage


def compute_psnr(a, b):
    return 10 * math.log10(255**2 / max(np.mean((a.astype(float) - b) ** 2), 1e-30))


def make_noise(shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def append_checksum(body):
    return bytes(body) + struct.pack("<I", zlib.crc32(body))


@pytest.fixture(scope="module")
def data():
    return encode(draw_collage(0, 96), 38).data


@pytest.mark.parametrize("target", [12, 30, 45, math.inf])
@pytest.mark.parametrize(
    "image",
    [
        draw_collage(1, 300)[:270],
        draw_collage(2, 64, channels=1),
        make_noise((37, 21, 3)),
        make_noise((1, 1)),
        make_noise((1, 300, 3))[:, ::-1],
    ],
    ids=["colour", "grey", "noise", "pixel", "row"],
)
def test_the_decoder_matches_the_encoders_reconstruction_at_the_requested_psnr(image, target):
    result = encode(image, target)
    decoded = decode(result.data)
    assert decoded.shape == image.shape
    assert np.array_equal(decoded, result.picture)
    assert np.array_equal(decoded, image) if math.isinf(target) else compute_psnr(image, decoded) >= target


def test_a_file_of_format_version_1_still_decodes_to_the_same_image():
    stored = bytes.fromhex(
        "895744470130003000031e4705aa059e5491f0e3846be4a995c67f64dcf2ade20d6092adfa9062744eb79241304b4e372265f9dc4e2b"
        "08fc1278989415b775d3d83961c53e6df2f0343617bb3bd62275bc0abe83d6b3dd84bc4d679da64b2ecec2e1c5a9632e86c1f95862d5"
        "27bb73346b9c50ac88f25ccdc4545f8a5c4a346ef5b3c4337555ae05c9c960c344f06abe8a2ca5f880465b10ad953dee13dcfc05e483"
        "3a221571cebdd6d468969ae9855b4e5ced785a6de4da5930f42a2ecaafc93c2e39de4334ef07608a38beda71cf1826fb3238b2f7d564"
        "23004d7ce0cbcb04f557f95bb8172a61ceeed77b5c02b32305eaf4a289e0adb46ed86a7a3a1b2f87"
    )
    assert compute_psnr(decode(stored), draw_collage(3, 48)) > 32
    assert hashlib.sha256(decode(stored)).hexdigest()[:16] == "b1a3eba94940ea0a"


def test_every_truncation_and_every_flipped_byte_is_rejected(data):
    for offset in range(len(data)):
        for damaged in (data[:offset], data[:offset] + bytes([data[offset] ^ 1 << offset % 8]) + data[offset + 1 :]):
            with pytest.raises(InputError):
                decode(damaged)


@pytest.mark.parametrize(
    ("offset", "replacement", "error_message"),
    [(0, b"\x89PNG", "not a file written"), (4, b"\2", "version 2"), (5, b"\xff" * 4, "over the limit")],
)
def test_the_error_message_names_the_invalid_header_field(data, offset, replacement, error_message):
    with pytest.raises(InputError, match=error_message):
        decode(append_checksum(data[:offset] + replacement + data[offset + len(replacement) : -4]))


def test_an_overlong_file_is_rejected(data):
    with pytest.raises(InputError, match="too long"):
        decode(append_checksum(data[:-4] + bytes(100_000)))


def test_fuzzed_files_with_a_valid_checksum_are_decoded_or_rejected(data):
    rng, rejection_count = np.random.default_rng(0), 0
    for trial in range(1500):
        body = np.frombuffer(data[:-4], np.uint8).copy()
        offsets = rng.integers(5, len(body), 1 + trial % 3)
        body[offsets] = rng.integers(0, 256, len(offsets))
        try:
            assert decode(append_checksum(body)).shape[1::-1] == struct.unpack_from("<HH", body, 5)
        except InputError:
            rejection_count += 1
    assert 500 < rejection_count < 1500


@pytest.mark.parametrize("target", [0, -3, math.nan])
def test_an_invalid_psnr_is_rejected(target):
    with pytest.raises(InputError, match="PSNR"):
        encode(make_noise((4, 4)), target)


def draw_texture(height, width):
    """Noise at three scales, with a contrast that rises from left to right."""
    rng = np.random.default_rng(0)
    layers = [cv2.resize(rng.normal(0, 14, (height // n, width // n, 3)), (width, height)) for n in (3, 12, 48)]
    return (128 + sum(layers) * np.linspace(0.2, 1, width)[:, None]).clip(0, 255).astype(np.uint8)


def test_a_texture_reaches_the_psnr_in_at_most_four_passes_on_average():
    image, targets, tile_calls = draw_texture(500, 510), (32, 36, 42), []
    for target in targets:
        result = encode(image, target, on_tile=lambda: tile_calls.append(None))
        assert target <= compute_psnr(image, decode(result.data)) < target + 0.4
    assert len(tile_calls) / len(targets) <= 4 + 4 * 4  # four pilot passes of one tile, and four passes of four tiles


def test_a_large_cartoon_reaches_the_psnr():
    image = np.tile(draw_collage(4, 128, channels=1), (7, 8))
    assert 33 <= compute_psnr(image, decode(encode(image, 33).data)) < 34


@pytest.mark.parametrize("side", [2, 4, 8, 16, 64])
@pytest.mark.parametrize("ramp_width", [1, 16, 44])
def test_coverage_moments_equal_the_sums_over_pixels(side, ramp_width):
    image, rng = make_noise((51, 45, 3)), np.random.default_rng(side)
    for x, y in [(0, 0), (44 // side * side, 50 // side * side)]:  # the second square crosses the image's border
        pixels = image[y : y + side, x : x + side]
        rows, columns = np.mgrid[: pixels.shape[0], : pixels.shape[1]] + 0.5
        for x0, y0, x1, y1 in [(0, 0.7, side, 0.7), (1.2, side, 1.2, 0), *rng.uniform(0, side, (10, 4))]:
            distance = ((y1 - y0) * (columns - x0) - (x1 - x0) * (rows - y0)) / math.hypot(x1 - x0, y1 - y0)
            alpha = (0.5 + distance * 16 / ramp_width).clip(0, 1)
            endpoints = tuple(map(float, (x + x0, y + y0, x + x1, y + y1)))
            actual = compute_coverage_moments(*extract_tile(image, 0, 0), Square(x, y, side), endpoints, ramp_width)
            expected = [alpha.sum(), (alpha**2).sum(), *(alpha[..., None] * pixels).sum(axis=(0, 1))]
            assert [actual.area, actual.squared, *actual.colour] == pytest.approx(expected, abs=1e-3)
