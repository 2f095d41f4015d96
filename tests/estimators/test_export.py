import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import unbraid
from tests.conftest import quick, quick_matcher
from unbraid import InputError
from unbraid.cli import main

LAYERS = ["pixels", "conv", "rbm", "omp", "module", "pretrained"]


@pytest.fixture(scope="module")
def photos(tiles):
    """Colour, not square, larger than any layer sees, and short of black and white."""
    large = np.kron(tiles[0], np.ones((5, 4), np.uint8)) // 2
    return np.stack([large + 20, large[:, ::-1] + 9, 130 - large], axis=3), tiles[1]


def layer(name, vision_model):
    own = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 9, stride=9), torch.nn.Dropout())
    return {"module": own, "pretrained": vision_model}.get(name, name)


def run_onnx(model, path):
    model.export(path)
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_outputs()]
    assert session.get_inputs()[0].shape[0] == "batch"

    def run(*arrays):
        feed = zip(session.get_inputs(), arrays, strict=True)
        found = session.run(None, {each.name: x.astype(np.float32) for each, x in feed})
        return dict(zip(names, found, strict=True))

    return run


@pytest.mark.parametrize("name", LAYERS)
def test_the_module_and_the_onnx_file_give_the_codes(name, photos, vision_model, tmp_path):
    X, y = photos
    model = quick(features=layer(name, vision_model), precision="float32", drawing_steps=0)
    expected = model.fit(X, y).encode(X)
    images = (torch.tensor(X).movedim(3, 1) / 255).requires_grad_()
    found = model.to_module()(images)
    found["who"].square().sum().backward()
    assert images.grad.abs().sum() > 0
    run = run_onnx(model, tmp_path / "m.onnx")
    for group, codes in expected.items():
        assert_allclose(found[group].detach(), codes, atol=3e-4)
        for count in (1, 7):
            assert_allclose(run(X[:count])[group], codes[:count], atol=3e-4)


@pytest.mark.parametrize("two_sizes", [False, True])
def test_a_matchers_module_and_onnx_file_score_pairs(photos, tiles, tmp_path, two_sizes):
    A, B = photos[0], (tiles[0] if two_sizes else photos[0][::-1].copy())
    model = quick_matcher(features="conv", symmetric=not two_sizes).fit_pairs(A, B)
    expected = model.similarity(A[:9], B[:9])
    first, second = (torch.tensor(x.reshape(*x.shape[:3], -1)) for x in (A, B))
    found = model.to_module()(*(x[:9].movedim(3, 1) / 255 for x in (first, second)))
    assert_allclose(found.detach(), expected, atol=1e-2)
    run = run_onnx(model, tmp_path / "m.onnx")
    for count in (1, 9):
        assert_allclose(run(A[:count], B[:count])["score"], expected[:count], atol=1e-2)


def test_vectors_keep_their_units_and_groups_their_names(tiles, tmp_path):
    X = tiles[0].reshape(96, -1)[:, :20] * np.arange(20) - 300.0
    groups = {"who": 5, "place": 2, "input": 2, "sigmoid": 2, "光 a.b": 2}
    model = quick(groups=groups, preset="paper", sweeps=2, precision="float32").fit(X, tiles[1])
    found, module = run_onnx(model, tmp_path / "m.onnx")(X), model.to_module()
    assert [*found] == [*groups]
    for group, codes in model.encode(X).items():
        assert_allclose(found[group], codes, atol=3e-4)
        assert_allclose(module(torch.tensor(X))[group].detach(), codes, atol=3e-4)


def test_the_module_is_a_copy_that_moves_as_any_other(tiles):
    model = quick(features="conv", drawing_steps=0).fit(*tiles)
    before, module = model.transform(tiles[0]), model.to_module()
    assert module.double()(torch.rand(2, 1, 12, 12))["who"].dtype == torch.float64
    assert module.to("meta")(torch.rand(2, 1, 12, 12, device="meta"))["who"].is_meta
    assert_array_equal(model.transform(tiles[0]), before)


class Branching(torch.nn.Module):
    def forward(self, images):
        return images if images.sum() > 0 else -images


def test_a_layer_that_cannot_be_traced_is_named_as_the_cause(tiles, tmp_path):
    with pytest.raises(InputError, match="cannot be traced"):
        quick(features=Branching()).fit(*tiles).export(tmp_path / "m.onnx")
    assert not any(tmp_path.iterdir())


def test_the_manuals_verify_runs_without_pytorch(model, tiles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("faces.unbraid")
    with pytest.raises(SystemExit, match="0"):
        main(["export", "faces.unbraid", "--out", "faces.onnx"])
    for name, image in (("a.png", tiles[0][0]), ("b.png", tiles[0][1])):
        Image.fromarray(image).resize((30, 24)).save(name)
    page = (Path(__file__).parents[2] / "docs/keeping.md").read_text("utf-8")
    (script,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    script += "import sys; assert 'torch' not in sys.modules\n"
    script += "print(json.dumps([float(score), bool(match), probability]))"
    score, match, probability = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    expected = (
        unbraid.load("faces.unbraid").set_params(precision="float32").verify("a.png", "b.png")
    )
    assert_allclose([score, probability], [*expected.score, *expected.probability], atol=1e-3)
    assert match == expected.match[0]


def test_an_export_holds_no_path_and_a_far_column_keeps_its_digits(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 4)) + np.array([1.7e9, 0, 0, 0])
    (model := quick(precision="float32").fit(X, np.arange(60) % 5)).export(tmp_path / "m.onnx")
    assert b".py" not in (tmp_path / "m.onnx").read_bytes()
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": X})
    assert_allclose(np.hstack(found), model.transform(X), atol=1e-3)
