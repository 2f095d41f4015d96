import json
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal

import unbraid
from tests.conftest import quick, quick_matcher, write_folder
from unbraid import InputError, InputWarning
from unbraid.features.pretrained import Pretrained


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


def with_preprocessing(vision_model, folder, **changes):
    path = shutil.copytree(vision_model, folder / "copy") / "preprocessor_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return path.parent


@pytest.mark.parametrize(("rescales", "white"), [(True, 1), (False, 255)])
def test_a_model_that_does_not_normalise_gets_plain_pixels(vision_model, tmp_path, rescales, white):
    folder = with_preprocessing(vision_model, tmp_path, do_normalize=False, do_rescale=rescales)
    images = torch.rand(2, 3, 16, 16)
    states = transformers.AutoModel.from_pretrained(folder)(white * images).last_hidden_state
    found = Pretrained.named(str(folder), None, 8).preprocess(images)
    assert_allclose(found[:, :16], states[:, 0].detach(), atol=1e-4)


def test_a_masked_autoencoder_sees_every_patch(vision_model, tmp_path, monkeypatch):
    monkeypatch.setenv("UNBRAID_CACHE", "")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.ViTMAEModel(
        transformers.ViTMAEConfig(image_size=16, patch_size=4, **sizes)
    )
    model.save_pretrained(folder := with_preprocessing(vision_model, tmp_path))
    layer, images = (
        Pretrained.named(str(folder), None, 8),
        torch.rand(1, 3, 16, 16).repeat(2, 1, 1, 1),
    )
    images[1, :, -4:, -4:] = 0
    found = layer.preprocess(images)
    assert_array_equal(layer.preprocess(images), found)
    assert (found[0] - found[1]).abs().max() > 1e-3


def test_files_are_read_at_the_size_that_the_model_takes(vision_model, tiles, tmp_path):
    folder = with_preprocessing(vision_model, tmp_path, size=144)
    X, y = (part[:12] for part in tiles)
    write_folder(tmp_path / "data", np.kron(X, np.ones((16, 16), np.uint8)), y)
    data = unbraid.read(tmp_path / "data")
    model = quick(features=folder, drawing_steps=0).fit(data)
    assert (data.images.shape[1:], model.input_format_.shape) == ((128, 128), (144, 144))
    assert_array_equal(model.transform(data), model.transform(data.files))


def test_a_timm_name_is_told_why_not(tiles):
    with pytest.raises(InputError, match=r"timm package.*features='pretrained'"):
        quick(features="timm/resnet18.a1_in1k").fit(*tiles)


def test_the_cache_is_private_and_bounded_and_a_model_names_no_folder(
    vision_model, tiles, tmp_path, monkeypatch
):
    monkeypatch.setenv("UNBRAID_CACHE", str(folder := tmp_path / "cache"))
    monkeypatch.setattr("unbraid.features.cache.MAX_BYTES", 40_000)
    (model := quick(features=str(vision_model)).fit(*tiles)).save(tmp_path / "m")
    for seed in range(8):
        model.encode(np.random.default_rng(seed).integers(0, 256, (96, 12, 12), np.uint8))
    (file,) = folder.iterdir()
    assert file.stat().st_size <= 40_000
    assert not (folder.stat().st_mode | file.stat().st_mode) & 0o077
    assert str(vision_model.parent).encode() not in (tmp_path / "m").read_bytes()


def test_pictures_are_cropped_and_flipped_as_the_processor_says(vision_model, tmp_path):
    folder = shutil.copytree(vision_model, tmp_path / "own")
    usual = {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}}
    usual |= {"image_mean": [0.4] * 3, "image_std": [0.3] * 3, "do_flip_channel_order": True}
    (folder / "preprocessor_config.json").write_text(json.dumps(usual))
    own, plain = (Pretrained.named(str(each), None, 4) for each in (folder, vision_model))
    images = torch.rand(2, 3, 20, 30)
    seen = images[:, :, 2:18, 7:23].flip(1)
    torch.testing.assert_close(own.preprocess(images), plain.preprocess(seen))
