"""The part of each picture to keep, from a box or from landmarks in the labels."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.errors import InputError, InputWarning, argument, check_choice, listing
from unbraid.io.boxes import box_columns, size_columns
from unbraid.io.decoding import Region, frame, upright_size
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
    layout: str | None  # one of the box formats, or "landmarks"; None until `within`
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
    ) -> "Cropping":
        unit = box_unit
        if landmarks is not None and (box is not None or box_format is not None):
            raise InputError(
                f"To crop, give either box, with any {argument('box_format')}, or landmarks."
            )
        check_choice("box_unit", unit or "pixels", _WHOLE_SIDE)
        if not -0.5 < margin < 10:
            raise InputError(f"The crop's margin must be above -0.5 and below 10; got {margin!r}.")
        if landmarks is not None:
            if isinstance(landmarks, str) or len(landmarks) < 4 or len(landmarks) % 2:
                raise InputError(
                    f"{argument('landmarks')} must list the x and the y column of two or more "
                    f"points; got {landmarks!r}."
                )
            return cls(landmarks, "landmarks", margin, unit)
        box = [box] if isinstance(box, str) else box
        if box is not None and len(box) not in (1, 4):
            raise InputError(
                f"{argument('box')} must list four columns, or one that has four numbers; got "
                f"{box!r}."
            )
        check_choice("box_format", box_format or "xyxy", BOX_FORMATS)
        return cls(box or (), box_format, margin, unit)

    @property
    def is_asked(self) -> bool:
        return self != Cropping((), None, 0.0, None)

    def within(self, headings: Sequence[str]) -> "Cropping | None":
        """With the columns in their order and the layout known, by their names where those tell."""
        named = box_columns(self.columns or headings) if self.layout != "landmarks" else None
        if not (self.columns or named):
            if self.is_asked:
                raise InputError(
                    f"To crop, give either box, with any {argument('box_format')}, or landmarks."
                )
            return None
        if named and self.layout in (None, named.layout):
            return replace(self, columns=named.columns, layout=named.layout)
        columns = self.columns or (named.columns if named else ())
        is_size = len(columns) == 1 or columns[2].casefold().endswith(("w", "width"))
        return replace(self, columns=columns, layout=self.layout or ("xywh" if is_size else "xyxy"))

    def used(self, headings: Iterable[str]) -> list[str]:
        """Its columns, and then any that give the size of the whole picture."""
        return [*self.columns, *size_columns(x for x in headings if x not in self.columns)]

    def regions(self, labels: pd.DataFrame, files: Sequence[Path]) -> list[Region | str]:
        """One for each file, or why it has none."""
        for name in self.columns:
            check_choice("column", name, list(labels))
        table = labels[[*self.columns]].astype("string")
        if len(self.columns) == 1:
            table = (
                table.iloc[:, 0].str.strip("[]() ").str.split(r"[\s,;]+", expand=True, regex=True)
            )
            table = table.reindex(columns=range(4))
        cells = table.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
        sizes = [
            as_numbers(name, labels[name])
            for name in self.used(labels.columns)[len(self.columns) :]
        ]
        shapes = self._aligned if self.layout == "landmarks" else self._boxes
        if sizes and not self.unit:
            found = _as_labelled(shapes(cells), np.column_stack(sizes), files)
        else:
            found = shapes(self._in_pixels(cells, files))
        absent = np.asarray(table.isna().all(axis=1))
        wrong = ~absent & ~((found[:, 2:4] >= 1).all(1) & np.isfinite(found).all(1))
        if 2 * wrong.sum() > (~absent).sum():
            names = [files[row].name for row in np.flatnonzero(wrong).tolist()]
            raise InputError(
                f"Read as {self.layout}, {listing(self.columns)} have gaps or mark less than a "
                f"pixel for {listing(names, limit=3)}. Give pixels or "
                f"{argument('box_unit', 'fraction')}, and check {argument('box_format')}. Numbers "
                "take a point for decimals, and no units."
            )
        found[:, 2:4] *= 1 + 2 * self.margin
        reasons = np.where(
            absent, "no box or landmarks", np.where(wrong, "its box marks nothing", "")
        )
        rows = zip(files, found.tolist(), reasons.tolist(), strict=True)
        return [why or Region(file, *shape) for file, shape, why in rows]

    def _in_pixels(self, cells: NDArray[np.float64], files: Sequence[Path]) -> NDArray[np.float64]:
        whole, known = _WHOLE_SIDE[self.unit or "pixels"], cells[~np.isnan(cells)]
        if not len(known) or (whole is None and (self.unit or known.max() > 100)):
            return cells
        # A file with no size fails later, with its own reason.
        sizes = np.array([size or (1000, 1000) for size in measured(files, upright_size)])
        sides = np.tile(sizes[:, ::-1], cells.shape[1] // 2)
        likely = "pixels" if known.max() > 125 else "percent" if known.max() > 2 else "fraction"
        if whole is None and likely == "percent":  # Small pictures have small boxes.
            is_outside = (cells > 1.1 * sides).any(1).mean() > 0.25
            likely = likely if is_outside or np.median(sizes.max(1)) > 120 else "pixels"
        if self.unit is None and likely == "fraction" and known.max() <= 1.25:
            return np.asarray(cells * sides)
        if likely != (unit := self.unit or "pixels"):
            message = f"{listing(self.columns)} reach {known.max():g}, and look like {likely}"
            if self.unit is None:
                raise InputError(
                    f"{message}. Give {argument('box_unit', likely)}, or "
                    f"{argument('box_unit', 'pixels')}."
                )
            message += f". They are read as {unit}, and not as {argument('box_unit', likely)}."
            warnings.warn(message, InputWarning, stacklevel=2)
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


def _as_labelled(
    shapes: NDArray[np.float64], sizes: NDArray[np.float64], files: Sequence[Path]
) -> NDArray[np.float64]:
    """Regions of pictures that had these widths and heights, in the upright files as they are.

    A tool that ignored a file's orientation shows it by the size that it gives.
    """
    shapes = shapes.copy()
    for shape, size, found in zip(shapes, sizes, measured(files, frame), strict=True):
        if found is None or not (size > 0).all():
            continue
        *upright, orientation = found
        extent = np.array(upright[::-1], float)
        is_fraction = size.max() > 1 and shape[:4].max() <= 1
        centre, sides = (shape[at : at + 2] / (1 if is_fraction else size) for at in (0, 2))
        if orientation >= 5 and (size[0] - size[1]) * (extent[0] - extent[1]) < 0:
            flipped = np.array([orientation in (6, 7), orientation in (7, 8)])
            centre, sides = np.where(flipped, 1 - centre[::-1], centre[::-1]), sides[::-1]
        shape[:4] = np.concatenate([centre * extent, sides * extent])
    return shapes.round(6)  # A box of whole pixels is then cut, not resampled.
