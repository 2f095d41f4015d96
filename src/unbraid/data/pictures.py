"""Image files and PIL images to one array of 8-bit pixels."""

import io
import os
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median_low
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from unbraid.data.limits import MAX_ARRAY_BYTES, MAX_PIXELS, check_limit
from unbraid.data.regions import Region
from unbraid.errors import InputError, check_count

Picture = str | os.PathLike[str] | Image.Image
ImageSize = int | tuple[int, int]
_Result = TypeVar("_Result")

SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
    | {".pbm", ".pgm", ".pnm", ".ppm"}
)
# Pillow goes by content, and would hand PostScript that is named .png to another program.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
MAX_SIDE = 128
_ORIENTATION_TAG = 0x0112
_SIDEWAYS = (5, 6, 7, 8)


class UnreadableError(InputError):
    """Some pictures cannot be decoded. ``reasons`` has the cause for each one's position."""

    reasons: dict[int, str]


def height_and_width(image_size: ImageSize) -> tuple[int, int]:
    """Validate an ``image_size`` argument: one side of a square, or (height, width)."""
    sides = image_size if isinstance(image_size, Sequence) else (image_size, image_size)
    if len(sides) != 2:
        raise InputError(f"image_size must be a number or (height, width); got {image_size!r}.")
    return check_count("image_size", sides[0]), check_count("image_size", sides[1])


def load_pictures(
    pictures: Sequence[Picture], size: tuple[int, int] | None = None, colour: bool | None = None
) -> NDArray[np.uint8]:
    """Decode to (N, H, W), or (N, H, W, 3) in colour.

    Each picture is scaled to cover ``size`` and cropped about its centre. By default the size is
    the median height and width, reduced to at most `MAX_SIDE`, and the result is in colour if any
    picture has some.
    """
    # Files that fail the first pass fail the second too, which also finds the truncated ones.
    height, width = size or _common_size(_each(pictures, _upright_size)[0] or [(1, 1)])
    what = f"{len(pictures)} images of {height}x{width}"
    check_limit(f"Each of {what}", height * width, MAX_PIXELS, "pixels")
    check_limit(f"In colour, {what}", 3 * len(pictures) * height * width, MAX_ARRAY_BYTES, "bytes")
    arrays, reasons = _each(pictures, partial(_pixels, size=(width, height), colour=colour))
    if reasons:
        lines = "".join(f"\n  {pictures[row]}: {why}" for row, why in reasons.items())
        error = UnreadableError(f"Cannot read these images:{lines}")
        error.reasons = reasons
        raise error
    if colour or any(array.ndim == 3 for array in arrays):
        arrays = [np.dstack([array] * 3) if array.ndim == 2 else array for array in arrays]
    return np.stack(arrays)


def decode_picture(content: bytes) -> Image.Image:
    """The bytes of an image file, under the same rules and limits as a file on disk."""
    images, reasons = _each([io.BytesIO(content)], lambda image, _: ImageOps.exif_transpose(image))
    if reasons:
        raise InputError(f"Cannot read this file: {reasons[0]}.")
    return images[0]


def as_png(pixels: NDArray[np.uint8]) -> bytes:
    """One picture, (H, W), (H, W, 1) or (H, W, 3), as a file's bytes."""
    grey = pixels.shape[2:] == (1,)
    Image.fromarray(pixels[..., 0] if grey else pixels).save(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()


def stored_sizes(pictures: Sequence[Picture]) -> Counter[tuple[int, int]]:
    """How many pictures have each height and width, before they are brought to one."""
    return Counter(_each(pictures, _upright_size)[0])


def _each(
    pictures: Sequence[Picture | io.BytesIO], use: Callable[[Image.Image, Region | None], _Result]
) -> tuple[list[_Result], dict[int, str]]:
    """The results of ``use`` on each picture that can be read, and why each other one cannot."""
    results, reasons = [], {}
    for row, picture in enumerate(pictures):
        try:
            if isinstance(picture, Image.Image):
                results.append(use(picture, None))
            else:
                with _open(picture) as image:
                    results.append(use(image, picture if isinstance(picture, Region) else None))
        except UnidentifiedImageError:
            reasons[row] = "not an image"
        except Image.DecompressionBombError:
            reasons[row] = f"more than the limit of {MAX_PIXELS:,} pixels"
        except (OSError, ValueError, SyntaxError, TypeError, OverflowError) as error:
            reasons[row] = str(getattr(error, "strerror", None) or error)
    return results, reasons


def _open(path: str | os.PathLike[str] | io.BytesIO) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(path, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


def _upright_size(image: Image.Image, region: Region | None) -> tuple[int, int]:
    if region is not None:
        return region.size
    sideways = image.getexif().get(_ORIENTATION_TAG) in _SIDEWAYS
    return image.size if sideways else (image.height, image.width)


def _common_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    height, width = (median_low(sides) for sides in zip(*sizes, strict=True))
    scale = min(1.0, MAX_SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def _pixels(
    image: Image.Image, region: Region | None, size: tuple[int, int], colour: bool | None
) -> NDArray[np.uint8]:
    image = ImageOps.exif_transpose(image)
    if image.mode == "F" or (image.mode == "I" and np.asarray(image).max() > 65535):
        raise ValueError("32-bit pixels have no fixed range; pass them as an array")
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white.
        image = Image.fromarray((np.asarray(image).clip(0) / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if colour is False or image.mode == "L" else "RGB")
    if region is not None:
        image = region.cut(image)
    pixels = np.asarray(ImageOps.fit(image, size, Image.Resampling.LANCZOS))
    is_grey = pixels.ndim == 3 and (pixels == pixels[..., :1]).all()
    return pixels[..., 0] if is_grey else pixels
