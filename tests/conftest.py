import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import unbraid

PLACES = {"left": 0, "middle": 4, "right": 8}
QUICK = {"n_factors": 48, "n_components": 40, "batch_size": 48, "augment": False, "random_state": 0}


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
    if "UNBRAID_DATA" not in os.environ:
        pytest.skip("UNBRAID_DATA does not name a folder of real data sets")
    return Path(os.environ["UNBRAID_DATA"])
