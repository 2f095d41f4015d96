from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from unbraid import Gallery, InputError
from unbraid.evaluation.ranking import rank_queries
from unbraid.metrics.ranks import ranking


def test_precision_and_ranks_agree_with_independent_computations():
    rng = np.random.default_rng(0)
    match = np.arange(40)[:, None] % 8 == np.arange(64) % 8
    smooth = rng.normal(match.astype(float))
    for scores in (smooth.round(), smooth):  # with ties, and without
        found = ranking(zip(scores, match, strict=True))
        expected = np.mean([*map(average_precision_score, match, scores)])
        assert found.mean_average_precision == pytest.approx(expected)
    ranked = np.take_along_axis(match, np.argsort(-smooth), axis=1)
    assert found.cmc == pytest.approx([ranked[:, :k].any(1).mean() for k in range(1, 51)])
    assert (found.rank_1, found.rank_5, found.rank_10) == tuple(np.take(found.cmc, [0, 4, 9]))
    assert ranking(zip(0 * smooth, match, strict=True)).rank_10 == 0


def test_the_open_set_curve_by_hand():
    match = np.array([True, False])
    known = [(np.array(scores), match) for scores in ([30, 0], [18.5, 0], [5.5, 0], [40, 50])]
    strangers = [(np.array([score]), match[1:]) for score in range(1, 21)]
    found = ranking(known + strangers)
    curve = dict(zip(found.strangers_let_in, found.named_rightly, strict=True))
    assert [curve[share] for share in (0.05, 0.1, 0.7, 1)] == [0.25, 0.5, 0.5, 0.75]
    assert (found.n_queries, found.n_strangers, ranking(known).n_strangers) == (4, 20, 0)


def test_queries_rank_other_places_or_a_gallery(either, new_tiles):
    X, y = new_tiles
    table, who, place = either.pairwise(X), y.who.to_numpy(), y.place.to_numpy()

    def expected(queries, gallery_of):
        rows = np.flatnonzero(queries)
        pairs = (((who == who[q])[gallery_of(q)], table[q, gallery_of(q)]) for q in rows)
        return pytest.approx(np.mean([average_precision_score(*p) for p in pairs]), abs=1e-3)

    found = rank_queries(either, X, y, "place", None)
    assert found.mean_average_precision == expected(np.ones(72), lambda q: place != place[q])
    left = place == "left"
    stored = Gallery(either).add(X[left], range(24), subjects=who[left])
    for gallery in (stored, (X[left], who[left])):
        found = rank_queries(either, X[~left], who[~left], None, gallery)
        assert found.mean_average_precision == expected(~left, lambda _: left)
    assert rank_queries(either, X, y, "place", (X[left], y[left])) == replace(
        found, n_left_out=left.sum()
    )

    for across, gallery, message in [
        ("camera", None, "Unknown factor to go across"),
        ("who", None, "another factor"),
        ("place", stored, "no other labels"),
        (None, X, "must be a Dataset"),
        (None, (X, y.place), "No query has both"),
    ]:
        with pytest.raises(InputError, match=message):
            rank_queries(either, X, y, across, gallery)
