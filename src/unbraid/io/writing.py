"""An edited picture as a file that is like the one that it came from, but for the change."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image

from unbraid.io import decoding
from unbraid.io.colour import as_stored
from unbraid.io.decoding import Region, Rules
from unbraid.io.images import Opened

_BAND = 256  # rows that are converted at a time
_FEATHER = 0.05  # of a region's side, over which its change fades in
_TIFF_LAYOUT = {*range(254, 270), *range(273, 282), 284, 317, 320, *range(322, 326), 338, 339}


class Edit(NamedTuple):
    """Of the whole picture or a region, from 0 to 255 as `decoding.whole` gives it."""

    region: Region | None
    after: NDArray[Any]


def edited_file(
    opened: Opened, _: object, edits: Sequence[Edit], rules: Rules
) -> tuple[bytes, str]:
    """Its bytes and suffix: PNG, or TIFF for what that cannot hold.

    The change is added to the stored values, so what it leaves alone is exactly as it was.
    """
    before = decoding.whole(opened, None, rules)
    after = edits[0].after if edits[0].region is None else before.astype(np.float32)
    for region, own in edits:
        if region is not None:
            after += _placed(own - decoding.whole(opened, region, rules), region, before.shape)
    if opened.is_deep:
        return _deep(opened, (after - before) / 255, rules)

    image = opened.upright
    mode = "CMYK" if image.mode == "CMYK" else "L" if before.ndim == 2 else "RGB"
    result = Image.new(mode, image.size)
    for top in range(0, image.height, _BAND):
        rows, box = np.s_[top : top + _BAND], (0, top, image.width, min(top + _BAND, image.height))
        result.paste(_changed(image.crop(box), mode, before[rows], after[rows]), box)
    if image.has_transparency_data:
        result.putalpha(image.convert("RGBA").getchannel("A"))
    return _saved(result, opened.image, "tiff" if mode == "CMYK" else "png")


def _changed(
    image: Image.Image, mode: str, before: NDArray[Any], after: NDArray[Any]
) -> Image.Image:
    ends = before, np.rint(after).clip(0, 255).astype(np.uint8)
    profile = image.info.get("icc_profile")
    old, new = (np.asarray(as_stored(Image.fromarray(x), mode, profile)) for x in ends)
    stored = np.asarray(old if image.mode == "LAB" else image.convert(mode), np.int16)
    if mode == "CMYK":  # Many mixes of ink look alike, so a change of one does not add to another.
        values = np.where((ends[0] != ends[1]).any(2, keepdims=True), new, stored)
    else:
        values = (stored + new - old).clip(0, 255)
    return Image.frombytes(mode, image.size, values.astype(np.uint8).tobytes())


def _placed(change: NDArray[Any], region: Region, shape: tuple[int, ...]) -> NDArray[Any]:
    ramps = [np.minimum(x := np.arange(n) + 0.5, n - x) / (_FEATHER * n) for n in change.shape[:2]]
    fade = np.outer(np.minimum(ramps[0], 1), np.minimum(ramps[1], 1))
    faded = (change.T * fade.T).T.astype(np.float32)
    matrix = np.reshape(region.matrix, (2, 3))
    matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5  # OpenCV counts from the pixels' centres.
    return np.asarray(cv2.warpAffine(faded, matrix, (shape[1], shape[0])))


def _deep(opened: Opened, change: NDArray[Any], rules: Rules) -> tuple[bytes, str]:
    stored = opened.samples()
    values = stored.reshape(*stored.shape[:2], -1).astype(np.float64)
    black, white = rules.pixel_range or (0, 1 if stored.dtype.kind == "f" else 65535)
    change = change.reshape(*values.shape[:2], -1) * (-1 if opened.is_inverted else 1)
    count = min(change.shape[2], values.shape[2])
    values[..., :count] += change[..., :count] * (white - black)
    if stored.dtype.kind != "f":
        values = values.round().clip(np.iinfo(stored.dtype).min, np.iinfo(stored.dtype).max)
    values = values.astype(stored.dtype).reshape(stored.shape)
    like = opened.header
    if values.ndim == 2 and values.dtype == np.uint16 and not opened.is_inverted:
        return _saved(Image.fromarray(values), like, "png")
    kind = "miniswhite" if opened.is_inverted else "rgb" if opened.is_deep_colour else "minisblack"
    about: dict[str, Any] = {
        "iccprofile": like.info.get("icc_profile"),
        "resolution": like.info.get("dpi"),
    }
    tifffile.imwrite(
        buffer := io.BytesIO(), values, photometric=kind, planarconfig="contig", **about
    )
    return buffer.getvalue(), ".tif"


def _saved(image: Image.Image, like: Image.Image, kind: str) -> tuple[bytes, str]:
    kept = {key: like.info[key] for key in ("icc_profile", "dpi") if like.info.get(key)}
    image.save(buffer := io.BytesIO(), kind, **kept, exif=_upright_exif(like))
    return buffer.getvalue(), f".{kind[:3]}"


def _upright_exif(image: Image.Image) -> bytes:
    """Without its orientation, which has been applied, or a tag that is of the wrong type."""
    exif, own = Image.Exif(), image.getexif()
    for tag, value in own.items():
        if tag != ExifTags.Base.Orientation and tag not in _TIFF_LAYOUT:
            exif[tag] = own.get_ifd(tag) if tag in [*ExifTags.IFD] else value
            try:
                exif.tobytes()
            except (*decoding.DAMAGE, AttributeError):
                del exif[tag]
    return exif.tobytes() if exif else b""
