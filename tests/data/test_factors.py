import numpy as np
import pandas as pd
import pytest
import torch

from unbraid import InputError, InputWarning
from unbraid.data import (
    Augmentation,
    BatchSampler,
    hold_out,
    label_table,
    make_factors,
    pair_arrays,
)


def factor(labels=None, pairs=None, n=None):
    n = n or len(labels)
    return make_factors(label_table(labels, n, "f"), pair_arrays(pairs, n, "f"), n)["f"]


def relation(f, a, b):
    match, differ = f.relate(np.array([a]), np.array([b]))
    return {(True, False): "match", (False, True): "differ", (False, False): "?"}[*match, *differ]


def test_unknown_labels_neither_match_nor_differ():
    f = factor(["a", " a ", "b", None, None, np.nan, "", pd.NA])
    assert f.classes == ["a", "b"]
    assert [relation(f, 0, b) for b in range(8)] == ["?", "match", "differ", *"?????"]
    assert relation(f, 3, 4) == "?"


def test_labels_keep_their_type_and_sort_naturally():
    assert factor(["15", "-30", "5", "s10", "s2"]).classes == ["-30", "5", "15", "s2", "s10"]
    assert factor(["007", "07", "7"]).n_values == 3
    assert repr(factor(np.array([2, 1, np.nan, 0.5])).classes) == "[0.5, 1, 2]"


def test_labels_that_differ_in_case_get_a_warning():
    with pytest.warns(InputWarning, match="'Left', 'left'"):
        factor(["Left", "left "])


def test_pairs_are_transitive_and_spread_labels():
    f = factor(["a", *[None] * 8], [(0, 1), (2, 3), (3, 4), (5, 6)])
    assert f.labels.tolist() == [0, 0, *[-1] * 7]
    assert relation(f, 2, 4) == "match"
    assert relation(f, 2, 5) == "differ"
    assert relation(f, 0, 2) == relation(f, 2, 7) == relation(f, 7, 8) == "?"


def test_a_stated_non_match_wins_over_a_chain_of_matches():
    with pytest.warns(InputWarning, match="Pair 2"):
        f = factor(pairs=[(0, 1, 1), (1, 2, 1), (2, 0, -1)], n=3)
    assert [relation(f, 0, 1), relation(f, 0, 2)] == ["match", "differ"]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([(0, 1)], "'a' and 'b'"),
        ([(0, 2)], "from 0 to 1"),
        ([(0, -1)], "from 0 to 1"),
        ([(0, 0.5)], "whole numbers"),
        ([(0, 1, 2)], "flags"),
        ([0, 1], "shape"),
        ([("a.png", "b.png")], "numbers"),
    ],
)
def test_bad_pairs(pairs, message):
    with pytest.raises(InputError, match=message):
        factor(["a", "b"], pairs)


def test_whole_subjects_are_held_out():
    labels = np.append(np.repeat(np.arange(20.0), 3), [np.nan] * 5)
    split = hold_out(factor(labels), 0.2, np.random.default_rng(0))
    assert split.by_subject
    assert len(set(labels[split.validation])) == 4
    assert not set(labels[split.validation]) & set(labels[split.train])
    assert sorted([*split.train, *split.validation]) == list(range(65))


def test_rows_are_held_out_when_subjects_are_few():
    labels = np.repeat([0, 1, 2], 10)
    split = hold_out(factor(labels), 0.2, np.random.default_rng(0))
    assert not split.by_subject
    assert np.bincount(labels[split.validation]).tolist() == [2, 2, 2]


def test_batches_have_partners_reach_every_row_and_stay_inside():
    labels = np.append(np.repeat(np.arange(300.0), 2), [np.nan] * 200)
    rows = np.arange(100, 800)
    sampler = BatchSampler(rows, [factor(labels).restricted_to(rows)], 32)
    batches = [sampler.draw(np.random.default_rng(step)) for step in range(400)]
    assert set(np.concatenate(batches)) == set(rows)
    for batch in batches:
        assert len(set(batch)) == len(batch) == 32
        assert (pd.Series(labels[batch]).value_counts() == 2).all()


def test_augmentation_moves_a_dot_no_further_than_asked():
    images = torch.zeros(500, 1, 21, 41)
    images[:, :, 10, 28] = 1
    y, x = torch.meshgrid(torch.arange(21.0) - 10, torch.arange(41.0) - 20, indexing="ij")

    def positions(**amounts):
        moved = Augmentation(**amounts).warp(images, torch.Generator().manual_seed(0))[:, 0]
        return torch.complex(*((moved * axis).sum((1, 2)) / moved.sum((1, 2)) for axis in (x, y)))

    assert (positions(shift=0.1).real - 8).abs().max() == pytest.approx(4.1, abs=0.1)
    turned = positions(rotate=30)
    assert turned.angle().abs().max().rad2deg() == pytest.approx(30, abs=1)
    assert (turned.abs() - 8).abs().max() < 0.2
