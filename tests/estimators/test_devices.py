"""Choosing a device, and fits on an accelerator where there is one."""

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import unbraid
from tests.conftest import make_tiles, quick, quick_matcher
from tests.estimators.test_fit import trained
from tests.estimators.test_matcher import LEARNING, subject_auroc
from unbraid.training import CPU, resolve_device

on_gpu = pytest.mark.skipif(
    resolve_device("auto") == CPU, reason="PyTorch finds no CUDA or MPS device"
)


@pytest.mark.parametrize("kind", ["cuda", "mps", None])
def test_auto_is_the_accelerator_or_else_the_cpu(monkeypatch, kind):
    found = kind and torch.device(kind)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: found)
    assert resolve_device("auto").type == (kind or "cpu")


@pytest.mark.parametrize("make", [quick, quick_matcher])
def test_a_model_from_a_device_that_is_not_here_opens_and_works(tmp_path, tiles, make):
    model = make().fit(*tiles)
    expected = model.pairwise(tiles[0])
    model.set_params(device="cuda:99").save(tmp_path / "m")
    assert_array_equal(unbraid.load(tmp_path / "m").pairwise(tiles[0]), expected)


@on_gpu
@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("features", ["pixels", "conv", "rbm", "omp"])
def test_a_disentangler_learns_on_the_gpu(tmp_path, new_tiles, features, precision):
    objectives = {"likelihood": 1, "contrastive": 1, "swap": 1, "labels": 0.1, "clamp": 0.1}
    model = trained(objectives=objectives, augment=True, features=features, precision=precision)
    model.set_params(device="auto").fit(*make_tiles(80)).save(tmp_path / "m")
    assert subject_auroc(unbraid.load(tmp_path / "m"), new_tiles[0], new_tiles[1].who) > 0.85


@on_gpu
def test_a_matcher_learns_on_the_gpu(new_tiles):
    model = quick_matcher(device="auto", noise=0.2, stacked_units=4, **LEARNING)
    assert subject_auroc(model.fit(*make_tiles(80)), new_tiles[0], new_tiles[1].who) > 0.93


@on_gpu
def test_chains_and_random_state_on_the_gpu_carry_over_a_checkpoint(tmp_path, tiles):
    def stop(progress):
        if progress.step == 10:
            raise KeyboardInterrupt

    model = quick(device="auto", precision="float32", persistent=True, max_steps=20)
    whole, checkpoint = model.fit(*tiles).transform(tiles[0]), tmp_path / "c"
    with pytest.raises(KeyboardInterrupt):
        model.fit(*tiles, callback=stop, checkpoint=unbraid.Checkpoint(checkpoint, seconds=0))
    assert_allclose(model.fit(*tiles, checkpoint=checkpoint).transform(tiles[0]), whole, atol=1e-3)
