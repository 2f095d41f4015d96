"""One picture to 8-bit pixels. Worker processes import this, so it must not import PyTorch."""

import io
import math
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

Picture = str | os.PathLike[str] | Image.Image
Result = TypeVar("Result")

MAX_PIXELS = 170_000_000  # in one image
# Pillow goes by content, and would hand PostScript that is named .png to another program.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
_ORIENTATION_TAG = 0x0112
_SIDEWAYS = (5, 6, 7, 8)


@dataclass(frozen=True)
class Files(Sequence[Path]):
    """Paths that are made when asked for. A million of them would take half a gigabyte."""

    folder: Path
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.names)

    @overload
    def __getitem__(self, row: int) -> Path: ...
    @overload
    def __getitem__(self, row: slice) -> "Files": ...
    def __getitem__(self, row: int | slice) -> "Path | Files":
        if isinstance(row, slice):
            return Files(self.folder, self.names[row])
        return self.folder / self.names[row]


@dataclass(frozen=True)
class Region:
    """A rectangle of an image file, in pixels of the upright image. It stands in for the path."""

    path: Path
    x: float  # of the centre
    y: float
    width: float
    height: float
    angle: float = 0.0  # of its top edge, clockwise, in radians

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def size(self) -> tuple[int, int]:
        """Whole pixels, (height, width)."""
        return max(1, round(self.height)), max(1, round(self.width))

    def cut(self, image: Image.Image) -> Image.Image:
        """The rectangle, upright. What lies outside the image is black."""
        if not (0 <= self.x <= image.width and 0 <= self.y <= image.height):
            raise ValueError(
                f"its region is centred at ({self.x:g}, {self.y:g}), outside the image of "
                f"{image.width}x{image.height}"
            )
        if max(self.size) > 4 * max(image.size):
            raise ValueError("its region is several times as large as the image")
        (height, width), cos, sin = self.size, math.cos(self.angle), math.sin(self.angle)
        left = self.x - (cos * width - sin * height) / 2
        top = self.y - (sin * width + cos * height) / 2
        matrix = (cos, -sin, left, sin, cos, top)
        return image.transform(
            (width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC
        )


def each(
    pictures: Sequence[Picture | io.BytesIO], use: Callable[[Image.Image, Region | None], Result]
) -> tuple[list[Result], dict[int, str]]:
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


def each_in_worker(
    folder: Path, pictures: Sequence[Picture], use: Callable[[Image.Image, Region | None], Result]
) -> tuple[list[Result], dict[int, str]]:
    """`each`, in a process that outlives the call: its caller may since have changed folder."""
    os.chdir(folder)
    with trusting_our_limit():
        return each(pictures, use)


def trusting_our_limit() -> AbstractContextManager[None]:
    """Pillow warns of images far below `MAX_PIXELS`. Enter this before any threads start."""
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)


def _open(path: str | os.PathLike[str] | io.BytesIO) -> Image.Image:
    image = Image.open(path, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


def upright_size(image: Image.Image, region: Region | None) -> tuple[int, int]:
    if region is not None:
        return region.size
    sideways = image.getexif().get(_ORIENTATION_TAG) in _SIDEWAYS
    return image.size if sideways else (image.height, image.width)


def whole(image: Image.Image, region: Region | None) -> NDArray[np.uint8]:
    """At its own size, and grey only if the file is."""
    return np.asarray(_eight_bit(image, region, Image.getmodebase(image.mode) != "L"))


def pixels_of(
    image: Image.Image, region: Region | None, size: tuple[int, int], colour: bool | None
) -> NDArray[np.uint8]:
    pixels = np.asarray(
        ImageOps.fit(_eight_bit(image, region, colour), size, Image.Resampling.LANCZOS)
    )
    is_grey = pixels.ndim == 3 and (pixels == pixels[..., :1]).all()
    return pixels[..., 0] if is_grey else pixels


def _eight_bit(image: Image.Image, region: Region | None, colour: bool | None) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode == "F" or (image.mode == "I" and np.asarray(image).max() > 65535):
        raise ValueError("32-bit pixels have no fixed range; pass them as an array")
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white.
        image = Image.fromarray((np.asarray(image).clip(0) / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if colour is False or image.mode == "L" else "RGB")
    return image if region is None else region.cut(image)
