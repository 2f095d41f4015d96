"""Image files and PIL images to one array of 8-bit pixels."""

import io
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median_low

import numpy as np
import torch
from joblib import Parallel, delayed
from numpy.typing import NDArray
from PIL import Image, ImageOps

from unbraid import decoding
from unbraid.data.blocks import ArrayBuilder, blocks, spans
from unbraid.data.limits import check_limit
from unbraid.decoding import MAX_PIXELS, Picture, Region, Result
from unbraid.errors import InputError, check_count

ImageSize = int | tuple[int, int]

SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
    | {".pbm", ".pgm", ".pnm", ".ppm"}
)
MAX_SIDE = 128
# Threads take turns at Pillow's Python, which is most of the work on small files. Processes do
# not, but need this many files to repay their start.
MANY = 4096
_FEW = 32
_MAX_CHUNK = 256
_MAX_MEASURED = 10_000


def height_and_width(image_size: ImageSize) -> tuple[int, int]:
    """Validate an ``image_size`` argument: one side of a square, or (height, width)."""
    sides = image_size if isinstance(image_size, Sequence) else (image_size, image_size)
    if len(sides) != 2:
        raise InputError(f"image_size must be a number or (height, width); got {image_size!r}.")
    return check_count("image_size", sides[0]), check_count("image_size", sides[1])


def load_pictures(
    pictures: Sequence[Picture], size: tuple[int, int] | None = None, colour: bool | None = None
) -> NDArray[np.uint8]:
    """`decode_pictures`, by default at their `usual_size`, if every one can be read."""
    pixels, reasons = decode_pictures(pictures, size or usual_size(pictures), colour)
    if reasons:
        raise unreadable(pictures, reasons, can_skip=False)
    return pixels


def decode_pictures(
    pictures: Sequence[Picture], size: tuple[int, int], colour: bool | None = None
) -> tuple[NDArray[np.uint8], dict[int, str]]:
    """Those that can be read, as (N, H, W) or (N, H, W, 3), and why each other one cannot.

    Each is scaled to cover ``size`` and cropped about its centre. By default the result is in
    colour if any picture has some. A large result lies in a temporary file.
    """
    check_limit(f"An image of {size[0]}x{size[1]}", size[0] * size[1], MAX_PIXELS, "pixels")
    builder = ArrayBuilder(len(pictures), spill=True)
    reasons: dict[int, str] = {}
    use = partial(decoding.pixels_of, size=size[::-1], colour=colour)
    for arrays, failures in _in_parallel(pictures, use):
        reasons |= failures
        if not colour and any(array.ndim == 3 for array in arrays):
            colour, grey, builder = True, builder.finish(), ArrayBuilder(len(pictures), spill=True)
            for block in blocks(grey):
                builder.add(_tinted(block))
        if arrays:
            builder.add(np.stack([_tinted(a) if colour and a.ndim == 2 else a for a in arrays]))
    return builder.finish(), reasons


def usual_size(pictures: Sequence[Picture]) -> tuple[int, int]:
    """The median height and width, of a sample if they are many, reduced to at most `MAX_SIDE`."""
    if len(pictures) > _MAX_MEASURED:
        rows = np.random.default_rng(0).choice(len(pictures), _MAX_MEASURED, replace=False)
        pictures = [pictures[row] for row in rows.tolist()]
    sizes = [*stored_sizes(pictures).elements()] or [(1, 1)]
    height, width = (median_low(sides) for sides in zip(*sizes, strict=True))
    scale = min(1.0, MAX_SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def unreadable(pictures: Sequence[Picture], reasons: dict[int, str], can_skip: bool) -> InputError:
    lines = "".join(f"\n  {pictures[row]}: {why}" for row, why in reasons.items())
    hint = "\nTo leave them out, use --skip-bad (skip_bad=True)." * can_skip
    return InputError(f"Cannot read these images:{lines}{hint}")


def decode_picture(content: bytes) -> Image.Image:
    """The bytes of an image file, under the same rules and limits as a file on disk."""
    with decoding.trusting_our_limit():
        images, reasons = decoding.each([io.BytesIO(content)], _upright)
    if reasons:
        raise InputError(f"Cannot read this file: {reasons[0]}.")
    return images[0]


def colour_profile(picture: Picture) -> bytes | None:
    """That of an RGB file, which says what colours its values stand for."""
    found, _ = decoding.each([picture], lambda image, _: (image.mode, image.info))
    return next((info.get("icc_profile") for mode, info in found if mode.startswith("RGB")), None)


def as_png(pixels: NDArray[np.uint8], profile: bytes | None = None) -> bytes:
    """One picture, (H, W), (H, W, 1) or (H, W, 3), as a file's bytes."""
    grey = pixels.shape[2:] == (1,)
    Image.fromarray(pixels[..., 0] if grey else pixels).save(
        buffer := io.BytesIO(), format="png", icc_profile=profile
    )
    return buffer.getvalue()


def stored_sizes(pictures: Sequence[Picture]) -> Counter[tuple[int, int]]:
    """How many pictures have each height and width, before they are brought to one."""
    found = _in_parallel(pictures, decoding.upright_size)
    return Counter(size for sizes, _ in found for size in sizes)


def _in_parallel(
    pictures: Sequence[Picture], use: Callable[[Image.Image, Region | None], Result]
) -> Iterator[tuple[list[Result], dict[int, str]]]:
    """`decoding.each` on one chunk after another, with as many workers as PyTorch has threads."""
    # An image that is open may be in the list twice, and cannot be read by two workers.
    is_open = isinstance(pictures, list) and any(isinstance(p, Image.Image) for p in pictures)
    n_workers = 1 if is_open or len(pictures) < _FEW else torch.get_num_threads()
    chunks = spans(len(pictures), min(_MAX_CHUNK, 1 + len(pictures) // (4 * n_workers)))
    work, backend = delayed(decoding.each), "threading"
    if n_workers > 1 and len(pictures) >= MANY:
        work, backend = partial(delayed(decoding.each_in_worker), Path.cwd()), "loky"
    with decoding.trusting_our_limit():
        # If the caller stops, it has a better reason to give than joblib's count of unused tasks.
        warnings.filterwarnings("ignore", r"\d+ tasks", module="joblib")
        pool = Parallel(n_workers, backend, return_as="generator")
        with closing(pool(work(pictures[chunk], use) for chunk in chunks)) as found:
            for (results, reasons), chunk in zip(found, chunks, strict=True):
                yield results, {chunk.start + place: why for place, why in reasons.items()}


def _upright(image: Image.Image, _: Region | None) -> Image.Image:
    return ImageOps.exif_transpose(image)


def _tinted(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.repeat(grey[..., None], 3, axis=-1)
