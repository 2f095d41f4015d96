"""How swapped pictures of new subjects compare with real ones.

python -m benchmarks.swaps [letters]
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from benchmarks.datasets import Task, subject_numbers
from benchmarks.running import run_parts
from benchmarks.tables import print_headings, print_row
from unbraid import Dataset, Disentangler
from unbraid.io.letters import NEW_TYPEFACES
from unbraid.io.letters import letters as drawn_letters
from unbraid.metrics import unit_rows


class Trials(NamedTuple):
    """Rows of one data set. Each ``source`` is to be drawn in the conditions of its ``donor``."""

    target: np.ndarray  # the real picture of that
    source: np.ndarray  # the same subject, with another value of the first condition
    donor: np.ndarray  # another subject, in the target's conditions


class Quality(NamedTuple):
    error: float
    identity: float
    sharpness: float


def conditions(data: Dataset) -> pd.Series:
    """All of each row's labels but the subject, as one."""
    return data.labels.iloc[:, 1:].astype(str).agg("/".join, axis=1)


def trials(data: Dataset) -> Trials:
    rng, subjects = np.random.default_rng(0), subject_numbers(data)
    first, whole = data.labels.iloc[:, 1].to_numpy(), pd.factorize(conditions(data))[0]
    found = []
    for row, subject in enumerate(subjects):
        sources = np.flatnonzero((subjects == subject) & (first != first[row]))
        donors = np.flatnonzero((subjects != subject) & (whole == whole[row]))
        if len(sources) and len(donors):
            found.append((row, rng.choice(sources), rng.choice(donors)))
    return Trials(*np.array(found).T)


def condition_means(task: Task, rows: np.ndarray) -> np.ndarray:
    """The mean training image in the conditions of each of these test rows."""
    flat = pd.DataFrame(task.train.images.reshape(len(task.train), -1), dtype=np.float32)
    means = flat.groupby(conditions(task.train)).mean().loc[conditions(task.test)[rows]]
    return means.to_numpy().reshape(-1, *task.test.images.shape[1:])


def quality(task: Task, chosen: Trials, drawn: np.ndarray) -> Quality:
    real, drawn_rows = _standard(task.test.images), _standard(drawn)
    target, usual = real[chosen.target], _standard(condition_means(task, chosen.target))
    errors = [1 - np.vecdot(guess, target).mean() for guess in (drawn_rows, usual)]
    whole = pd.factorize(conditions(task.test))[0]
    likeness = np.where(whole[chosen.target, None] == whole, drawn_rows @ real.T, -np.inf)
    detail = [_detail(rows.reshape(drawn.shape)) for rows in (drawn_rows, target)]
    identity = (likeness.argmax(1) == chosen.target).mean()
    return Quality(errors[0] / errors[1], identity, detail[0] / detail[1])


def _standard(images: np.ndarray) -> np.ndarray:
    """Rows of zero mean and unit length."""
    rows = images.reshape(len(images), -1).astype(np.float32)
    return unit_rows(rows - rows.mean(1, keepdims=True))


def _detail(images: np.ndarray) -> float:
    fine = images - ndimage.gaussian_filter(images, 1, axes=(1, 2))
    return np.linalg.norm(fine.reshape(len(fine), -1), axis=1).mean()


def letters(out: Path) -> None:
    """The demo's model, on the typefaces that it never saw."""
    data = drawn_letters().with_factors(["typeface", "letter", "rotation"])
    is_new = data.labels.typeface.isin(NEW_TYPEFACES).to_numpy()
    model = Disentangler(subject="typeface", keep_intensity=True, random_state=0)
    model, test = model.fit(data[~is_new]), data[is_new]
    print_headings("Swapped", "Swap error", "Swap identity", "Sharpness")
    for first, second in (("rotation", "letter"), ("letter", "rotation")):
        found = []
        for value in test.labels[second].unique():
            parts = (x[(x.labels[second] == value).to_numpy()] for x in (data[~is_new], test))
            task = Task(*(x.with_factors(["typeface", first]) for x in parts))
            chosen, images = trials(task.test), task.test.images
            drawn = model.swap(images[chosen.source], images[chosen.donor], first)
            found.append(quality(task, chosen, drawn))
        print_row(f"The {first}", *(f"{each:.2f}" for each in np.mean(found, axis=0)))


if __name__ == "__main__":
    run_parts(__doc__, {"letters": letters})
