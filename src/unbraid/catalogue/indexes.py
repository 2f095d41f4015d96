"""The codes of a gallery's items, and the finding of each query's best ones, for each model.

An index never changes: adding or removing items gives a new one. So a failure loses nothing, and
a search in one thread is not disturbed by a change in another.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unbraid.catalogue.growing import Growing
from unbraid.catalogue.shortlist import N_ANCHORS, Shortlist, Sketcher, round_size
from unbraid.data import InputFormat, Inputs
from unbraid.estimators.scorer import Scorer
from unbraid.io.blocks import each_concatenated
from unbraid.machines.scores import Half, PairScore
from unbraid.training.inference import score_table

_QUERY_BLOCK = 256
_ITEM_BLOCK = 8192
_EXPECTED_SCORES = 1 << 22  # held at once by a shortlist
_MIN_SKETCHED = 2000  # Below this, a shortlist saves too little to repay its making.
_SKETCH_SAMPLE = 3000
_PAIR_BLOCK = 1024
_NEGLIGIBLE = 1e-4
_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Index(ABC):
    """Rows of ``codes`` are items. Queries are codes too, which `encode_queries` gives."""

    _codes: Growing
    model: Scorer[Any]
    factor: str
    min_searched: ClassVar[int]  # For fewer items, a whole `table` is no slower than a `search`.
    # Of the subjects whose estimates are best: how many more than are wanted get exact scores.
    spare_subjects: ClassVar[int] = 0
    max_pictures: ClassVar[int] = 8  # of one subject. Any that are further off would weigh little.
    max_probes: ClassVar[int] = 2000  # that stand in for strangers

    def __len__(self) -> int:
        return len(self._codes)

    @property
    def codes(self) -> Tensor:
        return self._codes.rows

    @property
    def item_format(self) -> InputFormat:
        return self.model.format_of(second=True)

    @property
    def is_symmetric(self) -> bool:
        """Whether items can be queries too."""
        return self.model.is_symmetric

    @property
    def coarse(self) -> "Index":
        """By whole pictures alone."""
        return self

    def from_bytes(self, runs: Iterable[list[bytes]]) -> Tensor:
        """Rows of ``codes``, as they are stored."""
        found, like = bytearray(), self.codes[:0].numpy()
        for run in runs:
            found += b"".join(run)
        return torch.from_numpy(np.frombuffer(found, like.dtype).reshape(-1, like.shape[1]))

    def encode(self, items: Inputs) -> Tensor:
        """The rows of ``codes`` that these items would have."""
        return torch.from_numpy(self.model.embed(items, self.factor, second=True))

    def encode_queries(self, Q: Inputs) -> Tensor:
        return torch.from_numpy(self.model.embed(Q, self.factor))

    @abstractmethod
    def table(self, queries: Tensor, rows: Tensor | slice = _ALL) -> Tensor:
        """Every query against these items."""

    def estimates(self, queries: Tensor) -> Tensor:
        """`table`, or a guess at it that is much quicker."""
        return self.table(queries)

    def exact(self, queries: Tensor, rows: Tensor, estimates: Tensor) -> Tensor:
        """The scores of each query's own rows, where their `estimates` are finite."""
        return estimates

    def scale(self, rows: Tensor, differ: Tensor) -> tuple[float, float]:
        """A standard deviation of scores between subjects, and an image's score against itself."""
        table = self.table(self.codes[rows], rows)
        return float(table[differ].std()), float(table.diagonal().median())

    @abstractmethod
    def spread(self, rows: Tensor, weights: Tensor) -> Tensor:
        """For each of (n, m) sets of items: the mean over its pairs, by weights that sum to one,
        of how far their score falls short of an item's against itself."""

    def changed(self, kept: Tensor | None, new: Tensor) -> Self:
        """The rows of the mask ``kept``, by default all, followed by the codes ``new``."""
        return replace(self, _codes=self._codes.changed(kept, new))

    @abstractmethod
    def _search_block(self, queries: Tensor, k: int, exhaustive: bool) -> tuple[Tensor, Tensor]:
        """As `search`, for at most `_QUERY_BLOCK` queries."""

    @torch.no_grad()
    def search(self, queries: Tensor, k: int, exhaustive: bool = False) -> tuple[Tensor, Tensor]:
        """Each query's best scores and their rows, both (queries, k), best first."""
        found = (self._search_block(part, k, exhaustive) for part in queries.split(_QUERY_BLOCK))
        scores, rows = joined(found, len(queries))
        return scores, rows

    def _scan(self, scores_of: Callable[[slice], Tensor], k: int) -> tuple[Tensor, Tensor]:
        """Score every item, a block at a time, and keep only the best so far."""
        scores, rows = self.codes.new_empty(0), torch.empty(0, dtype=torch.long)
        for start in range(0, len(self.codes), _ITEM_BLOCK):
            block = scores_of(slice(start, start + _ITEM_BLOCK))
            if scores.shape[-1] == k and block.is_cpu:
                found, places = _above(block, scores[:, -1:])
            else:
                found, places = block.topk(min(k, block.shape[1]), sorted=False)
            scores = torch.cat([scores, found.cpu()], 1)
            rows = torch.cat([rows, places.cpu() + start], 1)
            scores, places = scores.topk(min(k, scores.shape[1]))
            rows = rows.gather(1, places)
        return scores, rows


@dataclass(frozen=True, eq=False)
class CosineIndex(Index):
    """One factor's codes, at length one. Search is a matrix product, and always exhaustive."""

    min_searched = 2 * _ITEM_BLOCK

    def table(self, queries: Tensor, rows: Tensor | slice = _ALL) -> Tensor:
        return _products(
            self.codes[rows], queries
        ).T  # in the layout that grouping by subject wants

    def spread(self, rows: Tensor, weights: Tensor) -> Tensor:
        means = functional.embedding_bag(rows, self.codes, mode="sum", per_sample_weights=weights)
        return 1 - means.square().sum(1)

    def _search_block(self, queries: Tensor, k: int, exhaustive: bool) -> tuple[Tensor, Tensor]:
        codes = queries.to(self.model.compute_device)
        return self._scan(lambda rows: _products(codes, self.codes[rows].to(codes)), k)


class _Sketched(NamedTuple):
    shortlist: Shortlist
    probes: Half
    sketches: Growing
    newcomers: int = 0  # items that were added after the sketcher was fitted


@dataclass
class _Worked:
    """What searches work out when they first need it."""

    halves: list[Growing] = field(default_factory=list)  # of the items
    sketched: _Sketched | None = None
    n_asked: int = 0


@dataclass(frozen=True, eq=False)
class MatcherIndex(Index):
    """Visible units of the second side, with sketches for a shortlist once there are many."""

    _state: _Worked = field(default_factory=_Worked)
    min_searched = _MIN_SKETCHED

    @property
    def _score(self) -> PairScore:
        assert self.model.pair_score is not None
        return self.model.pair_score

    @torch.no_grad()
    def table(self, queries: Tensor, rows: Tensor | slice = _ALL) -> Tensor:
        score, device = self._score, self.model.compute_device
        items = self._items.rows(rows if isinstance(rows, slice) else rows.to(device))
        return score.table(score.first(queries.to(device)), items).cpu()

    @torch.no_grad()
    def spread(self, rows: Tensor, weights: Tensor) -> Tensor:
        first, second = torch.triu_indices(rows.shape[1], rows.shape[1], 1)
        shares = 2 * weights[:, first] * weights[:, second]
        sets, pairs = torch.where(shares > _NEGLIGIBLE)
        score, device, spread = (
            self._score,
            self.model.compute_device,
            torch.zeros(len(rows), dtype=torch.float32),
        )
        for at, pair in (
            zip(sets.split(_PAIR_BLOCK), pairs.split(_PAIR_BLOCK), strict=True) if len(sets) else ()
        ):
            a, b = (self._items.rows(rows[at, side[pair]].to(device)) for side in (first, second))
            spread.index_add_(0, at, -shares[at, pair] * score(_swapped(a), b).cpu())
        return spread

    @torch.no_grad()
    def changed(self, kept: Tensor | None, new: Tensor) -> Self:
        """What searches have worked out for the old items is handed on."""
        codes, (halves, sketched) = (
            self._codes.changed(kept, new),
            (self._state.halves, self._state.sketched),
        )
        state = _Worked(n_asked=self._state.n_asked)
        if halves:
            parts = self._half(new) if len(new) else self._items.rows(slice(0))
            state.halves = [a.changed(kept, b) for a, b in zip(halves, parts, strict=True)]
        # Once most items are newer than the sketcher, it may no longer describe them.
        if sketched and 2 * (newcomers := sketched.newcomers + len(new)) <= len(codes):
            sketches = sketched.sketches.changed(
                kept, self._sketch(sketched.shortlist.sketcher, new)
            )
            state.sketched = sketched._replace(sketches=sketches, newcomers=newcomers)
        return replace(self, _codes=codes, _state=state)

    def search(self, queries: Tensor, k: int, exhaustive: bool = False) -> tuple[Tensor, Tensor]:
        # Sketching costs as much as N_ANCHORS exhaustive queries, so it waits for that many.
        self._state.n_asked += 0 if exhaustive else len(queries)
        if (
            self._state.n_asked >= N_ANCHORS
            and len(self) >= _MIN_SKETCHED
            and not self._state.sketched
        ):
            with torch.no_grad():
                self._state.sketched = self._sketch_afresh()
        return super().search(queries, k, exhaustive)

    def _search_block(self, queries: Tensor, k: int, exhaustive: bool) -> tuple[Tensor, Tensor]:
        score, device = self._score, self.model.compute_device
        first = score.first(queries.to(device))
        # A search takes about four rounds, so a long one might as well score everything.
        is_long = exhaustive or 10 * round_size(k) > len(self.codes)
        if is_long or not (sketched := self._state.sketched):
            return self._scan(lambda rows: score.table(first, self._items.rows(rows)), k)
        probe_scores, found = score.table(first, sketched.probes).cpu(), []
        for block in torch.arange(len(queries)).split(1 + _EXPECTED_SCORES // len(self.codes)):

            def exact(rows: Tensor, items: Tensor, block: Tensor = block) -> Tensor:
                return score.chosen(
                    first.rows(block[rows].to(device)), self._items, items.to(device)
                ).cpu()

            found.append(
                sketched.shortlist.search(sketched.sketches.rows, probe_scores[block], exact, k)
            )
        scores, rows = zip(*found, strict=True)
        return torch.cat(scores), torch.cat(rows)

    @property
    def _items(self) -> Half:
        if not self._state.halves:
            self._state.halves = [*map(Growing, self._half(self.codes))]
        return Half(*(part.rows for part in self._state.halves))

    def _half(self, codes: Tensor) -> Half:
        return self._score.second(codes.to(self.model.compute_device))

    def _sketch_afresh(self) -> _Sketched:
        codes = self.codes
        order = torch.randperm(len(codes), generator=torch.Generator().manual_seed(0))
        sample, others = order.tensor_split([_SKETCH_SAMPLE])
        anchors = self._likely_queries(codes[order[-N_ANCHORS:]])
        scores = torch.from_numpy(score_table(self._score, anchors, codes[sample]))
        sketcher = Sketcher.fit(anchors, codes[sample], scores)
        sketches = codes.new_empty(len(codes), sketcher.basis.shape[1])
        sketches[sample] = sketcher.sketch(scores)
        parts = others.split(_ITEM_BLOCK)
        for rows in parts:
            sketches[rows] = self._sketch(sketcher, codes[rows])
        shortlist = Shortlist(sketcher, self._sketch(sketcher, sketcher.probes))
        return _Sketched(shortlist, self._half(sketcher.probes), Growing(sketches))

    def _sketch(self, sketcher: Sketcher, codes: Tensor) -> Tensor:
        tables = (score_table(self._score, sketcher.anchors, b) for b in codes.split(_ITEM_BLOCK))
        return torch.cat([sketcher.sketch(torch.from_numpy(table)) for table in tables])

    def _likely_queries(self, items: Tensor) -> Tensor:
        """The items themselves, or where queries are of another size, partners drawn for them."""
        if self.is_symmetric:
            return items
        machine, generator = (
            copy.deepcopy(self._score.machine).cpu(),
            torch.Generator().manual_seed(0),
        )
        x = items.new_zeros(len(items), len(machine.v))
        for _ in range(10):
            x = machine.x_mean(items, machine.hidden_mean(x, items))
            x = functional.normalize(
                x + torch.randn(x.shape, generator=generator, dtype=x.dtype) / 2
            )
            x *= x.shape[1] ** 0.5
        return x


def joined(blocks: Iterable[Iterable[Tensor]], n_rows: int) -> list[Tensor]:
    """Each block's results, in place. A list of them, between large tables, fragments the heap."""
    runs = (map(Tensor.numpy, block) for block in blocks)
    return [*map(torch.from_numpy, each_concatenated(runs, n_rows))]


def _products(a: Tensor, b: Tensor) -> Tensor:
    """Of each row with each. On AMD's processors NumPy takes two thirds of PyTorch's time."""
    return torch.from_numpy(a.numpy() @ b.numpy().T) if a.is_cpu else a @ b.T


def _above(scores: Tensor, bars: Tensor) -> tuple[Tensor, Tensor]:
    """Those that pass each row's bar, padded, and their columns. It is quicker than `topk`."""
    passing = np.flatnonzero(scores.numpy() > bars.numpy())
    rows, columns = map(torch.from_numpy, np.divmod(passing, scores.shape[1]))
    counts = rows.bincount(minlength=len(scores))
    is_filled = torch.arange(int(counts.max())) < counts[:, None]
    places = torch.zeros_like(is_filled, dtype=torch.long).masked_scatter_(is_filled, columns)
    return scores.gather(1, places).masked_fill_(~is_filled, -torch.inf), places


def _swapped(second: Half) -> Half:
    """The same images as the first of their pairs, for a Matcher of one size."""
    return Half(second.responses.roll(second.responses.shape[1] // 2, 1), second.cost)


def empty_index(model: Scorer[Any], factor: str) -> Index:
    kind = CosineIndex if model.pair_score is None else MatcherIndex
    index = kind(Growing(torch.empty(0, model.code_size(factor)).float()), model, factor)
    if keypoints := model.keypoints_of(factor):
        from unbraid.catalogue.keypoint_index import KeypointIndex  # FAISS is slow to load.

        return KeypointIndex.beside(index, keypoints)
    return index


def index_of(model: Scorer[Any], factor: str, X: Inputs) -> Index:
    index = empty_index(model, factor)
    return index.changed(None, index.encode(X))
