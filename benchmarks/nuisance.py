"""What the rest code is worth when only the nuisance is labelled.

python -m benchmarks.nuisance [cells london digits cars]
"""

from functools import partial
from pathlib import Path

import harmonypy
import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from benchmarks import baselines, datasets, models
from benchmarks.datasets import subject_numbers
from benchmarks.running import run_parts
from benchmarks.tables import print_headings, print_row
from unbraid import Disentangler

PICTURES = {
    "london": (datasets.london, ["pose"]),
    "digits": (partial(datasets.turned_digits, 1000), ["angle"]),
    "cars": (datasets.cars, ["azimuth", "elevation"]),
}
# Rows that are taken out, so that batches differ in make-up.
MISSING = {"B": ["5p"], "Mono_CD14": ["3pv1", "5p"]}


def less_means(known: np.ndarray, values: pd.Series, new: np.ndarray, theirs: pd.Series):
    return new - pd.DataFrame(known).groupby(values.to_numpy()).mean().loc[theirs].to_numpy()


def shares(found: np.ndarray, labels: pd.DataFrame, scored: np.ndarray | slice) -> str:
    """Of each row's 30 nearest by cosine: those of the same type, and those of another batch."""
    nearest = NearestNeighbors(n_neighbors=30, metric="cosine").fit(found).kneighbors()[1]
    kind, batch = (labels[name].to_numpy(str) for name in ("cell_type", "batch"))
    same, other = kind[nearest] == kind[:, None], batch[nearest] != batch[:, None]
    return f"{same[scored].mean():.3f}, {other[scored].mean():.2f}"


def cells(out: Path) -> None:
    stored = np.load(datasets.data_folder() / "pbmc.npz")
    X, y = stored["vectors"], pd.DataFrame({name: stored[name] for name in ("batch", "cell_type")})
    every, new = np.ones(len(X), dtype=bool), np.arange(len(X)) % 5 == 0
    trials = {"All cells": (every, every, every), "A fifth, not fitted": (~new, every, new)}
    for kind, batches in MISSING.items():
        is_kind = (y.cell_type == kind).to_numpy()
        kept = ~(is_kind & y.batch.isin(batches).to_numpy())
        trials[f"{kind}, missing from {len(batches)}"] = kept, kept, is_kind[kept]
    print_headings("pbmc", "Inputs", "Means subtracted", "Harmony", "Rest code", "`edit`")
    for title, (fitted, shown, scored) in trials.items():
        model = Disentangler(nuisance="batch", random_state=0).fit(X[fitted], y[fitted][["batch"]])
        harmony = harmonypy.run_harmony(X[shown].astype(float), y[shown], "batch", verbose=False)
        edited = model.edit(X[shown], {"batch": "3pv2"})
        found = [
            X[shown],
            less_means(X[fitted], y.batch[fitted], X[shown], y.batch[shown]),
            harmony.Z_corr,  # It cannot take new rows, so it is fitted to all that are shown.
            model.encode(X[shown])["rest"],
            edited - edited.mean(0),
        ]
        print_row(title, *(shares(np.asarray(each), y[shown], scored) for each in found))


def pictures(name: str, out: Path) -> None:
    read, nuisances = PICTURES[name]
    train, test = datasets.split(read(), 0)
    values = [part.labels[nuisances].astype(str).agg(" ".join, axis=1) for part in (train, test)]

    def across(found: np.ndarray) -> str:
        return (
            f"{baselines.map_across(found, subject_numbers(test), test.labels[nuisances[0]]):.3f}"
        )

    alone = train.with_factors(nuisances)
    pixels = models.timed_fit(alone, features="pixels", max_steps=1, drawing_steps=0)[0]
    plain = baselines.first_layer(pixels)
    ours = models.timed_fit(alone, nuisance=nuisances, drawing_steps=0)[0]
    if name in models.SETS:
        full = models.default(name, 0, out).model
    else:
        full = models.timed_fit(train, drawing_steps=0)[0]
    learned = baselines.first_layer(ours)
    print_headings("mAP", "Pixels' components", "Our first layer", "Rest code", "Full labels")
    print_row(
        name,
        *(
            across(less_means(layer(train.images), values[0], layer(test.images), values[1]))
            for layer in (plain, learned)
        ),
        across(ours.encode(test)["rest"]),
        across(full.encode(test)[full.subject_]),
    )


if __name__ == "__main__":
    run_parts(__doc__, {"cells": cells} | {name: partial(pictures, name) for name in PICTURES})
