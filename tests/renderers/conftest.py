import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from tests.conftest import quick

SIDE = 32
PATCH = np.s_[..., 20:26, 11:21]
CONDITIONS = [(turn, mark) for turn in ("upright", "turned") for mark in ("plain", "marked")]


def make_plates(n, seed):
    """Round plates with a pattern of their own and a notch. A mark is a bright, local bar."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((SIDE, SIDE)) - (SIDE - 1) / 2
    plates = 110 + 130 * ndimage.gaussian_filter(rng.normal(size=(n, SIDE, SIDE)), 1.2, axes=(1, 2))
    plates[:, 3:8, 13:19] = 20
    plates = np.where(np.hypot(x, y) < 14, plates, 40).clip(0, 200)
    images = []
    for turn, mark in CONDITIONS:
        image = plates.copy()
        if mark == "marked":
            image[PATCH] = 240
        images.append(np.rot90(image, turn == "turned", axes=(1, 2)))
    labels = pd.DataFrame(np.repeat(CONDITIONS, n, axis=0), columns=["turn", "mark"])
    labels.insert(0, "identity", np.tile(np.arange(n) + 1000 * seed, len(CONDITIONS)))
    return np.concatenate(images).round().astype(np.uint8), labels


def error(drawn, real, source):
    """As a share of what leaving the source alone would give."""
    return np.abs(drawn - real.astype(float)).mean() / np.abs(source - real.astype(float)).mean()


def fit_plates(X, y, **settings):
    return quick(**{"max_steps": 40, "learning_rate": 1e-2, "features": "pixels"} | settings).fit(
        X, y
    )


@pytest.fixture(scope="session")
def morph():
    """Tests must not change it."""
    return fit_plates(*make_plates(40, seed=0))


@pytest.fixture(scope="session")
def plates():
    """New subjects, by turn and mark."""
    return dict(zip(CONDITIONS, np.split(make_plates(6, seed=1)[0], 4), strict=True))
