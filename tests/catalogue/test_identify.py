import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import unbraid
from tests.conftest import make_rolls, make_tiles, quick_matcher
from tests.estimators.accelerator import any_accelerator
from unbraid import Gallery, InputError, InputWarning, NeighborsClassifier
from unbraid.catalogue.indexes import CosineIndex, MatcherIndex
from unbraid.catalogue.open_set import OpenSet
from unbraid.metrics.naming import Cohort


def blurred_tiles(n_subjects, seed):
    """Noisy enough for mistakes."""
    X, y = make_tiles(n_subjects, seed)
    noise = np.random.default_rng(seed).normal(0, 30, X.shape) * (X > 20)
    return (X + noise).clip(0, 255).astype(np.uint8), y.who.to_numpy()


@pytest.mark.parametrize(("least", "max_hits"), [(2000, 128), (0, 128), (0, 7)])
def test_scores_are_those_of_a_loop_over_subjects(either, new_tiles, monkeypatch, least, max_hits):
    for kind in (CosineIndex, MatcherIndex):
        monkeypatch.setattr(kind, "min_searched", least)
    monkeypatch.setattr("unbraid.catalogue.candidates._MAX_HITS", max_hits)
    X, who = new_tiles[0][:30], new_tiles[1].who.to_numpy()[:30]
    Q, among = new_tiles[0][30::5], either.pairwise(X)
    gallery = Gallery(either).add(X, range(30), subjects=who).add(Q[:1], "unlabelled")
    found = gallery.identify(Q, k=9, threshold=0)
    assert found.candidates.shape == (9, 5)
    temperature = among[who[:, None] != who].std(ddof=1) / 4
    for row, table in enumerate(either.pairwise(Q, X)):
        for subject, score, image in zip(
            found.candidates[row], found.scores[row], found.images[row], strict=True
        ):
            own = who == subject
            weights = softmax(table[own] / temperature)
            spread = weights @ (among[0, 0] - among[own][:, own]) @ weights
            assert score == pytest.approx(weights @ table[own] + 0.3 * spread, abs=5e-3)
            assert int(image) == np.where(own, table, -np.inf).argmax()
    assert (np.diff(found.scores) <= 0).all()


@pytest.mark.parametrize("n_subjects", [40, 400])
def test_strangers_get_in_at_the_rate_asked_whatever_the_size(model, n_subjects):
    X, who = blurred_tiles(n_subjects, seed=2)
    strangers, asked = blurred_tiles(200, seed=3)[0], np.arange(len(X)) % 6 == 5
    gallery = Gallery(model).add(X[~asked], np.flatnonzero(~asked), subjects=who[~asked])
    for rate in (0.05, 0.2):
        found = gallery.identify(strangers, false_match_rate=rate)
        assert rate / 1.6 < np.not_equal(found.subject, None).mean() < rate * 1.6
    known = gallery.identify(X[asked])
    expected = (known.probability.mean() + found.probability.mean()) / 2
    assert expected == pytest.approx((known.candidates[:, 0] == who[asked]).mean() / 2, abs=0.07)
    assert known.probability.mean() > found.probability.mean() + 0.1
    assert (known.probabilities.sum(1) < 1).all()


def test_the_threshold_follows_changes_but_not_every_add(model, monkeypatch):
    X, who = blurred_tiles(80, seed=2)
    gallery, fits, fit = (
        Gallery(model).add(X[:360], range(360), subjects=who[:360]),
        [],
        OpenSet.fit,
    )
    monkeypatch.setattr(OpenSet, "fit", lambda *a: fits.append(len(a[0])) or fit(*a))
    gallery.identify(X[0])
    assert gallery.add(X[360], [360], subjects="new").identify(X[360]).subject == ["new"]
    gallery.add(X[366:], range(366, 480), subjects=who[366:]).identify(X[0])
    assert gallery.remove_subjects("new").identify(X[360]).subject != ["new"]
    assert fits == [360, 475, 474]


def test_what_cannot_be_promised_is_said(model, tiles, new_tiles):
    X, who = new_tiles[0], new_tiles[1].who
    gallery = Gallery(model).add(X[:12], range(12), subjects=who[:12])
    with pytest.warns(InputWarning, match="3 or more subjects"):
        assert gallery.identify(X[[0, 6]]).subject.tolist() == ["s1-0", "s1-1"]
    with pytest.warns(InputWarning, match="too few to measure"):
        gallery.add(X[12:], range(12, 72), subjects=who[12:]).identify(X, false_match_rate=1e-3)
    learned = ~tiles[1].who.isin(model.held_out_subjects_)
    seen = Gallery(model).add(tiles[0][learned], range(learned.sum()), subjects=tiles[1][learned])
    with pytest.warns(InputWarning, match="trained on nearly all"):
        seen.identify(X)
    with pytest.raises(InputError, match="false_match_rate must be"):
        gallery.identify(X, false_match_rate=0)
    with pytest.raises(InputError, match="no subjects"):
        Gallery(model).add(X, range(72)).identify(X)


def test_subjects_that_were_held_out_of_training_are_the_stand_ins(model, matcher):
    X, y = make_tiles(80)
    by_pictures, by_labels = (X, np.arange(480) // 6), (X + 1, y.who)
    for each, images, subjects in (
        (matcher, *by_pictures),
        (matcher, *by_labels),
        (model, X, y.who),
    ):
        contents = Gallery(each).add(images, range(480), subjects=subjects).contents
        assert contents.open_set.n_stand_ins == len(each.held_out_subjects_)


def test_one_picture_each_and_a_matcher_of_two_sizes(model, new_tiles):
    X, who = new_tiles[0], new_tiles[1].who.to_numpy()
    gallery = Gallery(model).add(X[::6], range(12), subjects=who[::6])
    found = gallery.identify(X[3::6], false_match_rate=0.1)
    assert_array_equal(found.subject, who[3::6])
    assert (found.probability > found.probabilities[:, 1]).all()
    A, B, _ = make_rolls(200)
    matcher = quick_matcher().fit_pairs(A[:, ::2], B)
    with pytest.warns(InputWarning, match="same size"):
        found = Gallery(matcher).add(B[:9], range(9), subjects=[0, 1, 2] * 3).identify(A[:, ::2])
    assert_allclose(found.score, matcher.pairwise(A[:, ::2], B[:9]).max(1), atol=1e-3)


def test_identify_runs_on_the_models_device(either, new_tiles, tmp_path):
    X, y = new_tiles
    either.save(tmp_path / "m")
    expected = Gallery(either).add(X[::2], range(36), subjects=y[::2]).identify(X[1::2])
    with any_accelerator():
        model = unbraid.load(tmp_path / "m").set_params(device="auto")
        found = Gallery(model).add(X[::2], range(36), subjects=y[::2]).identify(X[1::2])
    assert_allclose(found.score, expected.score, atol=0.05)


@pytest.mark.parametrize("outlier", [None, -1, "new"])
def test_the_classifier_rejects_what_a_gallery_would(either, new_tiles, outlier):
    X, numbers = new_tiles[0], np.arange(72) // 6
    known = (numbers < 8) & (np.arange(72) % 6 > 0)
    classifier = NeighborsClassifier(either, 1, false_match_rate=0.1, outlier_label=outlier)
    found = classifier.fit(X[known], numbers[known]).predict(X[~known]).tolist()
    gallery = Gallery(either).add(X[known], range(40), subjects=numbers[known])
    named = gallery.identify(X[~known], false_match_rate=0.1).subject
    assert found == [outlier if subject is None else subject for subject in named]
    assert found[:8] == [*range(8)]
    assert found[8:].count(outlier) >= 3  # Others have doubles; how many varies with rounding.


@pytest.mark.filterwarnings("ignore:The pictures of")
def test_a_strangers_encounter_gets_in_about_as_often_as_one_picture(model):
    (X, who), (strangers, whose) = blurred_tiles(150, seed=2), blurred_tiles(600, seed=3)
    visits = np.arange(len(strangers)) // 3
    gallery = Gallery(model).add(X, range(len(X)), subjects=who, encounters=visits[: len(X)])
    singly, pooled = (
        np.not_equal(gallery.identify(strangers, false_match_rate=0.1, **x).subject, None).mean()
        for x in ({}, {"encounters": whose + visits.astype(str)})
    )
    assert singly / 1.4 < pooled < singly * 1.4


def test_a_score_counts_for_less_if_the_next_subjects_score_high_too():
    scores = np.array([[9, 8, 1, 1, 1, 0], [9, 8, 7, 5, 3, 0], [9, 8, *[-np.inf] * 4]])
    found = Cohort(usual=1, weight=0.5).normalised(scores[:, ::-1])
    assert found[:, -1].tolist() == [9, 7, 9]
