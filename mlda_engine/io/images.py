"""Reading and writing image files."""

import logging
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from mlda_engine.errors import InputError
from mlda_engine.io.outputs import write_atomically
from mlda_engine.validation import MAX_PIXELS, validate_image

log = logging.getLogger(__name__)

FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp")  # writable formats


def read_picture(path: str | Path) -> np.ndarray:
    """The image as displayed: upright, uint8, BGR or grey, with transparency composited on white."""
    with Path(path).open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(file, formats=[name for name in FORMATS if name in _get_supported_formats()])
            validate_image_size(*image.size)
            if ";16" in str(image.tile) or image.mode.startswith("I"):
                log.info("%s is read to 8 bits a channel", path)
            ImageOps.exif_transpose(image, in_place=True)
            return _to_array(image)
        except UnidentifiedImageError:
            error_message = "not an image (PNG, JPEG, WebP, TIFF, BMP, GIF, PNM, AVIF or JPEG 2000)"
        except Image.DecompressionBombError:
            error_message = f"over the limit of {MAX_PIXELS // 10**6} megapixels"
        except InputError as error:
            error_message = str(error)
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            error_message = f"corrupt or truncated ({error})"
    raise InputError(f"{path}: {error_message}")


def read_bgr(path: str | Path) -> np.ndarray:
    """As `read_picture`, with three channels even if it is grey."""
    image = read_picture(path)
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)


def write_picture(path: str | Path, image: np.ndarray) -> None:
    """Write atomically, in the format given by the file extension."""
    path = validate_image_path(Path(path))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())


def validate_image_path(path: Path) -> Path:
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"{path}: the file extension must be .png, .jpg, .webp, .tif or .bmp")
    return path


def validate_image_size(width: int, height: int) -> None:
    """Reject an oversized image before its pixels are allocated."""
    validate_image(np.broadcast_to(np.uint8(0), (height, width)))


def _get_supported_formats() -> set[str]:
    return set(Image.registered_extensions().values())


def _to_array(image: Image.Image) -> np.ndarray:
    if image.mode == "F" or (image.mode == "I" and (np.asarray(image) >> 16).any()):
        raise InputError("its pixels are 32-bit numbers of unknown range: save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        return cv2.convertScaleAbs(np.asarray(image, np.uint16), alpha=1 / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode in ("1", "L"):
        return np.array(image.convert("L"))
    rgb = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    red, green, blue = cv2.split(rgb)
    return green if np.array_equal(red, green) and np.array_equal(green, blue) else cv2.merge([blue, green, red])
