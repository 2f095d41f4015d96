"""Real photographs: the default and the pretrained first layer, beside three rivals.

python -m benchmarks.photographs [pku orl london cars] [--folds 0 1 ...] [--out DIR]
"""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch
from sklearn.decomposition import PCA
from torch import nn

from benchmarks import baselines, codes, datasets, models
from benchmarks.datasets import Task, subject_numbers
from benchmarks.running import Figures, run_folds
from benchmarks.tables import print_folds
from unbraid import Dataset
from unbraid.data import Augmentation
from unbraid.features.stages import Stripes
from unbraid.imaging import reduced_shape, resize

# Each set's task, and the factor that mAP goes across. ORL has none, and is scored by AUROC.
SETS = {
    "pku": (lambda fold: datasets.split(datasets.pku(), fold, 3), "camera"),
    "orl": (datasets.orl, None),
    "london": (lambda fold: datasets.split(datasets.london_colour(), fold), "pose"),
    "cars": (lambda fold: datasets.split(datasets.cars(), fold), "azimuth"),
}
FOLDS = {"pku": range(3), "orl": range(4), "london": range(datasets.FOLDS), "cars": [0]}
_LEAST_SECONDS = 60  # for a rival that trains, however soon our fits end


def stages_with_wccn(task: Task) -> list[np.ndarray]:
    """The test images' codes, at each of six settings."""
    stripes = Stripes(baselines.as_tensor(task.train.images[:1]).shape[1:])
    stripes.download()
    train, test = (
        torch.cat([stripes(x) for x in baselines.as_tensor(part.images).split(32)]).numpy()
        for part in task
    )
    subjects, found = subject_numbers(task.train), []
    for count, ridge in product((200, 400), (0.03, 0.1, 0.3)):
        components = PCA(min(count, len(train) - 1), random_state=0).fit(train)
        known = components.transform(train)
        means = np.stack([known[subjects == each].mean(0) for each in np.unique(subjects)])
        variances, axes = np.linalg.eigh(np.cov((known - means[subjects]).T))
        found.append(
            components.transform(test) @ axes / np.sqrt(variances + ridge * variances.mean())
        )
    return found


def fine_tuned(train: Dataset, augmentation: Augmentation, seconds: float) -> baselines.Embedding:
    """The same stripes, with every weight free to learn. A linear head made it worse."""
    torch.manual_seed(0)
    stripes = Stripes(baselines.as_tensor(train.images[:1]).shape[1:])
    stripes.download()
    stripes.size = [side // 2 for side in stripes.size]  # More steps gain more than more pixels.
    stripes.trunk.requires_grad_(True).train()
    net = nn.Sequential(stripes, nn.BatchNorm1d(stripes.n_features))
    return baselines.contrastive(net, train, augmentation, seconds, batch_size=64)


def reduced(data: Dataset, side: int) -> Dataset:
    pictures = baselines.as_tensor(data.images)
    small = resize(pictures, reduced_shape(pictures.shape[1:], side)[1:]).movedim(1, 3)
    return replace(data, images=255 * small.numpy(), files=None)


def measure(name: str, fold: int, out: Path) -> Figures:
    read, across = SETS[name]
    train, test = task = read(fold)

    def score(found: np.ndarray) -> float:
        if across is None:
            return baselines.subject_auroc(test, found)
        return baselines.map_across(found, subject_numbers(test), test.labels[across])

    figures, longest = {}, _LEAST_SECONDS
    for features in ("auto", "pretrained"):
        model, seconds = models.timed_fit(train, features=features, drawing_steps=0)
        encoded = [model.encode(part)[task.subject] for part in task]
        figures[f"Disentangler, `{features}`"] = score(encoded[1])
        figures[f"Its seconds, `{features}`"], longest = seconds, max(seconds, longest)
        if across:
            figures[f"Its leak of the factor, `{features}`"] = codes.leak(task, *encoded, across)
    augmentation = Augmentation(**model.settings_["augmentation"])
    net = baselines.convolutional(reduced(train, 64), augmentation, longest, standardised=False)
    figures["Convolutional net"] = score(net(reduced(test, 64).images))
    figures["Fine-tuned ResNet"] = score(fine_tuned(train, augmentation, longest)(test.images))
    figures["Stages with WCCN"] = max(map(score, stages_with_wccn(task)))
    return figures


if __name__ == "__main__":
    print_folds(run_folds(__doc__, "photographs", FOLDS, measure), lambda _: ".3f")
