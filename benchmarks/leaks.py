"""What each code tells of each factor, what that costs, and what the threshold lets in.

python -m benchmarks.leaks [london pie yale] [--folds 0 1 ...] [--out DIR]
"""

import copy
import json
from itertools import product
from pathlib import Path

from benchmarks import baselines, codes, datasets
from benchmarks.datasets import subject_numbers
from benchmarks.tables import print_folds, run_folds

SETS = {"london": datasets.london, "pie": datasets.pie, "yale": datasets.yale_b}


def record(name: str, fold: int, out: Path) -> None:
    task = datasets.split(SETS[name](), fold)
    model, _ = codes.timed_fit(task.train, drawing_steps=0)
    model.save(out / f"leaks-{name}-{fold}.unbraid")
    whole = copy.deepcopy(model)
    whole.network_.set_projections({})
    whole.network_.join(task.subject, {}, None)
    (train, test), subject = (model.encode(part) for part in task), task.subject
    scores, same = baselines.all_pairs(test[subject], subject_numbers(task.test))
    passed = scores > model.calibration_[subject].threshold
    figures = {
        "AUROC": baselines.subject_auroc(task.test, test[subject]),
        "AUROC of the posterior": baselines.subject_auroc(
            task.test, whole.encode(task.test)[subject]
        ),
        "False accepts": passed[~same].mean(),
        "Their stated bound": model.calibration_[subject].at_worst,
        "True accepts": passed[same].mean(),
    }
    for group, factor in product(test, repeat=2):
        if (group, factor) != (subject, subject):
            read = codes.probe if group == factor else codes.leak
            figures[f"{factor} from {group}"] = read(task, train[group], test[group], factor)
    figures = {key: float(value) for key, value in figures.items()}
    (out / f"leaks-{name}-{fold}.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    out = run_folds(__doc__, SETS, record)
    print_folds(out, "leaks", SETS, lambda key: ".4f" if key.startswith("AUROC") else ".1%")
