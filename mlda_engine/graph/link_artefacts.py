"""The artefacts of an analog video link that have long straight edges of their own."""

import math

import cv2
import numpy as np

NOISE_BAND_LEVEL = 17.0  # grey levels from one row to the next, above the image's typical value
SPECTRUM_SIDE_PX = 128
MIN_AMPLITUDE = 1.5  # grey levels
BLOCK_COUNT = 4  # along each axis
MIN_COHERENCE = 0.5  # of the mean amplitude, in the weakest blocks
OVERSAMPLING = 16


def find_noise_bands(image: np.ndarray) -> np.ndarray:
    """(h,) bool: the rows that a noise band covers."""
    rows = image.reshape(len(image), -1)
    differences = cv2.absdiff(rows, np.roll(rows, 1, axis=0))[:, ::4]
    row_noise = np.sort(differences, axis=1, kind="stable")[:, differences.shape[1] // 2].astype(float) ** 2
    is_noisy = (row_noise > np.percentile(row_noise, 35) * 1.3 + NOISE_BAND_LEVEL**2).astype(np.uint8)[:, None]
    # A horizontal edge or line in the scene changes one or two rows, and a band at least three.
    return cv2.dilate(cv2.erode(is_noisy, np.ones((3, 1))), np.ones((7, 1)))[:, 0] > 0


def subtract_interference(planes: np.ndarray) -> None:
    """Subtract the strongest sinusoid from the colours of `planes` (h, w, 4) float32, if it spans the whole image."""
    height, width = planes.shape[:2]
    if min(height, width) < SPECTRUM_SIDE_PX:
        return
    frequency_x, frequency_y = _find_spectral_peak(planes)
    by_row = _demodulate_rows(planes, frequency_x)
    frequency_y = _refine_frequency(by_row, frequency_y)
    by_column = _demodulate_columns(planes, frequency_y)
    frequency_x = _refine_frequency(by_column.sum(axis=0), frequency_x)
    column_phases = _compute_phases(width, frequency_x)
    block_starts = np.arange(BLOCK_COUNT) * width // BLOCK_COUNT
    blocks = np.add.reduceat(by_column * column_phases[:, None], block_starts, axis=1).reshape(-1, 3)
    amplitudes = 2 * blocks.sum(axis=0) / (width * height)
    if np.linalg.norm(amplitudes) < MIN_AMPLITUDE:
        return
    agreement = (blocks @ amplitudes.conj()).real
    if np.sort(agreement)[len(agreement) // 8] < MIN_COHERENCE * agreement.mean():
        return
    rows = _compute_phases(height, -frequency_y)
    columns = np.outer(column_phases.conj(), np.r_[amplitudes, 0]).ravel()
    pattern = np.c_[rows.real, -rows.imag].astype(np.float32) @ np.array([columns.real, columns.imag], np.float32)
    planes -= pattern.reshape(planes.shape)


def _find_spectral_peak(planes: np.ndarray) -> tuple[float, float]:
    """In cycles a pixel, from a central crop, after whitening the 1/f spectrum of a natural scene."""
    top, left = ((side - SPECTRUM_SIDE_PX) // 2 for side in planes.shape[:2])
    crop = planes[top : top + SPECTRUM_SIDE_PX, left : left + SPECTRUM_SIDE_PX, :3].transpose(2, 0, 1)
    window = np.hanning(SPECTRUM_SIDE_PX).astype(np.float32)
    spectrum = np.fft.rfft2((crop - crop.mean(axis=(1, 2), keepdims=True)) * np.outer(window, window))
    frequencies_x, frequencies_y = np.fft.rfftfreq(SPECTRUM_SIDE_PX), np.fft.fftfreq(SPECTRUM_SIDE_PX)
    whitening = np.minimum(frequencies_x**2 + frequencies_y[:, None] ** 2, 0.1**2)
    power = (spectrum.real**2 + spectrum.imag**2).sum(axis=0) * whitening
    row, column = np.unravel_index(power.argmax(), power.shape)
    return float(frequencies_x[column]), float(frequencies_y[row])


def _compute_phases(count: int, frequency: float) -> np.ndarray:
    return np.exp(-1j * math.tau * frequency * np.arange(count))


def _demodulate_rows(planes: np.ndarray, frequency_x: float) -> np.ndarray:
    """(h, 3): each row's Fourier coefficient."""
    phases = _compute_phases(planes.shape[1], frequency_x)
    real, imaginary = (np.array([phases.real, phases.imag], np.float32) @ planes).swapaxes(0, 1)
    return (real + 1j * imaginary)[:, :3]


def _demodulate_columns(planes: np.ndarray, frequency_y: float) -> np.ndarray:
    """(BLOCK_COUNT, w, 3): each column's Fourier coefficient, in each block of rows."""
    height, width = planes.shape[:2]
    is_in_block = np.arange(height) * BLOCK_COUNT // height == np.arange(BLOCK_COUNT)[:, None]
    weights = _compute_phases(height, frequency_y) * is_in_block
    parts = (np.array([*weights.real, *weights.imag], np.float32) @ planes.reshape(height, -1)).reshape(
        2, BLOCK_COUNT, width, 4
    )
    return (parts[0] + 1j * parts[1])[..., :3]


def _refine_frequency(signal: np.ndarray, frequency: float) -> float:
    """The peak of the spectrum of `signal` (n, 3) within one bin of the crop's spectrum from `frequency`."""
    length = cv2.getOptimalDFTSize(OVERSAMPLING * len(signal))
    radius = length // SPECTRUM_SIDE_PX
    bins = round(frequency * length) + np.arange(-radius, radius + 1)
    power = (np.abs(np.fft.fft(signal, length, axis=0)[bins % length]) ** 2).sum(axis=1)
    peak = power[1:-1].argmax() + 1
    before, highest, after = power[peak - 1 : peak + 2]
    # The vertex of a parabola: a phase error of 0.1 rad at the image's border would leave significant stripes.
    offset = (after - before) / (2 * max(2 * highest - before - after, abs(after - before), 1e-9))
    return float((bins[peak] + offset) / length)
