"""Each query's likeliest subjects, scored by all of their pictures that are near it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from unbraid.catalogue.indexes import Index, joined
from unbraid.data.factors import UNKNOWN

_MAX_HITS = 128
_MAX_SCORES = 1 << 22  # held at once
_MIN_QUERIES, _MAX_QUERIES = 256, 1024  # in a block
_SAMPLE = 256
_TEMPERATURE = 0.25  # in standard deviations of the scores between subjects
# With 0.5, a cosine would give the distance to the pictures' weighted mean. That favours subjects
# with many pictures too much.
_SPREAD_WEIGHT = 0.3


class Owners(NamedTuple):
    """Each item's subject and encounter as numbers, which may be `UNKNOWN`."""

    subjects: Tensor
    encounters: Tensor

    @classmethod
    def of(cls, subjects: Tensor, encounters: Tensor | None = None) -> Self:
        return cls(
            subjects, torch.full_like(subjects, UNKNOWN) if encounters is None else encounters
        )

    def together(self, first: Tensor, second: Tensor) -> Tensor:
        """Whether items are the same, or of one encounter of one subject. Row −1 is no item."""
        subjects, encounters = self
        alike = (subjects[first] == subjects[second]) & (encounters[first] == encounters[second])
        return (first == second) | (alike & (first >= 0) & (encounters[first] != UNKNOWN))


class Candidates(NamedTuple):
    """All are (queries, count), best first. Places that no subject fills score minus infinity."""

    subjects: Tensor
    scores: Tensor
    rows: Tensor  # of each one's nearest picture

    def pooled(self, toward_best: float) -> "Candidates":
        """Of one encounter: between the mean of its pictures' scores and their best.

        A subject that a picture did not list counts as the last that it did.
        """
        subjects, places = self.subjects.unique(return_inverse=True)
        table = self.scores[:, -1:].repeat(1, len(subjects)).scatter_(1, places, self.scores)
        scores, order = table.mean(0).lerp(table.amax(0), toward_best).topk(self.scores.shape[1])
        is_theirs = places.flatten() == order[:, None]
        nearest = self.scores.flatten().where(is_theirs, -torch.inf).argmax(1)
        return Candidates(subjects[order], scores, self.rows.flatten()[nearest])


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
    n_pictures: int  # of a subject, that count

    @classmethod
    def fit(cls, index: Index, subjects: Tensor) -> Self:
        rows = sample(torch.where(subjects != UNKNOWN)[0], _SAMPLE)
        sizes, spread, perfect = subjects[subjects != UNKNOWN].bincount(), 0.0, torch.inf
        if index.is_symmetric and (differ := subjects[rows, None] != subjects[rows]).any():
            spread, perfect = index.scale(rows, differ)
        temperature, most = max(_TEMPERATURE * spread, 1e-6), int(sizes.max())
        return cls(
            temperature, perfect, most, int((sizes > 0).sum()), min(most, index.max_pictures)
        )

    def candidates(
        self, index: Index, owners: Owners, queries: Tensor, count: int, own: Tensor | None = None
    ) -> Candidates:
        """Queries that are items have their ``own`` rows, whose encounters are left out."""
        own = torch.full((len(queries),), -1) if own is None else own
        size = min(max(_MAX_SCORES // len(index), _MIN_QUERIES), _MAX_QUERIES)
        blocks = zip(queries.split(size), own.split(size), strict=True)
        count = min(count, self.n_subjects)
        found = (self._block(index, owners, block, count, rows) for block, rows in blocks)
        return Candidates(*joined(found, len(queries)))

    def own_scores(self, index: Index, owners: Owners, rows: Tensor) -> Tensor:
        """Of these items, each against the rest of its subject, however far off that is."""
        subjects = owners.subjects
        scores, whose = torch.empty(len(rows), dtype=torch.float32), subjects[rows]
        for subject in whose.unique():
            members, places = (torch.where(each == subject)[0] for each in (subjects, whose))
            for part in places.split(1 + _MAX_SCORES // len(members)):
                table = index.table(index.codes[rows[part]], members)
                is_near = owners.together(rows[part, None], members)
                # A subject that was met once has only that encounter to be held to.
                is_near = is_near.where(~is_near.all(1, keepdim=True), rows[part, None] == members)
                table[is_near] = -torch.inf
                scores[part] = self._pooled(index, *self._nearest(table, members.expand_as(table)))
        return scores

    def _block(
        self, index: Index, owners: Owners, queries: Tensor, count: int, own: Tensor
    ) -> Candidates:
        if len(index) < index.min_searched:
            more = min(count + index.spare_subjects, self.n_subjects)
            scores, rows = self._among_all(index, owners, queries, more, own)
        else:
            scores, rows = self._among_hits(index, owners, queries, count, own)
            # Where a few subjects fill all the hits, the others are sought in the whole gallery.
            short = torch.where(scores[:, -1, 0].isinf())[0]
            for at in short.split(1 + _MAX_SCORES // len(index)) if len(short) else ():
                scores[at], rows[at] = self._among_all(index, owners, queries[at], count, own[at])
        scores, rows = self._nearest(index.exact(queries, rows, scores), rows)
        pooled = self._pooled(index, scores.flatten(0, 1), rows.flatten(0, 1))
        pooled, order = pooled.view(len(queries), -1).sort(descending=True, stable=True)
        pooled, nearest = pooled[:, :count], rows[..., 0].gather(1, order[:, :count])
        whose = owners.subjects[nearest].masked_fill(pooled.isinf(), UNKNOWN)
        return Candidates(whose, pooled, nearest)

    def _among_hits(
        self, index: Index, owners: Owners, queries: Tensor, count: int, own: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Scores and rows of the nearest subjects' nearest pictures: (queries, count, pictures)."""
        k = min((count + 1) * self.most_pictures, max(_MAX_HITS, 2 * count), len(index))
        scores, rows = index.search(queries, k)
        whose, found = owners.subjects[rows], []
        left = scores.masked_fill(
            (whose == UNKNOWN) | owners.together(own[:, None], rows), -torch.inf
        )
        for _ in range(count):
            is_theirs = whose == whose.gather(1, left.argmax(1, keepdim=True))
            found.append(left.where(is_theirs, -torch.inf))
            left = left.masked_fill(is_theirs, -torch.inf)
        return self._nearest(torch.stack(found, 1), rows[:, None].expand(-1, count, -1))

    def _among_all(
        self, index: Index, owners: Owners, queries: Tensor, count: int, own: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The same from the scores against every item."""
        table = index.estimates(queries)
        if (own >= 0).any():
            table[owners.together(own[:, None], torch.arange(len(index)))] = -torch.inf
        places = owners.subjects - UNKNOWN  # Images with no subject come first.
        sizes = places.bincount()
        # With a row for each item, PyTorch reduces whole rows at once, some thirty times faster.
        by_item = table.T.contiguous()
        best = table.new_full((len(sizes), len(table)), -torch.inf)
        best.scatter_reduce_(0, places[:, None].expand_as(by_item), by_item, "amax")
        chosen = 1 + best[1:].T.topk(count, sorted=False).indices[..., None]
        steps = torch.arange(self.most_pictures)
        rows = places.argsort()[
            ((sizes.cumsum(0) - sizes)[chosen] + steps).clamp(max=len(index) - 1)
        ]
        scores = table.gather(1, rows.flatten(1)).view_as(rows)
        return self._nearest(scores.masked_fill(steps >= sizes[chosen], -torch.inf), rows)

    def _nearest(self, scores: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        best, places = scores.topk(min(self.n_pictures, scores.shape[-1]))
        return best, rows.gather(-1, places)

    def _pooled(self, index: Index, scores: Tensor, rows: Tensor) -> Tensor:
        if self.most_pictures == 1 or not index.is_symmetric:
            return scores[..., 0]
        weights = (scores / self.temperature).softmax(-1)
        spread = index.spread(rows, weights)
        pooled = (weights * scores.nan_to_num(neginf=0)).sum(-1) + _SPREAD_WEIGHT * spread
        return pooled.where(scores[..., 0].isfinite(), -torch.inf)


def sample(rows: Tensor, count: int) -> Tensor:
    """At most ``count`` of them, the same ones every time."""
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:count]]
