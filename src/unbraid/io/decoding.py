"""One picture to 8-bit pixels. Worker processes import this, so it must not import PyTorch."""

import io
import math
import os
import struct
import warnings
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from unbraid.io.images import MAX_PIXELS, Opened, Picture, opening

Result = TypeVar("Result")

CROP_MARK = "unbraid crop"  # the key of a text in a PNG
_DAMAGE = (
    *(OSError, ValueError, SyntaxError, TypeError, OverflowError, LookupError),
    *(RuntimeError, EOFError, struct.error, zlib.error, tifffile.TiffFileError),
)
_MIN_KEPT = 2 / 3  # of a picture, when it is cropped to shape
_MIN_LEVELS = 16
_OUTLIERS = 0.001  # of the pixels, at each end


@dataclass(frozen=True)
class Rules:
    """How files become a model's pixels, beyond their size and colour."""

    # The black and white of deep files. None is 0..65535 for whole numbers, and 0..1 for others.
    pixel_range: tuple[float, float] | None = None
    pad: bool = False
    cropped: bool = False  # whether pictures should be regions of their files


class Doubt(Enum):
    """Why a picture that was read may not be what the user meant."""

    MORE_PAGES = auto()
    ENDS_CUT = auto()
    NO_CONTRAST = auto()
    NOT_CROPPED = auto()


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


Use = Callable[[Opened, Region | None], Result]


def each(
    pictures: Sequence[Picture | io.BytesIO], use: Use[Result], max_pixels: int = MAX_PIXELS
) -> tuple[list[Result], dict[int, str]]:
    """The results of ``use`` on each picture that can be read, and why each other one cannot."""
    results, reasons = [], {}
    for row, picture in enumerate(pictures):
        try:
            with opening(picture, max_pixels) as opened:
                results.append(use(opened, picture if isinstance(picture, Region) else None))
        except UnidentifiedImageError:
            reasons[row] = "not an image"
        except Image.DecompressionBombError:
            reasons[row] = f"more than the limit of {max_pixels:,} pixels"
        except _DAMAGE as error:
            reasons[row] = str(getattr(error, "strerror", None) or error)
    return results, reasons


def each_in_worker(
    folder: Path, pictures: Sequence[Picture], use: Use[Result]
) -> tuple[list[Result], dict[int, str]]:
    """`each`, in a process that outlives the call: its caller may since have changed folder."""
    os.chdir(folder)
    with trusting_our_limit():
        return each(pictures, use)


def trusting_our_limit() -> AbstractContextManager[None]:
    """Pillow warns of images far below `MAX_PIXELS`. Enter this before any threads start."""
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)


def upright_size(opened: Opened, region: Region | None) -> tuple[int, int]:
    return opened.size if region is None else region.size


def extent(opened: Opened, _: Region | None) -> NDArray[np.float64]:
    """A deep picture's least value, its ends without outliers, and its greatest; or else NaN."""
    values = _without_alpha(opened.samples())[0] if opened.is_deep else np.empty(0)
    if not len(values := values[np.isfinite(values)]):
        return np.full(4, np.nan)
    shares = [0, _OUTLIERS, 1 - _OUTLIERS, 1]
    return np.asarray(np.quantile(values, shares, method="nearest"), float)


def whole(opened: Opened, region: Region | None, rules: Rules) -> NDArray[np.uint8]:
    """At its own size, and grey only if the file is."""
    image = _eight_bit(opened, rules)
    return np.asarray(_visible(image, region, Image.getmodebase(image.mode) != "L"))


def of_area(opened: Opened, region: Region | None, side: int, rules: Rules) -> NDArray[np.uint8]:
    return at_area(_visible(_eight_bit(opened, rules), region, colour=True).convert("RGB"), side)


def at_area(image: Image.Image, side: int) -> NDArray[np.uint8]:
    """In its own proportions, with about ``side`` squared pixels."""
    scale = side / math.sqrt(image.width * image.height)
    size = max(2, round(image.width * scale)), max(2, round(image.height * scale))
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3))


def capture_time(opened: Opened, _: Region | None) -> float | None:
    """In seconds, by the camera's own clock."""
    taken = opened.image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
    if not isinstance(taken, str):
        return None
    return datetime.strptime(taken[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()


def pixels_of(
    opened: Opened, region: Region | None, size: tuple[int, int], colour: bool | None, rules: Rules
) -> tuple[NDArray[np.uint8], list[Doubt]]:
    """Brought to ``size``, which is (width, height)."""
    stored = _eight_bit(opened, rules)
    image = _visible(stored, region, colour)
    stretch = image.width * size[1] / (image.height * size[0])
    if rules.pad:
        image = _padded(image, size, stretch)
    pixels = np.asarray(ImageOps.fit(image, size, Image.Resampling.LANCZOS))
    is_grey = pixels.ndim == 3 and (pixels == pixels[..., :1]).all()
    doubts = {
        Doubt.MORE_PAGES: opened.has_more,
        Doubt.ENDS_CUT: not rules.pad and min(stretch, 1 / stretch) < _MIN_KEPT,
        Doubt.NO_CONTRAST: opened.is_deep and _lacks_contrast(pixels),
        Doubt.NOT_CROPPED: rules.cropped and region is None and CROP_MARK not in stored.info,
    }
    return pixels[..., 0] if is_grey else pixels, [doubt for doubt in doubts if doubts[doubt]]


def _padded(image: Image.Image, size: tuple[int, int], stretch: float) -> Image.Image:
    width = max(1, round(size[0] * min(stretch, 1)))
    height = max(1, round(size[1] / max(stretch, 1)))
    canvas, corner = Image.new(image.mode, size), ((size[0] - width) // 2, (size[1] - height) // 2)
    canvas.paste(image.resize((width, height), Image.Resampling.LANCZOS), corner)
    return canvas


def _lacks_contrast(pixels: NDArray[np.uint8]) -> bool:
    return bool(np.ptp(pixels) < _MIN_LEVELS or (pixels == 255).mean() > 0.9)


def _eight_bit(opened: Opened, rules: Rules) -> Image.Image:
    if not opened.is_deep or (opened.is_deep_colour and rules.pixel_range is None):
        return ImageOps.exif_transpose(opened.image)
    values, alpha = _without_alpha(opened.samples())
    pixels = _levels(values, rules.pixel_range)
    if opened.is_inverted and rules.pixel_range is not None:
        pixels = 255 - pixels
    return Image.fromarray(pixels if alpha is None else np.dstack([pixels, _levels(alpha, None)]))


def _without_alpha(samples: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any] | None]:
    has_alpha = samples.shape[2:] in ((2,), (4,))
    return (samples[..., :-1], samples[..., -1]) if has_alpha else (samples, None)


def _levels(values: NDArray[Any], ends: tuple[float, float] | None) -> NDArray[np.uint8]:
    """NaN, which marks a gap in a measurement, shows black."""
    black, white = ends or (0, 1 if values.dtype.kind == "f" else 65535)
    scaled = (values.astype(np.float64).clip(black, white) - black) / ((white - black) / 255)
    return np.asarray(np.nan_to_num(scaled, copy=False).round(), np.uint8)


def _visible(image: Image.Image, region: Region | None, colour: bool | None) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if colour is False or image.mode == "L" else "RGB")
    return image if region is None else region.cut(image)
