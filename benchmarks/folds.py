"""How much two comparisons depend on which people are tested.

python -m benchmarks.folds [london orl]
"""

import argparse
from typing import Any

import numpy as np

from benchmarks import baselines, datasets
from benchmarks.datasets import Task
from benchmarks.tables import print_headings, print_row
from benchmarks.verification import PLAIN, STATED
from unbraid import Disentangler


def fitted_score(task: Task, **settings: Any) -> float:
    model = Disentangler(random_state=0, **PLAIN, **settings).fit(task.train)
    return baselines.subject_auroc(task.test, model.encode(task.test)[task.subject])


def compare(tasks: dict[str, Task], methods: dict[str, dict[str, Any]]) -> None:
    print_headings("Tested on", "Cosine of the inputs", "PCA + WCCN", *methods)
    rows = []
    for name, task in tasks.items():
        images = task.test.images
        rivals = (images, baselines.wccn(task.train)(images))
        row = [baselines.subject_auroc(task.test, codes) for codes in rivals]
        rows.append(row + [fitted_score(task, **settings) for settings in methods.values()])
        print_row(name, *(f"{value:.3f}" for value in rows[-1]))
    print_row("Mean ± s.d.", *(f"{c.mean():.3f} ± {c.std(ddof=1):.3f}" for c in np.array(rows).T))


def london() -> None:
    data, stated = datasets.london(), STATED["london"]
    tasks = {f"Fold {fold}": datasets.split(data, fold) for fold in range(datasets.FOLDS)}
    compare(tasks, {"Two-way": stated | {"three_way": False}, "Three-way": stated})


def orl() -> None:
    tasks = {f"s{10 * k + 1} to s{10 * k + 10}": datasets.orl(k) for k in range(4)}
    compare(tasks, {"Plain": {}})


def main() -> None:
    runs = {"london": london, "orl": orl}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"any of {list(runs)}; by default all")
    for name in parser.parse_args().sets or runs:
        runs[name]()


if __name__ == "__main__":
    main()
