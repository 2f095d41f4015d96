import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal

import unbraid
from tests.conftest import quick, quick_matcher
from unbraid import InputError, InputWarning
from unbraid.features import Pretrained


@pytest.fixture
def seen(monkeypatch):
    """The number of images in each run of the vision model."""
    counts, run = [], Pretrained._run
    monkeypatch.setattr(Pretrained, "_run", lambda s, x: counts.append(len(x)) or run(s, x))
    return counts


def test_features_are_those_of_the_models_own_pipeline(vision_model):
    images = torch.rand(3, 3, 16, 16)
    inputs = (images - 0.4) / 0.3
    states = transformers.AutoModel.from_pretrained(vision_model)(inputs).last_hidden_state.detach()
    found = Pretrained.named(str(vision_model), None, 8).preprocess(images)
    assert_allclose(found, torch.cat([states[:, 0], states.mean(1)], 1), atol=1e-5)


def test_an_images_features_do_not_depend_on_the_others(vision_model, monkeypatch):
    monkeypatch.setenv("UNBRAID_CACHE", "")
    layer, images = Pretrained.named(str(vision_model), None, 8), torch.rand(300, 1, 12, 12)
    whole = layer.preprocess(images)
    for rows in ([7], slice(1, 96), slice(250, 300)):
        assert_array_equal(layer.preprocess(images[rows]), whole[rows])


def test_each_image_is_computed_once_for_each_model_and_size(vision_model, tiles, seen):
    X, y = tiles
    quick(features=vision_model).fit(X, y).encode(X[::-1])
    quick_matcher(features=vision_model).fit(X, y)
    assert sum(seen) == len(X)
    quick(features=vision_model, image_size=12).fit(X, y)
    assert sum(seen) == 2 * len(X)


def test_the_cache_changes_no_result(vision_model, tiles, tmp_path, monkeypatch, seen):
    X, y = tiles
    model = quick(features=vision_model, precision="float32").fit(X, y)  # No batch is padded.
    codes = model.transform(X)
    monkeypatch.setenv("UNBRAID_CACHE", "")
    assert_array_equal(model.transform(X), codes)
    assert sum(seen) == 2 * len(X)
    (tmp_path / "file").touch()
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path / "file"))
    with pytest.warns(InputWarning, match="not cached"):
        assert_array_equal(model.transform(X), codes)


def test_a_stored_model_needs_no_hub(vision_model, tiles, tmp_path, monkeypatch):
    monkeypatch.setenv("UNBRAID_CACHE", "")
    folder = shutil.copytree(vision_model, tmp_path / "copy")
    model = quick(features=folder).fit(*tiles)
    model.save(tmp_path / "m")
    shutil.rmtree(folder)
    assert_array_equal(unbraid.load(tmp_path / "m").transform(tiles[0]), model.transform(tiles[0]))


def test_mistakes_are_refused(vision_model, tiles, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="as a vision model"):
        quick(features=tmp_path).fit(*tiles)
    with pytest.raises(InputError, match="Leave out augment"):
        quick(features=vision_model, augment=True).fit(*tiles)
    with pytest.raises(InputError, match="grey or colour images"):
        quick(features=vision_model).fit(np.eye(96), tiles[1])
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install 'transformers>=[0-9.]+'$"):
        quick(features=vision_model).fit(*tiles)
