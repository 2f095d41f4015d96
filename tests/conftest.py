import gc
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from scipy.ndimage import gaussian_filter

import unbraid
from unbraid.features.resnet import Trunk
from unbraid.metrics import probes

PLACES = {"left": 0, "middle": 4, "right": 8}
QUICK = {"n_factors": 48, "n_components": 40, "batch_size": 48, "augment": False, "random_state": 0}
QUICK["precision"] = "float32"  # So small a model is slower in bfloat16.

gc.set_threshold(100_000)  # As the command line does.


def make_tiles(n_subjects=16, seed=0):
    """12×12 images: each subject's own pattern in a strip, at one of three places, twice over."""
    rng = np.random.default_rng(seed)
    images, rows = [], []
    for subject in range(n_subjects):
        tile = np.kron(rng.uniform(60, 250, (4, 2)), np.ones((3, 2)))
        for place, left in [*PLACES.items()] * 2:
            image = rng.uniform(0, 8, (12, 12))
            image[:, left : left + 4] = tile + rng.uniform(-4, 4, tile.shape)
            images.append(image)
            rows.append((f"s{seed}-{subject}", place))
    return np.array(images, dtype=np.uint8), pd.DataFrame(rows, columns=["who", "place"])


def write_folder(folder, images, labels):
    """Files named ``{who}/{place}_{row}.png``; returns the names."""
    names = [f"{who}/{place}_{row}.png" for row, (who, place) in enumerate(labels.to_numpy())]
    for name, image in zip(names, images, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    return names


def quick(**settings):
    groups = settings.pop("groups", None)
    return unbraid.Disentangler(groups, **{**QUICK, "max_steps": 5, **settings})


def quick_matcher(**settings):
    return unbraid.Matcher(**{**QUICK, "n_hidden": 24, "max_steps": 5, **settings})


def make_rolls(n, seed=0, shifts=(-2, -1, 1, 2)):
    """8×8 smooth noise, each rolled sideways by one of ``shifts``, and those shifts."""
    rng = np.random.default_rng(seed)
    A = gaussian_filter(rng.normal(size=(n, 8, 8)), (0, 1, 0.5), mode="wrap")
    amounts = rng.choice(shifts, n)
    B = np.stack([np.roll(a, amount, axis=1) for a, amount in zip(A, amounts, strict=True)])
    return A, B, amounts


@pytest.fixture(scope="session")
def matcher():
    """Knows the subjects of tiles. Tests must not change it."""
    return quick_matcher(max_steps=400, learning_rate=1e-2, noise=0.2).fit(*make_tiles(80))


@pytest.fixture(scope="session")
def roller():
    """Knows that a rolled image is the same image. Tests must not change it."""
    settings = {"n_factors": 96, "n_components": 32, "n_hidden": 64, "stacked_units": 24}
    return quick_matcher(max_steps=700, learning_rate=1e-2, noise=0.1, **settings).fit_pairs(
        *make_rolls(3000)[:2]
    )


@pytest.fixture(scope="session")
def tiles():
    return make_tiles()


@pytest.fixture(scope="session")
def new_tiles():
    return make_tiles(12, seed=1)


@pytest.fixture(scope="session")
def model():
    """Trained long enough to work. Tests must not change it."""
    return quick(groups={"who": 32, "place": 8}, max_steps=600, learning_rate=1e-2, noise=0.2).fit(
        *make_tiles(80)
    )


@pytest.fixture
def real_data():
    if not Path(os.environ.get("UNBRAID_DATA", ""), "raw", "faces_4").is_dir():
        pytest.skip("UNBRAID_DATA does not name a folder of real data sets with their raw files")
    return Path(os.environ["UNBRAID_DATA"])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for the hub, with untrained weights."""
    save_file(Trunk().state_dict(), path := tmp_path / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: path)
    monkeypatch.setattr("unbraid.features.stages._SIDE", 32)
    return path


@pytest.fixture(scope="session", autouse=True)
def short_probes():
    """The least number of their steps would be most of a tiny fit. Returns the true one."""
    usual, probes._MIN_STEPS = probes._MIN_STEPS, 1
    return usual


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same numbers in every run, whichever tests came before it."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def feature_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def vision_model(tmp_path_factory):
    """The folder of a tiny, untrained DINOv2, laid out as the hub's are."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("vision")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    Dinov2Model(Dinov2Config(image_size=16, patch_size=4, **sizes)).save_pretrained(folder)
    usual = {"size": {"shortest_edge": 16}, "image_mean": [0.4] * 3, "image_std": [0.3] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(usual))
    return folder
