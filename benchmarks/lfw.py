"""LFW's ten folds, with the pretrained first layer.

python -m benchmarks.lfw [--folds 0 1 ...] [--out DIR]
"""

from pathlib import Path

from benchmarks import datasets, models
from benchmarks.running import Figures, run_folds
from benchmarks.tables import print_folds
from unbraid.metrics import auroc

SETS = {"lfw": range(10)}


def measure(name: str, fold: int, out: Path) -> Figures:
    task, pairs = datasets.lfw(fold)
    model, _ = models.timed_fit(task.train, features="pretrained", drawing_steps=0)
    return {"AUROC": auroc(pairs.cosines(model.encode(task.test)["identity"]), pairs.match)}


if __name__ == "__main__":
    print_folds(run_folds(__doc__, "unaligned", SETS, measure), lambda _: ".3f")
