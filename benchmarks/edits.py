"""Edits of new subjects with default settings, with a sheet for each.

python -m benchmarks.edits [london_colour cars yale pie] [--folds 0 1 ...] [--out DIR]
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image
from sklearn.kernel_ridge import KernelRidge

from benchmarks import datasets, judge, models
from benchmarks.running import Figures, run_folds
from benchmarks.tables import over_folds, print_headings, print_row
from unbraid import Dataset, Disentangler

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
CHANGES = {
    "london_colour": {
        "smile on, front": changes("expression", {"pose": FRONT}, ON),
        "smile off, front": changes("expression", {"pose": FRONT}, OFF),
        "smile on, three quarters": changes("expression", {"pose": QUARTER}, ON),
        "smile off, three quarters": changes("expression", {"pose": QUARTER}, OFF),
        "three quarters to front": changes("pose", NEUTRAL, (QUARTER, FRONT)),
        "front to three quarters": changes("pose", NEUTRAL, (FRONT, QUARTER)),
        "three quarters to profile": changes("pose", NEUTRAL, (QUARTER, PROFILE)),
        "profile to three quarters": changes("pose", NEUTRAL, (PROFILE, QUARTER)),
    },
    "cars": {
        "by 30°": changes("azimuth", {"elevation": "1"}, ("0", "30"), ("30", "60"), ("60", "90")),
        "by 90°": changes("azimuth", {"elevation": "1"}, ("0", "90"), ("30", "120")),
    },
    "yale": {"relit": changes("light", {}, (30, 12), (12, 30), (18, 48))},
    "pie": {"relit": changes("light", {"pose": 27}, (11, 3), (3, 11), (3, 16))},
}
SETS = dict.fromkeys(CHANGES, range(datasets.FOLDS)) | {"cars": [0], "pie": [0]}
MANUAL = {"smiles.jpg": slice(4), "turns.jpg": slice(4, None)}  # of London's rows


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


def measure(name: str, fold: int, out: Path) -> Figures:
    """Figures by ``row/method/measure``. The rivals are judged on fold 0 alone."""
    task, model, _ = models.default(name, fold, out)
    figures, sheets = {}, {}
    for row, listed in CHANGES[name].items():
        found: dict[str, list[judge.Quality]] = {}
        sheet = []
        for before, after in listed:
            case = judge.Case(
                *pairs_of(task.train, before, after), *pairs_of(task.test, before, after)
            )
            ((factor, value),) = after.items() - before.items()
            drawn = model.edit(case.before, {factor: value})
            drawings = {"Copy": case.before, "Ridge": ridge(case)} if fold == 0 else {}
            for method, pictures in (drawings | {"Ours": drawn}).items():
                found.setdefault(method, []).append(judge.quality(case, pictures))
            sheet += [np.hstack(each[:SHOWN]) for each in (case.before, drawn, case.after)]
        width = min(each.shape[1] for each in sheet)
        sheets[row] = np.vstack([each[:, :width] for each in sheet]).round().astype(np.uint8)
        for method, qualities in found.items():
            figures |= {f"{row}/{method}/{k}": v for k, v in pd.DataFrame(qualities).mean().items()}
    Image.fromarray(np.vstack([*sheets.values()])).save(out / f"edits-{name}-{fold}.png")
    if (name, fold) == ("london_colour", 0):
        for file, rows in MANUAL.items():
            manual_sheet(dict([*sheets.items()][rows]), out / file)
    return figures | {"stillness": stillness(model, task.test)}


def stillness(model: Disentangler, test: Dataset) -> float:
    """Over every test picture, with every factor but the subject set to the picture's own value."""
    factors, found = [*test.labels.columns[1:]], []
    for rows in test.labels.groupby(factors).indices.values():
        own = {name: test.labels[name].tolist()[rows[0]] for name in factors}
        found += [judge.stillness(model.edit(test.images[rows], own), test.images[rows])] * len(
            rows
        )
    return float(np.mean(found))


def manual_sheet(sheets: dict[str, np.ndarray], path: Path) -> None:
    """With headings, and London's credit."""
    pixels = np.vstack([*sheets.values()])
    figure = Figure((14, pixels.shape[0] / 100 + 0.3), layout="constrained")
    axes = figure.add_subplot(xticks=[], frame_on=False, title=datasets.LONDON_CREDIT)
    axes.imshow(pixels)
    headings = [each for row in sheets for each in ("input", row.replace(" ", "\n"), "real")]
    axes.set_yticks((np.arange(len(headings)) + 0.5) * len(pixels) / len(headings), headings)
    figure.savefig(path, dpi=100, pil_kwargs={"quality": 90})


def print_tables(sets: dict[str, pd.DataFrame]) -> None:
    print_headings("Set", "Change", "Drawn by", "Folds", *judge.Quality._fields)
    for name, folds in sets.items():
        for row in dict.fromkeys(key.rpartition("/")[0] for key in folds if "/" in key):
            columns = [folds[f"{row}/{measure}"] for measure in judge.Quality._fields]
            cells = (over_folds(column, ".2f") for column in columns)
            print_row(name, *row.split("/"), str(columns[0].count()), *cells)
    print_headings("Set", "Stillness", "In the worst fold")
    for name, folds in sets.items():
        print_row(name, f"{folds.stillness.mean():.1f}", f"{folds.stillness.max():.1f}")


if __name__ == "__main__":
    print_tables(run_folds(__doc__, "edits", SETS, measure))
