import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import unbraid
from benchmarks.speed import literal, ratios
from tests.conftest import make_tiles, quick, quick_matcher
from tests.processes import member
from tests.test_storage import FIXTURES
from unbraid import InputError, InputWarning
from unbraid.features.conv import Convolutional
from unbraid.training import CPU, devices

native = pytest.mark.skipif(not devices.has_bfloat16(CPU), reason="this processor lacks bfloat16")


@native
@pytest.mark.parametrize("features", ["pixels", "conv"])
def test_bfloat16_is_the_default_for_training_and_changes_no_code(tiles, features):
    model = quick(features=features, max_steps=30, precision=unbraid.Disentangler().precision)
    model.fit(*tiles)
    assert model.settings_["precision"] == "bfloat16"
    assert all(each.dtype == torch.float32 for each in model.network_.parameters())
    auto, exact = (model.set_params(precision=p).transform(tiles[0]) for p in ("auto", "float32"))
    assert_array_equal(auto, exact, strict=True)


@native
@pytest.mark.parametrize("name", member.GRADIENT_CASES)
def test_the_gradient_in_bfloat16_points_the_same_way(monkeypatch, name):
    exact, make = member.first_gradient(name)[0], member.GRADIENT_CASES[name]
    monkeypatch.setitem(member.GRADIENT_CASES, name, lambda: make().set_params(precision="auto"))
    assert 0 < (member.first_gradient(name)[0] - exact).norm() < 0.2 * exact.norm()


@pytest.mark.parametrize("features", ["conv", "pixels", "rbm", "omp"])
def test_a_code_does_not_depend_on_the_other_rows(features):
    X, y = make_tiles(100)
    X = np.kron(X, np.ones((3, 3), np.uint8))
    model = unbraid.Disentangler(features=features, max_steps=3, drawing_steps=0, random_state=0)
    whole = model.fit(X[:180], y[:180]).transform(X)
    for rows in ([7], np.arange(599, 0, -9), slice(61, 590)):
        np.testing.assert_allclose(model.transform(X[rows]), whole[rows], rtol=0, atol=1e-4)


def test_bfloat16_is_never_emulated(tiles, monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda _: False)
    exact = quick(precision="float32").fit(*tiles).transform(tiles[0])
    assert_array_equal(quick(precision="auto").fit(*tiles).transform(tiles[0]), exact)
    with pytest.warns(InputWarning, match="float32 is used"):
        assert_array_equal(quick(precision="bfloat16").fit(*tiles).transform(tiles[0]), exact)


@pytest.mark.parametrize("make", [quick, quick_matcher, unbraid.RBM])
def test_an_unknown_precision_is_refused(tiles, make):
    with pytest.raises(InputError, match="'float32'"):
        make(precision="float16").fit(*tiles)


def test_a_model_that_was_stored_without_a_precision_stays_in_float32():
    paths = [path for path in FIXTURES.glob("v1-*.unbraid") if "module" not in path.name]
    models = [getattr(stored, "model", stored) for stored in map(unbraid.load, paths)]
    assert {model.precision for model in models} == {"float32"}


def test_the_benchmarks_literal_equations_are_our_mean_field():
    machine = ratios.reed(20).cpu()
    visible = torch.rand(9, 20)
    expected = literal.Reed(machine).mean_field(visible, ratios.SWEEPS)[0]
    torch.testing.assert_close(ratios.blocks_of_mean_field(machine, visible, "float32"), expected)


def test_cudnn_keeps_all_of_float32_and_is_then_left_as_it_was(tiles, monkeypatch):
    flags, seen, forward = torch.backends.cudnn.conv, set(), Convolutional.forward
    monkeypatch.setattr(devices.torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(
        Convolutional, "forward", lambda *x: seen.add(flags.fp32_precision) or forward(*x)
    )
    quick(features="conv", precision="float32", drawing_steps=0).fit(*tiles).encode(tiles[0])
    assert seen == {"ieee"}
    assert flags.fp32_precision == "tf32"
