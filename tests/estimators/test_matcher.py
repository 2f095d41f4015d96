import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import unbraid
from tests.conftest import make_rolls, make_tiles, quick_matcher
from unbraid import DivergenceError, InputError, InputWarning
from unbraid.training import matching

LEARNING = {"max_steps": 300, "learning_rate": 1e-2}


def subject_auroc(model, X, labels):
    labels, upper = np.asarray(labels), np.triu_indices(len(X), k=1)
    return roc_auc_score((labels[:, None] == labels)[upper], model.pairwise(X)[upper])


def pair_auroc(model, A, B):
    return roc_auc_score(np.eye(len(A)).ravel(), model.pairwise(A, B).ravel())


def test_learns_from_labels_what_pixels_do_not_show(matcher, new_tiles):
    X, y = new_tiles
    result = unbraid.evaluate(matcher, X, y)
    assert subject_auroc(matcher, X, y.who) > 0.95
    assert result.factors["who"].verification.auroc == pytest.approx(
        subject_auroc(matcher, X, y.who), abs=1e-4
    )
    assert result.factors["who"].pixel_baseline.auroc < 0.7
    assert result.factors["who"].retrieval.recall_at_1 == 1
    assert result.separation.cells["who"]["place"].auroc < 0.75
    assert result.seen_subjects == 0
    assert unbraid.evaluate(matcher, *make_tiles(80)).seen_subjects == 68


def test_learns_from_listed_pairs(new_tiles):
    X, _ = make_tiles(80)
    rows = np.flatnonzero(np.arange(len(X)) % 6 < 5)
    pairs = np.vstack([np.column_stack([rows, rows + 1, rows >= 0]), [[0, 6, 0], [7, 20, 0]]])
    model = quick_matcher(noise=0.2, **LEARNING).fit(X, pairs=pairs)
    assert subject_auroc(model, new_tiles[0], new_tiles[1].who) > 0.93


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_likelihood_alone_learns(symmetric):
    model = quick_matcher(preset="paper", symmetric=symmetric, n_factors=96, **LEARNING)
    model.fit_pairs(*make_rolls(2000)[:2])
    assert set(model.history_[0]) == {"step", "likelihood"}
    A, B, _ = make_rolls(100, seed=1)
    pixels = A.reshape(100, -1) @ B.reshape(100, -1).T
    assert pair_auroc(model, A, B) > 0.9 > 0.75 > roc_auc_score(np.eye(100).ravel(), pixels.ravel())
    assert np.allclose(model.log_density(A, B), model.log_density(B, A), atol=1e-3) == symmetric


def test_learns_across_two_sizes(tmp_path):
    def halved(A, B, _):
        return A, B[:, ::2].reshape(len(B), -1)

    model = quick_matcher(**LEARNING).fit_pairs(*halved(*make_rolls(2000, shifts=[1])))
    A, B = halved(*make_rolls(100, seed=1, shifts=[1]))
    assert pair_auroc(model, A, B) > 0.99
    assert_array_equal(model.similarity(A, B), model.log_density(A, B))
    assert np.square(model.analogy(A[:1], B[:1], A) - B).mean() < 0.5 * B.var()
    assert [side.shape for side in model.morphlets()] == [(48, 8, 8), (48, 32)]
    with pytest.raises(InputError, match=r"first side was fitted on \(N, 8, 8\)"):
        model.similarity(B, A)
    for call in (lambda: model.distance(A, B), lambda: model.pairwise(A)):
        with pytest.raises(InputError, match="one size"):
            call()


def test_learns_from_unlabelled_images_and_a_transformation():
    images = make_rolls(1000)[0]
    turning = quick_matcher(transformation={"rotate": 100}, n_factors=96, **LEARNING).fit(images)
    shifting = quick_matcher(transformation={"shift": 0.05}, **LEARNING).fit(images)
    A = make_rolls(100, seed=1)[0]
    B = np.rot90(A, axes=(1, 2))
    assert pair_auroc(turning, A, B) > 0.8 > 0.65 > pair_auroc(shifting, A, B)
    assert turning.validation_.cells["pair"]["pair"].auroc > 0.8


def test_a_transformation_uses_a_datasets_labels_only_when_told_to(tiles):
    data = unbraid.Dataset(*tiles, names=[str(row) for row in range(len(tiles[0]))])
    with pytest.warns(InputWarning, match="'who', 'place' is not used"):
        assert quick_matcher(transformation="affine").fit(data).factor_ == "pair"
    assert quick_matcher(transformation="shift", factor="who").fit(data).factor_ == "who"


def test_another_factor_is_matched_across_held_out_subjects(new_tiles):
    model = quick_matcher(factor="place", max_steps=60, learning_rate=1e-2).fit(*make_tiles(20))
    assert (model.factor_, model.subject_, len(model.held_out_subjects_)) == ("place", "who", 3)
    assert subject_auroc(model, new_tiles[0], new_tiles[1].place) > 0.99


@pytest.mark.parametrize("from_rows", [False, True])
def test_held_out_images_never_reach_the_weights(tiles, from_rows, monkeypatch):
    splits, split = [], matching._split
    monkeypatch.setattr(matching, "_split", lambda *a: splits.append(split(*a)) or splits[-1])

    def fit(X):
        model = quick_matcher(augment=True)
        return (model.fit_pairs(X, X[:, ::-1]) if from_rows else model.fit(X, tiles[1])).network_

    X = tiles[0].copy()
    X[:, 0, :2] = 0, 255  # The range is the one thing that is read from all rows.
    before = fit(X).state_dict()
    held = splits[0].validation
    assert len(held) > 10
    X[held, 1:] //= 2
    assert all(torch.equal(before[name], after) for name, after in fit(X).state_dict().items())


def test_an_object_in_several_pairs_is_held_out_whole():
    A, B, _ = make_rolls(200)
    assert quick_matcher().fit_pairs(A[np.arange(200) % 40], B).validation_.n_subjects == 6


def test_scores_agree_however_they_are_asked_for(roller):
    A, B, _ = make_rolls(40, seed=1)
    table = roller.pairwise(A, B)
    assert_allclose(roller.similarity(A, B), table.diagonal(), atol=1e-3)
    assert_allclose(roller.similarity(A[3], B), table[3], atol=1e-3)
    assert_allclose(roller.distance(B, A), -table.diagonal(), atol=1e-3)
    assert_allclose(roller.distance(A, A), 0, atol=1e-3)
    log_p = roller.log_density
    eq_11 = log_p(A, A) + log_p(B, B) - log_p(A, B) - log_p(B, A)
    assert_allclose(roller.distance(A, B), eq_11, atol=1e-3)


def test_a_factor_that_was_never_named_answers_to_any_name(roller):
    A, B, _ = make_rolls(3, seed=1)
    assert_array_equal(roller.similarity(A, B, factor="pattern"), roller.similarity(A, B))


def test_the_threshold_gives_the_false_accepts_asked_for_on_new_images(roller):
    A, B, _ = make_rolls(3000, seed=1)
    same, different = roller.verify(A, B), roller.verify(A, np.roll(B, 1, axis=0))
    assert 0.004 < different.match.mean() < 0.02
    assert same.match.mean() > 0.95
    assert same.probability.mean() > 0.9 > 0.1 > different.probability.mean()
    assert_array_equal(roller.verify(A, B, threshold=0).match, (same.score > 0) & same.familiar)


@pytest.mark.parametrize(("layer", "units"), [(1, 64), (2, 24)])
def test_the_shift_can_be_read_from_each_layer(roller, layer, units):
    A, B, shifts = make_rolls(600, seed=1)
    code = roller.relation(A, B, layer)
    assert code.shape == (600, units)
    assert 0 <= code.min() < code.max() <= 1
    probe = LogisticRegression(C=100, max_iter=500)
    assert probe.fit(code[:300], shifts[:300]).score(code[300:], shifts[300:]) > 0.9


def test_an_analogy_carries_the_examples_change_to_another_image(roller):
    A, B, shifts = make_rolls(200, seed=1)
    C = make_rolls(200, seed=2)[0]
    wanted = np.stack([np.roll(c, shift, axis=1) for c, shift in zip(C, shifts, strict=True)])
    error, unchanged = (np.square(guess - wanted).mean() for guess in (roller.analogy(A, B, C), C))
    assert error < 0.4 * unchanged  # Seeds give 0.27 to 0.33.
    assert_allclose(roller.analogy(A[0], A[0], C[:9]), C[:9], atol=1e-3)


def test_filters_stay_at_unit_length_and_sparsity_is_reached():
    A, B, _ = make_rolls(500)
    objectives = {"likelihood": 1, "sparsity": 1}
    model = quick_matcher(
        objectives=objectives, sparsity_target=0.1, max_steps=150, learning_rate=0.05
    )
    assert model.fit_pairs(A, B).relation(A, B).mean() == pytest.approx(0.1, abs=0.03)
    assert_allclose(model.network_.machine.W.detach().norm(dim=0), 1, atol=1e-5)


def test_weight_decay_shrinks_the_hidden_filters(tiles):
    free, decayed = (quick_matcher(weight_decay=d, max_steps=40).fit(*tiles) for d in (0, 50))
    assert decayed.network_.machine.U.norm() < 0.7 * free.network_.machine.U.norm()


def test_the_seed_fixes_the_result(tiles):
    settings = {"augment": "mirror", "transformation": "affine"}
    scores = [
        quick_matcher(random_state=s, **settings).fit(*tiles).pairwise(tiles[0]) for s in (1, 1, 2)
    ]
    assert_array_equal(scores[0], scores[1])
    assert not np.allclose(scores[0], scores[2])


@pytest.mark.parametrize(
    "settings", [{"learning_rate": 1000}, {"learning_rate": 0.5, "gibbs_steps": 30}]
)
def test_a_run_that_diverges_is_reported_and_keeps_the_old_fit(tiles, settings):
    model = quick_matcher().fit(*tiles)
    before = model.pairwise(tiles[0])
    with pytest.raises(DivergenceError, match="Lower the learning rate"):
        model.set_params(max_steps=40, **settings).fit(*tiles)
    assert_array_equal(model.pairwise(tiles[0]), before)


def test_tiny_and_blank_data_give_finite_results():
    X = np.random.default_rng(0).random((3, 5, 5, 3))
    X[0] = 0
    for model in (quick_matcher().fit(X, [1, 1, 2]), quick_matcher().fit_pairs(X, X)):
        with pytest.warns(InputWarning, match="comes from training images"):
            assert np.isfinite(model.verify(X, X[::-1]).probability).all()
        assert np.isfinite(model.analogy(X[:1], X[:1], X)).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"factor": "whom"}, "'who', 'place'"),
        ({"objectives": {"swap": 1}}, "'likelihood', 'pair', 'sparsity'"),
        ({"objectives": {"sparsity": 1}}, "above zero"),
        ({"transformation": "shear"}, "'affine', 'shift', 'rotate', 'zoom'"),
        ({"transformation": {"shift": 3}}, "fraction of the side"),
        ({"transformation": {"rotate": 0}}, "changes nothing"),
        ({"symmetric": True, "n_hidden": 5}, "even"),
        ({"stacked_units": -1}, "stacked_units"),
    ],
)
def test_bad_settings_are_named(tiles, settings, message):
    with pytest.raises(InputError, match=message):
        quick_matcher(**settings).fit(*tiles)


def test_bad_data_is_named(tiles, matcher):
    X, y = tiles
    for call, message in [
        (lambda: quick_matcher().fit(X), "labels or pairs, or a transformation"),
        (lambda: quick_matcher().fit(X, np.arange(len(X))), "no two rows match"),
        (lambda: quick_matcher().fit_pairs(X, X[1:]), "96 rows and B has 95"),
        (lambda: quick_matcher().fit_pairs(X, X / 255), "same scale"),
        (lambda: quick_matcher(symmetric=True).fit_pairs(X, X[:, :6]), "one size"),
        (lambda: quick_matcher(transformation="affine").fit(X[:, 0]), "vectors"),
        (lambda: matcher.similarity(X, X[:, :6]), r"\(N, 12, 12\)"),
        (lambda: matcher.analogy(X[:2], X[:2], X[:3]), "2 and 2 and 3 rows"),
        (lambda: matcher.verify(X, X, factor="place"), "only 'who'"),
        (lambda: matcher.relation(X, X, layer=2), "stacked_units"),
        (lambda: unbraid.evaluate(matcher, X, pd.DataFrame({"a": y.who, "b": y.place})), "'who'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(NotFittedError):
        quick_matcher().similarity(X, X)


def test_the_gaps_in_one_image_of_a_pair_are_filled_from_the_other(roller):
    A, B, _ = make_rolls(100, seed=1)
    gaps = np.broadcast_to(np.arange(8)[:, None] >= 6, B.shape)
    holed = np.where(gaps, np.nan, B)
    own, strangers = (roller.impute(each, holed) for each in (A, A[::-1]))
    assert_array_equal(own[~gaps], B[~gaps])
    errors = [np.square(each - B)[gaps].mean() for each in (own, strangers, A, 0 * B)]
    assert errors[0] < 0.6 * min(errors[1:])
    assert_array_equal(roller.impute(A, B), B)
    with pytest.raises(InputError, match="NaN"):
        roller.impute(holed, A)
