import copy

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import unbraid
from benchmarks import judge
from tests.conftest import make_tiles, quick_matcher
from tests.estimators.accelerator import any_accelerator
from tests.renderers.conftest import CONDITIONS, PATCH, error, fit_plates, make_plates
from unbraid import InputError, InputWarning
from unbraid.imaging import resize, warp
from unbraid.metrics.pictures import picture_distance
from unbraid.renderers.morph.flow import compose, invert
from unbraid.renderers.morph.transition import Transition

PLAIN, MARKED, TURNED, BOTH = CONDITIONS


def test_fit_chooses_the_morph_on_held_out_subjects(morph):
    distances = morph.settings_["renderer_distances"]
    assert morph.renderer_ == "morph"
    assert distances["morph"] < distances["decoder"] / 2


@pytest.mark.parametrize(
    ("start", "goal"), [(PLAIN, TURNED), (PLAIN, MARKED), (PLAIN, BOTH), (BOTH, PLAIN)]
)
def test_edits_of_new_subjects_are_near_their_real_pictures(morph, plates, start, goal):
    drawn = morph.edit(plates[start], dict(zip(["turn", "mark"], goal, strict=True)))
    assert error(drawn, plates[goal], plates[start]) < 0.45
    assert 0.8 < judge.detail(drawn) / judge.detail(plates[goal]) < 1.2


def test_a_picture_that_has_the_values_comes_back_exactly(morph, plates):
    for (turn, mark), pictures in plates.items():
        assert_array_equal(morph.edit(pictures, {"turn": turn, "mark": mark}), pictures)
        assert_allclose(morph.swap(pictures, pictures[::-1], ["turn", "mark"]), pictures, atol=1e-3)
    assert_array_equal(morph.edit(plates[PLAIN], {"turn": "turned"}, strength=0), plates[PLAIN])


def test_the_verbs_agree_and_need_no_labels(morph, plates):
    A, B = plates[PLAIN], plates[MARKED][::-1]
    edited = morph.edit(A, {"mark": "marked"}).clip(
        *morph.input_format_.low, *morph.input_format_.high
    )
    assert_allclose(morph.swap(A, B, "mark"), edited, atol=0.01)
    assert_allclose(morph.swap(B, A, "identity"), edited, atol=0.01)
    assert_allclose(morph.traverse(A, "mark", "marked")[:, 0], edited, atol=0.01)
    start, half, end = (morph.interpolate(A, B, "mark", 3)[:, i][PATCH].mean() for i in range(3))
    assert (half - start) / (end - start) == pytest.approx(0.5, abs=0.12)
    assert morph.edit(A, {"mark": "marked"}, 0.5)[PATCH].mean() == pytest.approx(half, abs=1)


def test_half_of_a_change_that_no_flow_makes_is_a_cross_fade(plates):
    X = make_plates(30, seed=0)[0][:30]
    y = pd.DataFrame({"identity": np.tile(np.arange(30), 2), "side": np.repeat(["a", "b"], 30)})
    model, source = fit_plates(np.concatenate([X, X[..., ::-1]]), y), plates[PLAIN]
    whole, half = (model.edit(source, {"side": "b"}, strength) for strength in (1, 0.5))
    assert error(whole, source[..., ::-1], source) < 0.7
    assert error(half, (source + whole) / 2, source) < 0.5


def test_a_large_colour_picture_keeps_its_size_colours_and_detail(morph, plates):
    large = np.pad(np.kron(plates[PLAIN][:2], np.ones((5, 5))), [(0, 0), (30, 30), (0, 0)], "edge")
    grain = np.random.default_rng(0).normal(0, 4, (*large.shape, 3))
    photos = (large[..., None] * [1.1, 1.0, 0.75] + grain).clip(0, 255).astype(np.uint8)
    drawn = morph.edit(photos, {"mark": "marked"})
    assert drawn.shape == photos.shape == (2, 220, 160, 3)
    red, _, blue = drawn[:, 135:155, 60:100].mean((0, 1, 2))
    assert 1.2 * blue < red > 200
    assert np.abs(drawn - photos)[:, :50].mean() < 0.5
    assert morph.edit(photos[0], {"mark": "marked"}).shape == (1, 220, 160, 3)


def test_a_colour_model_leaves_a_grey_picture_grey(plates):
    X, y = make_plates(12, seed=0)
    model = fit_plates(np.stack([X, X, X // 2], axis=3), y, max_steps=5, validation_fraction=0)
    drawn = model.edit(plates[PLAIN], {"turn": "turned"})
    assert drawn.shape == plates[PLAIN].shape
    assert error(drawn, plates[TURNED], plates[PLAIN]) < 0.7


@pytest.mark.parametrize("size", [(16, 16), (17, 150), (140, 45)])
def test_a_change_of_light_covers_pictures_of_any_shape(size):
    X = resize(torch.tensor(make_plates(14, seed=0)[0][:14, None]).float(), size)[:, 0].numpy()
    y = {"identity": [*range(10)] * 2, "light": ["bright"] * 10 + ["dim"] * 10}
    model = fit_plates(np.concatenate([X[:10], X[:10] / 2]), y, max_steps=2, validation_fraction=0)
    assert error(model.edit(X[10:], {"light": "dim"}), X[10:] / 2, X[10:]) < 0.25


def test_mistakes_name_what_is_known(morph, plates):
    for values, strength, cause in [
        ({"turn": "sideways"}, 1, "Choose from 'turned', 'upright'"),
        ({"spin": 1}, 1, "Choose from 'identity', 'turn', 'mark'"),
        ({"identity": 3}, 1, "keeps no picture"),
        ({}, 1, "values must be like"),
        ({"turn": "turned"}, float("nan"), "strength must be"),
    ]:
        with pytest.raises(InputError, match=cause):
            morph.edit(plates[PLAIN], values, strength)
    with pytest.raises(InputError, match="Pictures are"):
        morph.edit(np.ones((2, 32, 32, 4)), {"turn": "turned"})


@pytest.mark.parametrize("features", ["conv", "omp", "pretrained"])
def test_every_first_layer_can_draw(features, vision_model, plates):
    features = vision_model if features == "pretrained" else features
    model = fit_plates(*make_plates(16, seed=0), features=features, max_steps=5)
    assert model.draws_
    assert (
        error(model.swap(plates[PLAIN], plates[TURNED][0], "turn"), plates[TURNED], plates[PLAIN])
        < 0.5
    )


def test_gaps_in_the_grid_and_in_the_labels_are_bridged(plates):
    X, y = make_plates(40, seed=0)
    rng = np.random.default_rng(0)
    kept = rng.random(len(X)) < 0.75
    model = fit_plates(X[kept], y.assign(mark=y.mark.where(rng.random(len(X)) < 0.7))[kept])
    drawn = model.edit(plates[PLAIN], {"turn": "turned", "mark": "marked"})
    assert error(drawn, plates[BOTH], plates[PLAIN]) < 0.6


def test_a_change_that_the_data_cannot_teach_is_said_to_be_so(plates):
    X, y = make_plates(16, seed=0)
    seen = ((y.turn == "upright") | (y.mark == "plain")).to_numpy()
    model = fit_plates(X[seen], y[seen], validation_fraction=0)
    with pytest.warns(InputWarning, match="borrowed from 'turn=upright', 'mark=plain'"):
        model.edit(plates[TURNED], {"mark": "marked"})
    with pytest.warns(InputWarning, match="cannot be drawn"):
        drawn = model.edit(plates[PLAIN], {"mark": "marked", "turn": "turned"})
    assert_array_equal(drawn, plates[PLAIN])
    apart = ((y.identity < 8) == (y.mark == "plain")).to_numpy()
    with pytest.warns(InputWarning, match="may not keep the subject"):
        fit_plates(X[apart], y[apart], validation_fraction=0).edit(
            plates[PLAIN], {"mark": "marked"}
        )


def test_a_group_without_labels_is_drawn_from_its_clusters(plates):
    X, y = make_plates(40, seed=0)
    plain = (y.mark == "plain").to_numpy()
    model = fit_plates(X[plain], y[plain][["identity"]], max_steps=150)
    drawn = model.swap(plates[PLAIN], plates[TURNED][::-1], "rest")
    assert error(drawn, plates[TURNED], plates[PLAIN]) < 0.5


def test_a_continuous_factor_takes_a_number_between_those_it_saw(plates):
    def turned(images, angle):
        return ndimage.rotate(images, angle, (1, 2), reshape=False, order=1, mode="nearest")

    upright, angles = make_plates(30, seed=0)[0][:30], [-40, -20, 0, 20, 40]
    y = pd.DataFrame({"identity": np.tile(np.arange(30), 5), "angle": np.repeat(angles, 30)})
    model = fit_plates(np.concatenate([turned(upright, a) for a in angles]), y, continuous="angle")
    drawn = model.edit(plates[PLAIN], {"angle": 30})
    errors = [error(drawn, turned(plates[PLAIN], a), plates[PLAIN]) for a in (20, 30, 40)]
    assert errors[1] < min(0.6, errors[0], errors[2])
    with pytest.raises(InputError, match="from -40 to 40"):
        model.edit(plates[PLAIN], {"angle": 50})


@pytest.mark.parametrize("from_rows", [False, True])
def test_a_matchers_analogies_are_drawn_by_the_morph(plates, from_rows):
    X, y = make_plates(40, seed=0)
    model = quick_matcher()
    model = model.fit_pairs(X[:40], X[80:120]) if from_rows else model.fit(X, y)
    A, B, C = plates[PLAIN][0], plates[TURNED][0], plates[PLAIN]
    assert model.renderer_ == "morph"
    assert error(model.analogy(A, B, C), plates[TURNED], C) < 0.45
    assert_allclose(model.analogy(A, A, C), C, atol=1e-3)


def test_a_stored_morph_draws_the_same_on_any_device_and_type(morph, plates, tmp_path):
    A, B = plates[PLAIN], plates[BOTH]
    expected = morph.swap(A, B, "turn"), morph.edit(A, {"mark": "marked"})
    morph.save(tmp_path / "m")
    torch.set_default_dtype(torch.float64)
    try:
        with any_accelerator():
            model = unbraid.load(tmp_path / "m").set_params(device="auto", precision="float32")
            found = model.swap(A, B, "turn"), model.edit(A, {"mark": "marked"})
            assert model.partial_fit(*make_plates(8, seed=3)).renderer_ == "morph"
    finally:
        torch.set_default_dtype(torch.float32)
    assert_allclose(found, expected, atol=1e-3)


def test_the_stored_model_cannot_rebuild_a_training_picture(morph):
    """Even for someone who has the picture, and fits the components to it."""
    X, y = make_plates(40, seed=0)
    renderer = morph.fitted.renderer
    appearance = renderer.appearance[renderer.conditions.index((1, 1))]
    trained = torch.tensor(X[:40][~y.identity[:40].isin(morph.held_out_subjects_)] / 240).float()[
        :, None
    ]
    own = (warp(trained, appearance.align(trained), "bicubic") - appearance.template).flatten(1).T
    basis = appearance.textures.flatten(1).T
    missed = own - basis @ torch.linalg.lstsq(basis, own).solution
    assert (missed.norm(dim=0) / own.norm(dim=0)).min() > 0.4


def test_held_out_subjects_never_reach_the_templates():
    X, y = make_plates(16, seed=0)
    before = fit_plates(X, y, max_steps=5)
    held = y.identity.isin(before.held_out_subjects_)
    X[held, 12:16, 12:16] //= 2
    after = fit_plates(X, y, max_steps=5)
    assert before.calibration_ != after.calibration_
    states = (model.fitted.renderer.appearance.state_dict() for model in (before, after))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_drawing_steps_ask_for_no_renderer_or_for_a_painter():
    X, y = make_plates(8, seed=0)
    model = fit_plates(X, y, features="conv", max_steps=2, validation_fraction=0)
    assert model.renderer_ == "morph"
    assert model.set_params(drawing_steps=2).partial_fit(X, y).renderer_ == "painter"
    assert model.edit(X[:2, :30], {"turn": "turned"}).shape == (2, 30, 32)
    assert model.set_params(drawing_steps=0).fit(X, y).renderer_ == "decoder"
    few = (y.identity < 4).to_numpy()
    assert model.set_params(drawing_steps=None).fit(X[few], y[few]).renderer_ == "painter"


def test_a_small_part_keeps_the_morph_and_a_large_one_renews_it(morph):
    def templates(model):
        return model.fitted.renderer.appearance.templates

    small, large = (copy.deepcopy(morph).partial_fit(*make_plates(n, seed=2)) for n in (8, 40))
    assert torch.equal(templates(small), templates(morph))
    assert not torch.equal(templates(large), templates(morph))
    X, y = make_plates(8, seed=2)
    small.partial_fit(X, y.replace("marked", "striped"))
    with pytest.warns(InputWarning, match="before this value was known"):
        assert_array_equal(small.edit(X[:2], {"mark": "striped"}), X[:2])


@pytest.mark.parametrize("picture", [True, False])
def test_edit_with_the_decoder_moves_only_what_differs(model, new_tiles, picture):
    X, y = new_tiles
    if not picture:
        X = X.reshape(len(X), -1)
        model = copy.deepcopy(model).set_params(max_steps=400)
        images, labels = make_tiles(80)
        model.fit(images.reshape(len(images), -1), labels)
    left, right = X[y.place == "left"], X[y.place == "right"]
    with pytest.warns(unbraid.InputWarning, match="24 of 24 are unchanged"):
        assert_array_equal(model.edit(left, {"place": "left"}), left)
    assert error(model.edit(left, {"place": "right"}), right, left) < 0.4


def test_a_flow_and_its_inverse_cancel():
    flow = resize(0.05 * torch.randn(2, 2, 4, 4), (32, 32))
    assert compose(flow, invert(flow)).abs().max() < 0.02 * flow.abs().max()


@pytest.mark.parametrize("size", [(7, 40), (50, 9)])
@pytest.mark.parametrize("mode", ["bicubic", "bilinear"])
def test_resize_is_pytorchs(size, mode):
    images = torch.rand(2, 3, 23, 17)
    expected = torch.nn.functional.interpolate(images, size, mode=mode, antialias=True)
    assert_allclose(resize(images, size, cubic=mode == "bicubic"), expected, atol=1e-5)


def test_the_measures_fail_broken_renderers():
    train, test = (np.split(make_plates(12, seed)[0].astype(float), 4) for seed in (0, 1))
    case, real = judge.Case(train[0], train[1], test[0], test[1]), test[1]
    broken = {
        "copy": test[0],
        "blur": ndimage.gaussian_filter(real, 2, axes=(1, 2)),
        "stranger": train[1],
    }

    def quality(drawn):
        return judge.quality(case, drawn, lambda x: judge.unit_rows(x.reshape(len(x), -1)))

    assert quality(real) == pytest.approx((1, 0, 1, 1), abs=1e-4)
    assert quality(broken["copy"]).change == 0
    assert quality(broken["blur"]).sharpness < 0.5
    assert quality(broken["stranger"]).distance == pytest.approx(1, abs=0.15)
    assert quality(broken["stranger"]).recognised < 0.3
    shifted = picture_distance(np.roll(real, 1, 2)[:, None], real[:, None])
    assert shifted < min(picture_distance(each[:, None], real[:, None]) for each in broken.values())


def test_what_a_few_subjects_have_on_the_background_is_drawn_for_nobody_else(plates):
    X, y = make_plates(40, seed=0)
    corner = np.s_[..., :3, :3]
    X[corner][((y.identity % 5 == 0) & (y.mark == "marked")).to_numpy()] = 250
    morph = fit_plates(X, y).fitted.renderer
    assert morph.appearance.templates[corner].std() < 0.01
    assert morph.appearance[0].textures[corner].abs().max() < 0.01


def test_a_local_change_is_exaggerated_less_than_it_is_asked_to_be(morph, plates):
    source = plates["upright", "plain"]
    half, whole, more = (
        (morph.edit(source, {"mark": "marked"}, strength) - source)[PATCH].mean()
        for strength in (0.5, 1, 2)
    )
    assert half == pytest.approx(whole / 2, rel=0.2)
    assert whole < more < 1.3 * whole


def test_samples_are_new_subjects_with_the_values_asked_for(morph, plates):
    drawn = morph.sample(6, {"turn": "upright", "mark": "marked"}, random_state=0)
    real, trained = plates[MARKED], make_plates(40, seed=0)[0][40:80].astype(float)
    assert drawn[PATCH].mean() == pytest.approx(real[PATCH].mean(), abs=10)
    assert 0.7 < judge.detail(drawn) / judge.detail(real) < 1.4

    def nearest(pictures):
        return np.abs(pictures[:, None] - trained).mean((2, 3)).min()

    assert nearest(drawn) > 0.6 * nearest(real)
    assert drawn.std(0).mean() > 0.4 * real.std(0).mean()
    assert_array_equal(*(morph.sample(3, random_state=1) for _ in range(2)))


def test_nothing_is_carried_between_conditions_that_share_no_surface():
    X = np.concatenate([make_plates(9, seed)[0][:9] for seed in (0, 1)])
    X[9:, 3:8, 13:19], X[9:, 13:19, 3:8] = 110, 20
    y = {"identity": [*range(9)] * 2, "side": ["a"] * 9 + ["b"] * 9}
    appearance = fit_plates(X, y, max_steps=0, validation_fraction=0).fitted.renderer.appearance

    def carried(**settings):
        drawing = appearance.drawing._replace(**settings)
        sides = (appearance[each]._replace(drawing=drawing) for each in range(2))
        found = Transition.between(*sides, in_part=False)
        return float((found.shares * found.exact).sum(0).mean())

    assert carried() < 0.02 < carried(chance=0.0) / 3


@pytest.mark.parametrize(("decoder", "chosen"), [(0.85, "morph"), (0.5, "decoder")])
def test_the_decoder_must_win_clearly(decoder, chosen, monkeypatch):
    distances = iter([1.0, decoder])
    monkeypatch.setattr("unbraid.training.rendering.picture_distance", lambda *_: next(distances))
    assert fit_plates(*make_plates(14, seed=0), max_steps=2).renderer_ == chosen
