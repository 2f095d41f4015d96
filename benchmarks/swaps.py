"""How swapped pictures of new subjects compare with real ones, and the simple ways to draw them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from benchmarks.datasets import Task, subject_numbers
from unbraid import Dataset
from unbraid.metrics import unit_rows

RIDGES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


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


def ridge(task: Task, chosen: Trials) -> np.ndarray:
    """A linear map for each pair of conditions, told both, at the penalty that scores best.

    The penalty is chosen on the test subjects, which favours this baseline.
    """
    draw = _ridge_maps(task, chosen)
    return min(map(draw, RIDGES), key=lambda drawn: quality(task, chosen, drawn).error)


def _ridge_maps(task: Task, chosen: Trials) -> Callable[[float], np.ndarray]:
    train, test = (_standard(part.images) for part in task)
    rows = pd.DataFrame({"who": subject_numbers(task.train), "how": conditions(task.train)})
    rows = rows.reset_index().pivot_table("index", "who", "how", aggfunc="first")
    how = conditions(task.test).to_numpy()
    groups = pd.DataFrame({"from": how[chosen.source], "to": how[chosen.target]})

    def draw(penalty: float) -> np.ndarray:
        drawn = np.empty((len(groups), train.shape[1]), dtype=np.float32)
        for pair, members in groups.groupby(["from", "to"]).indices.items():
            x, y = train[rows[list(pair)].dropna().to_numpy(int).T]
            centred = x - x.mean(0)
            gram = centred @ centred.T
            gram += penalty * gram.trace() / len(x) * np.eye(len(x))
            weights = np.linalg.solve(gram, centred @ (test[chosen.source[members]] - x.mean(0)).T)
            drawn[members] = y.mean(0) + weights.T @ (y - y.mean(0))
        return drawn.reshape(-1, *task.test.images.shape[1:])

    return draw


def _standard(images: np.ndarray) -> np.ndarray:
    """Rows of zero mean and unit length."""
    rows = images.reshape(len(images), -1).astype(np.float32)
    return unit_rows(rows - rows.mean(1, keepdims=True))


def _detail(images: np.ndarray) -> float:
    fine = images - ndimage.gaussian_filter(images, 1, axes=(1, 2))
    return np.linalg.norm(fine.reshape(len(fine), -1), axis=1).mean()
