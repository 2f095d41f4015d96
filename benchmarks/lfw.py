"""LFW's pairs, with the pretrained first layer, beside three rivals.

python -m benchmarks.lfw [--folds 0 1 ...] [--out DIR]
"""

from pathlib import Path

import numpy as np

from benchmarks import baselines, datasets, models
from benchmarks.photographs import stages_with_wccn
from benchmarks.running import Figures, run_folds
from benchmarks.tables import print_folds
from unbraid.data import Augmentation
from unbraid.metrics import auroc

SETS = {"lfw": [0]}  # Each of the ten folds takes twenty minutes.


def measure(name: str, fold: int, out: Path) -> Figures:
    (train, test), pairs = datasets.lfw(fold)

    def area(codes: np.ndarray) -> float:
        return auroc(pairs.cosines(codes), pairs.match)

    model, seconds = models.timed_fit(train, features="pretrained", drawing_steps=0)
    net = baselines.convolutional(train, Augmentation(**model.settings_["augmentation"]), seconds)
    return {
        "PCA + WCCN": area(baselines.wccn(train)(test.images)),
        "Convolutional net": area(net(test.images)),
        "Stages with WCCN": max(area(codes) for (codes,) in stages_with_wccn(train, (test,))),
        "Disentangler, `pretrained`": area(model.encode(test)["identity"]),
        "Its seconds": seconds,
    }


if __name__ == "__main__":
    print_folds(run_folds(__doc__, "lfw", SETS, measure), lambda _: ".3f")
