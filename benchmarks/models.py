"""Fitted models, kept in the folder for figures so that no two benchmarks fit the same one."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from filelock import FileLock

import unbraid
from benchmarks import datasets
from benchmarks.datasets import Task
from unbraid import Dataset, Disentangler, Matcher

SETS = {
    "london": datasets.london,
    "london_colour": datasets.london_colour,
    "pie": datasets.pie,
    "yale": datasets.yale_b,
    "cars": datasets.cars,
}
Model = TypeVar("Model", Disentangler, Matcher)


class Default(NamedTuple):
    task: Task
    model: Disentangler
    seconds: float


def timed_fit(train: Dataset, **settings: Any) -> tuple[Disentangler, float]:
    start = time.process_time()
    model = Disentangler(random_state=0, **settings).fit(train)
    return model, time.process_time() - start


def kept(path: Path, fit: Callable[[], Model]) -> tuple[Model, float]:
    """The model at ``path``, which is fitted if it is missing, and the time that took."""
    seconds = path.with_suffix(".seconds")
    with FileLock(path.with_suffix(".lock")):  # Another job may be fitting it.
        if not path.exists():
            start = time.process_time()
            model = fit()
            seconds.write_text(str(time.process_time() - start))
            model.save(path)
    return unbraid.load(path), float(seconds.read_text())


def path_of(name: str, fold: int, out: Path) -> Path:
    return out / f"{name}-fold-{fold}.unbraid"


def default(name: str, fold: int, out: Path) -> Default:
    """A Disentangler with no argument but its seed, on one fold of a set."""
    task = datasets.split(SETS[name](), fold)
    fitted = kept(path_of(name, fold, out), lambda: Disentangler(random_state=0).fit(task.train))
    return Default(task, *fitted)
