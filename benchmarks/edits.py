"""Edits of new subjects with default settings, over five folds, with a sheet for each change.

python -m benchmarks.edits [london cars yale pie] [--folds 0 1 ...] [--out DIR]

Each fold's model and figures go to files, and the tables show all the folds that have them. A
model that is already in the folder is used as it is, so any other can be put there and judged.
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image
from sklearn.kernel_ridge import KernelRidge

import unbraid
from benchmarks import codes, datasets, judge
from benchmarks.datasets import Task
from benchmarks.tables import print_headings, print_row, run_folds
from unbraid import Dataset

Values = dict[str, object]
SHOWN = 10
RIDGES = (0.03, 0.3, 3.0)


def changes(
    factor: str, context: Values, *pairs: tuple[object, object]
) -> list[tuple[Values, Values]]:
    return [(context | {factor: a}, context | {factor: b}) for a, b in pairs]


NEUTRAL, ON, OFF = {"expression": "neutral"}, ("neutral", "smiling"), ("smiling", "neutral")
FRONT, QUARTER, PROFILE = "front", "left_3quarter", "left_profile"
# Each row of the table is the mean of its changes.
SETS: dict[str, tuple[Callable[[], Dataset], dict[str, list[tuple[Values, Values]]]]] = {
    "london": (
        datasets.london_colour,
        {
            "smile on, front": changes("expression", {"pose": FRONT}, ON),
            "smile off, front": changes("expression", {"pose": FRONT}, OFF),
            "smile on, three quarters": changes("expression", {"pose": QUARTER}, ON),
            "smile off, three quarters": changes("expression", {"pose": QUARTER}, OFF),
            "three quarters to front": changes("pose", NEUTRAL, (QUARTER, FRONT)),
            "front to three quarters": changes("pose", NEUTRAL, (FRONT, QUARTER)),
            "three quarters to profile": changes("pose", NEUTRAL, (QUARTER, PROFILE)),
            "profile to three quarters": changes("pose", NEUTRAL, (PROFILE, QUARTER)),
        },
    ),
    "cars": (
        datasets.cars,
        {
            "by 30°": changes(
                "azimuth", {"elevation": "1"}, ("0", "30"), ("30", "60"), ("60", "90")
            ),
            "by 90°": changes("azimuth", {"elevation": "1"}, ("0", "90"), ("30", "120")),
        },
    ),
    "yale": (datasets.yale_b, {"relit": changes("light", {}, (30, 12), (12, 30), (18, 48))}),
    "pie": (datasets.pie, {"relit": changes("light", {"pose": 27}, (11, 3), (3, 11), (3, 16))}),
}
MANUAL = {"smiles.jpg": [*SETS["london"][1]][:4], "turns.jpg": [*SETS["london"][1]][4:]}


def pairs_of(data: Dataset, before: Values, after: Values) -> tuple[np.ndarray, np.ndarray]:
    """The two pictures of each subject that has both."""
    rows = [
        data.labels[(data.labels[[*values]] == pd.Series(values)).all(axis=1)]
        .reset_index()
        .set_index("identity")["index"]
        for values in (before, after)
    ]
    first, second = pd.concat(rows, axis=1, join="inner").to_numpy().T
    return data.images[first], data.images[second]


def ridge(case: judge.Case) -> np.ndarray:
    """Told both conditions, at the penalty that suits the test subjects' pixels best."""
    x, y, given, real = (each.reshape(len(each), -1).astype(np.float32) for each in case)
    fits = (KernelRidge(k * x.var(0).sum()).fit(x - x.mean(0), y - y.mean(0)) for k in RIDGES)
    drawings = [y.mean(0) + each.predict(given - x.mean(0)) for each in fits]
    return min(drawings, key=lambda drawn: np.square(drawn - real).mean()).reshape(case.after.shape)


def measure(name: str, task: Task, stem: Path, rivals: bool) -> dict[str, float]:
    """Figures by ``row/method/measure``."""
    if not (path := stem.with_suffix(".unbraid")).exists():
        codes.timed_fit(task.train)[0].save(path)
    model, figures = unbraid.load(path), {}
    for row, listed in SETS[name][1].items():
        found: dict[str, list[judge.Quality]] = {}
        sheet = []
        for before, after in listed:
            case = judge.Case(
                *pairs_of(task.train, before, after), *pairs_of(task.test, before, after)
            )
            ((factor, value),) = after.items() - before.items()
            drawn = model.edit(case.before, {factor: value})
            drawings = {"Copy": case.before, "Ridge": ridge(case)} if rivals else {}
            for method, pictures in (drawings | {"Ours": drawn}).items():
                found.setdefault(method, []).append(judge.quality(case, pictures))
            sheet += [np.hstack(each[:SHOWN]) for each in (case.before, drawn, case.after)]
        width = min(each.shape[1] for each in sheet)
        pixels = np.vstack([each[:, :width] for each in sheet]).round().astype(np.uint8)
        Image.fromarray(pixels).save(sheet_path(stem, row))
        for method, qualities in found.items():
            figures |= {f"{row}/{method}/{k}": v for k, v in pd.DataFrame(qualities).mean().items()}
    return figures | {"own values/Ours/stillness": stillness(model, task.test)}


def stillness(model: unbraid.Disentangler, test: Dataset) -> float:
    """Over every test picture, with every factor but the subject set to the picture's own value."""
    factors, found = [*test.labels.columns[1:]], []
    for rows in test.labels.groupby(factors).indices.values():
        own = {name: test.labels[name].tolist()[rows[0]] for name in factors}
        found += [judge.stillness(model.edit(test.images[rows], own), test.images[rows])] * len(
            rows
        )
    return float(np.mean(found))


def manual_sheets(out: Path) -> None:
    """The London sheets of fold 0, a few changes to each, with headings and their credit."""
    for name, rows in MANUAL.items():
        paths = [sheet_path(out / "edits-london-0", row) for row in rows]
        if all(path.exists() for path in paths):
            pixels = np.vstack([np.asarray(Image.open(path)) for path in paths])
            figure = Figure((14, pixels.shape[0] / 100 + 0.3), layout="constrained")
            axes = figure.add_subplot(xticks=[], frame_on=False, title=datasets.LONDON_CREDIT)
            axes.imshow(pixels)
            headings = [each for row in rows for each in ("input", row.replace(" ", "\n"), "real")]
            axes.set_yticks(
                (np.arange(len(headings)) + 0.5) * len(pixels) / len(headings), headings
            )
            figure.savefig(out / name, dpi=100, pil_kwargs={"quality": 90})


def sheet_path(stem: Path, row: str) -> Path:
    return Path(f"{stem}-{row.replace(',', '').replace(' ', '-')}.png")


def print_tables(out: Path) -> None:
    """Each cell is the mean ± standard deviation, then fold 0 in brackets."""
    print_headings("Set", "Change", "Drawn by", "Folds", *judge.Quality._fields, "stillness")
    for name in SETS:
        paths = sorted(out.glob(f"edits-{name}-*.json"))
        folds = pd.DataFrame([json.loads(path.read_text()) for path in paths])
        for row in dict.fromkeys(key.rpartition("/")[0] for key in folds):
            keys = [f"{row}/{measure}" for measure in (*judge.Quality._fields, "stillness")]
            cells = [_cell(folds[key].dropna()) if key in folds else "" for key in keys]
            print_row(name, *row.split("/"), str(folds.filter(like=row).count().max()), *cells)


def _cell(values: pd.Series) -> str:
    spread = f" ± {values.std():.2f} ({values.iloc[0]:.2f})" if len(values) > 1 else ""
    return f"{values.mean():.2f}{spread}"


def record(name: str, fold: int, out: Path) -> None:
    stem = out / f"edits-{name}-{fold}"
    figures = measure(name, datasets.split(SETS[name][0](), fold), stem, rivals=fold == 0)
    stem.with_suffix(".json").write_text(json.dumps(figures))


if __name__ == "__main__":
    manual_sheets(folder := run_folds(__doc__, SETS, record))
    print_tables(folder)
