"""Real photographs: the default and the pretrained first layer, beside two rivals.

python -m benchmarks.photographs [pku london cars] [--folds 0 1 ...] [--out DIR]
"""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch
from sklearn.decomposition import PCA

from benchmarks import baselines, codes, datasets, models
from benchmarks.datasets import subject_numbers
from benchmarks.retaking import retaken
from benchmarks.running import Figures, run_folds
from benchmarks.tables import print_folds
from unbraid import Dataset
from unbraid.data import Augmentation
from unbraid.features.stages import Stripes
from unbraid.imaging import reduced_shape, resize
from unbraid.metrics import roc

# Each set's task, and the factor that mAP goes across.
SETS = {
    "pku": (lambda fold: datasets.split(datasets.pku(), fold, 3), "camera"),
    "london": (lambda fold: datasets.split(datasets.london_colour(), fold), "pose"),
    "cars": (lambda fold: datasets.split(datasets.cars(), fold), "azimuth"),
}
FOLDS = {"pku": range(3), "london": range(datasets.FOLDS), "cars": [0]}
_SECONDS = 60  # at least, for the net, however soon our fit ends


def stages_with_wccn(data: Dataset, tests: tuple[Dataset, ...]) -> list[list[np.ndarray]]:
    """The codes of each of the ``tests``, at each of six settings."""
    stripes = Stripes(baselines.as_tensor(data.images[:1]).shape[1:])
    stripes.download()
    train, *described = (
        torch.cat([stripes(x) for x in baselines.as_tensor(part.images).split(32)]).numpy()
        for part in (data, *tests)
    )
    subjects, found = subject_numbers(data), []
    for count, ridge in product((200, 400), (0.03, 0.1, 0.3)):
        components = PCA(min(count, len(train) - 1), random_state=0).fit(train)
        known = components.transform(train)
        means = np.stack([known[subjects == each].mean(0) for each in np.unique(subjects)])
        variances, axes = np.linalg.eigh(np.cov((known - means[subjects]).T))
        whitening = axes / np.sqrt(variances + ridge * variances.mean())
        found.append([components.transform(each) @ whitening for each in described])
    return found


def reduced(data: Dataset, side: int) -> Dataset:
    pictures = baselines.as_tensor(data.images)
    small = resize(pictures, reduced_shape(pictures.shape[1:], side)[1:]).movedim(1, 3)
    return replace(data, images=255 * small.numpy(), files=None)


def measure(name: str, fold: int, out: Path) -> Figures:
    read, across = SETS[name]
    train, test = task = read(fold)
    both, subjects = (test, retaken(test)), subject_numbers(test)
    figures = {}

    def score(found: np.ndarray) -> float:
        return baselines.map_across(found, subjects, test.labels[across])

    def record(method: str, found: list[np.ndarray]) -> None:
        figures[method], figures[f"{method}, retaken"] = map(score, found)

    for features in ("pretrained", "auto"):
        model, seconds = models.timed_fit(train, features=features, drawing_steps=0)
        encoded = [model.encode(part)[task.subject] for part in (train, *both)]
        record(f"Disentangler, `{features}`", encoded[1:])
        figures[f"Its seconds, `{features}`"] = seconds
        figures[f"Its leak of the factor, `{features}`"] = codes.leak(task, *encoded[:2], across)
    scores, same = baselines.all_pairs(encoded[2], subjects)
    figures["Its true accepts at 1%, retaken"] = roc(scores, same).true_accepts_at_1_percent
    passed = (
        baselines.all_pairs(encoded[1], subjects)[0] > model.calibration_[task.subject].threshold
    )
    figures["Its false accepts"] = passed[~same].mean()
    alone = models.timed_fit(train, max_steps=0, drawing_steps=0)[0]
    record("The closed form alone", [alone.encode(part)[task.subject] for part in both])
    augmentation, seconds = Augmentation(**model.settings_["augmentation"]), max(seconds, _SECONDS)
    net = baselines.convolutional(reduced(train, 64), augmentation, seconds, standardised=False)
    record("Convolutional net", [net(reduced(part, 64).images) for part in both])
    record("Stages with WCCN", max(stages_with_wccn(train, both), key=lambda each: score(each[0])))
    return figures


if __name__ == "__main__":
    print_folds(run_folds(__doc__, "photographs", FOLDS, measure), lambda _: ".3f")
