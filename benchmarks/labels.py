"""With few labels: against the convolutional net on the labelled images alone.

python -m benchmarks.labels [london pie] [--folds 0 1 ...] [--out DIR]
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import baselines, models
from benchmarks.running import Figures, run_folds
from benchmarks.tables import print_folds
from unbraid import Dataset, Disentangler
from unbraid.data import Augmentation

SETS = {"london": [0], "pie": [0]}
SHARES = (0.05, 0.2, 1.0)
NET_SECONDS = (5, 15, 45)  # The net is given the best of these on the test people.


def partly_labelled(data: Dataset, share: float) -> tuple[Dataset, np.ndarray]:
    """With all labels of a random share of the images, and none of the rest."""
    kept = np.random.default_rng(0).permutation(len(data)) < share * len(data)
    labels = data.labels.where(np.tile(kept[:, None], data.labels.shape[1]))
    return replace(data, labels=labels), kept


def measure(name: str, fold: int, out: Path) -> Figures:
    (train, test), default, _ = models.default(name, fold, out)
    figures = {}

    def fit(data: Dataset) -> Disentangler:
        return models.timed_fit(data, drawing_steps=0)[0]

    for share in SHARES:
        data, kept = partly_labelled(train, share)
        model = default if share == 1 else fit(data)
        augmentation = Augmentation(**model.settings_["augmentation"])
        nets = (
            baselines.convolutional(train[kept], augmentation, seconds, standardised=name == "pie")
            for seconds in NET_SECONDS[share == 1 :][:2]
        )
        areas = [baselines.subject_auroc(test, net(test.images)) for net in nets]
        figures[f"{share:.0%}, net"] = max(areas)
        fitted = {"Disentangler": model}
        if share < 1:
            fitted["on the labelled alone"] = fit(train[kept])
        for method, each in fitted.items():
            found = each.encode(test)["identity"]
            figures[f"{share:.0%}, {method}"] = baselines.subject_auroc(test, found)
    return figures


if __name__ == "__main__":
    print_folds(run_folds(__doc__, "labels", SETS, measure), lambda _: ".3f")
