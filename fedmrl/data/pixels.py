"""One image file as a model's input. Training and prediction both come through here."""

import functools
import math
import warnings
from pathlib import Path

import numpy as np
import pi_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from fedmrl.errors import InputError

PHOTO_SIDE, THUMBNAIL_SIDE = 64, 32
MAX_JPEG_PIXELS = 256_000_000
MAX_DECODED_PIXELS = 64_000_000
"""A JPEG is decoded at down to an eighth of its sides. Other formats are decoded whole."""
BYTES_PER_PIXEL = 12
"""At worst: the image, a copy with transparency, and the white that it is laid on."""
SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".heif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "HEIF")

pi_heif.register_heif_opener(decode_threads=1, thumbnails=False)
Image.MAX_IMAGE_PIXELS = MAX_JPEG_PIXELS  # Pillow's own limit is below a 200-megapixel phone's photos
warnings.filterwarnings("error", category=Image.DecompressionBombWarning)


class Unreadable(InputError):
    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(f"{path}: {reason}.")
        self.reason = reason


def load_image(path: Path | str, shape: tuple[int, ...], memory: float = math.inf) -> np.ndarray:
    """The picture as a viewer shows it, upright and on white, squeezed whole into `shape`."""
    try:
        with Image.open(path, formats=_formats()) as image:
            held_whole = image.width * image.height if image.info.get("progressive") else 0
            side = 2 * max(shape[:2])
            image.draft(None, (side, side))
            if image.width * image.height > MAX_DECODED_PIXELS:
                raise Image.DecompressionBombError
            if max(image.width * image.height, held_whole / 2) * BYTES_PER_PIXEL > memory:
                raise ValueError("too large for the memory that can be spared")
            ImageOps.exif_transpose(image, in_place=True)
            return fitted(_opaque(image), shape)
    except UnidentifiedImageError:
        raise Unreadable(path, f"not an image in a known format ({', '.join(FORMATS)})") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        limits = f"{MAX_DECODED_PIXELS // 10**6} megapixels ({MAX_JPEG_PIXELS // 10**6} for a JPEG)"
        raise Unreadable(path, f"over the limit of {limits}") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise Unreadable(path, f"cannot be read ({getattr(error, 'strerror', None) or error})") from None


def fitted(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    height, width, channels = shape
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    mode = "L" if channels == 1 else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode)).reshape(shape)


def shorter_side(path: Path | str) -> int | None:
    """From the header alone. None for a file that `load_image` would refuse."""
    try:
        with Image.open(path, formats=_formats()) as image:
            return min(image.size)
    except Exception:
        return None


@functools.cache
def _formats() -> list[str]:
    """Those of FORMATS that this Pillow has."""
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


def _opaque(image: Image.Image) -> Image.Image:
    """As 8-bit grey or RGB. Pillow's own conversion would clip 16-bit values and show what transparency hides."""
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range")
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
