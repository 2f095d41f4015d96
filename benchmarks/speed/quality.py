"""What speed costs: bfloat16 against float32, and the time to a given AUROC against a net."""

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import baselines, datasets
from benchmarks.datasets import Task, subject_numbers
from benchmarks.speed.timing import DEVICE, PRECISIONS
from benchmarks.tables import print_headings, print_row
from unbraid import Dataset, Disentangler, Matcher
from unbraid.data import Augmentation
from unbraid.metrics import auroc

GOAL = 0.97
# The net holds out nobody to calibrate on, and erases nothing.
_SETTINGS = {"": {}, ", matching only": {"validation_fraction": 0, "erase": False}}


def timed(model: Disentangler | Matcher, task: Task) -> tuple[float, float]:
    """The test AUROC, and the processor's time for the whole fit; on a GPU, the clock's."""
    clock = time.process_time if DEVICE.type == "cpu" else time.perf_counter
    start = clock()
    model.set_params(device=str(DEVICE)).fit(task.train)
    seconds, subjects = clock() - start, subject_numbers(task.test)
    upper = np.triu_indices(len(subjects), k=1)
    return auroc(model.pairwise(task.test)[upper], (subjects[:, None] == subjects)[upper]), seconds


def precision(_: Path) -> None:
    if "bfloat16" not in PRECISIONS:
        print("\nThis hardware has no bfloat16, so what it costs is unmeasured.")
        return
    print_headings("bfloat16 against float32", "Change in AUROC", "In each fold", "Speed of fit")
    sets = {"London": datasets.london(), "PIE": datasets.pie()}
    for model in (Disentangler(drawing_steps=0, random_state=0), Matcher(random_state=0)):
        for name, data in sets.items():
            compare(f"{type(model).__name__}, {name}", model, data)
    for seed in (1, 2):  # The Matcher varies most from run to run on London.
        compare(f"Matcher, London, seed {seed}", Matcher(random_state=seed), sets["London"])


def compare(what: str, model: Disentangler | Matcher, data: Dataset) -> None:
    tasks = (datasets.split(data, fold) for fold in range(datasets.FOLDS))
    runs = [[timed(model.set_params(precision=p), task) for p in PRECISIONS] for task in tasks]
    aurocs, seconds = np.transpose(runs)  # each (precision, fold)
    changes = aurocs[0] - aurocs[1]
    print_row(
        what,
        f"{changes.mean():+.4f}, to {aurocs[0].mean():.3f}",
        ", ".join(f"{change:+.4f}" for change in changes),
        f"{seconds[1].sum() / seconds[0].sum():.2f}×",
    )


def _time_to_goal(run: Callable[[float], tuple[float, float]], budgets: Iterator[float]) -> float:
    """The time of the first run, each from scratch and longer than the last, to reach the goal."""
    return next((seconds for area, seconds in map(run, budgets) if area >= GOAL), np.nan)


def _ladder(first: float) -> Iterator[float]:
    return (first * 2 ** (rung / 4) for rung in range(17))


def race(_: Path) -> None:
    """Both anneal their learning rate, so each budget needs a run of its own."""
    task = datasets.split(datasets.pie(), 0)
    usual = Disentangler(max_steps=2, drawing_steps=0).fit(task.train).settings_["augmentation"]

    def net(seconds: float) -> tuple[float, float]:
        embed = baselines.convolutional(task.train, Augmentation(**usual), seconds)
        return baselines.subject_auroc(task.test, embed(task.test.images)), seconds

    def ours(model: Disentangler, steps: float) -> tuple[float, float]:
        return timed(model.set_params(max_steps=round(steps)), task)

    print_headings(f"To {GOAL} on PIE", "Time", "Speed against the net")
    net(0.1)  # Its first optimiser spends seconds on imports.
    rival = _time_to_goal(net, _ladder(4))
    print_row("Convolutional net", f"{rival:.1f} s", "")
    for (name, settings), each in itertools.product(_SETTINGS.items(), PRECISIONS):
        model = Disentangler(drawing_steps=0, precision=each, random_state=0, **settings)
        seconds = _time_to_goal(partial(ours, model), _ladder(50))
        print_row(f"Disentangler{name}, {each}", f"{seconds:.1f} s", f"{rival / seconds:.2f}×")
