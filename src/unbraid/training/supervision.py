"""Decides which factors are learned, which groups hold them, and which is the subject."""

import difflib
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from unbraid.data import Dataset, Factor, Inputs, label_table, make_factors, pair_arrays
from unbraid.data.encounters import separate_encounters, with_encounters
from unbraid.data.factors import named_alike
from unbraid.data.photographs import Photographs
from unbraid.errors import InputError, InputWarning, argument, check_choice, check_count, listing
from unbraid.io.labels import check_placeholders
from unbraid.training.defaults import OTHER_UNITS, SUBJECT_UNITS

FREE_GROUP = "rest"
UNNAMED_FACTOR = "label"
SUBJECT_NAMES = ("identity", "id", "subject", "person")
# A factor has a fixed set of values if they are at most so many, with at least so many rows each.
# Beside a nuisance, it is more often a type than a subject; with a subject's name, less often.
_FIXED, _FIXED_BESIDE_NUISANCE, _FIXED_DESPITE_NAME = (20, 20), (100, 30), (20, 300)


class Supervision(NamedTuple):
    """The factors that have labels or pairs, and the size of every group."""

    factors: dict[str, Factor]
    sizes: dict[str, int]
    subject: str
    nuisances: tuple[str, ...] = ()
    is_fixed: bool = False  # whether the subject's values are the same in use as in training
    photographs: Photographs | None = None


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
    photographs: Photographs | None,
    groups: Mapping[str, int | None] | None,
    subject: str | None,
    encounter: str | None = None,
    continuous: str | Sequence[str] | None = None,
    nuisance: str | Sequence[str] | None = None,
) -> Supervision:
    """Check the labels and pairs against the ``groups`` and ``subject`` arguments."""
    named = isinstance(groups, Mapping) and groups and all(isinstance(g, str) for g in groups)
    if groups is not None and not named:
        raise InputError(
            f"{argument('groups')} must map names to sizes, like {{'pose': 30}}; got {groups!r}."
        )
    continuous, nuisances = _names("continuous", continuous), _names("nuisance", nuisance)
    default_name = next(iter(nuisances), subject or next(iter(groups or [UNNAMED_FACTOR])))
    columns, tables = known_about(X, y, pairs, n_rows, default_name)
    named_factors = [subject, *(groups or ()), *continuous, *nuisances, *tables]
    columns, when = separate_encounters(columns, encounter, named_factors)
    if nuisances and FREE_GROUP in {**columns, **tables}:
        raise InputError(f"{FREE_GROUP!r} names the code without the nuisance. Rename that factor.")
    if groups is not None:
        groups = {**groups, **{name: groups.get(name) for name in nuisances if name in columns}}
        _check_names([*{**columns, **tables}], groups)
        for name in tables:
            check_choice("factor in the pairs:", name, groups)
        columns = {name: column for name, column in columns.items() if name in groups}

    for role, names in (("continuous", continuous), ("nuisance", nuisances)):
        for name in names:
            check_choice(f"labelled factor in {argument(role)}:", name, columns)
    if subject in nuisances:
        raise InputError(f"{subject!r} cannot be both the subject and a nuisance.")
    factors = make_factors(columns, tables, n_rows, continuous)
    for factor in factors.values():
        factor.check_learnable()
    wanted: dict[str, int | None] = dict.fromkeys(factors) if groups is None else dict(groups)
    if nuisances:
        wanted.setdefault(FREE_GROUP)
    elif len(factors) < 2 and wanted.keys() == factors.keys():
        wanted[FREE_GROUP + "_" * (FREE_GROUP in wanted)] = None

    is_fixed, linked = False, [FREE_GROUP] if nuisances else []
    if subject is None and nuisances:
        candidates = {
            name: factor
            for name, factor in factors.items()
            if name not in nuisances
            and factor.numbers is None
            and not _is_fixed(factor, _FIXED_BESIDE_NUISANCE)
        }
        subject = default_subject(candidates) if candidates else FREE_GROUP
    elif subject is None:
        subject = default_subject(factors) if factors else next(iter(wanted))
        is_fixed = bool(factors) and _is_fixed(factors[subject], _FIXED)
    check_choice("subject", subject, [*(factors or wanted), *linked])
    sizes = {
        name: (SUBJECT_UNITS if name in (subject, *linked) else OTHER_UNITS)
        if size is None
        else check_count(f"The size of group {name!r}", size)
        for name, size in wanted.items()
    }
    factors = with_encounters(factors, subject, when, None if is_fixed else photographs)
    return Supervision(factors, sizes, subject, tuple(nuisances), is_fixed, photographs)


def default_subject(factors: Mapping[str, Factor]) -> str:
    """The factor that is named as one, or else the one with the most values that repeat.

    Counts alone mislead where a few subjects are seen in many conditions.
    """

    def rank(name: str) -> tuple[bool, bool, int]:
        repeated = int((factors[name].set_sizes > 1).sum())
        is_possible = repeated > 0 and factors[name].numbers is None
        return is_possible, name.casefold() in SUBJECT_NAMES, repeated

    return max(factors, key=rank)


def _is_fixed(factor: Factor, limits: tuple[int, int]) -> bool:
    """Whether it is like digits or cell types, of which use will bring no new ones."""
    most, least = _FIXED_DESPITE_NAME if factor.name.casefold() in SUBJECT_NAMES else limits
    return 0 < len(factor.classes) <= min(most, len(factor.sets) / least)


def _names(argument: str, value: str | Sequence[str] | None) -> list[str]:
    names = [value] if isinstance(value, str) else [] if value is None else value
    if not isinstance(names, Sequence):
        raise InputError(f"{argument} must name factors, like ['pan', 'tilt']; got {value!r}.")
    return [*names]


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
        message = (
            f"{argument('groups')} leaves out {listing(unused)}, so those labels are not used."
        )
        warnings.warn(message, InputWarning, stacklevel=4)
