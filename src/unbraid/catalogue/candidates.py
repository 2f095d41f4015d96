"""Each query's likeliest subjects, scored by all of their pictures that are near it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from unbraid.catalogue.indexes import Index
from unbraid.catalogue.ranking import top_columns
from unbraid.data.factors import UNKNOWN

_MAX_HITS = 128
_MAX_PICTURES = 8  # of one subject. Any that are further from the query would weigh little.
_MAX_SCORES = 1 << 22  # held at once
_QUERY_BLOCK = 256
_SAMPLE = 256
_TEMPERATURE = 0.25  # in standard deviations of the scores between subjects
# With 0.5, a cosine would give the distance to the pictures' weighted mean. That favours subjects
# with many pictures too much.
_SPREAD_WEIGHT = 0.2


class Candidates(NamedTuple):
    """All are (queries, count), best first. Places that no subject fills score minus infinity."""

    subjects: Tensor
    scores: Tensor
    rows: Tensor  # of each one's nearest picture


@dataclass(frozen=True)
class SubjectScorer:
    """A subject's score is a softmax-weighted mean of the query's scores against its pictures.

    To that is added a share of the distance among those pictures, by the same weights: a query
    that is near two unlike pictures lies between them, which is better evidence than either.
    """

    temperature: float
    perfect: float  # the score of an image against itself
    most_pictures: int
    n_subjects: int

    @classmethod
    def fit(cls, index: Index, subjects: Tensor) -> Self:
        rows = sample(torch.where(subjects != UNKNOWN)[0], _SAMPLE)
        sizes, spread, perfect = subjects[subjects != UNKNOWN].bincount(), 0.0, torch.inf
        if index.is_symmetric and (differ := subjects[rows, None] != subjects[rows]).any():
            table = index.table(index.codes[rows], rows)
            spread, perfect = float(table[differ].std()), float(table.diagonal().median())
        temperature = max(_TEMPERATURE * spread, 1e-6)
        return cls(temperature, perfect, int(sizes.max()), int((sizes > 0).sum()))

    def candidates(
        self, index: Index, subjects: Tensor, queries: Tensor, count: int, own: Tensor | None = None
    ) -> Candidates:
        """Queries that are items themselves have their ``own`` rows, which are then left out."""
        own = torch.full((len(queries),), -1) if own is None else own
        blocks = zip(queries.split(_QUERY_BLOCK), own.split(_QUERY_BLOCK), strict=True)
        count = min(count, self.n_subjects)
        found = [self._block(index, subjects, block, count, rows) for block, rows in blocks]
        return Candidates(*map(torch.cat, zip(*found, strict=True)))

    def own_scores(self, index: Index, subjects: Tensor, rows: Tensor) -> Tensor:
        """Of these items, each against the rest of its subject, however far off that is."""
        scores = torch.empty(len(rows))
        for subject in subjects[rows].unique():
            members, places = (
                torch.where(each == subject)[0] for each in (subjects, subjects[rows])
            )
            for part in places.split(1 + _MAX_SCORES // len(members)):
                table = index.table(index.codes[rows[part]], members)
                found = self._by_subject(table, members.expand_as(table), subjects, 1, rows[part])
                scores[part] = self._pooled(index, *found)[:, 0]
        return scores

    def _block(
        self, index: Index, subjects: Tensor, queries: Tensor, count: int, own: Tensor
    ) -> Candidates:
        k = min((count + 1) * self.most_pictures, max(_MAX_HITS, 2 * count), len(index))
        scores, rows = self._by_subject(*index.search(queries, k), subjects, count, own)
        # Where a few subjects fill all the hits, the others are sought in the whole gallery.
        short = torch.where(scores[:, -1, 0].isinf() & (k < len(index)))[0]
        for part in short.split(1 + _MAX_SCORES // len(index)) if len(short) else ():
            table = index.table(queries[part])
            every = torch.arange(len(index)).expand_as(table)
            scores[part], rows[part] = self._by_subject(table, every, subjects, count, own[part])
        pooled, order = self._pooled(index, scores, rows).sort(descending=True, stable=True)
        nearest = rows[..., 0].gather(1, order)
        return Candidates(subjects[nearest].masked_fill(pooled.isinf(), UNKNOWN), pooled, nearest)

    def _by_subject(
        self, scores: Tensor, rows: Tensor, subjects: Tensor, count: int, own: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The nearest pictures of the nearest subjects: (queries, count, pictures), best first."""
        whose, found = subjects[rows], []
        left = scores.masked_fill((whose == UNKNOWN) | (rows == own[:, None]), -torch.inf)
        for _ in range(count):
            is_theirs = whose == whose.gather(1, left.argmax(1, keepdim=True))
            theirs = left.where(is_theirs, -torch.inf)
            places = top_columns(theirs, min(self.most_pictures, _MAX_PICTURES))
            best, order = theirs.gather(1, places).sort(descending=True)
            found.append((best, rows.gather(1, places.gather(1, order))))
            left = left.masked_fill(is_theirs, -torch.inf)
        return torch.stack([best for best, _ in found], 1), torch.stack([at for _, at in found], 1)

    def _pooled(self, index: Index, scores: Tensor, rows: Tensor) -> Tensor:
        if self.most_pictures == 1 or not index.is_symmetric:
            return scores[..., 0]
        weights = (scores / self.temperature).softmax(-1)
        spread = index.spread(rows.flatten(0, 1), weights.flatten(0, 1)).view(len(scores), -1)
        pooled = (weights * scores.nan_to_num(neginf=0)).sum(-1) + _SPREAD_WEIGHT * spread
        return pooled.where(scores[..., 0].isfinite(), -torch.inf)


def sample(rows: Tensor, count: int) -> Tensor:
    """At most ``count`` of them, the same ones every time."""
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:count]]
