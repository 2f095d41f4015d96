import re

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import unbraid
from tests.conftest import make_tiles, quick, quick_matcher
from unbraid.features.resnet import WIDTHS, Trunk


def test_the_trunk_is_transformers_resnet():
    config = {"hidden_sizes": [*WIDTHS], "depths": [2] * 3, "layer_type": "basic"}
    theirs, ours = transformers.ResNetModel(transformers.ResNetConfig(**config)), Trunk()
    theirs(torch.rand(4, 3, 32, 32))  # So that the batch statistics are not the defaults.
    names = {
        "embedder.embedder": "layer.0",
        r"encoder.stages.(\d).layers": lambda found: f"layer{int(found[1]) + 1}",
        r"layer\.(\d).convolution": lambda found: f"conv{int(found[1]) + 1}",
        r"layer\.(\d).normalization": lambda found: f"bn{int(found[1]) + 1}",
        "shortcut.convolution": "downsample.0",
        "shortcut.normalization": "downsample.1",
    }
    state = theirs.state_dict()
    for old, new in names.items():
        state = {re.sub(old, new, name): tensor for name, tensor in state.items()}
    ours.load_state_dict(state)
    pictures = torch.rand(2, 3, 48, 32)
    expected = theirs.eval()(pictures, output_hidden_states=True).hidden_states[1:]
    torch.testing.assert_close(ours.eval()(pictures), [*expected])


def test_a_stored_or_exported_model_needs_no_hub(hub, tiles, new_tiles, tmp_path):
    model, X = quick(features="pretrained", precision="float32").fit(*tiles), new_tiles[0]
    model.save(tmp_path / "m")
    hub.unlink()
    stored, codes = unbraid.load(tmp_path / "m"), model.encode(X)
    assert_allclose(stored.encode(X)["who"], codes["who"], atol=1e-6)
    stored.export(tmp_path / "m.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": X.astype("f")})
    assert_allclose(exported[0], codes["who"], atol=1e-3)
    assert stored.decode(codes).shape == stored.swap(X, X[::-1], "place").shape == X.shape
    assert stored.partial_fit(*new_tiles).encode(X)["who"].shape == (len(X), 200)
    with pytest.raises(unbraid.InputError, match="Cannot download"):
        quick(features="pretrained").fit(*tiles)


def test_the_threshold_is_set_on_the_joined_codes(hub):
    X, y = make_tiles(30)
    model = quick(features="pretrained", drawing_steps=0).fit(X, y)
    held = y.who.isin(model.held_out_subjects_).to_numpy()
    found = unbraid.evaluate(model, X[held], y[held]).factors["who"]
    assert found.true_accepts == pytest.approx(model.calibration_["who"].true_accepts, abs=0.03)


def test_a_matcher_takes_the_stripes_as_its_visible_units(hub, tiles, tmp_path):
    X, y = tiles
    model = quick_matcher(features="pretrained").fit(X, y)
    model.save(tmp_path / "m")
    assert_allclose(unbraid.load(tmp_path / "m").pairwise(X[:4]), model.pairwise(X[:4]), atol=1e-4)
    with pytest.raises(unbraid.InputError, match="grey or colour images"):
        quick(features="pretrained").fit(np.eye(96), y)
