import numpy as np
import pandas as pd
import pytest

import unbraid
from tests.conftest import make_tiles, quick
from unbraid.data import InputFormat, make_factors
from unbraid.metrics import unit_rows
from unbraid.training.completing import completed
from unbraid.training.solving import _fisher


def spread_of_means(codes, labels):
    """The share of the codes' variance that lies between the labels' means."""
    means = pd.DataFrame(codes).groupby(labels.to_numpy()).mean()
    return means.var(ddof=0).sum() / codes.var(0).sum()


def test_a_code_levels_the_other_factors_means():
    X, y = make_tiles(40)
    kept, erased = (
        quick(erase=erase, max_steps=100, validation_fraction=0).fit(X, y).encode(X)
        for erase in (False, True)
    )
    before, after = (spread_of_means(codes["who"], y.place) for codes in (kept, erased))
    assert before > 0.001
    assert after < before / 100
    assert spread_of_means(erased["place"], y.place) > 0.8


def test_a_trait_of_the_subjects_stays_in_their_code(tiles):
    X, y = tiles
    y = y[["who"]].assign(family=np.arange(len(X)) // 24)
    told, untold = (quick(max_steps=0).fit(X, each).pairwise(X) for each in (y, y[["who"]]))
    np.testing.assert_allclose(told, untold, atol=1e-3)


def test_a_conditions_code_is_its_posterior_and_is_stored(model, new_tiles, tmp_path):
    X, y = new_tiles
    model.save(tmp_path / "m")
    stored = unbraid.load(tmp_path / "m")
    place = stored.encode(X)["place"]
    np.testing.assert_allclose(place[:, :3], pd.get_dummies(y.place), atol=0.01)
    assert not place[:, 3:].any()
    ours, theirs = (unbraid.evaluate(each, *new_tiles).separation for each in (model, stored))
    assert ours == theirs


def test_predict_names_the_subject_whose_mean_code_is_nearest(model):
    X, y = make_tiles(80)
    means = pd.DataFrame(codes := model.encode(X)["who"]).groupby(y.who).mean()
    expected = means.index[(codes @ unit_rows(means.to_numpy()).T).argmax(1)]
    assert (model.predict(X).who == expected).all()


def test_the_subjects_that_choose_do_not_measure():
    X, y = make_tiles(40)
    first = quick().fit(X, y)
    held = first.held_out_subjects_
    assert (len(held), first.validation_.n_subjects, first.calibration_["who"].n_subjects) == (
        6,
        3,
        3,
    )


def test_a_source_that_tells_held_out_subjects_nothing_gets_no_weight():
    rng, match = np.random.default_rng(0), np.arange(20_000) % 2 == 0
    scores = np.outer([2, 0, 1, -1], match) + rng.normal(size=(4, len(match)))
    np.testing.assert_allclose(_fisher(scores, match), [2 / 3, 0, 1 / 3, 0], atol=0.02)


def test_vectors_far_from_the_training_data_match_nothing():
    rng, who = np.random.default_rng(0), np.arange(200) // 4
    X = rng.normal(size=(50, 8))[who] + 0.1 * rng.normal(size=(200, 8))
    model = quick(max_steps=0).fit(X, who)
    assert model.verify(X, X).match.all()
    with pytest.warns(unbraid.InputWarning, match="same scale"):
        assert not model.verify(X + 300, X + 300).match.any()


def test_missing_subjects_are_filled_in_unless_links_disagree_with_the_labels():
    X, y = make_tiles(40)
    X, y = X[y.index % 6 < 3], y[y.index % 6 < 3]
    input_format, array = InputFormat.learn(X, None)
    known, truth = np.random.default_rng(0).random(len(y)) < 0.6, y.who.to_numpy(object)

    def fill(who):
        columns = {"who": np.where(known, who, None), "place": y.place.to_numpy(object)}
        subject, place = make_factors(columns, {}, len(y)).values()
        return completed(array, input_format, subject, [place]).sets

    sets = fill(truth)
    assert ((sets[:, None] == sets) == (truth[:, None] == truth)).mean() > 0.995
    assert (sets >= 0).mean() > 0.95
    assert ((fill(np.random.default_rng(0).permutation(truth)) >= 0) == known).all()


def test_labels_that_are_too_few_to_check_the_links_do_not_stop_them():
    X, y = make_tiles(40)
    X, y = X[y.index % 6 < 3], y[y.index % 6 < 3]
    input_format, array = InputFormat.learn(X, None)
    columns = {"who": y.who.where(y.index < 2).to_numpy(object), "place": y.place.to_numpy(object)}
    subject, place = make_factors(columns, {}, len(y)).values()
    sets, truth = completed(array, input_format, subject, [place]).sets, y.who.to_numpy(object)
    assert ((sets[:, None] == sets) == (truth[:, None] == truth)).mean() > 0.995
