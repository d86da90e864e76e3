"""Draws a fix and its layers on the frame: for the live view, the overlay, the report and `horizon eval`."""

import base64
import math
from collections.abc import Collection

import cv2
import numpy as np
from numpy.typing import ArrayLike

from mlda_engine.drawing.polylines import BLACK, draw_polylines
from mlda_engine.types import Colour
from tracker.fix import Fix
from tracker.layers import Layers

ALL_LAYERS = ("sky", "tree", "horizon", "text")
STATUS_COLOURS: dict[str, Colour] = {
    "tracking": (90, 255, 60),
    "coasting": (30, 190, 255),
    "no_horizon": (90, 90, 255),
    "no_video": (90, 90, 255),
}
GROUND_TRUTH_COLOUR: Colour = (255, 70, 255)
SKY_TINT, GROUND_TINT, TINT_ALPHA = (255, 130, 0), (0, 110, 230), 0.35
MASK_COLOUR: Colour = (60, 40, 230)
SQUARE_COLOUR, DISCRIMINANT_COLOUR = (235, 235, 235), (60, 235, 255)


def draw_overlay(
    image: np.ndarray,
    fix: Fix,
    layers: Layers,
    *,
    show: Collection[str] = ALL_LAYERS,
    width: int | None = None,
) -> np.ndarray:
    """A BGR copy of the frame, at most `width` wide, with the layers named in `show`."""
    canvas = downscale_image(image, width)
    scale = canvas.shape[1] / image.shape[1]
    if "sky" in show and layers.sky_probability.size:
        _blend_sky_tint(canvas, layers.sky_probability)
    if "tree" in show:
        corners = layers.squares[:, [0, 1, 2, 1, 2, 3, 0, 3, 0, 1]].reshape(-1, 5, 2)
        draw_polylines(canvas, _scale_points(corners, scale), SQUARE_COLOUR, 1, cv2.LINE_4)
        draw_polylines(canvas, _scale_points(layers.discriminants.reshape(-1, 2, 2), scale), DISCRIMINANT_COLOUR, 1)
    if "horizon" in show:
        draw_mask(canvas, layers.masked)
    if "horizon" in show and fix.roll is not None:
        draw_horizon(canvas, layers.horizon, STATUS_COLOURS[fix.status], scale)
    if "text" in show:
        _draw_caption(canvas, format_caption(fix), STATUS_COLOURS[fix.status])
    return canvas


def downscale_image(image: np.ndarray, width: int | None) -> np.ndarray:
    """A BGR copy that is at most `width` wide."""
    if width is None or image.shape[1] <= width:
        canvas = image.copy()
    else:
        height = max(1, round(image.shape[0] * width / image.shape[1]))
        canvas = image
        while canvas.shape[1] > 2 * width:  # halving is as smooth as INTER_AREA, and many times quicker
            canvas = cv2.resize(canvas, (canvas.shape[1] // 2, max(1, canvas.shape[0] // 2)))
        canvas = cv2.resize(canvas, (width, height))
    return cv2.cvtColor(canvas, cv2.COLOR_GRAY2BGR) if canvas.ndim == 2 else canvas


def encode_jpeg_base64(canvas: np.ndarray, quality: int = 70) -> str:
    """For a page to embed."""
    return base64.b64encode(cv2.imencode(".jpg", canvas, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].data).decode()


def draw_line(canvas: np.ndarray, line: ArrayLike, colour: Colour = GROUND_TRUTH_COLOUR, scale: float = 1.0) -> None:
    """Draw (x1, y1, x2, y2), or a polyline, in place. `scale` is the canvas's size over the input frame's."""
    draw_polylines(canvas, _scale_points(np.reshape(line, (1, -1, 2)), scale), colour, _get_line_width(canvas))


def draw_horizon(canvas: np.ndarray, points: np.ndarray, colour: Colour, scale: float = 1.0) -> None:
    """Draw a polyline in place, with a pointer towards the sky on its left."""
    if len(points) < 2:
        return
    curve, line_width = _scale_points(points, scale), _get_line_width(canvas)
    before, after = curve[len(curve) // 2 - 1], curve[len(curve) // 2]
    along = (after - before) * 5 * line_width / max(math.dist(before, after), 1e-9)
    midpoint, skyward = (before + after) / 2, np.array([along[1], -along[0]])
    pointer = np.array([midpoint - along, midpoint + 1.5 * skyward, midpoint + along])
    for stroke_colour, thickness in ((BLACK, line_width + 2), (colour, line_width)):
        for shape in (curve, pointer):
            draw_polylines(canvas, shape[None], stroke_colour, thickness)


def draw_mask(canvas: np.ndarray, masked: np.ndarray) -> None:
    """Tint in place the regions where the boolean grid `masked`, stretched over the canvas, is true."""
    if masked.any():
        stretched = cv2.resize(masked.astype(np.uint8), canvas.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        cv2.add(canvas >> 1, np.array([*MASK_COLOUR, 0]) / 2, dst=canvas, mask=stretched)


def format_caption(fix: Fix) -> str:
    """The fix in one line of ASCII, which is all that OpenCV's fonts are guaranteed to have."""
    words = [fix.status.replace("_", " ").upper()]
    if fix.status == "coasting":
        words[0] += f" on {fix.propagation or 'last rates'}"
    for name, angle in (("roll", fix.roll), ("pitch", fix.pitch)):
        if angle is not None:
            words.append(f"{name} {math.degrees(angle):+.1f} deg")
    words.append(f"confidence {fix.confidence:.2f}" if fix.valid else fix.reason or "")
    return "   ".join(words)


def _scale_points(points: np.ndarray, scale: float) -> np.ndarray:
    return (points + 0.5) * scale - 0.5


def _get_line_width(canvas: np.ndarray) -> int:
    return max(2, round(max(canvas.shape) / 480))


def _blend_sky_tint(canvas: np.ndarray, sky_probability: np.ndarray) -> None:
    sky = sky_probability[..., None]
    tint = (sky * SKY_TINT + (1 - sky) * GROUND_TINT).astype(np.uint8)
    stretched = cv2.resize(tint, (canvas.shape[1], canvas.shape[0]))
    cv2.addWeighted(canvas, 1 - TINT_ALPHA, stretched, TINT_ALPHA, 0, dst=canvas)


def _draw_caption(canvas: np.ndarray, text: str, colour: Colour) -> None:
    size = canvas.shape[1] / 1300
    band = canvas[-max(1, round(52 * size)) :]
    band //= 4
    origin = round(16 * size), round(36 * size)
    cv2.putText(band, text, origin, cv2.FONT_HERSHEY_SIMPLEX, size, colour, max(1, round(1.5 * size)), cv2.LINE_AA)
