"""Identifying, clustering and auditing subjects that the model never saw, and the time it takes.

python -m benchmarks.catalogue [quality twins speed] [--out DIR]
"""

import itertools
import os
import time
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import ThreadpoolController

import unbraid
from benchmarks import datasets, models
from benchmarks.datasets import Task
from benchmarks.running import run_parts
from benchmarks.speed.timing import best_times
from benchmarks.tables import print_headings, print_row
from unbraid import Dataset, Disentangler, Gallery, Matcher
from unbraid.catalogue.candidates import Owners
from unbraid.catalogue.indexes import Index, index_of
from unbraid.catalogue.open_set import N_CANDIDATES, OpenSet
from unbraid.metrics import unit_rows

RATES = (0.05, 0.1)
SPLITS, DRAWS = 3, 60  # of the subjects, and in each of who is enrolled
MOST_ENROLLED, MOST_QUERIES = 8, 600
SETS = {
    "pku_reid": lambda: unbraid.read(datasets.data_folder() / "pku_reid.npz"),
    "cars3d": datasets.cars,
    "orl": lambda: unbraid.read(datasets.data_folder() / "raw" / "att_faces"),
}
RUNS = [*((name, Disentangler) for name in SETS), ("pku_reid", Matcher)]
Model = Disentangler | Matcher


def split(data: Dataset, seed: int) -> Task:
    """A random third of the subjects test."""
    subjects = datasets.subject_numbers(data, "identity")
    order = np.random.default_rng(seed).permutation(subjects.max() + 1)
    tested = np.isin(subjects, order[: len(order) // 3])
    return Task(data[~tested], data[tested])


def fitted(name: str, kind: type[Model], seed: int, train: Dataset, out: Path) -> Model:
    def fit() -> Model:
        if kind is Matcher:
            return Matcher(random_state=0).fit(train.with_factors(["identity"]))
        return Disentangler(drawing_steps=0, random_state=0).fit(train)

    return models.kept(out / f"{name}-{kind.__name__}-{seed}.unbraid", fit)[0]


def enrolment(who: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Half of the subjects, each with half of its pictures."""
    enrolled = np.zeros(len(who), dtype=bool)
    for subject in rng.permutation(who.max() + 1)[: (who.max() + 1) // 2]:
        rows = rng.permutation(np.flatnonzero(who == subject))
        enrolled[rows[: min(len(rows) // 2, MOST_ENROLLED)]] = True
    return enrolled


def naming(index: Index, who: np.ndarray, held: np.ndarray, asked: np.ndarray) -> list[float]:
    """What `Gallery.identify` does, on codes that were encoded once."""
    gallery, queries = index.changed(torch.from_numpy(held), index.codes[:0]), index.codes[asked]
    labels, subjects = np.unique(who[held], return_inverse=True)
    subjects, truth = torch.from_numpy(subjects), who[asked]
    owners = Owners.of(subjects)
    open_set, known = OpenSet.fit(gallery, owners, subjects < 0), np.isin(truth, labels)
    found = open_set.candidates(gallery, owners, queries, N_CANDIDATES)
    ours = found.scores[:, 0].numpy(), labels[found.subjects[:, 0]] == truth
    scores, rows = gallery.search(queries, 1)
    best_hit = scores[:, 0].numpy(), who[held][rows[:, 0]] == truth

    def in_hindsight(scores: np.ndarray, is_right: np.ndarray, n_let_in: int) -> float:
        bar = [*np.sort(scores[~known])[::-1], -np.inf][n_let_in]
        return (is_right & (scores > bar))[known].mean()

    figures = []
    for rate in RATES:
        passes = ours[0] > open_set.threshold(rate, "identity")
        let_in, n_asked = passes[~known], int(rate * (~known).sum())
        figures += [let_in.mean(), (passes & ours[1])[known].mean()]
        figures += [in_hindsight(*best_hit, let_in.sum())]
        figures += [in_hindsight(*each, n_asked) for each in (ours, best_hit)]
    # As if strangers were half of the queries.
    probability = open_set.probabilities(found, np.ones(len(truth), dtype=bool))[:, 0]
    return [
        *figures,
        (probability[known].mean() + probability[~known].mean()) / 2,
        ours[1][known].mean() / 2,
    ]


def grouping(model: Model, X: np.ndarray, who: np.ndarray) -> list[float]:
    groups, scores = unbraid.cluster(model, X), model.pairwise(X)
    tree = linkage(squareform(scores.max() - scores, checks=False), "average")
    told = fcluster(tree, who.max() + 1, "maxclust")
    indices = [adjusted_rand_score(who, each) for each in (groups, told)]
    return [who.max() + 1, groups.max() + 1, *indices]


def auditing(model: Model, X: np.ndarray, who: np.ndarray, rng: np.random.Generator) -> float:
    wrong, labels = rng.choice(len(who), round(0.02 * len(who)), replace=False), who.copy()
    labels[wrong] = (who[wrong] + rng.integers(1, who.max() + 1, len(wrong))) % (who.max() + 1)
    listed = unbraid.audit(model, X, labels).wrong_labels.row[: int(1.5 * len(wrong))]
    return np.isin(wrong, listed).mean()


def quality(out: Path) -> None:
    named, grouped, audited = (defaultdict(list) for _ in range(3))
    for name, kind in RUNS:
        data, run = SETS[name](), f"`{name}`, {kind.__name__}"
        for seed in range(SPLITS):
            train, test = split(data, seed)
            model, rng = fitted(name, kind, seed, train, out), np.random.default_rng(seed)
            X, who = model.as_array(test), datasets.subject_numbers(test, "identity")
            index = index_of(model, "identity", X)
            for _ in range(DRAWS):
                enrolled = enrolment(who, rng)
                asked = rng.permutation(np.flatnonzero(~enrolled))[:MOST_QUERIES]
                named[run].append(naming(index, who, enrolled, asked))
                if "camera" in test.labels and kind is Disentangler:
                    first = datasets.subject_numbers(test, "camera") == 0
                    held, asked = first & np.isin(who, who[enrolled]), np.flatnonzero(~first)
                    named[f"{run}, other camera"].append(naming(index, who, held, asked))
            grouped[run].append(grouping(model, X, who))
            draws = max(1, 1000 // len(X))
            audited[run] += [auditing(model, X, who, rng) for _ in range(draws)]

    means = {run: [f"{x:.1%}" for x in np.mean(rows, axis=0)] for run, rows in named.items()}
    columns = ("Let in", "Named rightly", "Best hit, as many let in")
    print_headings("", "Asked", *columns, "In hindsight", "Best hit in hindsight")
    for (run, cells), (place, rate) in itertools.product(means.items(), enumerate(RATES)):
        print_row("" if place else run, f"{rate:.0%}", *cells[5 * place : 5 * place + 5])
    print_headings("", "Mean probability", "First candidate right")
    for run, cells in means.items():
        print_row(run, *cells[-2:])
    print_headings(
        "", "Subjects", "Groups", "Adjusted Rand", "Average linkage", "Wrong labels found"
    )
    for run, rows in grouped.items():
        subjects, groups, ours, told = np.array(rows).T
        counts = f"{subjects[0]:.0f}", f"{groups.min():.0f} to {groups.max():.0f}"
        indices = (f"{each.mean():.2f} ± {each.std(ddof=1):.2f}" for each in (ours, told))
        print_row(run, *counts, *indices, f"{np.mean(audited[run]):.0%}")


def twins(out: Path) -> None:
    model = fitted("cars3d", Disentangler, 0, split(datasets.cars(), 0).train, out)
    found = unbraid.audit(model, unbraid.read(datasets.data_folder() / "cars3d.npz"))
    print_headings("Label", "Other label", "Distance")
    for pair in found.same_subjects.itertuples():
        print_row(pair.label, pair.other_label, f"{pair.distance:.2f}")


def speed(out: Path) -> None:
    headings = ("`identify`", "FAISS", "Ratio", "Of FAISS's time, encoding", "Calibrating", "`add`")
    print_headings("Entries", *headings)
    data = SETS["pku_reid"]()
    model = fitted("pku_reid", Disentangler, 0, split(data, 0).train, out)
    print_row("1,000 images", *timings(model, data[:1000], data[1000:]))
    model = Disentangler(random_state=0).fit(datasets.device_vectors())
    for size in (1000, 100_000):
        data = datasets.device_vectors(size // 10)
        asked = np.arange(len(data)) % 12 >= 10
        print_row(f"{size:,} vectors", *timings(model, data[~asked], data[asked]))


def timings(model: Disentangler, held: Dataset, asked: Dataset) -> list[str]:
    # FAISS's old OpenBLAS does not know newer processors, and is five times slower unless told.
    for library in ThreadpoolController().select(internal_api="openblas").info():
        os.environ.setdefault("OPENBLAS_CORETYPE", library["architecture"])
    import faiss

    # With fewer queries FAISS does without its matrix product, and is several times slower.
    Q = np.resize(asked.images, (n_queries := 1024, *asked.images.shape[1:]))
    gallery, size = Gallery(model).add(held), len(held)

    def codes(rows: np.ndarray) -> np.ndarray:
        return unit_rows(model.encode(rows)[model.subject_])

    exact, names = faiss.IndexFlatIP(model.groups_[model.subject_]), itertools.count(-1, -1)
    exact.add(codes(held.images))
    start = time.process_time()
    gallery.identify(Q[:1])
    calibrating = time.process_time() - start
    rivals = {
        "identify": lambda: gallery.identify(Q),
        "faiss": lambda: exact.search(codes(Q), 5),
        "encoding": lambda: codes(Q),
    }
    best = best_times(rivals, max(2, min(15, 500_000 // size)), time.process_time)
    adding = best_times(
        {"add": lambda: gallery.add(Q[:1], [next(names)], subjects=0)}, 7, time.process_time
    )["add"]
    return [
        *(f"{1000 * best[name] / n_queries:.3g} ms" for name in ("identify", "faiss")),
        f"{best['identify'] / best['faiss']:.2f}×",
        f"{best['encoding'] / best['faiss']:.0%}",
        f"{calibrating:.2g} s",
        f"{1000 * adding:.1f} ms",
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", unbraid.InputWarning)
    run_parts(__doc__, {"quality": quality, "twins": twins, "speed": speed})
