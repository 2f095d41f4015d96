"""Samples, missing values, and the likelihood of an RBM.

python -m benchmarks.generating [samples cells faces digits]
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.metrics import euclidean_distances, roc_auc_score

from benchmarks import datasets, judge, models
from benchmarks.nuisance import shares
from benchmarks.running import run_parts
from benchmarks.tables import print_headings, print_row
from unbraid import RBM, Disentangler
from unbraid.machines import log_partition


def samples(out: Path) -> None:
    (train, test), model, _ = models.default("london_colour", 0, out)
    asked = [{"pose": "front", "expression": "smiling"}, {"pose": "left_3quarter"}, None]
    rows = [model.sample(10, given, random_state=seed) for seed, given in enumerate(asked)]
    figure = Figure((13, 4.3), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[], frame_on=False, title=datasets.LONDON_CREDIT)
    axes.imshow(np.vstack([np.hstack(row) for row in rows]).round().astype(np.uint8))
    figure.savefig(out / "samples.jpg", dpi=100, pil_kwargs={"quality": 90})

    known = train.images.reshape(len(train), -1).astype(np.float32)
    print_headings("", "Sharpness", "Grey levels to the nearest training picture", "At least")
    for name, x in (("Samples", model.sample(200, random_state=0)), ("New people", test.images)):
        gaps = euclidean_distances(x.reshape(len(x), -1), known).min(1) / known.shape[1] ** 0.5
        sharpness = judge.detail(x) / judge.detail(test.images)
        print_row(name, f"{sharpness:.2f}", f"{gaps.mean():.1f}", f"{gaps.min():.1f}")


def cells(out: Path) -> None:
    stored = np.load(datasets.data_folder() / "pbmc.npz")
    X, y = stored["vectors"], pd.DataFrame({name: stored[name] for name in ("batch", "cell_type")})
    gaps = np.random.default_rng(1).random(X.shape) < 0.2
    partial = np.where(gaps, np.nan, X)
    whole, ours = (
        Disentangler(nuisance="batch", random_state=0).fit(x, y[["batch"]]) for x in (X, partial)
    )
    rivals = SimpleImputer(), IterativeImputer(random_state=0), KNNImputer()
    filled = [*(each.fit_transform(partial) for each in rivals), ours.impute(partial)]
    print_headings("", "The mean", "`IterativeImputer`", "`KNNImputer`", "`impute`")
    print_row("Error", *(f"{np.square(each - X)[gaps].mean() ** 0.5:.2f}" for each in filled))
    print_headings("Neighbours in `rest`, of the whole table", "With the gaps")
    codes = whole.encode(X)["rest"], ours.encode(partial)["rest"]
    print_row(*(shares(each, y, slice(None)) for each in codes))


def faces(out: Path) -> None:
    found = []
    for fold in range(datasets.FOLDS):
        train, test = datasets.split(datasets.london(), fold)
        model = Disentangler(drawing_steps=0, random_state=0).fit(train)
        X, who = test.images.astype(np.float32), datasets.subject_numbers(test)
        is_lower, others = np.arange(48)[:, None] >= 24, ~np.eye(len(X), dtype=bool)
        masked = [np.where(is_lower, each, X) for each in (X, train.images.mean(0), np.nan)]
        match = (who[:, None] == who)[others]
        found.append([roc_auc_score(match, model.pairwise(x, X)[others]) for x in masked])
    print_headings("", "Whole", "Filled with the mean", "Inferred")
    print_row(
        "AUROC", *(f"{each.mean():.3f} ± {each.std(ddof=1):.3f}" for each in np.array(found).T)
    )


def digits(out: Path) -> None:
    grey = np.load(datasets.data_folder() / "mnist.npz")["images"].reshape(-1, 784) / np.float32(
        255
    )
    test = (np.random.default_rng(0).random((10_000, 784)) < grey[60_000:]).astype(np.float32)
    train = (np.random.default_rng(1).random((60_000, 784)) < grey[:60_000]).astype(np.float32)
    rbm = RBM(500, persistent=True, max_steps=40_000, random_state=0).fit(train)
    score, rates = rbm.score_samples(test).mean(), torch.tensor(train.mean(0))
    print_headings("Steps of annealing", "Test log-likelihood")
    for steps in (5000, 20_000):
        generator = torch.Generator().manual_seed(0)
        total = log_partition(rbm.network_.machine, rates, steps, generator=generator)
        print_row(f"{steps:,}", f"{score - total.item():.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, {each.__name__: each for each in (samples, cells, faces, digits)})
