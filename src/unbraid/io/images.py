"""An image file's header, and on request its content. It must not import PyTorch."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from unbraid.extras import needing_extra

Picture = str | os.PathLike[str] | Image.Image

MAX_PIXELS = 170_000_000  # in one image
# Pillow goes by content, and would hand PostScript that is named .png to another program.
_FORMATS = (
    *("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "AVIF"),
    *("JPEG2000", "QOI", "PCX", "SGI", "DIB", "TGA"),
)
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
_ORIENTATION_TAG = 0x0112
_DEEP_COLOUR = ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 65535))
_SIDEWAYS = (5, 6, 7, 8)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Opened:
    """A picture that Pillow has opened."""

    is_inverted = False  # whether zero stands for white in `samples`
    has_channels = False  # whether `samples` are measurements side by side, and no colour or alpha

    def __init__(self, image: Image.Image, file: IO[bytes] | None = None) -> None:
        self._image, self._file = image, file
        # Several channels of 16 bits, of which Pillow keeps the top 8. It forgets the layout once
        # it loads the pixels, which reading a PNG's EXIF makes it do.
        layouts = [tile.args for tile in getattr(image, "tile", [])]
        self.is_deep_colour = file is not None and any(each in _DEEP_COLOUR for each in layouts)

    @property
    def image(self) -> Image.Image:
        return self._image

    @property
    def header(self) -> Image.Image:
        """What has its profile and EXIF."""
        return self.image

    @property
    def orientation(self) -> int:
        """As in EXIF. Pillow turns a TIFF upright itself."""
        found = 1 if self.image.format == "TIFF" else self.image.getexif().get(_ORIENTATION_TAG)
        return found if isinstance(found, int) else 1

    @property
    def upright(self) -> Image.Image:
        """Not by ``exif_transpose``, which writes the EXIF again, and fails on any odd tag."""
        image, turn = self.image, _TURNS.get(self.orientation)
        return image if turn is None else image.transpose(turn)

    @property
    def size(self) -> tuple[int, int]:
        """(height, width) when upright."""
        image = self.image
        return image.size if self.orientation in _SIDEWAYS else (image.height, image.width)

    @property
    def has_more(self) -> bool:
        """Whether other pages or frames follow. Those in a phone's JPEG are previews."""
        return self.image.format != "MPO" and getattr(self.image, "is_animated", False)

    @cached_property
    def is_deep(self) -> bool:
        """Whether its values are anything but bytes."""
        return self.image.mode.startswith(("I", "F")) or self.is_deep_colour

    def reduce(self, factor: float) -> int:
        """Has a JPEG file decoded up to ``factor`` times smaller. Gives how many times it is."""
        if self._file is None or factor < 2:
            return 1
        width, height = self.image.size
        self.image.draft(None, (math.ceil(width / factor), math.ceil(height / factor)))
        return round(width / self.image.width)

    def samples(self) -> NDArray[Any]:
        """The values of a deep picture, upright: (H, W), or (H, W, C) with any alpha last."""
        if self._file and self.is_deep_colour:
            return _upright(_by_opencv(self._file), self.orientation)
        return np.asarray(self.upright)


class _ScientificTiff(Opened):
    """Pillow refuses or misreads most types of number that a TIFF can hold."""

    def __init__(self, page: tifffile.TiffPage, has_more: bool, file: IO[bytes]) -> None:
        self._page, self._has_more, self._source, self._file = page, has_more, file, None
        self._orientation = int(page.tags.valueof(_ORIENTATION_TAG, 1))
        self._is_colour = page.photometric == tifffile.PHOTOMETRIC.RGB
        self.is_deep, self.is_deep_colour = True, self._is_colour and page.dtype == np.uint16
        self.is_inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        self.has_channels = _has_channels(page)

    @property
    def header(self) -> Image.Image:
        tags, header = self._page.tags, Image.new("L", (1, 1))
        header.info["icc_profile"] = tags.valueof("InterColorProfile")
        if self._page.resolutionunit == tifffile.RESUNIT.INCH and "XResolution" in tags:
            header.info["dpi"] = self._page.resolution
        return header

    @property
    def image(self) -> Image.Image:
        return Image.open(self._source, formats=_FORMATS)

    @property
    def size(self) -> tuple[int, int]:
        height, width = self._page.imagelength, self._page.imagewidth
        return (width, height) if self._orientation in _SIDEWAYS else (height, width)

    @property
    def has_more(self) -> bool:
        return self._has_more

    @property
    def _n_channels(self) -> int:
        if self.has_channels:
            return self._page.samplesperpixel
        is_alpha = [kind != tifffile.EXTRASAMPLE.UNSPECIFIED for kind in self._page.extrasamples]
        return (3 if self._is_colour else 1) + any(is_alpha[:1])

    def samples(self) -> NDArray[Any]:
        page, codecs = self._page, tifffile.TIFF
        has_codec = page.compression in codecs.DECOMPRESSORS and page.bitspersample % 8 == 0
        if not (has_codec and page.predictor in codecs.UNPREDICTORS):  # LZW, above all.
            if self._is_colour:
                return _by_opencv(self._source)  # It turns a TIFF upright itself.
            return np.asarray(self.upright)
        # The axes are planes, depth, rows, columns and channels.
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = np.concatenate([*planes], axis=-1)[..., : self._n_channels]
        return _upright(values[..., 0] if self._n_channels == 1 else values, self._orientation)


@contextmanager
def opening(picture: Picture | io.BytesIO, max_pixels: int = MAX_PIXELS) -> Iterator[Opened]:
    """Raises Pillow's errors, for a file that is no image or is too large."""
    if isinstance(picture, Image.Image):
        yield Opened(picture)
        return
    # Given a path, Pillow maps the file, and scrambles a TIFF that is stored sideways.
    with picture if isinstance(picture, io.BytesIO) else Path(picture).open("rb") as file:
        start = file.read(12)
        file.seek(0)
        opened = _scientific_tiff(file, max_pixels) if start.startswith(_TIFF_STARTS) else None
        if opened is None:
            more = [heif_format()] if start.endswith(_HEIF_BRANDS) else []
            opened = Opened(Image.open(file, formats=[*_FORMATS, *more]), file)
            if opened.image.width * opened.image.height > max_pixels:
                raise Image.DecompressionBombError
        yield opened


def heif_format() -> str:
    """Teaches Pillow HEIC, and gives its name for it."""
    with needing_extra("heic", "Reading HEIC"):
        import pi_heif
    pi_heif.register_heif_opener()
    return "HEIF"


def _scientific_tiff(file: IO[bytes], max_pixels: int) -> Opened | None:
    pages, kinds = tifffile.TiffFile(file).pages, tifffile.PHOTOMETRIC
    page = pages.first
    is_plain = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB)
    is_usual = page.dtype in (np.uint8, np.bool_) and not _has_channels(page)
    if not is_plain or page.dtype is None or is_usual:
        return None
    if page.size > max_pixels * min(page.samplesperpixel, 4):
        raise Image.DecompressionBombError
    return _ScientificTiff(page, pages.is_multipage, file)


def _has_channels(page: tifffile.TiffPage) -> bool:
    """Whether it has more than grey or colour, and what is more is not marked as alpha."""
    count = 3 if page.photometric == tifffile.PHOTOMETRIC.RGB else 1
    return page.samplesperpixel > count + any(page.extrasamples[:1])


def _by_opencv(file: IO[bytes]) -> NDArray[Any]:
    import cv2

    file.seek(0)
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None or values.ndim != 3:
        raise ValueError("it is truncated, or its compression is not supported")
    return values[..., [2, 1, 0, 3][: values.shape[2]]]


def _upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    values = values.swapaxes(0, 1) if orientation in _SIDEWAYS else values
    down, across = (-1 if orientation in each else 1 for each in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return values[::down, ::across]
