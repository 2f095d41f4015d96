"""Naming animals and things in photographs that nobody aligned.

python -m benchmarks.unaligned [cowfaces grocery nyala rivals pretrained unlabelled daily]
python -m benchmarks.unaligned [manual speed large]
"""

import functools
import tempfile
import warnings
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import unbraid
from benchmarks import datasets, hotspotter, judge, models
from benchmarks.running import run_parts
from benchmarks.speed.timing import best_times
from benchmarks.tables import print_headings, print_row
from unbraid import Dataset, Disentangler, Gallery
from unbraid.catalogue.candidates import Owners, SubjectScorer
from unbraid.catalogue.indexes import Index, index_of
from unbraid.catalogue.loading import open_gallery
from unbraid.catalogue.open_set import N_CANDIDATES
from unbraid.io.decoding import at_area

OCCASIONS = {"cowfaces": "date", "grocery": "source_split", "nyala": "encounter"}
DRAWS = 3  # of who is enrolled, at random, for each half


def read(name: str) -> Dataset:
    folder = datasets.data_folder() / "photos" / name
    return unbraid.read(folder, folder / "labels.csv")


def split(name: str, trained: int) -> tuple[Dataset, Dataset, np.ndarray]:
    """The subjects of this parity, the others, and the half of their occasions that each is in."""
    data = read(name)
    trains = datasets.subject_numbers(data, "identity") % 2 == trained
    turns = data.labels[~trains].groupby("identity")[OCCASIONS[name]].rank(method="dense")
    return data[trains], data[~trains], turns.to_numpy() % 2


def fitted(name: str, trained: int, out: Path, features: str = "auto") -> Disentangler:
    model = Disentangler(features=features, random_state=0)
    path = out / f"{name}-{features}-{trained}.unbraid"
    return models.kept(path, lambda: model.fit(split(name, trained)[0]))[0]


def remembering(model: Disentangler, data: Dataset) -> Disentangler:
    """Each picture is embedded once, for all the galleries that it is in."""
    rows = dict(zip(data.files, model.embed(data, "identity"), strict=True))
    model.embed = lambda X, *_, **__: np.stack([rows[file] for file in X.files])
    return model


def first_candidates(model: Disentangler, test: Dataset, halves: np.ndarray) -> dict[str, float]:
    found = []
    for half in (0, 1):
        gallery, asked = Gallery(model).add(test[halves == half]), test[halves != half]
        for key, visits in ways(asked).items():
            first = gallery.identify(asked, encounters=visits, threshold=0).candidates[:, 0]
            found.append((f"First candidate right{key}", np.mean(first == asked.labels.identity)))
    return pd.DataFrame(found).groupby(0, sort=False)[1].mean().to_dict()


def ways(asked: Dataset) -> dict[str, pd.Series | None]:
    labels = asked.labels
    return {"": None} | (
        {", by encounter": labels.identity + labels.encounter} if "date" in labels else {}
    )


def naming(model: Disentangler, test: Dataset, halves: np.ndarray) -> dict[str, float]:
    who, rng, found = datasets.subject_numbers(test, "identity"), np.random.default_rng(0), []
    count = who.max() + 1
    for half in (0, 1):
        draws = [("", np.arange(start, count, 2)) for start in (0, 1)]
        draws += [(", drawn at random", rng.permutation(count)[: count // 2]) for _ in range(DRAWS)]
        for kind, enrolled in draws:
            is_known, asked = np.isin(who, enrolled), test[halves != half]
            gallery, known = (
                Gallery(model).add(test[is_known & (halves == half)]),
                is_known[halves != half],
            )
            for key, visits in ways(asked).items() if not kind else [(kind, None)]:
                named = gallery.identify(asked, encounters=visits).subject
                found.append((f"Named{key}", (named == asked.labels.identity)[known].mean()))
                found.append((f"Strangers let in{key}", pd.notna(named)[~known].mean()))
    return pd.DataFrame(found).groupby(0, sort=False)[1].mean().to_dict()


def print_both_ways(name: str, figures: list[dict[str, float]]) -> None:
    print_headings(f"`{name}`", "Odd ones train", "Even ones train", "Mean")
    for key, values in pd.DataFrame(figures).items():
        print_row(str(key), *(f"{each:.1%}" for each in (*values, values.mean())))


def ours(name: str, out: Path) -> None:
    figures = []
    for trained in (1, 0):
        _, test, halves = split(name, trained)
        model = remembering(fitted(name, trained, out), test)
        foretold = {"First candidate, as `fit` foretells it": model.forecast_.first_candidate}
        figures.append(
            foretold | first_candidates(model, test, halves) | naming(model, test, halves)
        )
    print_both_ways(name, figures)


def rivals(out: Path) -> None:
    for name in OCCASIONS:
        figures = []
        for trained in (1, 0):
            _, test, halves = split(name, trained)
            points, who = [*map(hotspotter.describe, test.files)], test.labels.identity.to_numpy()
            whole = [np.array(Image.open(x).convert("RGB").resize((224, 224))) for x in test.files]
            pooled, found = judge.judged(np.array(whole)), []
            for a, b in ((halves == half, halves != half) for half in (0, 1)):
                sides = ([points[row] for row in np.flatnonzero(side)] for side in (a, b))
                tables = hotspotter.scores(*sides), pooled[a] @ pooled[b].T
                found.append([np.mean(who[b][table.argmax(1)] == who[a]) for table in tables])
            figures.append(
                dict(zip(("HotSpotter's method", "DINOv2"), np.mean(found, 0), strict=True))
            )
        print_both_ways(name, figures)


def pretrained(out: Path) -> None:
    print_headings("", "First candidate right, with the odd ones training")
    for name in OCCASIONS:
        _, test, halves = split(name, 1)
        found = first_candidates(
            remembering(fitted(name, 1, out, "pretrained"), test), test, halves
        )
        print_row(f"`{name}`", f"{found['First candidate right']:.1%}")


def unlabelled(out: Path) -> None:
    data = read("grocery")
    fit = functools.partial(Disentangler(random_state=0).fit, data.with_factors([]))
    groups = unbraid.cluster(models.kept(out / "grocery-unlabelled.unbraid", fit)[0], data)
    print_headings("Products", "Groups", "Adjusted Rand")
    index = adjusted_rand_score(data.labels.identity, groups)
    print_row(str(data.labels.identity.nunique()), str(groups.max() + 1), f"{index:.2f}")


def daily(out: Path) -> None:
    """Each day's encounters are named and then confirmed. A week later, there is a new fit."""
    data, gallery, fitted_on, outcomes = read("cowfaces"), None, None, []
    for date in sorted(data.labels.date.unique()):
        day = data[(data.labels.date == date).to_numpy()]
        who, visits = day.labels.identity, day.labels.identity + day.labels.encounter
        if gallery is not None:
            named = gallery.identify(day, encounters=visits).subject
            found = {
                "known": who.isin(gallery.subjects),
                "named": pd.notna(named),
                "right": named == who,
            }
            outcomes.append(pd.DataFrame(found).groupby(visits).first())
            gallery.add(day)
        if gallery is None or pd.Timestamp(date) - fitted_on >= pd.Timedelta(days=7):
            model = Disentangler(random_state=0).fit(day if gallery is None else gallery)
            gallery = Gallery(model).add(day) if gallery is None else gallery.with_model(model)
            fitted_on = pd.Timestamp(date)
    total = pd.concat(outcomes).sum()
    print_headings("Known encounters", "Named rightly", "Wrong names, of all that were given")
    print_row(
        str(total.known), f"{total.right / total.known:.0%}", f"{1 - total.right / total.named:.1%}"
    )


def manual(out: Path) -> None:
    """The manual's example: one sitting of three cartons in four trains, and is the gallery."""
    data = read("grocery")
    is_known = datasets.subject_numbers(data, "identity") % 4 != 3
    is_new = (data.labels.source_split == "test").to_numpy()
    people, new = (data[rows].with_factors(["identity"]) for rows in (is_known & ~is_new, is_new))
    gallery, known = Gallery(Disentangler(random_state=0).fit(people)).add(people), is_known[is_new]
    print_headings("Asked", "First candidate right", "Right names", "Wrong ones", "To strangers")
    for rate in (0.2, 0.05):
        found = gallery.identify(new, false_match_rate=rate)
        is_right, is_named = found.candidates[:, 0] == new.labels.identity, pd.notna(found.subject)
        counts = (is_named & each for each in (is_right, known & ~is_right, ~known))
        print_row(f"{rate:.0%}", f"{is_right[known].mean():.0%}", *(str(x.sum()) for x in counts))
    shown = new[[np.argmax(is_right & each) for each in (is_named, ~is_named)]]
    names = [name.replace("images", "new") for name in shown.names]
    found = gallery.identify(shown, k=3)
    print("", found.to_frame().set_axis(names).round(4).to_csv(), sep="\n")
    unbraid.identification_sheet(gallery, shown, found, names).savefig(out / "names.jpg")


def speed(out: Path) -> None:
    torch.set_num_threads(1), cv2.setNumThreads(1)
    model, data = fitted("cowfaces", 1, out), [read(name) for name in OCCASIONS]
    files, gallery = data[0].files[:20], Gallery(model, thumbnails=False)
    for each in (data[0][20:], data[1][:400], data[2][:634]):
        gallery.add(each.files, subjects=each.labels.identity)
    gallery.identify(files[:1])
    sift, spare = cv2.SIFT_create(0, 3, 0.005, 20), Gallery(model)
    pictures = [at_area(Image.open(file).convert("L"), 256) for file in files]
    times = best_times(
        {
            "opencv": lambda: [sift.detectAndCompute(each, None) for each in pictures],
            "add": lambda: [spare.add([file], replace=True) for file in files],
            "identify": lambda: [gallery.identify([file]) for file in files],
        },
        3,
    )
    print_headings("OpenCV finds and describes its points", "`add`", "`identify` among 2,000")
    print_row(*(f"{50 * x:.0f} ms, {x / times['opencv']:.1f}×" for x in times.values()))

    model, times = Disentangler(max_steps=0).fit(datasets.device_vectors()), {}
    with tempfile.TemporaryDirectory() as folder:
        for size in (1000, 100_000):
            vectors, path = datasets.device_vectors(size // 12), Path(folder, str(size))
            Gallery(model).add(vectors).save(path)
            stored = open_gallery(path)
            times |= best_times({size: lambda g=stored: g.assign("5", "Ann")}, 20)
    print_headings("One decision saved among 1,000", "Among 100,000")
    print_row(*(f"{1000 * each:.1f} ms" for each in times.values()))


def large(out: Path) -> None:
    """The cows among distractors, which are the training pictures' points dealt anew.

    No warp fits those, so an exhaustive search of the cows alone is as good as one of all.
    """
    torch.set_num_threads(1), cv2.setNumThreads(1)
    (train, test, halves), model = split("cowfaces", 1), fitted("cowfaces", 1, out)
    held, asked, rng = test[halves == 0], test[halves == 1], np.random.default_rng(0)
    keypoints, index = model.keypoints_of("identity"), index_of(model, "identity", held)
    codes, points = keypoints.unpack(model.embed(train, "identity"))
    queries = index.encode_queries(asked)
    who = np.append(held.labels.identity, [None] * 20_000)

    def first_right(index: Index, exhaustive: bool = False) -> str:
        rows = index.search(queries, 1, exhaustive)[1][:, 0].numpy()
        return f"{np.mean(who[rows] == asked.labels.identity):.1%}"

    print_headings("Pictures", "`identify`, from a file", "Nearest picture right")
    print_row(f"{len(held)}, exhaustively", "", first_right(index, exhaustive=True))
    for size in (2000, 20_000):
        count = size - len(index)
        dealt = points[rng.integers(len(points), size=(count, 400)), np.arange(400)]
        more = keypoints.pack(codes[rng.integers(len(codes), size=count)], dealt)
        index = index.changed(None, torch.from_numpy(more))
        subjects = np.append(datasets.subject_numbers(held), 99 + np.arange(size - len(held)) // 10)
        owners = Owners.of(torch.from_numpy(subjects))
        scorer = SubjectScorer.fit(index, owners.subjects)

        def identify(index: Index = index, scorer=scorer, owners=owners) -> None:
            for file in asked.files[:20]:
                scorer.candidates(index, owners, index.encode_queries([file]), N_CANDIDATES)

        seconds = best_times({"identify": identify}, 3)["identify"]
        print_row(f"{size:,}", f"{50 * seconds:.0f} ms", first_right(index))


if __name__ == "__main__":
    warnings.simplefilter("ignore", unbraid.InputWarning)
    parts = {name: functools.partial(ours, name) for name in OCCASIONS}
    others = rivals, pretrained, unlabelled, daily, manual, speed, large
    run_parts(__doc__, parts | {each.__name__: each for each in others})
