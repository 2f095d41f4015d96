"""What is known about each factor, from labels and pairs alike."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike, NDArray

from unbraid.errors import InputError, InputWarning, listing
from unbraid.io.labels import Label, as_numbers, plain
from unbraid.io.spelling import one_spelling, warn_of_alike

Rows: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

UNKNOWN = -1
_MIN_MET_TWICE = 6  # sets: enough to hold some out
_MAX_STEPS = 32  # along a factor that is a number


@dataclass(frozen=True, eq=False)
class Factor:
    """One thing that varies, as a partition of the rows into sets that match.

    Sets ``0 .. len(classes) − 1`` are the labelled ones. Later sets are rows that only pairs
    join, since matching is transitive. `UNKNOWN` marks a row about which nothing is known.

    A factor that is a number has ``numbers``. Its sets are then steps along the scale, and its
    classes their median values, in order.
    """

    name: str
    classes: list[Label]
    sets: Rows  # (N,)
    non_matches: Rows  # (n, 2): pairs that were stated to differ
    numbers: NDArray[np.float64] | None = None  # (N,), NaN where unknown
    encounters: Rows | None = None  # (N,): rows of one set that share a number were taken together
    is_one_sitting: bool = False  # whether it is known that hardly any set was met twice

    @cached_property
    def labels(self) -> Rows:
        """Each row's position in ``classes``, or `UNKNOWN`."""
        return np.where(self.sets < len(self.classes), self.sets, UNKNOWN)

    @property
    def set_sizes(self) -> Rows:
        return np.bincount(self.sets[self.sets != UNKNOWN])

    @property
    def n_encounters(self) -> Rows:
        """Of each set. Where encounters are not known, each row is one."""
        if self.encounters is None:
            return self.set_sizes
        known = np.flatnonzero(self.sets != UNKNOWN)
        firsts = known[np.unique(self.encounters[known], return_index=True)[1]]
        return np.bincount(self.sets[firsts])

    @property
    def n_values(self) -> int:
        return int(np.count_nonzero(self.set_sizes))

    @property
    def n_matched(self) -> int:
        """The number of rows that match another."""
        sizes = self.set_sizes
        return int(sizes[sizes > 1].sum())

    def gaps(self, rows: Rows) -> NDArray[np.float32]:
        """How far apart each two of these rows are, in standard deviations; 0 where unknown."""
        assert self.numbers is not None
        values = self.numbers[rows] / self._spread
        return np.asarray(np.nan_to_num(np.abs(values[:, None] - values)), dtype=np.float32)

    def relate(self, first: Rows, second: Rows) -> tuple[Mask, Mask]:
        """Whether rows match, and whether they differ. The arguments broadcast.

        Two labelled sets differ, and two sets made of pairs are presumed to. One of each kind
        may well be the same thing, so such rows neither match nor differ. Nor do rows of one
        encounter, which match too easily to teach or to test anything.
        """
        a, b = self.sets[first], self.sets[second]
        known = (a != UNKNOWN) & (b != UNKNOWN) & (first != second)
        comparable = (a < len(self.classes)) == (b < len(self.classes))
        match, differ = known & (a == b), known & (a != b) & comparable
        if self.encounters is not None:
            match &= self.encounters[first] != self.encounters[second]
        if len(self.non_matches):
            stated = np.isin(self._key(first, second), self._key(*self.non_matches.T))
            match, differ = match & ~stated, differ | (stated & known)
        return match, differ

    def restricted_to(self, rows: Rows) -> Self:
        """The same factor with every other row unknown."""
        sets = np.full_like(self.sets, UNKNOWN)
        sets[rows] = self.sets[rows]
        inside = (sets[self.non_matches] != UNKNOWN).all(1)
        return replace(self, sets=sets, non_matches=self.non_matches[inside])

    def take(self, rows: Rows) -> Self:
        """The factor of these rows alone, in this order. They may repeat."""
        places = np.full(len(self.sets), UNKNOWN)
        places[rows[::-1]] = np.arange(len(rows))[::-1]
        pairs, numbers = places[self.non_matches], self.numbers
        return replace(
            self,
            sets=self.sets[rows],
            non_matches=pairs[(pairs != UNKNOWN).all(1)],
            numbers=None if numbers is None else numbers[rows],
            encounters=None if self.encounters is None else self.encounters[rows],
        )

    def taken_in(self, encounters: Rows) -> Self:
        """With these encounters, unless too few sets have two. Then one must do for a match."""
        known = replace(self, encounters=encounters)
        if (known.n_encounters > 1).sum() < min(_MIN_MET_TWICE, max(2, self.n_values / 2)):
            return replace(self, is_one_sitting=True)
        return known

    @property
    def problem(self) -> str | None:
        """Why it cannot be learned: no two rows match, or none differ."""
        if self.n_values == 0:
            return "has no labels"
        if self.n_values == 1:
            return "is the same in every row" if self.classes else "has pairs that join all rows"
        return None if self.n_matched else "is different in every row, so no two rows match"

    def check_learnable(self) -> None:
        if self.problem:
            raise InputError(
                f"Nothing can be learned about {self.name!r}: it {self.problem}. "
                "Leave this factor out."
            )

    @cached_property
    def _spread(self) -> float:
        assert self.numbers is not None
        return float(self.numbers[self.sets != UNKNOWN].std())

    def _key(self, first: Rows, second: Rows) -> Rows:
        return np.asarray(np.minimum(first, second) * len(self.sets) + np.maximum(first, second))


def label_table(y: Any, n_rows: int, default_name: str) -> dict[str, NDArray[np.object_]]:
    """``y`` as named columns of the right length. One bare column gets ``default_name``."""
    if y is None:
        return {}
    if isinstance(y, pd.Series) and isinstance(y.name, str):
        y = y.to_frame()
    if isinstance(y, pd.DataFrame) and not y.columns.is_unique:
        raise InputError(f"y has two columns with one name: {listing(y.columns)}.")
    named = y.items() if isinstance(y, pd.DataFrame | Mapping) else [(default_name, y)]
    columns = {str(name): np.asarray(column, dtype=object) for name, column in named}
    for name, column in columns.items():
        if column.ndim != 1:
            raise InputError(
                f"The labels for {name!r} have shape {column.shape}. Give one label for each "
                "row, or a DataFrame or dict with such a column for each factor."
            )
        if len(column) != n_rows:
            raise InputError(f"There are {n_rows} rows, but {len(column)} labels for {name!r}.")
    return columns


def pair_arrays(pairs: Any, n_rows: int, default_name: str) -> dict[str, Rows]:
    """``pairs`` as checked (n, 3) arrays by factor. One bare array gets ``default_name``."""
    if pairs is None:
        return {}
    named = pairs.items() if isinstance(pairs, Mapping) else [(default_name, pairs)]
    return {str(name): _checked_pairs(str(name), table, n_rows) for name, table in named}


def named_alike(
    columns: Mapping[str, NDArray[np.object_]], pairs: Mapping[str, Rows], known: Collection[str]
) -> tuple[dict[str, NDArray[np.object_]], dict[str, Rows]]:
    """Columns under the ``known`` spelling of their names, and pairs under that of either."""
    spelling = one_spelling(columns, known)
    shared = Counter(spelling.values())  # Two columns stay two, with a warning.
    columns = {n if shared[spelling[n]] > 1 else spelling[n]: each for n, each in columns.items()}
    joined: dict[str, Rows] = {}
    for name, usual in one_spelling(pairs, [*known, *columns]).items():
        joined[usual] = np.vstack([joined[usual], pairs[name]]) if usual in joined else pairs[name]
    return columns, joined


def make_factors(
    columns: Mapping[str, NDArray[np.object_]],
    pairs: Mapping[str, Rows],
    n_rows: int,
    continuous: Collection[str] = (),
) -> dict[str, Factor]:
    """A factor for each name that has labels, pairs or both. ``continuous`` ones are numbers."""
    factors = {}
    warn_of_alike("There are factors", {**columns, **pairs})
    for name in {**columns, **pairs}:
        column = columns.get(name, np.full(n_rows, None))
        table = pairs.get(name, np.empty((0, 3), dtype=np.int64))
        numbers = None
        if name in continuous:
            if len(table):
                raise InputError(f"{name!r} is continuous, so it takes numbers and not pairs.")
            numbers = as_numbers(name, column)
        classes, labels = _encode(name, column) if numbers is None else _steps(numbers)
        sets = _join(name, classes, labels, table) if len(table) else labels
        factors[name] = Factor(name, classes, sets, table[table[:, 2] == 0, :2], numbers)
    return factors


def _steps(numbers: NDArray[np.float64]) -> tuple[list[Label], Rows]:
    """Each distinct number as a step, or if they are many, steps with equal shares of the rows."""
    known = ~np.isnan(numbers)
    values = numbers[known]
    keys: NDArray[Any] = values
    count = min(_MAX_STEPS, max(2, len(values) // 4))
    if len(np.unique(values)) > count:
        keys = np.digitize(values, np.quantile(values, np.arange(1, count) / count), right=True)
    labels = np.full(len(numbers), UNKNOWN)
    labels[known] = np.unique(keys, return_inverse=True)[1]
    return [*pd.Series(values).groupby(labels[known]).median().tolist()], labels


def _encode(name: str, column: NDArray[np.object_]) -> tuple[list[Label], Rows]:
    values = [plain(value) for value in column]
    classes = sorted({value for value in values if value is not None}, key=natural_order)
    warn_of_alike(f"{name!r} has labels", classes)
    position: dict[Label | None, int] = {label: i for i, label in enumerate(classes)}
    return classes, np.array([position.get(value, UNKNOWN) for value in values], dtype=np.int64)


def natural_order(label: Label) -> tuple[float, list[str], str]:
    """Numbers by value, then text with its digits by value: -30, 5, 10, s2, s10."""
    text = str(label)
    if not isinstance(label, str) or re.fullmatch(r"[+-]?\d+(\.\d+)?", text):
        return float(label), [], repr(label)
    parts = [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]
    return np.inf, parts, text


def _checked_pairs(name: str, pairs: ArrayLike, n_rows: int) -> Rows:
    try:
        table = np.asarray(pairs, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The pairs for {name!r} must be rows of numbers: {error}") from error
    if table.ndim != 2 or table.shape[1] not in (2, 3):
        raise InputError(
            f"The pairs for {name!r} have shape {table.shape}. Give (n, 2) row numbers that "
            "match, or (n, 3) with a match flag."
        )
    rows, flags = table[:, :2], table[:, 2] if table.shape[1] == 3 else np.ones(len(table))
    if (wrong := ~np.isin(rows, np.arange(n_rows)).all(1)).any():
        raise InputError(
            f"Pair {wrong.argmax()} for {name!r} is {rows[wrong.argmax()].tolist()}, but row "
            f"numbers are whole numbers from 0 to {n_rows - 1}."
        )
    if not np.isin(flags, (-1, 0, 1)).all():
        raise InputError(
            f"The match flags for {name!r} are {listing(np.unique(flags).tolist())}. "
            "Use 1 or True for a match, and 0, -1 or False for none."
        )
    return np.column_stack([rows, flags == 1]).astype(np.int64)


def _join(name: str, classes: list[Label], labels: Rows, pairs: Rows) -> Rows:
    """Spread labels along matching pairs, and number the sets that reach no label."""
    first, second = pairs[pairs[:, 2] == 1, :2].T
    graph = scipy.sparse.coo_array((np.ones(len(first)), (first, second)), shape=(len(labels),) * 2)
    n_components, component = scipy.sparse.csgraph.connected_components(graph, directed=False)

    labelled = np.flatnonzero(labels != UNKNOWN)
    witness = np.full(n_components, UNKNOWN)
    witness[component[labelled]] = labelled
    if len(clashes := labelled[labels[labelled] != labels[witness[component[labelled]]]]):
        a, b = clashes[0], witness[component[clashes[0]]]
        raise InputError(
            f"The pairs for {name!r} join row {a} to row {b}, but these are labelled "
            f"{classes[labels[a]]!r} and {classes[labels[b]]!r}."
        )
    set_of = np.where(witness == UNKNOWN, UNKNOWN, labels[witness])
    mentioned = np.unique(component[pairs[:, :2]])
    unlabelled = mentioned[set_of[mentioned] == UNKNOWN]
    set_of[unlabelled] = len(classes) + np.arange(len(unlabelled))
    sets: Rows = set_of[component]

    contradicted = np.flatnonzero((pairs[:, 2] == 0) & (sets[pairs[:, 0]] == sets[pairs[:, 1]]))
    if len(contradicted):
        warnings.warn(
            f"Pair {listing(contradicted.tolist())} for {name!r} is flagged as different, but "
            "labels or other pairs join its rows. Some flag or label is wrong.",
            InputWarning,
            stacklevel=2,
        )
    return sets
