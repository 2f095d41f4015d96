"""A data set that needs no download: capital letters in the fonts that come with Matplotlib."""

import itertools
import string
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from unbraid.io.dataset import Dataset

TYPEFACES = {
    "sans": "DejaVuSans",
    "sans bold": "DejaVuSans-Bold",
    "sans oblique": "DejaVuSans-Oblique",
    "sans bold oblique": "DejaVuSans-BoldOblique",
    "mono": "DejaVuSansMono",
    "mono bold": "DejaVuSansMono-Bold",
    "serif": "DejaVuSerif",
    "serif bold": "DejaVuSerif-Bold",
    "serif italic": "DejaVuSerif-Italic",
    "serif bold italic": "DejaVuSerif-BoldItalic",
    "STIX": "STIXGeneral",
    "STIX bold": "STIXGeneralBol",
    "STIX italic": "STIXGeneralItalic",
    "typewriter": "cmtt10",
}
NEW_TYPEFACES = ("mono", "serif bold italic", "sans bold oblique")  # The demo tests on these.
ROTATIONS = (-30, -15, 0, 15, 30)
_SIDE = 32
_OVERSAMPLING = 4


def letters() -> Dataset:
    """Every letter × typeface × rotation, black on white, 32 pixels square."""
    images, rows = [], []
    for typeface, letter in itertools.product(TYPEFACES, string.ascii_uppercase):
        upright = _draw(letter, TYPEFACES[typeface])
        for rotation in ROTATIONS:
            turned = upright.rotate(rotation, Image.Resampling.BICUBIC, fillcolor=255)
            images.append(np.asarray(turned.resize((_SIDE, _SIDE), Image.Resampling.LANCZOS)))
            rows.append((letter, typeface, rotation))
    labels = pd.DataFrame(rows, columns=["letter", "typeface", "rotation"])
    return Dataset(np.stack(images), labels, ["/".join(map(str, row)) for row in rows])


def _draw(letter: str, font_name: str) -> Image.Image:
    """The letter in the middle of a square, at one cap height for every font."""
    side = _SIDE * _OVERSAMPLING
    font = ImageFont.truetype(
        Path(matplotlib.get_data_path(), "fonts/ttf", f"{font_name}.ttf"), 100
    )
    _, top, _, bottom = font.getbbox("H")
    font = font.font_variant(size=100 * 0.58 * side / (bottom - top))
    left, top, right, bottom = font.getbbox(letter)
    image = Image.new("L", (side, side), 255)
    corner = ((side - left - right) / 2, (side - top - bottom) / 2)
    ImageDraw.Draw(image).text(corner, letter, fill=0, font=font)
    return image
