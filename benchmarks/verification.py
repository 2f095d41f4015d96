"""The machine alone, on pixels or vectors and without erasure, beside the baselines.

python -m benchmarks.verification [london pie orl vectors] [--fold K]
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks import baselines, codes, datasets
from benchmarks.datasets import Task, subject_numbers
from benchmarks.tables import print_headings, print_row
from unbraid import Dataset, Disentangler
from unbraid.data import Augmentation, label_table, make_factors
from unbraid.metrics import retrieval, roc

PLAIN: dict[str, Any] = {"features": "pixels", "erase": False}
# Chosen on the people of folds 1 and 2, with those of fold 0 left out altogether.
STATED: dict[str, dict[str, Any]] = {
    "london": {
        "augment": "mirror",
        "validation_fraction": 0,
        "max_steps": 2000,
        "n_components": 100,
    },
    "pie": {"augment": "mirror", "validation_fraction": 0, "max_steps": 3000},
}


def without_labels(data: Dataset, share: float) -> Dataset:
    """Each label column loses ``share`` of its cells, independently of the others."""
    rng = np.random.default_rng(0)
    removed = [rng.permutation(len(data)) < share * len(data) for _ in data.labels]
    return replace(data, labels=data.labels.mask(np.column_stack(removed)))


def as_pairs(data: Dataset) -> Dataset:
    """No labels: each image is paired with one other of its subject, drawn at random."""
    rng, subjects, rows = np.random.default_rng(0), subject_numbers(data), np.arange(len(data))
    partners = [rng.choice(rows[(subjects == subjects[row]) & (rows != row)]) for row in rows]
    pairs = {data.labels.columns[0]: np.column_stack([rows, partners, np.ones_like(rows)])}
    return replace(data, labels=data.labels[[]], pairs=pairs)


def runs(name: str, train: Dataset) -> Iterator[tuple[str, Dataset, dict[str, Any]]]:
    yield "Plain", train, {}
    yield "Plain, two-way", train, {"three_way": False}
    if name in STATED:
        yield "Stated settings", train, STATED[name]
        yield "Stated settings, two-way", train, STATED[name] | {"three_way": False}
    if name == "london":
        yield "Plain, 40% of labels removed", without_labels(train, 0.4), {}
        yield "Plain, pairs alone", as_pairs(train), {}
        yield 'preset="paper"', train, {"preset": "paper"}


def report(method: str, task: Task, found: np.ndarray, seconds: float | None = None) -> None:
    subjects = subject_numbers(task.test)
    curve = roc(*baselines.all_pairs(found, subjects))
    (factor,) = make_factors(label_table(subjects, len(found), ""), {}, len(found)).values()
    ranks = retrieval(found, factor)
    shares = (curve.equal_error_rate, curve.true_accepts_at_1_percent, ranks.recall_at_1)
    print_row(
        method,
        f"{curve.auroc:.3f}",
        *(f"{share:.1%}" for share in shares),
        f"{ranks.map_at_r:.3f}",
        "" if seconds is None else f"{seconds:.0f} s",
    )


def report_codes(task: Task, models: dict[str, Disentangler]) -> None:
    """What each code says about the second factor, and the false accepts really obtained."""
    subjects, second = subject_numbers(task.test), task.train.labels.columns[1]
    print_headings(
        "Method",
        f"{second} from its code",
        f"{second} from the {task.subject} code",
        f"{task.subject} from the {second} code",
        "False accepts at the 1% threshold",
    )
    for method, model in models.items():
        found = codes.separation(model, task)
        scores, same = baselines.all_pairs(model.encode(task.test)[task.subject], subjects)
        calibration = model.calibration_[task.subject]
        print_row(
            method,
            *(f"{found[key]:.1%}" for key in ("own", "leak", "subject leak")),
            f"{(scores[~same] > calibration.threshold).mean():.1%}" if calibration.held_out else "",
        )


def measure(name: str, task: Task) -> None:
    print(f"\n### {name}: {len(task.train)} rows to train, {len(task.test)} to test")
    print_headings(
        "Method", "AUROC", "Equal error", "True accepts at 1%", "Recall at 1", "MAP@R", "Fit"
    )
    images = task.test.images
    report("Cosine of the inputs", task, images)
    report("PCA + WCCN", task, baselines.wccn(task.train)(images))
    models = {}
    for method, train, settings in runs(name, task.train):
        model, seconds = codes.timed_fit(train, **PLAIN, **settings)
        if method == "Plain":
            report("Cosine of the first layer", task, baselines.first_layer(model)(images))
        report(method, task, model.encode(task.test)[task.subject], seconds)
        if method in ("Plain", "Stated settings"):
            models[method] = model
        if method == "Plain" and name == "orl":  # The other face sets meet it in `faces`.
            augmentation = Augmentation(**model.settings_["augmentation"])
            embed = baselines.convolutional(train, augmentation, seconds)
            report("Convolutional net, same augmentation and time", task, embed(images), seconds)
    if task.train.labels.shape[1] > 1:
        report_codes(task, models)


def main() -> None:
    folded = {"london": datasets.london, "pie": datasets.pie, "vectors": datasets.device_vectors}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"any of {[*folded, 'orl']}; by default all")
    parser.add_argument("--fold", type=int, default=0, choices=range(datasets.FOLDS))
    arguments = parser.parse_args()
    for name in arguments.sets or [*folded, "orl"]:
        task = datasets.orl() if name == "orl" else datasets.split(folded[name](), arguments.fold)
        measure(name, task)


if __name__ == "__main__":
    main()
