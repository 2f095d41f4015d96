"""Missing values, which are NaN."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unbraid.errors import InputError, InputWarning, listing
from unbraid.io.blocks import blocks


def has_gaps(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "f" and any(np.isnan(x.min()) for x in blocks(array))


def check_values(array: NDArray[Any]) -> None:
    """Refuses infinity, and a row that is all gaps."""
    if array.dtype.kind != "f" or all(np.isfinite(x).all() for x in blocks(array)):
        return
    if rows := np.flatnonzero(_counts(array, np.isinf)).tolist():
        raise InputError(f"The data has infinity in row {listing(rows)}.")
    if rows := np.flatnonzero(_counts(array, np.isnan) == array[0].size).tolist():
        raise InputError(f"The data has nothing but NaN in row {listing(rows)}.")


def check_columns(array: NDArray[Any], names: list[str] | None) -> None:
    """Nothing can be learned of a column or a pixel that no row has."""
    empty = np.flatnonzero(np.all([np.isnan(x).all(0) for x in blocks(array)], axis=0)).tolist()
    if empty:
        where = listing([names[at] for at in empty] if names else empty)
        raise InputError(f"The data has nothing but NaN in column {where}. Leave it out.")


def gaps_error(array: NDArray[Any]) -> InputError:
    rows = listing(np.flatnonzero(_counts(array, np.isnan)).tolist())
    return InputError(
        f"The data has NaN in row {rows}. A newly fitted Disentangler can impute them."
    )


def warn_of_gaps(array: NDArray[Any]) -> None:
    counts = _counts(array, np.isnan)
    message = (
        f"Missing values: {counts.sum():,} ({counts.sum() / array.size:.1%}), in "
        f"{np.count_nonzero(counts):,} of {len(array):,} rows. They are inferred from the others."
    )
    warnings.warn(message, InputWarning, stacklevel=4)


def _counts(array: NDArray[Any], test: np.ufunc) -> NDArray[np.int64]:
    return np.concatenate([test(x).reshape(len(x), -1).sum(1) for x in blocks(array)])
