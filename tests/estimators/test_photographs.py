"""The default path, on pictures large enough to take it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from scipy.special import expit

import unbraid
from benchmarks.baselines import subject_auroc
from benchmarks.retaking import retaken
from unbraid import Dataset, InputError

POSES = {"left": -3, "front": 0, "right": 3}


def make_masks(n_subjects, seed=0, noise=0.6):
    """24×24 ovals, each with its own markings, which a pose slides. A sitting has its own tint."""
    rng, (down, across) = np.random.default_rng(seed), np.indices((24, 24)) - 11.5
    images, rows = [], []

    def markings():
        return gaussian_filter(rng.normal(size=(24, 24, 3)), (1.5, 1.5, 1), mode="wrap")

    for subject in range(n_subjects):
        own, tint = markings(), rng.uniform(0.8, 1, 3)
        for pose, shift in [*POSES.items()] * 2:
            inside = (np.hypot((across - shift) / 8, down / 11) < 1)[..., None]
            skin = 150 + 300 * np.roll(own + noise * markings(), shift, axis=1)
            images.append((np.where(inside, skin, 60) * tint).clip(0, 255))
            rows.append((f"s{seed}-{subject}", pose))
    labels = pd.DataFrame(rows, columns=["identity", "pose"])
    return Dataset(np.array(images, np.uint8), labels, [*map(str, labels.index)])


def closed_form(data, **settings):
    return unbraid.Disentangler(max_steps=0, drawing_steps=0, random_state=0, **settings).fit(data)


@pytest.fixture(scope="module")
def known():
    return make_masks(60)


@pytest.fixture(scope="module")
def new():
    return make_masks(30, seed=1)


@pytest.fixture(scope="module")
def default(known):
    return unbraid.Disentangler(random_state=0).fit(known)


@pytest.fixture(scope="module", params=["disentangler", "matcher"])
def either(request, known):
    if request.param == "matcher":
        return unbraid.Matcher(max_steps=200, random_state=0).fit(known)
    return request.getfixturevalue("default")


def area(model, data):
    return subject_auroc(data, model.encode(data)["identity"])


def strangers_accepted(model, X, who):
    first, second = np.nonzero(who[:, None] < who)
    return model.verify(X[first[::7]], X[second[::7]]).match.mean()


def test_the_default_recognises_new_subjects_through_another_camera(default, new):
    parts = default.settings_["layers"][0]["kind"], default.descriptors_, default.renderer_
    assert parts == ("conv", ["histograms"], "morph")
    assert min(area(default, new), area(default, retaken(new))) > 0.98
    assert subject_auroc(new, new.images - new.images.mean(0)) < 0.8
    assert (default.predict(retaken(new)).pose == new.labels.pose).all()
    assert 0.002 < strangers_accepted(default, new.images, new.labels.identity.to_numpy(str)) < 0.03


def test_training_adds_to_the_closed_form_and_the_fit_says_how_much(default, known, new):
    alone = closed_form(known)
    assert (alone.history_, alone.fitted.readout.closed_form_auroc) == ([], None)
    assert area(default, new) > area(alone, new) > 0.97
    assert default.fitted.readout.closed_form_auroc == pytest.approx(area(alone, new), abs=0.02)
    with pytest.raises(InputError, match="max_steps was 0"):
        alone.decode(alone.encode(new))


def test_training_ends_sooner_where_the_closed_form_leaves_it_nothing(default):
    easy, steps = make_masks(60, noise=0), []
    model = unbraid.Disentangler(drawing_steps=0, random_state=0).fit(easy, callback=steps.append)
    assert steps[-1].step == steps[0].steps / 4 < default.history_[-1]["step"]
    assert area(model, make_masks(30, seed=1, noise=0)) > 0.999


def test_quality_rises_with_the_subjects_and_takes_no_step(new):
    areas = [area(closed_form(make_masks(count)), new) for count in (12, 23, 24, 78, 80)]
    assert areas[0] > 0.85
    assert np.diff(areas).min() > -0.005
    assert np.diff(areas)[[1, 3]].max() < 0.02


def test_exposure_and_white_balance_change_no_verdict(either, new):
    X, who = new.images, new.labels.identity.to_numpy(str)
    assert either.verify(X, X * [0.8, 0.7, 0.6]).match.all()
    assert_allclose(either.pairwise(X[:9] / 2), either.pairwise(X[:9]), atol=0.1, rtol=0.05)
    assert strangers_accepted(either, X / 2, who) < 0.04


def test_strange_pictures_match_nothing_and_the_result_says_so(either, new):
    noise = np.random.default_rng(0).integers(0, 256, (4, 24, 24, 3), dtype=np.uint8)
    X = np.concatenate([noise, 0 * noise[:2], new.images[:4]])
    familiar = np.arange(10) >= 6
    found = either.verify(X, X)
    assert_array_equal([found.familiar, found.match, found.probability > 0.5], [familiar] * 3)
    assert found.to_dicts()[0]["familiar"] is False
    assert either.log_odds(X, X)[~familiar].max() <= 0
    gallery = unbraid.Gallery(either).add(new).add(X[:6], [*"abcdef"], subjects="junk")
    assert_array_equal(gallery.search(X).match[:, 0], familiar)
    # At a lower rate one look-alike sets the threshold, and a Matcher may score it above a copy.
    assert_array_equal(pd.notna(gallery.identify(X, false_match_rate=0.2).subject), familiar)
    assert len({*unbraid.cluster(either, X)[:6]}) == 6


def test_log_odds_give_the_probabilities_and_the_verdicts(either, new):
    A, B = new.images[:12], new.images[1:14]
    odds, found = either.log_odds(A, B), either.verify(A, B[:12])
    assert odds.shape == (12, 13)
    assert_allclose(expit(odds.diagonal()), found.probability, atol=1e-3)
    assert odds.diagonal()[found.match].min() > odds.diagonal()[~found.match].max()


def test_a_light_is_read_although_it_is_taken_out_of_the_subject(known, new):
    def lit(data):
        is_dim = np.arange(len(data)) % 2
        X = (data.images * (1 - 0.6 * is_dim)[:, None, None, None]).astype(np.uint8)
        return Dataset(X, data.labels.assign(light=is_dim), data.names)

    model, shown = closed_form(lit(known)), lit(new)
    assert (model.predict(shown).light == shown.labels.light).mean() > 0.97
    assert area(model, shown) > 0.95


def test_intensity_can_be_kept_where_it_is_the_signal():
    def strips(seed):
        rng, who = np.random.default_rng(seed), np.arange(120) // 4
        X = rng.uniform(40, 250, (30, 1, 1, 3))[who] * rng.uniform(0.9, 1, (120, 16, 16, 1))
        return Dataset(X.astype(np.uint8), pd.DataFrame({"identity": who}), [*map(str, range(120))])

    kept, levelled = (closed_form(strips(0), keep_intensity=each) for each in (True, None))
    assert area(kept, strips(1)) > 0.99 > 0.9 > area(levelled, strips(1))


def test_predict_and_edit_agree_on_what_a_picture_shows(default, new):
    X = np.concatenate([new.images[:6], new.images[:12:6] // 2 + new.images[1:12:6] // 2])
    for pose in POSES:
        is_unchanged = (default.edit(X, {"pose": pose}) == X).all((1, 2, 3))
        assert_array_equal(is_unchanged, default.predict(X).pose == pose)


def test_a_gallery_holds_only_the_columns_that_a_code_uses(default, new):
    codes = default.encode(new)["identity"]
    rank = default.code_size("identity")
    assert codes.shape[1] == 200 > 40 > rank == np.linalg.matrix_rank(codes, rtol=1e-5)
    assert not codes[:, rank:].any()
    assert unbraid.Gallery(default).add(new).contents.index.codes.shape == (len(new), rank)


def test_a_darker_picture_is_edited_as_a_darker_copy_of_the_edit(default, new):
    X, tint = new.images[:12:6].astype(float), np.array([0.6, 0.5, 0.4])
    plain, dark = (default.edit(each, {"pose": "right"}) for each in (X, X * tint))
    assert np.abs(dark / tint - plain).mean() < 0.1 * np.abs(plain - X).mean()
