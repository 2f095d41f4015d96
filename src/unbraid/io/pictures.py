"""Image files and PIL images to one array of 8-bit pixels."""

import io
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median_low

import numpy as np
import torch
from joblib import Parallel, delayed
from numpy.typing import NDArray
from PIL import Image

from unbraid.errors import InputError, InputWarning, argument, check_count, listing
from unbraid.io import decoding
from unbraid.io.blocks import ArrayBuilder, blocks, dealt_spans, spans
from unbraid.io.decoding import Doubt, Result, Rules, Use
from unbraid.io.dividing import Processes
from unbraid.io.holders import ItemPictures
from unbraid.io.images import MAX_PIXELS, Picture
from unbraid.io.limits import check_limit

ImageSize = int | tuple[int, int]

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES = frozenset(
    {".apng", ".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".png", ".webp"}
    | {".btf", ".tif", ".tiff", ".pbm", ".pfm", ".pgm", ".pnm", ".ppm", *HEIF_SUFFIXES}
    | {".dib", ".j2k", ".jp2", ".pcx", ".qoi", ".sgi", ".tga"}
)
MAX_SIDE = 128
# Threads take turns at Pillow's Python, which is most of the work on small files. Processes do
# not, but need this many files to repay their start.
MANY = 4096
_FEW = 32
_PART_VALUES = 1 << 26
_MAX_CHUNK = 256
_MAX_MEASURED = 10_000
_MAX_OUTLIER_STRETCH = 4
_USUAL_WHITES = (1.0, 255.0, 65535.0)
_DOUBTS = {
    Doubt.MORE_PAGES: "Only the first page or frame is read of {}. To use the others, "
    "save each as a file of its own, or all as an array.",
    Doubt.ENDS_CUT: "More than a third is cut off {}, to fit the shape {size}. To keep all of "
    "each, fit with {pad}.",
    Doubt.NO_CONTRAST: "Almost no contrast is left in {}, with {ends} as black to white. To choose "
    "these, fit with {pixel_range}.",
    Doubt.NOT_CROPPED: "The model was fitted on crops, and is given the whole of {}. Unless they "
    "are cropped already, give their boxes or landmarks, or cut them with `unbraid crop`.",
}


def height_and_width(image_size: ImageSize) -> tuple[int, int]:
    """Validate an ``image_size`` argument: one side of a square, or (height, width)."""
    sides = image_size if isinstance(image_size, Sequence) else (image_size, image_size)
    if len(sides) != 2:
        raise InputError(
            f"{argument('image_size')} must be a number or (height, width); got {image_size!r}."
        )
    return check_count("image_size", sides[0]), check_count("image_size", sides[1])


def checked_range(pixel_range: Sequence[float]) -> tuple[float, float]:
    """Validate a ``pixel_range`` argument."""
    try:
        black, white = map(float, pixel_range)
    except (TypeError, ValueError):
        black = white = np.nan
    if isinstance(pixel_range, str) or not -np.inf < black < white < np.inf:
        raise InputError(
            f"{argument('pixel_range')} must be a number and a higher one; got {pixel_range!r}."
        )
    return black, white


def load_pictures(
    pictures: Sequence[Picture], size: tuple[int, int], colour: bool | None, rules: Rules
) -> NDArray[np.uint8]:
    """`decode_pictures`, if every one can be read."""
    pixels, reasons = decode_pictures(pictures, size, colour, rules)
    if reasons:
        raise unreadable(pictures, reasons, can_skip=False)
    return pixels


def part_size(shape: Sequence[int]) -> int:
    """How many pictures of this shape a process takes at once."""
    return min(max(_PART_VALUES // math.prod(shape), 1), 2 * MANY)


def decode_pictures(
    pictures: Sequence[Picture],
    size: tuple[int, int],
    colour: bool | None,
    rules: Rules,
    world: Processes | None = None,
) -> tuple[NDArray[np.uint8], dict[int, str]]:
    """Those that can be read, as (N, H, W) or (N, H, W, 3), and why each other one cannot.

    If ``colour`` is None, the result is in colour if any picture has some. A large result lies in
    a temporary file.
    """
    check_limit(f"An image of {size[0]}x{size[1]}", size[0] * size[1], MAX_PIXELS, "pixels")
    builder = ArrayBuilder(len(pictures), spill=True)
    reasons: dict[int, str] = {}
    doubts: list[tuple[Doubt, ...]] = []
    use = partial(decoding.pixels_of, size=size[::-1], colour=colour, rules=rules)
    runs = _in_parallel(pictures, use)
    if world and world.size > 1:
        parts = dealt_spans(len(pictures), part_size((*size, 3)), world.size)
        dealt = world.map(lambda at: [*_in_parallel(pictures[at], use, at.start)], parts)
        runs = chain.from_iterable(dealt)
    for found, failures in runs:
        arrays = [array for array, _ in found]
        doubts += (tuple(each) for _, each in found)
        reasons |= failures
        if not colour and any(array.ndim == 3 for array in arrays):
            colour, grey, builder = True, builder.finish(), ArrayBuilder(len(pictures), spill=True)
            for block in blocks(grey):
                builder.add(_tinted(block))
        if arrays:
            builder.add(np.stack([_tinted(a) if colour and a.ndim == 2 else a for a in arrays]))
    rows = (row for row in range(len(pictures)) if row not in reasons)
    _warn_of_doubts(pictures, zip(rows, doubts, strict=True), size, rules)
    return builder.finish(), reasons


def usual_size(pictures: Sequence[Picture], max_side: int = MAX_SIDE) -> tuple[int, int]:
    """The median height and width, of a sample if they are many, reduced to ``max_side``."""
    sizes = [*stored_sizes(_some(pictures)).elements()] or [(1, 1)]
    height, width = (median_low(sides) for sides in zip(*sizes, strict=True))
    scale = min(1.0, max_side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def usual_range(pictures: Sequence[Picture]) -> tuple[float, float] | None:
    """One black and white for all the deep pictures, of a sample if they are many."""
    parts = _in_parallel(_some(pictures), decoding.extent)
    extents = np.reshape([each for found, _ in parts for each in found], (-1, 4))
    if not len(extents := extents[~np.isnan(extents[:, 0])]):
        return None
    (least, low), (high, greatest) = extents[:, :2].min(0), extents[:, 2:].max(0)
    if not 0 < _MAX_OUTLIER_STRETCH * (high - low) < greatest - least:  # No hot pixels.
        low, high = least, greatest
    for white in _USUAL_WHITES:
        if low >= 0 and high <= white and (high - low >= white / 2 or low == high):
            return 0.0, white
    return float(low), float(high if high > low else low + 1)


def read_one(picture: Picture, use: Use[Result]) -> Result:
    """The result of ``use`` on a picture that must be readable."""
    found, reasons = decoding.each([picture], use)
    if reasons:
        raise unreadable([picture], reasons, can_skip=False)
    return found[0]


def unreadable(pictures: Sequence[Picture], reasons: dict[int, str], can_skip: bool) -> InputError:
    names = {row: f"row {row}" for row in reasons if isinstance(pictures[row], Image.Image)}
    lines = "".join(f"\n  {names.get(row) or pictures[row]}: {reasons[row]}" for row in reasons)
    hint = f"\nTo leave them out, use {argument('skip_bad', True)}." * can_skip
    return InputError(f"Cannot read these images:{lines}{hint}")


def as_png(pixels: NDArray[np.uint8]) -> bytes:
    """One picture, (H, W), (H, W, 1) or (H, W, 3), as a file's bytes."""
    grey = pixels.shape[2:] == (1,)
    Image.fromarray(pixels[..., 0] if grey else pixels).save(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()


def stored_sizes(pictures: Sequence[Picture]) -> Counter[tuple[int, int]]:
    """How many pictures have each height and width, before they are brought to one."""
    found = _in_parallel(pictures, decoding.upright_size)
    return Counter(size for sizes, _ in found for size in sizes)


def measured(pictures: Sequence[Picture], use: Use[Result]) -> list[Result | None]:
    """``use`` on each, or None for one that cannot be read."""
    results: list[Result | None] = []
    for found, reasons in _in_parallel(pictures, use):
        results += found
        for row in reasons:
            results.insert(row, None)
    return results


def _in_parallel(
    pictures: Sequence[Picture], use: Use[Result], first_row: int = 0
) -> Iterator[tuple[list[Result], dict[int, str]]]:
    """`decoding.each` on one chunk after another, with as many workers as PyTorch has threads."""
    # An image that is open may be in the list twice, and cannot be read by two workers.
    is_open = isinstance(pictures, ItemPictures) or (
        isinstance(pictures, list) and any(isinstance(p, Image.Image) for p in pictures)
    )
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
                start = first_row + chunk.start
                yield results, {start + place: why for place, why in reasons.items()}


def _some(pictures: Sequence[Picture]) -> Sequence[Picture]:
    if len(pictures) <= _MAX_MEASURED:
        return pictures
    if isinstance(pictures, ItemPictures):  # A list of them would hold their pixels.
        return pictures[:: -(-len(pictures) // _MAX_MEASURED)]
    rows = np.random.default_rng(0).choice(len(pictures), _MAX_MEASURED, replace=False)
    return [pictures[row] for row in rows.tolist()]


def _warn_of_doubts(
    pictures: Sequence[Picture],
    doubts: Iterable[tuple[int, tuple[Doubt, ...]]],
    size: tuple[int, int],
    rules: Rules,
) -> None:
    rows = defaultdict(list)
    for row, each in doubts:
        for doubt in each:
            rows[doubt].append(row)
    if rules.pixel_range and 2 * len(rows[Doubt.NO_CONTRAST]) < len(pictures):
        del rows[Doubt.NO_CONTRAST]  # A few blank frames are no fault of the range.
    ends = "{:g} to {:g}".format(*rules.pixel_range) if rules.pixel_range else "its type's range"
    remedies = {"pad": argument("pad", True), "pixel_range": argument("pixel_range")}
    for doubt, found in rows.items():
        shown = {row: pictures[row] for row in found[:3]}
        names = [row if isinstance(p, Image.Image) else str(p) for row, p in shown.items()]
        more = ", ..." * (len(found) > len(shown))
        which = f"{len(found)} of {len(pictures)} images ({listing(names)}{more})"
        message = _DOUBTS[doubt].format(which, size="{}x{}".format(*size), ends=ends, **remedies)
        warnings.warn(message, InputWarning, stacklevel=3)


def _tinted(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.repeat(grey[..., None], 3, axis=-1)
