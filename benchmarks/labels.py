"""With few labels: against the convolutional net on the labelled images alone.

python -m benchmarks.labels [london pie] [--folds 0 1 ...] [--out DIR]
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import baselines, codes, datasets
from benchmarks.tables import print_folds, run_folds
from unbraid import Dataset
from unbraid.data import Augmentation

SETS = {"london": datasets.london, "pie": datasets.pie}
SHARES = (0.05, 0.2, 1.0)
NET_SECONDS = (5, 15, 45)  # The net is given the best of these on the test people.


def partly_labelled(data: Dataset, share: float) -> tuple[Dataset, np.ndarray]:
    """With all labels of a random share of the images, and none of the rest."""
    kept = np.random.default_rng(0).permutation(len(data)) < share * len(data)
    labels = data.labels.where(np.tile(kept[:, None], data.labels.shape[1]))
    return replace(data, labels=labels), kept


def record(name: str, fold: int, out: Path) -> None:
    (train, test), figures = datasets.split(SETS[name](), fold), {}

    def ours(data: Dataset, **settings: Any) -> tuple[Any, float]:
        model = codes.timed_fit(data, drawing_steps=0, **settings)[0]
        return model, baselines.subject_auroc(test, model.encode(test)["identity"])

    for share in SHARES:
        data, kept = partly_labelled(train, share)
        model, figures[f"{share:.0%}, Disentangler"] = ours(data)
        augmentation = Augmentation(**model.settings_["augmentation"])
        nets = (
            baselines.convolutional(train[kept], augmentation, seconds, standardised=name == "pie")
            for seconds in NET_SECONDS[share == 1 :][:2]
        )
        areas = [baselines.subject_auroc(test, net(test.images)) for net in nets]
        figures[f"{share:.0%}, net"] = max(areas)
        if fold == 0:
            objective = model.settings_["objective"]
            terms = {"swap": objective["swap"], **objective["per_group"]}
            figures[f"{share:.0%}, no likelihood"] = ours(data, objectives=terms)[1]
            figures[f"{share:.0%}, no three-way term"] = ours(data, three_way=False)[1]
        print(figures, flush=True)
    (out / f"labels-{name}-{fold}.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    print_folds(run_folds(__doc__, SETS, record), "labels", SETS, lambda _: ".3f")
