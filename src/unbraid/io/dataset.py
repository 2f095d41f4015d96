"""What `read` returns."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.errors import InputWarning, check_choice, listing
from unbraid.io.blocks import selected
from unbraid.io.decoding import Files, Region, Rules
from unbraid.io.spelling import respelled


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images with what is known about them. Accepted wherever an estimator takes ``X``.

    ``data[rows]`` selects rows by a slice, a mask or numbers, with the pairs among them.
    """

    images: NDArray[Any]
    labels: pd.DataFrame  # a column per factor; missing where unknown
    names: list[str]
    pairs: dict[str, NDArray[np.int64]] = field(default_factory=dict)  # (n, 3): row, row, match
    files: Sequence[Path | Region] | None = None  # where the images were read from
    skipped: dict[str, str] = field(default_factory=dict)  # files that were left out, and why
    rules: Rules = field(default_factory=Rules)  # by which the files were read
    columns: list[str] | None = None  # the headings of a table's vectors
    others: pd.DataFrame | None = None  # that table's other columns, which a model may ask for
    listed: NDArray[np.bool_] | None = None  # which images have a row in the table of labels
    reviewed: str | None = None  # "names" or "groups", if `identify` or `cluster` wrote that table

    def __len__(self) -> int:
        return len(self.images)

    @property
    def shape(self) -> tuple[int, ...]:
        """With this, scikit-learn's splitters select rows as they do of an array."""
        return self.images.shape

    def __getitem__(self, selection: Any) -> "Dataset":
        rows = np.atleast_1d(np.arange(len(self))[selection])
        renumbered = np.full(len(self), -1)
        renumbered[rows] = np.arange(len(rows))
        pairs = {}
        for factor, table in self.pairs.items():
            moved = np.column_stack([renumbered[table[:, :2]], table[:, 2]])
            pairs[factor] = moved[(moved >= 0).all(1)]
        files = self.files
        if isinstance(files, Files):
            files = Files(files.folder, [files.names[row] for row in rows])
        elif files is not None:
            files = [files[row] for row in rows]
        return replace(
            self,
            images=selected(self.images, rows),
            labels=self.labels.iloc[rows].reset_index(drop=True),
            names=[self.names[row] for row in rows],
            pairs=pairs,
            files=files,
            others=None if self.others is None else self.others.iloc[rows],
            listed=None if self.listed is None else self.listed[rows],
        )

    def without(self, reasons: Mapping[str, str]) -> "Dataset":
        """Without the images of these names, which a warning counts and ``skipped`` records."""
        if not reasons:
            return self
        warn_of_left_out(reasons, len(self))
        kept = self[[name not in reasons for name in self.names]]
        return replace(kept, skipped={**self.skipped, **reasons})

    def with_factors(self, factors: Sequence[str] | None) -> "Dataset":
        """The same images with the labels and pairs of these factors only. None keeps all."""
        if factors is None:
            return self
        names = [*self.labels.columns, *self.pairs]
        factors = [
            found or name for name, found in zip(factors, respelled(factors, names), strict=True)
        ]
        for name in factors:
            check_choice("factor", name, dict.fromkeys(names))
        labels = self.labels[[name for name in dict.fromkeys(factors) if name in self.labels]]
        pairs = {name: table for name, table in self.pairs.items() if name in factors}
        return replace(self, labels=labels, pairs=pairs)

    def __repr__(self) -> str:
        shape = (
            f"{self.shape}, columns=[{listing(self.columns, 5)}]" if self.columns else self.shape
        )
        return f"Dataset(shape={shape}, labels={[*self.labels]}, pairs={[*self.pairs]})"


def warn_of_left_out(reasons: Mapping[str, str], n_images: int) -> None:
    if reasons:
        examples = "; ".join(f"{name}: {why}" for name, why in [*reasons.items()][:3])
        message = f"Left out {len(reasons)} of {n_images} images ({examples}"
        warnings.warn(message + "; ..." * (len(reasons) > 3) + ").", InputWarning, stacklevel=5)
