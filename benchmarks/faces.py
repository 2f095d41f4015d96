"""The defaults on four face sets, over five folds, beside the baselines.

python -m benchmarks.faces [london pie jitter yale] [--folds 0 1 ...] [--out DIR]

Each fold's figures and model go to files, and the tables show all the folds that have them.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import baselines, codes, datasets
from benchmarks.datasets import Task, subject_numbers
from benchmarks.tables import over_folds, print_headings, print_row, run_folds
from unbraid import Matcher
from unbraid.data import Augmentation
from unbraid.metrics import auroc, retrieval, roc

SETS = {
    "london": datasets.london,
    "pie": datasets.pie,
    "jitter": lambda: datasets.jittered(datasets.pie()),
    "yale": datasets.yale_b,
}
MATCHED = ("london", "pie")  # These also get a Matcher.
# Where the convolutional net did better on fold 0 with each image standardised; jitter follows PIE.
STANDARDISED = ("pie", "jitter")
SHARES = ("equal error", "true accepts")


def measure(name: str, task: Task, stem: Path) -> dict[str, float]:
    """Figures by ``table/row/column``."""
    (train, test), figures = task, {}
    model, seconds = codes.timed_fit(train)
    model.save(stem.with_suffix(".unbraid"))
    augmentation = Augmentation(**model.settings_["augmentation"])
    embeddings = {
        "Cosine of the pixels": lambda images: images,
        "Cosine of the first layer": baselines.first_layer(model),
        "PCA + WCCN": baselines.wccn(train),
        "Convolutional net": baselines.convolutional(
            train, augmentation, seconds / 2, standardised=name in STANDARDISED
        ),
        "Disentangler": lambda images: model.encode(images)[task.subject],
    }
    subjects, factor = subject_numbers(test), datasets.factors_of(test)[task.subject]
    for method, embed in embeddings.items():
        found = embed(test.images)
        scores, same = baselines.all_pairs(found, subjects)
        curve = roc(scores, same)
        figures[f"Verification/{method}/auroc"] = curve.auroc
        if method in ("Convolutional net", "Disentangler"):
            figures[f"Operating points/{method}/equal error"] = curve.equal_error_rate
            figures[f"Operating points/{method}/true accepts"] = curve.true_accepts_at_1_percent
            figures[f"Operating points/{method}/MAP@R"] = retrieval(found, factor).map_at_r
    figures["Operating points/Disentangler/seconds"] = seconds
    if name in MATCHED:
        table = Matcher(random_state=0).fit(train).pairwise(test)
        figures["Verification/Matcher/auroc"] = auroc(table[np.triu_indices(len(test), 1)], same)
    return {key: float(value) for key, value in figures.items()}


def print_tables(out: Path) -> None:
    """Each cell is the mean ± standard deviation, then fold 0 in brackets."""
    cells = {}
    for name in SETS:
        paths = sorted(out.glob(f"{name}-fold-*.json"))
        folds = pd.DataFrame([json.loads(path.read_text()) for path in paths])
        cells[f"{name}, {len(folds)} folds"] = {key: _cell(key, folds[key]) for key in folds}
    table = pd.DataFrame(cells).astype(object).fillna("")
    for title, rows in table.groupby(lambda key: key.partition("/")[0], sort=False):
        print_headings(title, *rows)
        for key, row in rows.iterrows():
            print_row(", ".join(key.split("/")[1:]), *row)


def _cell(key: str, values: pd.Series) -> str:
    style = ".1%" if key.endswith(SHARES) else ".0f" if key.endswith("seconds") else ".3f"
    return over_folds(values, style)


def record(name: str, fold: int, out: Path) -> None:
    stem = out / f"{name}-fold-{fold}"
    figures = measure(name, datasets.split(SETS[name](), fold), stem)
    stem.with_suffix(".json").write_text(json.dumps(figures))


if __name__ == "__main__":
    print_tables(run_folds(__doc__, SETS, record))
