"""What holds for every first layer, under both models."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from torch import nn

import unbraid
from tests.conftest import make_tiles, quick, quick_matcher
from unbraid import InputError
from unbraid.features.omp import learn_atoms
from unbraid.imaging import blur

DRAWING = ["conv", "pixels", "rbm"]


def own_module():
    return nn.Sequential(nn.Flatten(), nn.Linear(144, 24), nn.BatchNorm1d(24), nn.Tanh())


@pytest.fixture(params=[*DRAWING, "omp", "module", "pretrained"])
def features(request):
    if request.param == "pretrained":
        return str(request.getfixturevalue("vision_model"))
    return own_module() if request.param == "module" else request.param


@pytest.mark.parametrize("make", [quick, quick_matcher])
def test_a_layer_is_seeded_stored_and_independent_of_the_batch(make, features, tiles, tmp_path):
    X, y = tiles
    before = torch.get_rng_state()
    model = make(features=features, precision="auto").fit(X, y)
    assert torch.equal(torch.get_rng_state(), before)
    scores = model.pairwise(X)
    assert scores.std() > 0
    assert_array_equal(clone(model).fit(X, y).pairwise(X), scores)
    assert_allclose(model.pairwise(X[5:6], X[:3]), scores[5:6, :3], atol=1e-4)

    unbraid.Gallery(model).add(X, range(len(X))).save(tmp_path / "g")
    model.save(tmp_path / "m")
    module = {"features": own_module()} if isinstance(features, nn.Module) else {}
    assert_array_equal(unbraid.load(tmp_path / "m", **module).pairwise(X), scores)
    hits = unbraid.load(tmp_path / "g", **module).search(X[:4], k=1)
    assert_allclose(hits.scores[:, 0], scores[:4].max(1), atol=1e-4)


def test_a_layer_draws_or_names_one_that_can(features, tiles, tmp_path):
    X, y = tiles
    model, matcher = (make(features=features).fit(X, y) for make in (quick, quick_matcher))
    calls = [
        lambda m: m.swap(X[:2], X[2:4], "place"),
        lambda m: m.traverse(X[:2], "place")[:, 0],
        lambda m: m.interpolate(X[:2], X[8], "who", steps=3)[:, 1],
        lambda m: m.decode(m.encode(X[:2])),
        lambda _: matcher.analogy(X[0], X[1], X[2:4]),
        lambda _: matcher.morphlets()[0][:2],
    ]
    model.save(tmp_path / "m")
    for call in calls:
        if features in DRAWING:
            assert call(model).shape == (2, 12, 12)
            assert_array_equal(call(unbraid.load(tmp_path / "m")), call(model))
        else:
            with pytest.raises(InputError, match=r"cannot draw pictures.*features='conv'"):
                call(model)


@pytest.mark.parametrize("features", ["conv", "rbm", "omp", "module"], indirect=True)
def test_a_layer_learns_to_match_new_subjects(features, new_tiles):
    model = quick(features=features, max_steps=300, learning_rate=1e-2, noise=0.2)
    model.set_params(drawing_steps=0).fit(*make_tiles(80))
    result = unbraid.evaluate(model, *new_tiles).factors
    assert result["who"].pixel_baseline.auroc < 0.7
    assert result["who"].verification.auroc > 0.85
    assert result["place"].accuracy > 0.95


@pytest.mark.parametrize("shape", [(128, 128, 3), (21, 57), (5, 3), (30, 17, 4)])
@pytest.mark.parametrize("name", ["conv", "rbm", "omp"])
def test_any_size_and_colour(name, shape):
    X = np.random.default_rng(0).integers(0, 256, (12, *shape), dtype=np.uint8)
    model = quick(features=name, max_steps=2, batch_size=8).fit(X, np.arange(12) // 2)
    assert np.isfinite(model.transform(X)).all()
    if name in DRAWING:
        assert model.swap(X[:3], X[3], "rest").shape == (3, *shape)


def test_the_conv_layer_can_work_at_full_size():
    X = np.random.default_rng(0).random((8, 128, 128, 3))
    model = quick(features="conv", image_size=128, max_steps=2, batch_size=4)
    assert model.fit(X, np.arange(8) // 2).network_.layer.pixels.reduced == (3, 128, 128)
    assert model.swap(X[0], X[1], "rest").shape == (1, 128, 128, 3)


@pytest.mark.parametrize(
    ("shape", "n_labelled", "settings", "kind"),
    [
        ((16, 16), 600, {}, "conv"),
        ((16, 16), 24, {}, "conv"),
        ((15, 40), 600, {}, "pixels"),
        ((256,), 600, {}, "pixels"),
        ((16, 16), 600, {"preset": "paper"}, "pixels"),
        ((16, 16), 600, {"visible": "binary"}, "pixels"),
    ],
)
def test_the_default_layer_follows_the_data(shape, n_labelled, settings, kind):
    X = np.random.default_rng(0).random((600, *shape))
    y = [row // 4 if row < n_labelled else None for row in range(600)]
    assert quick(max_steps=1, **settings).fit(X, y).settings_["layers"][0]["kind"] == kind


def test_the_tile_rbm_redraws_images():
    X = blur(torch.randn(200, 1, 16, 16, generator=torch.Generator().manual_seed(0)), 2.0)[:, 0]
    model = quick(features="rbm", preset="paper", max_steps=300).fit(X[:150])
    layer, new = model.network_.layer, model.input_format_.tensor(model.as_array(X[150:]))
    assert layer.units == "binary"
    assert (layer.decode(layer(new)) - new).square().mean() < 0.3 * new.var()


def test_omp_finds_planted_atoms():
    generator = torch.Generator().manual_seed(0)
    planted = torch.linalg.qr(torch.randn(20, 4, generator=generator)).Q.T
    patches = planted.repeat(500, 1) * torch.randn(2000, 1, generator=generator)
    atoms = learn_atoms(patches + 0.02 * torch.randn(2000, 20, generator=generator), 16, generator)
    cosines = (planted @ atoms.T).abs().numpy()
    assert cosines[linear_sum_assignment(-cosines)].min() > 0.99


def test_an_own_module_is_copied_and_trained_unless_frozen(tiles):
    module = own_module()
    start = {name: tensor.clone() for name, tensor in module.state_dict().items()}

    def changed(other):
        return not all(torch.equal(start[name], t) for name, t in other.state_dict().items())

    assert changed(quick(features=module).fit(*tiles).network_.layer.module)
    assert not changed(module)
    module.requires_grad_(False)
    assert not changed(quick(features=module).fit(*tiles).network_.layer.module)


def test_loading_asks_for_the_right_module(tiles, model, tmp_path):
    quick(features=own_module()).fit(*tiles).save(path := tmp_path / "m")
    with pytest.raises(InputError, match=r"load\(path, features=module\)"):
        unbraid.load(path)
    with pytest.raises(InputError, match="not the one that this model was fitted with"):
        unbraid.load(path, features=nn.Flatten())
    model.save(path)
    with pytest.raises(InputError, match="Leave features out"):
        unbraid.load(path, features=own_module())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": "cnn"}, "Unknown first layer 'cnn'. Choose from"),
        ({"features": 3}, "Unknown first layer"),
        ({"features": nn.Linear(7, 3)}, r"inputs of shape \(N, 1, 12, 12\)"),
        ({"features": nn.Flatten(0)}, "a row for each"),
        ({"features": nn.Threshold(0.5, np.nan)}, "NaN or infinity"),
        ({"features": "omp", "visible": "binary"}, "needs features='pixels'"),
        ({"features": "pixels", "drawing_steps": 5}, "needs features='conv'"),
    ],
)
def test_mistaken_layers_are_refused(tiles, settings, message):
    with pytest.raises(InputError, match=message):
        quick(**settings).fit(*tiles)


def test_image_layers_refuse_vectors(tiles):
    with pytest.raises(InputError, match="needs images"):
        quick(features="conv").fit(tiles[0].reshape(96, -1), tiles[1])


@pytest.mark.parametrize(
    ("shape", "working"),
    [((48, 48), (40, 40)), ((20, 160), (15, 120)), ((128, 32), (64, 16)), ((24, 16), (24, 16))],
)
def test_a_narrow_picture_keeps_some_width_in_the_learned_layer(shape, working):
    X = np.random.default_rng(0).random((12, *shape))
    model = quick(features="conv", max_steps=1, drawing_steps=0).fit(X, np.arange(12) // 2)
    assert model.network_.layer.pixels.reduced[1:] == working
