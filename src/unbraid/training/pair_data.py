"""Where a `Matcher`'s pairs come from: labels, listed pairs, two arrays, or a transformation."""

import hashlib
import warnings
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unbraid.data import Dataset, Factor, InputFormat, Inputs, make_factors
from unbraid.data.encounters import separate_encounters, with_encounters
from unbraid.data.factors import Rows
from unbraid.data.photographs import photographs_of
from unbraid.errors import InputError, InputWarning, check_choice, listing
from unbraid.io.blocks import blocks
from unbraid.training.supervision import UNNAMED_FACTOR, default_subject, known_about
from unbraid.training.task import Task

Formatted: TypeAlias = tuple[InputFormat, NDArray[Any]]

UNNAMED_PAIRS = "pair"


def from_labels(
    X: Inputs,
    y: Any,
    pairs: Any,
    inputs: Formatted,
    *,
    factor: str | None,
    subject: str | None,
    encounter: str | None,
    transformed: bool,
) -> Task:
    """Pairs of rows that labels or pairs say match; if there are none, of a row with itself."""
    input_format, array = inputs
    columns, tables = known_about(X, y, pairs, len(array), factor or subject or UNNAMED_FACTOR)
    if transformed and isinstance(X, Dataset) and y is pairs is factor is None:
        if unused := [*{**columns, **tables}]:
            message = (
                f"Each image is paired with a changed copy of itself, and {listing(unused)} is "
                "not used. Name a factor to change matching images instead."
            )
            warnings.warn(message, InputWarning, stacklevel=3)
        columns, tables = {}, {}
    if not (columns or tables):
        if not transformed or factor is not None:
            raise InputError(
                "A Matcher requires y to be passed, but the target y is None. Give labels or "
                "pairs, or a transformation such as 'affine' to make pairs from single images."
            )
        own = _joined_by_repeats(UNNAMED_PAIRS, array)
        return _of_rows([array], [input_format], own)

    columns, when = separate_encounters(columns, encounter, [factor, subject, *tables])
    factors = make_factors(columns, tables, len(array))
    for argument, name in (("factor", factor), ("subject", subject)):
        if name is not None:
            check_choice(argument, name, factors)
    subject = subject or default_subject(factors)
    photographs = photographs_of(X, array, input_format)
    factors = with_encounters(factors, subject, when, photographs)
    (compared := factors[factor or subject]).check_learnable()
    task = Task([array], [input_format], factors, {compared.name: compared}, subject, compared.name)
    return replace(task, photographs=photographs)


def from_rows(A: Formatted, B: Formatted, *, factor: str | None) -> Task:
    """Row ``i`` of ``A`` with row ``i`` of ``B``."""
    (x_format, x), (y_format, y) = A, B
    if len(x) != len(y):
        raise InputError(
            f"A has {len(x)} rows and B has {len(y)}. Row i of A must match row i of B."
        )
    formats = (
        [x_format.joined(y_format)] if x_format.shape == y_format.shape else [x_format, y_format]
    )
    own = _joined_by_repeats(factor or UNNAMED_PAIRS, x, y)
    return _of_rows([x, y], formats, own)


def _of_rows(arrays: list[NDArray[Any]], formats: list[InputFormat], pairs: Factor) -> Task:
    factors = {pairs.name: pairs}
    return Task(arrays, formats, factors, factors, pairs.name, pairs.name, same_row=True)


def _joined_by_repeats(name: str, *sides: NDArray[Any]) -> Factor:
    """Each row as its own subject, but for rows that repeat an image, which share one."""
    rows = np.arange(len(sides[0]))
    links = np.concatenate([np.column_stack([rows, _first_copy(side)]) for side in sides])
    factor = make_factors(
        {}, {name: np.column_stack([links, np.ones_like(links[:, 0])])}, len(rows)
    )
    if factor[name].n_values == 1:
        raise InputError("Every pair repeats an image of another, so no two are known to differ.")
    return factor[name]


def _first_copy(array: NDArray[Any]) -> Rows:
    rows = (row.tobytes() for block in blocks(array) for row in block)
    digests = np.fromiter((hashlib.blake2b(row).digest()[:16] for row in rows), "S16", len(array))
    _, firsts, kinds = np.unique(digests, return_index=True, return_inverse=True)
    return np.asarray(firsts[kinds])
