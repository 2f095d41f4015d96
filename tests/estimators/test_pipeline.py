"""What holds for every fit, whatever the model and whatever else the program does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import unbraid
from tests.catalogue.test_gallery import sketched
from tests.conftest import make_rolls, quick, quick_matcher
from tests.estimators.accelerator import any_accelerator, simulated_accelerator
from unbraid.features import LAYERS, FirstLayer

MODELS = {
    "painter": lambda: quick(features="conv", drawing_steps=3, augment="mirror"),
    "paper": lambda: quick(features="rbm", preset="paper", objectives={"labels": 1, "clamp": 1}),
    "omp": lambda: quick(features="omp", drawing_steps=0),
    "matcher": lambda: quick_matcher(features="conv", stacked_units=3),
}


def use(model, X, y, path):
    """Fit, and call every verb."""
    model.fit(X, y).partial_fit(X, y).save(path)
    model = unbraid.load(path)
    found = [model.pairwise(X), model.verify(X, X[0]).score]
    found += [unbraid.Gallery(model).add(X, range(len(X))).search(X[:3]).scores]
    found += [unbraid.evaluate(model, X, y).factors["who"].verification.auroc]
    if isinstance(model, unbraid.Matcher):
        found += [model.relation(X, X[0], 2), model.log_density(X, X), model.morphlets()[0]]
        return [*found, model.analogy(X[0], X[1], X)]
    if model.draws_:
        found += [model.decode(model.encode(X)), model.traverse(X[:2], "place")]
        found += [model.swap(X, X[1], "place")]
    return found


def test_fits_in_threads_equal_those_made_in_turn(tiles):
    def fit(name):
        return MODELS[name]().fit(*tiles).to_archive().tensors

    names, state = ["painter", "matcher"] * 2, torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        threaded = [*pool.map(fit, names)]
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(threaded, [*map(fit, names[:2])] * 2, rtol=0, atol=0)


@pytest.mark.parametrize("name", MODELS)
def test_pytorchs_default_type_changes_no_result(name, tiles, tmp_path):
    model = MODELS[name]().set_params(precision="auto")
    expected = use(clone(model), *tiles, tmp_path / "m")
    torch.set_default_dtype(torch.float64)
    try:
        found = use(model, *tiles, tmp_path / "m")
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_every_verb_runs_on_the_models_device(name, tiles, tmp_path):
    X, y = tiles
    model = MODELS[name]().set_params(precision="float32")
    expected = use(model, X, y, tmp_path / "m")
    with any_accelerator() as device:
        found = use(model.set_params(device="auto"), X, y, tmp_path / "m")
        assert all(each.device.type == device.type for each in model._network.parameters())
    for ours, theirs in zip(found, expected, strict=True):
        assert np.shape(ours) == np.shape(theirs)
        assert np.isfinite(ours).all()


def test_a_shortlist_runs_on_the_models_device(roller, tmp_path):
    A, B, _ = make_rolls(2100, seed=4)
    roller.save(tmp_path / "m")
    expected = unbraid.Gallery(roller).add(B, range(len(B))).search(A[:3], exhaustive=True)
    with any_accelerator():
        model = unbraid.load(tmp_path / "m").set_params(device="auto")
        found = sketched(unbraid.Gallery(model).add(B, range(len(B)))).search(A[:3])
    assert_allclose(found.scores, expected.scores, atol=1e-2)


def test_the_simulated_accelerator_refuses_to_mix_devices():
    with simulated_accelerator() as device, pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device=device) + torch.ones(2)


@pytest.mark.parametrize("make", [quick, quick_matcher])
@pytest.mark.parametrize("seed", range(4))
def test_a_subject_with_most_of_the_rows_is_never_held_out(make, seed):
    y = np.r_[np.zeros(3800, int), np.repeat(np.arange(1, 41), 5)]
    X = np.random.default_rng(0).normal(size=(len(y), 4))
    model = make(max_steps=1)
    held = model.set_params(random_state=seed).fit(X, y).held_out_subjects_
    assert len(held) == 7
    assert 0 not in held


def test_the_painter_never_sees_a_held_out_subject(tiles):
    X, y = tiles[0].copy(), tiles[1]
    X[:, 0, :2] = 0, 255  # The range is the one thing that is read from all rows.
    before = MODELS["painter"]().fit(X, y)
    held = y.who.isin(before.held_out_subjects_)
    X[held] = X[held][:, ::-1]
    after = MODELS["painter"]().fit(X, y)
    assert before.calibration_ != after.calibration_
    torch.testing.assert_close(
        *(m.fitted.renderer.state_dict() for m in (before, after)), rtol=0, atol=0
    )


class Slow(FirstLayer):
    kind = name = "slow"
    learning_rate_scale = 1e-3

    def __init__(self, shape: list[int], n_components: int, max_side: int):
        super().__init__()
        self.settings = {"shape": shape, "n_components": n_components, "max_side": max_side}
        self.gain = torch.nn.Parameter(torch.ones(144))

    n_visible = 144

    def config(self):
        return self.settings

    def forward(self, preprocessed, bfloat16=False):
        return preprocessed.flatten(1) * self.gain


@pytest.mark.parametrize("make", [quick, quick_matcher])
def test_a_new_first_layer_needs_only_to_be_registered(make, tiles, tmp_path, monkeypatch):
    monkeypatch.setitem(LAYERS, Slow.kind, Slow)
    model = make(features="slow", learning_rate=0.01).fit(*tiles)
    assert 0 < (model.network_.backbones[0].layer.gain - 1).abs().max() < 1e-4
    model.save(tmp_path / "m")
    assert_array_equal(unbraid.load(tmp_path / "m").pairwise(tiles[0]), model.pairwise(tiles[0]))
