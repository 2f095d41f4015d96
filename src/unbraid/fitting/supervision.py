"""Decides which factors are learned, which groups hold them, and which is the subject."""

import difflib
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from unbraid.data import Dataset, Factor, Inputs, label_table, make_factors, pair_arrays
from unbraid.data.factors import check_placeholders, named_alike
from unbraid.errors import InputError, InputWarning, check_choice, check_count, listing
from unbraid.fitting.defaults import OTHER_UNITS, SUBJECT_UNITS

FREE_GROUP = "rest"
UNNAMED_FACTOR = "label"
SUBJECT_NAMES = ("identity", "id", "subject", "person")


class Supervision(NamedTuple):
    """The factors that have labels or pairs, and the size of every group."""

    factors: dict[str, Factor]
    sizes: dict[str, int]
    subject: str


def known_about(
    X: Inputs, y: Any, pairs: Any, n_rows: int, default_name: str, known: Collection[str] = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Label columns and pair arrays by factor: those given, or else those that ``X`` carries."""
    columns = label_table(y, n_rows, default_name)
    for name, column in columns.items():  # `read` has checked a Dataset's own.
        check_placeholders(name, column)
    if isinstance(X, Dataset) and y is None and pairs is None:
        columns, pairs = label_table(X.labels, n_rows, default_name), X.pairs
    return named_alike(columns, pair_arrays(pairs, n_rows, default_name), known)


def supervise(
    X: Inputs,
    y: Any,
    pairs: Any,
    n_rows: int,
    groups: Mapping[str, int | None] | None,
    subject: str | None,
    continuous: str | Sequence[str] | None = None,
) -> Supervision:
    """Check the labels and pairs against the ``groups`` and ``subject`` arguments."""
    named = isinstance(groups, Mapping) and groups and all(isinstance(g, str) for g in groups)
    if groups is not None and not named:
        raise InputError(f"groups must map names to sizes, like {{'pose': 30}}; got {groups!r}.")
    default_name = subject or next(iter(groups or [UNNAMED_FACTOR]))
    columns, tables = known_about(X, y, pairs, n_rows, default_name)
    if groups is not None:
        _check_names([*{**columns, **tables}], groups)
        for name in tables:
            check_choice("factor in the pairs:", name, groups)
        columns = {name: column for name, column in columns.items() if name in groups}

    continuous = [continuous] if isinstance(continuous, str) else continuous or []
    if not isinstance(continuous, Sequence):
        raise InputError(f"continuous must name factors, like ['pan', 'tilt']; got {continuous!r}.")
    for name in continuous:
        check_choice("labelled factor in continuous:", name, columns)
    factors = make_factors(columns, tables, n_rows, continuous)
    for factor in factors.values():
        factor.check_learnable()
    wanted: dict[str, int | None] = dict.fromkeys(factors) if groups is None else dict(groups)
    if len(factors) < 2 and wanted.keys() == factors.keys():
        wanted[FREE_GROUP + "_" * (FREE_GROUP in wanted)] = None

    if subject is None:
        subject = usual_subject(factors) if factors else next(iter(wanted))
    check_choice("subject", subject, factors or wanted)
    sizes = {
        name: (SUBJECT_UNITS if name == subject else OTHER_UNITS)
        if size is None
        else check_count(f"The size of group {name!r}", size)
        for name, size in wanted.items()
    }
    return Supervision(factors, sizes, subject)


def usual_subject(factors: Mapping[str, Factor]) -> str:
    """The factor that is named as one, or else the one with the most values that repeat.

    Counts alone mislead where a few subjects are seen in many conditions.
    """

    def rank(name: str) -> tuple[bool, bool, int]:
        repeated = int((factors[name].set_sizes > 1).sum())
        is_possible = repeated > 0 and factors[name].numbers is None
        return is_possible, name.casefold() in SUBJECT_NAMES, repeated

    return max(factors, key=rank)


def _check_names(factors: list[str], groups: Mapping[str, object]) -> None:
    """A misspelt group would silently become a free one, with its labels unused."""
    unused = [name for name in factors if name not in groups]
    for group in (name for name in groups if name not in factors):
        spellings = [name.casefold() for name in unused]
        is_typo = difflib.get_close_matches(group.casefold(), spellings, cutoff=0.7)
        if unused and (is_typo or unused == factors):
            raise InputError(
                f"Unknown factor {group!r} in groups. The data has {listing(factors)}."
            )
    if unused:
        message = f"groups leaves out {listing(unused)}, so those labels are not used."
        warnings.warn(message, InputWarning, stacklevel=4)
