"""What was understood of a data set, before any training."""

import html
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from unbraid.catalogue.duplicates import first_copies
from unbraid.data import Dataset, Factor, label_table, make_factors, pair_arrays
from unbraid.data.encounters import separate_encounters
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.errors import InputError, counted
from unbraid.io.labels import Label

_CONFOUNDED = 0.5
_MIN_SHARED_ROWS = 10


@dataclass(frozen=True)
class FactorSummary:
    """One factor's labels and pairs."""

    counts: list[tuple[Label, int]]  # the images of each value
    unlabelled: int
    alone: int  # values that have one image, and so no match
    matches: int  # listed pairs
    non_matches: int
    problem: str | None  # why `fit` would refuse it


@dataclass(frozen=True)
class Confound:
    """Two factors that a model cannot be expected to tell apart."""

    factors: tuple[str, str]
    share: float  # of the information in the simpler one that the other gives, beyond chance


@dataclass(frozen=True)
class Summary:
    """What `inspect` returns."""

    n_images: int
    shape: tuple[int, ...]
    dtype: str
    factors: dict[str, FactorSummary]
    confounds: list[Confound]
    skipped: dict[str, str]
    duplicates: list[list[str]] = field(default_factory=list)  # names of images that are equal
    encounters: list[str] = field(default_factory=list)  # the columns that say when

    def to_dict(self) -> dict[str, Any]:
        """The same in JSON's types."""
        return asdict(self)

    def _repr_html_(self) -> str:
        rows = {name: vars(f) | {"counts": len(f.counts)} for name, f in self.factors.items()}
        table = pd.DataFrame(rows).T.rename(columns={"counts": "values"}).to_html()
        inputs = counted(self.n_images, "inputs")
        lines = [f"{inputs} of shape {self.shape}; {len(self.skipped)} skipped."]
        lines += [f"{' and '.join(each.factors)} are confounded." for each in self.confounds]
        lines += [f"{len(self.duplicates)} sets of exact duplicates."] * bool(self.duplicates)
        return f"<p>{html.escape(' '.join(lines))}</p>{table}"


def inspect(data: Dataset, encounter: str | None = None) -> Summary:
    """Counts, gaps, exact duplicates and confounded factors in what `unbraid.read` returned."""
    if not isinstance(data, Dataset):
        raise InputError(f"inspect takes what unbraid.read returns; got a {type(data).__name__}.")
    pairs = pair_arrays(data.pairs, len(data), "")
    columns, when = separate_encounters(label_table(data.labels, len(data), ""), encounter, pairs)
    factors = make_factors(columns, pairs, len(data))
    summaries = {name: _summarise(factor, pairs.get(name)) for name, factor in factors.items()}
    shape, dtype = data.images.shape[1:], str(data.images.dtype)
    found = summaries, confounds(factors), data.skipped, _duplicates(data), [*when]
    return Summary(len(data), shape, dtype, *found)


def confounds(factors: Mapping[str, Factor]) -> list[Confound]:
    return [
        Confound((a, b), share)
        for a, b in combinations(factors, 2)
        if (share := _shared(factors[a].sets, factors[b].sets)) >= _CONFOUNDED
    ]


def _duplicates(data: Dataset) -> list[list[str]]:
    first, sets = first_copies(data.images), dict[int, list[str]]()
    for row in np.flatnonzero(first != np.arange(len(first))):
        sets.setdefault(first[row], [data.names[first[row]]]).append(data.names[row])
    return [*sets.values()]


def _summarise(factor: Factor, pairs: Rows | None) -> FactorSummary:
    counts = factor.set_sizes[: len(factor.classes)]
    flags = np.empty(0) if pairs is None else pairs[:, 2]
    return FactorSummary(
        list(zip(factor.classes, counts.tolist(), strict=True)),
        int((factor.sets == UNKNOWN).sum()),
        int((counts == 1).sum()),
        int((flags == 1).sum()),
        int((flags == 0).sum()),
        factor.problem,
    )


def _shared(a: Rows, b: Rows) -> float:
    """Mutual information over the smaller entropy, each less what shuffled labels would share."""
    known = (a != UNKNOWN) & (b != UNKNOWN)
    a, b = a[known], b[known]
    if len(a) < _MIN_SHARED_ROWS:
        return 0.0
    shuffled, own = np.random.default_rng(0).permutation(b), [_entropy(a), _entropy(b)]
    found, chance = (sum(own) - _entropy(a * (b.max() + 1) + each) for each in (b, shuffled))
    room = min(own) - chance
    return (found - chance) / room if room > 0.05 else 0.0


def _entropy(values: Rows) -> float:
    shares = np.unique(values, return_counts=True)[1] / len(values)
    return float(-shares @ np.log(shares))
