"""LFW's ten folds, with the pretrained first layer.

python -m benchmarks.lfw [--folds 0 1 ...] [--out DIR]
"""

import json
from pathlib import Path

from benchmarks import codes, datasets
from benchmarks.tables import print_folds, run_folds
from unbraid.metrics import auroc

SETS = ["lfw"]


def record(name: str, fold: int, out: Path) -> None:
    task, pairs = datasets.lfw(fold)
    model, _ = codes.timed_fit(task.train, features="pretrained", drawing_steps=0)
    figures = {"AUROC": auroc(pairs.cosines(model.encode(task.test)["identity"]), pairs.match)}
    (out / f"unaligned-{name}-{fold}.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    print_folds(run_folds(__doc__, SETS, record, 10), "unaligned", SETS, lambda _: ".3f")
