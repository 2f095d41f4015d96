"""Which pictures of a subject were taken together, and so are nearly one picture."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray
from torch.nn import functional

from unbraid.data.factors import UNKNOWN, Factor, Rows
from unbraid.data.photographs import Photographs
from unbraid.errors import InputError, check_choice
from unbraid.io.blocks import spans
from unbraid.io.cells import heading_key
from unbraid.io.labels import plain

Columns = Mapping[str, NDArray[np.object_]]

_OCCASIONS = {"encounter", "visit", "sighting", "occurrence", "burst"}
_TIMES = {"date", "datetime", "timestamp", "capturedate", "datecaptured", "datetimeoriginal"}
# How a set's makers divided it says nothing of what a picture shows.
_BOOKKEEPING = {"split", "sourcesplit", "originalsplit"}
_PAUSE = 600  # seconds without a picture, after which an encounter has ended
_GRID, _NEAR_EQUAL = 24, 0.95  # Frames are near equal if such grids correlate so.
_MAX_COMPARED = 2000  # pictures of one subject


def separate_encounters(
    columns: Columns, encounter: str | None, factors: Iterable[str | None] = ()
) -> tuple[dict[str, NDArray[np.object_]], dict[str, NDArray[np.object_]]]:
    """The columns that are factors, and those that say when. ``factors`` stay so by any name."""
    wanted = {*factors}
    if encounter is not None:
        check_choice("column for encounter:", encounter, columns)
        if encounter in wanted:
            raise InputError(f"{encounter!r} cannot be both the encounter and a factor.")
    keys = {name: heading_key(name).removesuffix("id") for name in columns if name not in wanted}
    when = [name for name, key in keys.items() if key in _OCCASIONS | _TIMES]
    unused = {encounter, *when, *(name for name, key in keys.items() if key in _BOOKKEEPING)}
    if encounter is None and unused >= {*columns} and not wanted - {None}:
        return dict(columns), {}  # Labels that are all there is are meant to be learned.
    return (
        {name: column for name, column in columns.items() if name not in unused},
        {name: columns[name] for name in ([encounter] if encounter else when)},
    )


def with_encounters(
    factors: Mapping[str, Factor], subject: str, when: Columns, photographs: Photographs | None
) -> dict[str, Factor]:
    """The factors, whose subject knows its encounters from ``when``, or else from its pictures."""
    if subject not in factors:
        return dict(factors)
    own, others = factors[subject], [f for name, f in factors.items() if name != subject]
    links = [_same_occasion(own.sets, name, column) for name, column in when.items()]
    if photographs and not links:
        links = [_close_in_time(own.sets, photographs.times())]
        links = links if len(links[0]) else [_near_equal(own, others, photographs)]
    if not sum(map(len, links)):
        return dict(factors)
    # One day's pictures may still be of several visits.
    ways = [own.taken_in(_joined(len(own.sets), x)) for x in (links, *([each] for each in links))]
    return {**factors, subject: min(ways, key=lambda each: each.is_one_sitting)}


def encounter_keys(when: Columns, n_rows: int) -> list[str | None]:
    """One text for each row, from the column that has the fewest values. Times count by the day."""
    texts = [
        _days(column) if heading_key(name) in _TIMES else [*map(_text, column)]
        for name, column in when.items()
    ]
    known = [each for each in texts if any(each)]
    return min(known, key=lambda each: len({*each}), default=[None] * n_rows)


def _same_occasion(sets: Rows, name: str, column: NDArray[np.object_]) -> Rows:
    """(n, 2) links between rows of one subject that have one value in the column."""
    values = pd.factorize(np.array(encounter_keys({name: column}, len(sets)), dtype=object))[0]
    return _chained(sets, values, np.where(values == UNKNOWN, np.nan, values), 0)


def _joined(n_rows: int, links: Sequence[Rows]) -> Rows:
    """Each row's connected component."""
    first, second = np.vstack(links).T
    graph = scipy.sparse.coo_array((np.ones(len(first)), (first, second)), shape=(n_rows,) * 2)
    return np.asarray(scipy.sparse.csgraph.connected_components(graph, False)[1], np.int64)


def _text(value: object) -> str | None:
    return None if (label := plain(value)) is None else str(label)


def _days(column: NDArray[np.object_]) -> list[str | None]:
    """The date that starts each cell, however it is written, without a clock time after it."""
    texts = pd.Series([*map(_text, column)], dtype="string")
    days = texts.str.replace(r"[ T]\d{1,2}:\d{2}.*", "", regex=True)
    return [None if pd.isna(each) else each for each in days]


def _close_in_time(sets: Rows, times: NDArray[np.float64]) -> Rows:
    return _chained(sets, times, times, _PAUSE)


def _chained(sets: Rows, keys: NDArray[Any], values: NDArray[np.float64], gap: float) -> Rows:
    order = np.lexsort([keys, sets])
    pairs = np.column_stack([order[:-1], order[1:]])
    is_own = (np.diff(sets[order]) == 0) & (sets[order[1:]] != UNKNOWN)
    return np.asarray(pairs[is_own & (np.diff(values[order]) <= gap)])


def _near_equal(subject: Factor, others: Sequence[Factor], photographs: Photographs) -> Rows:
    """Frames that differ in a labelled factor are no repeats, however alike they look."""
    links = [np.empty((0, 2), np.int64)]
    cells = pd.DataFrame({at: each.sets for at, each in enumerate([subject, *others])})
    for rows in cells[subject.sets != UNKNOWN].groupby([*cells]).groups.values():
        for span in spans(len(rows), _MAX_COMPARED) if len(rows) > 1 else ():
            members = np.asarray(rows[span])
            grids = np.vstack([_grids(photographs, members[at]) for at in spans(len(members), 64)])
            links.append(members[np.argwhere(np.triu(grids @ grids.T > _NEAR_EQUAL, 1))])
    return np.vstack(links)


def _grids(photographs: Photographs, rows: Rows) -> NDArray[Any]:
    grey = photographs.format.tensor(photographs.array, rows).mean(1, keepdim=True)
    grids = functional.adaptive_avg_pool2d(grey, _GRID).flatten(1)
    return functional.normalize(grids - grids.mean(1, keepdim=True)).numpy()
