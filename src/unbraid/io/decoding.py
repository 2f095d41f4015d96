"""One picture to 8-bit pixels. Worker processes import this, so it must not import PyTorch."""

import io
import math
import os
import struct
import warnings
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo

from unbraid.io.colour import as_seen
from unbraid.io.images import MAX_PIXELS, Opened, Picture, opening

Result = TypeVar("Result")

CROP_MARK = "unbraid crop"  # the key of a text in a PNG
DAMAGE = (
    *(OSError, ValueError, SyntaxError, TypeError, OverflowError, LookupError),
    *(RuntimeError, EOFError, struct.error, zlib.error, tifffile.TiffFileError),
)
_MIN_KEPT = 2 / 3  # of a picture, when it is cropped to shape
_MIN_LEVELS = 16
_SPARE = 2  # A JPEG that is decoded at so many times the size wanted looks the same.
_SPOT, _OUTLIERS = 32, (0.001, 0.02)  # at each end: so many pixels, within these shares of all
_CHANNEL_COLOURS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [1, 0, 1], [0, 1, 1]])


@dataclass(frozen=True)
class Rules:
    """How files become a model's pixels, beyond their size and colour."""

    # The black and white of deep files. None is 0..65535 for whole numbers, and 0..1 for others.
    pixel_range: tuple[float, float] | None = None
    pad: bool = False
    cropped: bool = False  # whether pictures should be regions of their files
    reduces: bool = True  # whether a large JPEG is decoded at less than its size, which is quicker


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

    @property
    def corners(self) -> tuple[float, ...]:
        """Left, top, right and bottom, before it is turned."""
        across, down = self.width / 2, self.height / 2
        return self.x - across, self.y - down, self.x + across, self.y + down

    @property
    def matrix(self) -> tuple[float, ...]:
        """From a place in the rectangle to that in the image, row by row."""
        (height, width), cos, sin = self.size, math.cos(self.angle), math.sin(self.angle)
        left = self.x - (cos * width - sin * height) / 2
        top = self.y - (sin * width + cos * height) / 2
        return cos, -sin, left, sin, cos, top

    def check(self, width: int, height: int) -> None:
        """That it can be part of an image of this size."""
        if not (0 <= self.x <= width and 0 <= self.y <= height):
            raise ValueError(
                f"its region is centred at ({self.x:g}, {self.y:g}), outside the image of "
                f"{width}x{height}"
            )
        if max(self.size) > 4 * max(width, height):
            raise ValueError("its region is several times as large as the image")

    def cut(self, image: Image.Image) -> Image.Image:
        """The rectangle, upright. What lies outside the image is black."""
        self.check(*image.size)
        return image.transform(
            self.size[::-1], Image.Transform.AFFINE, self.matrix, Image.Resampling.BICUBIC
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
        except DAMAGE as error:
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


def frame(opened: Opened, _: Region | None) -> tuple[int, int, int]:
    """Its upright height and width, and the orientation that gave them."""
    return *opened.size, opened.orientation


def extent(opened: Opened, _: Region | None) -> NDArray[np.float64]:
    """A deep picture's least value, its ends without outliers, and its greatest; or else NaN."""
    values = _without_alpha(opened)[0] if opened.is_deep else np.empty(0)
    if values.dtype == np.uint8 or not len(values := values[np.isfinite(values)]):
        return np.full(4, np.nan)
    outliers = np.clip(_SPOT / math.prod(opened.size), *_OUTLIERS)
    shares = [0, outliers, 1 - outliers, 1]
    return np.asarray(np.quantile(values, shares, method="nearest"), float)


def whole(opened: Opened, region: Region | None, rules: Rules) -> NDArray[np.uint8]:
    """At its own size, and grey only if the file is."""
    image = _eight_bit(opened, rules)
    return np.asarray(_visible(image, region, Image.getmodebase(image.mode) != "L"))


def crop_file(opened: Opened, region: Region | None, rules: Rules) -> bytes:
    """A PNG of `whole`, with the time that it was taken and the mark of a crop."""
    mark, exif = PngInfo(), Image.Exif()
    mark.add_text(CROP_MARK, "")
    if isinstance(taken := _taken(opened), str):
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
    image = Image.fromarray(whole(opened, region, rules))
    image.save(buffer := io.BytesIO(), "png", pnginfo=mark, exif=exif)
    return buffer.getvalue()


def _taken(opened: Opened) -> object:
    return opened.header.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)


def of_area(opened: Opened, region: Region | None, side: int, rules: Rules) -> NDArray[np.uint8]:
    region = _reduced(opened, region, math.sqrt(math.prod(upright_size(opened, region))) / side)
    return at_area(_visible(_eight_bit(opened, rules), region, colour=True).convert("RGB"), side)


def _reduced(opened: Opened, region: Region | None, excess: float) -> Region | None:
    """Spares decoding a picture that is ``excess`` times too large, and gives the region in it."""
    if region:
        region.check(*opened.size[::-1])
    times = opened.reduce(excess / _SPARE)
    lengths = ("x", "y", "width", "height")
    return region and replace(region, **{name: getattr(region, name) / times for name in lengths})


def at_area(image: Image.Image, side: int) -> NDArray[np.uint8]:
    """In its own proportions, with about ``side`` squared pixels."""
    scale = side / math.sqrt(image.width * image.height)
    size = max(2, round(image.width * scale)), max(2, round(image.height * scale))
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3))


def capture_time(opened: Opened, _: Region | None) -> float | None:
    """In seconds, by the camera's own clock."""
    if not isinstance(taken := _taken(opened), str):
        return None
    return datetime.strptime(taken[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()


def pixels_of(
    opened: Opened, region: Region | None, size: tuple[int, int], colour: bool | None, rules: Rules
) -> tuple[NDArray[np.uint8], list[Doubt]]:
    """Brought to ``size``, which is (width, height)."""
    if rules.reduces:
        height, width = upright_size(opened, region)
        region = _reduced(opened, region, min(width / size[0], height / size[1]))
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
    is_plain = opened.is_deep_colour and rules.pixel_range is None and not opened.has_channels
    if is_plain or not opened.is_deep:
        return opened.upright
    values, alpha = _without_alpha(opened)
    pixels = _levels(values, None if values.dtype == np.uint8 else rules.pixel_range)
    pixels = 255 - pixels if opened.is_inverted else pixels
    if opened.has_channels:  # Each in a colour of its own, as a microscope's viewer shows them.
        colours = np.resize(_CHANNEL_COLOURS, (pixels.shape[2], 3))
        pixels = (pixels @ (colours / np.maximum(colours.sum(0), 1))).round().astype(np.uint8)
    image = Image.fromarray(pixels if alpha is None else np.dstack([pixels, _levels(alpha, None)]))
    image.info["icc_profile"] = opened.header.info.get("icc_profile")
    return image


def _without_alpha(opened: Opened) -> tuple[NDArray[Any], NDArray[Any] | None]:
    samples = opened.samples()
    has_alpha = samples.shape[2:] in ((2,), (4,)) and not opened.has_channels
    return (samples[..., :-1], samples[..., -1]) if has_alpha else (samples, None)


def _levels(values: NDArray[Any], ends: tuple[float, float] | None) -> NDArray[np.uint8]:
    """NaN, which marks a gap in a measurement, shows black."""
    black, white = ends or (
        0,
        1 if values.dtype.kind == "f" else 255 if values.dtype == np.uint8 else 65535,
    )
    scaled = (values.astype(np.float64).clip(black, white) - black) / ((white - black) / 255)
    return np.asarray(np.nan_to_num(scaled, copy=False).round(), np.uint8)


def _visible(image: Image.Image, region: Region | None, colour: bool | None) -> Image.Image:
    image = as_seen(image)
    mode = "L" if colour is False or image.mode == "L" else "RGB"
    image = image if image.mode == mode else image.convert(mode)  # Pillow would copy it.
    return image if region is None else region.cut(image)
