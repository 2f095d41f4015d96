"""The bytes of an image file, read as a file on disk is, in bounded memory."""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unbraid.data import InputFormat
from unbraid.errors import InputError
from unbraid.explorer.worker import noting
from unbraid.io import decoding
from unbraid.io.decoding import Doubt
from unbraid.io.images import Opened

MAX_UPLOAD_PIXELS = 52_000_000
_MAX_DEEP_PIXELS = MAX_UPLOAD_PIXELS // 4  # These are scaled in float64.
_WHOLE_SIDE = 640
_DOUBTS = {
    Doubt.MORE_PAGES: "Only its first page or frame is read.",
    Doubt.ENDS_CUT: "More than a third is cut off, to fit the model's shape.",
    Doubt.NO_CONTRAST: "Almost no contrast is left: its values are on another scale than the "
    "model's. Save it with 8 bits.",
    Doubt.NOT_CROPPED: "The model was fitted on crops, so this should be cropped as they were.",
}


def read_upload(
    content: bytes, input_format: InputFormat, *, whole: bool = False
) -> tuple[Any, list[str]]:
    """A batch of one, and any doubts about it. Files are decoded one at a time.

    If ``whole``, it is a picture in its own proportions, reduced only if it is large.
    """
    (height, width), colour = input_format.picture_kind()

    def pixels_of(opened: Opened, _: object) -> tuple[NDArray[np.uint8], list[Doubt]]:
        if opened.is_deep and math.prod(opened.size) > _MAX_DEEP_PIXELS:
            raise ValueError(f"past 8 bits, the limit is {_MAX_DEEP_PIXELS:,} pixels")
        if whole:
            image = Image.fromarray(decoding.whole(opened, None, input_format.rules))
            image.thumbnail((_WHOLE_SIDE, _WHOLE_SIDE))
            return np.asarray(image), []
        return decoding.pixels_of(opened, None, (width, height), colour, input_format.rules)

    (found, reasons), _ = noting(
        lambda: decoding.each([io.BytesIO(content)], pixels_of, MAX_UPLOAD_PIXELS)
    )
    if reasons:
        raise InputError(f"Cannot read this file: {reasons[0]}.")
    pixels, doubts = found[0]
    if whole:
        return [Image.fromarray(pixels)], []
    if colour and pixels.ndim == 2:
        pixels = np.dstack([pixels] * 3)
    return input_format.from_bytes(pixels), [_DOUBTS[doubt] for doubt in doubts]
