import itertools

import numpy as np

from unbraid.data import PairSampler, label_table, make_factors, pair_arrays


def factor(labels, pairs=None, name="f"):
    n = len(labels)
    return make_factors(label_table(labels, n, name), pair_arrays(pairs, n, name), n)[name]


def test_every_matching_pair_is_drawn_in_both_orders_and_no_other():
    labels = np.array(["a", "b", "a", None, "c", "b", "a", None])
    drawn = PairSampler(factor(labels), 500).draw(np.random.default_rng(0))
    expected = {*itertools.permutations([0, 2, 6], 2), (1, 5), (5, 1)}
    assert set(zip(drawn.first, drawn.second, strict=True)) == expected
    assert drawn.match.all()
    assert np.array_equal(drawn.differ, labels[drawn.first][:, None] != labels[drawn.second])


def test_rows_that_are_held_out_are_never_drawn():
    known = factor([0, 0, 1, 1, 2, 2, 2]).restricted_to(np.array([2, 3, 4, 6]))
    drawn = PairSampler(known, 200).draw(np.random.default_rng(0))
    assert {*drawn.first, *drawn.second} == {2, 3, 4, 6}


def test_stated_non_matches_are_drawn_as_such():
    drawn = PairSampler(factor([None] * 5, [[0, 1, 1], [2, 3, 1], [0, 4, 0]]), 8).draw(
        np.random.default_rng(0)
    )
    assert drawn.match.sum() == 8
    assert (drawn.first[~drawn.match].tolist(), drawn.second[~drawn.match].tolist()) == ([0], [4])


def test_pairs_for_another_factor_are_of_two_subjects():
    who, mood = np.arange(16) // 4, np.arange(16) % 2
    sampler = PairSampler(factor(mood), 1000, subject=factor(who, name="who"))
    drawn = sampler.draw(np.random.default_rng(0))
    assert (mood[drawn.first] == mood[drawn.second]).all()
    assert (who[drawn.first] == who[drawn.second]).mean() < 0.005  # one in seven by chance


def test_billions_of_pairs_are_never_listed():
    labels = np.arange(200_000) % 2
    drawn = PairSampler(factor(labels), 64).draw(np.random.default_rng(0))
    assert np.array_equal(labels[drawn.first], labels[drawn.second])
