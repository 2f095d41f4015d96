"""The index of a model with keypoints: votes choose a shortlist, and warps score it."""

import threading
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from unbraid.catalogue.growing import Growing
from unbraid.catalogue.indexes import Index
from unbraid.models.keypoints import Keypoints, Points
from unbraid.models.voting import PointSearch

_SHORTLIST = 32
_ALL = slice(None)
_SOFTER = 4  # Two pictures seldom share the same points, so more than the best one should count.


@dataclass
class _Search:
    """Built when first needed. Indexes that differ only by later items share it."""

    points: PointSearch | None = None
    n_claimed: int = 0  # the most items that any of those has
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True, eq=False)
class KeypointIndex(Index):
    """Its ``codes`` are records of a code and points. ``inner`` has the codes alone."""

    inner: Index
    keypoints: Keypoints
    _search: _Search = field(default_factory=_Search)
    min_searched, spare_subjects, max_pictures, max_probes = 2**62, 3, 4, 300

    @classmethod
    def beside(cls, inner: Index, keypoints: Keypoints) -> Self:
        records = keypoints.pack(inner.codes.numpy(), np.empty((0, *keypoints.shape), np.int8))
        return cls(Growing(torch.from_numpy(records)), inner.model, inner.factor, inner, keypoints)

    @property
    def coarse(self) -> Index:
        return self.inner

    def changed(self, kept: Tensor | None, new: Tensor) -> Self:
        codes, search = self._codes.changed(kept, new), self._search
        with search.lock:
            if kept is not None or search.n_claimed != len(self):
                search = _Search()
            search.n_claimed = len(codes)
        inner = self.inner.changed(kept, self._unpacked(new)[0])
        return replace(self, _codes=codes, inner=inner, _search=search)

    def estimates(self, queries: Tensor) -> Tensor:
        (codes, points), search = self._unpacked(queries), self._search
        with search.lock:
            if search.points is None:
                search.points = PointSearch(self.keypoints)
            search.points.add(self._points(slice(len(search.points), None)))
            votes = search.points.votes(points, len(self))
        return torch.from_numpy(self.keypoints.score(self.inner.table(codes).numpy(), votes))

    def exact(self, queries: Tensor, rows: Tensor, estimates: Tensor) -> Tensor:
        scores = torch.full_like(estimates, -torch.inf)
        for at, (code, points) in enumerate(zip(*self._unpacked(queries), strict=True)):
            own = rows[at][wanted := estimates[at].isfinite()]
            evidence = self.keypoints.evidence(points, self._points(own))
            found = self.keypoints.score(self.inner.table(code[None], own)[0].numpy(), evidence)
            scores[at][wanted] = torch.from_numpy(found)
        return scores

    def table(self, queries: Tensor, rows: Tensor | slice = _ALL) -> Tensor:
        """Past a query's shortlist, its points count as they do between unrelated pictures."""
        items = torch.arange(len(self))[rows]
        if len(items) <= _SHORTLIST:
            return self.exact(
                queries, *torch.broadcast_tensors(items, torch.zeros(len(queries), 1))
            )
        codes = self.inner.table(self._unpacked(queries)[0], rows).numpy()
        usual = np.full_like(codes, self.keypoints.settings.usual)
        best, places = self.estimates(queries)[:, rows].topk(_SHORTLIST)
        table = torch.from_numpy(self.keypoints.score(codes, usual))
        return table.scatter_(1, places, self.exact(queries, items[places], best))

    def scale(self, rows: Tensor, differ: Tensor) -> tuple[float, float]:
        settings, (spread, perfect) = self.keypoints.settings, self.inner.scale(rows, differ)
        weight = settings.code_weight
        spread = float(np.hypot(weight * spread, settings.spread))
        return _SOFTER * spread / (1 + weight), (weight * perfect + 1) / (1 + weight)

    def spread(self, rows: Tensor, weights: Tensor) -> Tensor:
        return torch.zeros(len(rows))

    def _search_block(self, queries: Tensor, k: int, exhaustive: bool) -> tuple[Tensor, Tensor]:
        count = len(self) if exhaustive else min(max(_SHORTLIST, 2 * k), len(self))
        best, rows = self.estimates(queries).topk(count)
        scores, places = self.exact(queries, rows, best).topk(k)
        return scores, rows.gather(1, places)

    def _points(self, rows: Tensor | slice) -> Points:
        return self.keypoints.unpack(self.codes[rows].numpy())[1]

    def _unpacked(self, records: Tensor) -> tuple[Tensor, Points]:
        codes, points = self.keypoints.unpack(records.numpy())
        return torch.tensor(codes), points
