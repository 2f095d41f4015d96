"""The data sets, split into people to train on and people to test on."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

import unbraid
from unbraid import Dataset
from unbraid.data import Factor, label_table, make_factors
from unbraid.metrics import Comparisons, comparisons

FOLDS = 5
LONDON_CREDIT = "Faces: Face Research Lab London Set, DeBruine and Jones 2017, CC BY 4.0"


class Task(NamedTuple):
    """The first label column is the subject, and no subject is on both sides."""

    train: Dataset
    test: Dataset

    @property
    def subject(self) -> str:
        return str(self.train.labels.columns[0])


def data_folder() -> Path:
    if "UNBRAID_DATA" not in os.environ:
        raise SystemExit("Set UNBRAID_DATA to the folder of data sets; see benchmarks/README.md.")
    return Path(os.environ["UNBRAID_DATA"])


def subject_numbers(data: Dataset, factor: str | None = None) -> np.ndarray:
    """Each row's subject, or its value of another ``factor``, as a number."""
    return np.unique(data.labels[factor or data.labels.columns[0]], return_inverse=True)[1]


def factors_of(data: Dataset) -> dict[str, Factor]:
    return make_factors(label_table(data.labels, len(data), ""), {}, len(data))


def known_pairs(data: Dataset, factor: str | None = None) -> Comparisons:
    """All pairs, or a sample if there are millions. For another factor, of two subjects each."""
    factors, subject = factors_of(data), data.labels.columns[0]
    return comparisons(factors[factor or subject], factors[subject])


def split(data: Dataset, fold: int, folds: int = FOLDS) -> Task:
    """Test on the subjects whose number is ``fold`` modulo ``folds``."""
    tested = subject_numbers(data) % folds == fold
    return Task(data[~tested], data[tested])


def london() -> Dataset:
    return unbraid.read(data_folder() / "london.npz").with_factors(
        ["identity", "pose", "expression"]
    )


def london_colour() -> Dataset:
    data = unbraid.read(data_folder() / "london_colour.npz")
    return data.with_factors(["identity", "pose", "expression"])


def cars() -> Dataset:
    """Without the second of each pair of twins."""
    data = unbraid.read(data_folder() / "cars3d.npz")
    data = data.with_factors(["identity", "azimuth", "elevation"])
    return data[~data.labels["identity"].isin(["059", "123", "172"])]


def pku() -> Dataset:
    return unbraid.read(data_folder() / "pku_reid.npz").with_factors(["identity", "camera", "view"])


def pie() -> Dataset:
    data = unbraid.read(data_folder() / "pie.npz")
    return data[data.labels["session"] == "illum"].with_factors(["identity", "pose", "light"])


def jittered(data: Dataset) -> Dataset:
    """Every image shifted by up to two pixels each way, once."""
    shifts = np.random.default_rng(0).integers(-2, 3, (len(data), 2))
    moved = [
        ndimage.shift(image, shift, order=0, mode="nearest")
        for image, shift in zip(data.images, shifts, strict=True)
    ]
    return replace(data, images=np.array(moved))


def yale_b() -> Dataset:
    return unbraid.read(data_folder() / "yale_b.npz").with_factors(["identity", "light"])


def pointing() -> Dataset:
    data = unbraid.read(data_folder() / "pointing04.npz")
    return data.with_factors(["identity", "pan", "tilt"])


def turned_digits(count: int, angles: tuple[int, ...] = (-90, -45, 0, 45, 90)) -> Dataset:
    """Each of the first digits of MNIST, as an object of its own, at every angle."""
    upright = unbraid.read(data_folder() / "mnist.npz").images[:count]
    images = [ndimage.rotate(upright, angle, (1, 2), reshape=False, order=1) for angle in angles]
    labels = pd.DataFrame(
        {"object": np.tile(np.arange(count), len(angles)), "angle": np.repeat(angles, count)}
    )
    return Dataset(np.concatenate(images), labels, [str(row) for row in labels.index])


def orl(quarter: int = 3) -> Task:
    """The folder as downloaded. Ten people test: s1 to s10 in quarter 0, s31 to s40 in 3."""
    data = unbraid.read(data_folder() / "raw" / "att_faces")
    tested = (data.labels["identity"].str.removeprefix("s").astype(int) - 1) // 10 == quarter
    return Task(data[~tested], data[tested])


def lfw(fold: int) -> tuple[Task, Comparisons]:
    """One of LFW's own ten folds, with its 600 pairs as rows of the test set."""
    data = unbraid.read(data_folder() / "lfw.npz")
    folds = data.labels["fold"].to_numpy()
    train, test = data[(folds != fold) & (folds >= 0)], data[folds == fold]
    row = {
        key: i for i, key in enumerate(test.labels[["identity", "shot"]].itertuples(index=False))
    }
    lines = (data_folder() / "raw" / "lfw" / "pairs.txt").read_text("ascii").splitlines()[1:]
    pairs = []
    for name, shot, *other in map(str.split, lines[600 * fold : 600 * (fold + 1)]):
        other_name, other_shot = other if len(other) == 2 else (name, *other)
        pairs.append((row[name, int(shot)], row[other_name, int(other_shot)], name == other_name))
    first, second, match = np.array(pairs).T
    task = Task(train.with_factors(["identity"]), test.with_factors(["identity"]))
    return task, Comparisons(first, second, match == 1)


def device_vectors(
    n_subjects: int = 200,
    n_devices: int = 6,
    n_latent: int = 16,
    n_features: int = 32,
    offset: float = 1.0,
    noise: float = 0.3,
    seed: int = 0,
) -> Dataset:
    """Each subject's latent vector, read twice through each device's own linear map.

    The maps overlap, so no single linear function of a reading recovers the latent vector.
    """
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(n_subjects, n_latent))
    maps = rng.normal(size=(n_devices, n_latent, n_features)) / np.sqrt(n_latent)
    offsets = rng.normal(scale=offset, size=(n_devices, n_features))
    subject, device, _ = np.indices((n_subjects, n_devices, 2)).reshape(3, -1)
    readings = np.einsum("sl,dlf->sdf", latent, maps)[subject, device] + offsets[device]
    readings += rng.normal(scale=noise, size=readings.shape)
    labels = pd.DataFrame({"subject": subject, "device": device})
    return Dataset(readings, labels, [str(row) for row in range(len(labels))])
