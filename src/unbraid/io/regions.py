"""The part of each picture to keep, from a box or from landmarks in the labels."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.errors import InputError, InputWarning, check_choice, listing
from unbraid.io.decoding import Region, upright_size
from unbraid.io.labels import as_numbers
from unbraid.io.pictures import measured

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
_WHOLE_SIDE = {"pixels": None, "fraction": 1, "percent": 100}  # by unit
# The side of the square about some landmarks, over their root-mean-square distance from their mean.
_LANDMARK_ROOM = 5.0


@dataclass(frozen=True)
class Cropping:
    """Which columns of the labels give each image's region, and how. See `unbraid.read`."""

    columns: Sequence[str]
    layout: str  # one of the box formats, or "landmarks"
    margin: float
    unit: str | None  # pixels, though the user has not said so

    @classmethod
    def asked(
        cls,
        box: Sequence[str] | None = None,
        box_format: str | None = None,
        landmarks: Sequence[str] | None = None,
        margin: float = 0.0,
        box_unit: str | None = None,
    ) -> "Cropping | None":
        unit = box_unit
        if box is None and landmarks is None and box_format is None and not (margin or unit):
            return None
        if (box is None) == (landmarks is None) or (box is None and box_format is not None):
            raise InputError("To crop, give either box, with any box_format, or landmarks.")
        check_choice("box_unit", unit or "pixels", _WHOLE_SIDE)
        if not -0.5 < margin < 10:
            raise InputError(f"The crop's margin must be above -0.5 and below 10; got {margin!r}.")
        if landmarks is not None:
            if isinstance(landmarks, str) or len(landmarks) < 4 or len(landmarks) % 2:
                raise InputError(
                    "landmarks must list the x and the y column of two or more points; "
                    f"got {landmarks!r}."
                )
            return cls(landmarks, "landmarks", margin, unit)
        if box is None or isinstance(box, str) or len(box) != 4:
            raise InputError(f"box must list four columns; got {box!r}.")
        is_size = box[2].casefold().endswith(("w", "width"))
        box_format = box_format or ("xywh" if is_size else "xyxy")
        check_choice("box_format", box_format, BOX_FORMATS)
        return cls(box, box_format, margin, unit)

    def regions(self, labels: pd.DataFrame, files: Sequence[Path]) -> list[Region | None]:
        """One for each file, or None where all its cells are empty."""
        for name in self.columns:
            check_choice("column", name, list(labels))
        cells = np.column_stack([as_numbers(name, labels[name]) for name in self.columns])
        cells = self._in_pixels(cells, files)
        shapes = self._aligned(cells) if self.layout == "landmarks" else self._boxes(cells)
        absent = np.asarray(np.isnan(cells).all(1))
        if (wrong := ~absent & ~(shapes[:, 2:4] >= 1).all(1)).any():
            names = [files[row].name for row in np.flatnonzero(wrong).tolist()]
            raise InputError(
                f"Read as {self.layout}, {listing(self.columns)} have gaps or mark less than a "
                f"pixel for {listing(names, limit=3)}. Give pixels or box_unit='fraction', and "
                "check box_format."
            )
        shapes[:, 2:4] *= 1 + 2 * self.margin
        return [
            None if is_absent else Region(file, *shape)
            for file, shape, is_absent in zip(files, shapes.tolist(), absent, strict=True)
        ]

    def _in_pixels(self, cells: NDArray[np.float64], files: Sequence[Path]) -> NDArray[np.float64]:
        whole, known = _WHOLE_SIDE[self.unit or "pixels"], cells[~np.isnan(cells)]
        if not len(known) or (whole is None and (self.unit or known.max() > 100)):
            return cells
        # A file with no size fails later, with its own reason.
        sizes = np.array([size or (1000, 1000) for size in measured(files, upright_size)])
        sides = np.tile(sizes[:, ::-1], len(self.columns) // 2)
        likely = "pixels" if known.max() > 125 else "percent" if known.max() > 2 else "fraction"
        if whole is None and likely == "percent":  # Small pictures have small boxes.
            is_outside = (cells > 1.1 * sides).any(1).mean() > 0.25
            likely = likely if is_outside or np.median(sizes.max(1)) > 120 else "pixels"
        if likely != (unit := self.unit or "pixels"):
            warnings.warn(
                f"{listing(self.columns)} reach {known.max():g}, and are read as {unit}. They look "
                f"like {likely}: if so, give box_unit={likely!r}.",
                InputWarning,
                stacklevel=2,
            )
        return cells if whole is None else cells * sides / whole

    def _boxes(self, cells: NDArray[np.float64]) -> NDArray[np.float64]:
        first, second = cells[:, :2], cells[:, 2:]
        size = second - first if self.layout == "xyxy" else second
        centre = first if self.layout == "cxcywh" else first + size / 2
        return np.column_stack([centre, size, np.zeros(len(cells))])

    @staticmethod
    def _aligned(cells: NDArray[np.float64]) -> NDArray[np.float64]:
        """No template is fitted, so an image is cut the same whatever is read with it."""
        points = cells[:, ::2] + 1j * cells[:, 1::2]
        side = _LANDMARK_ROOM * points.std(1)
        centre, angle = points.mean(1), np.angle(points[:, 1] - points[:, 0])
        return np.column_stack([centre.real, centre.imag, side, side, angle])
