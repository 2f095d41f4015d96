"""What speed costs: bfloat16, narrow convolutions, a GPU against the CPU, and a race with a net."""

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.base import clone

from benchmarks import baselines, datasets
from benchmarks.datasets import Task, subject_numbers
from benchmarks.photographs import reduced
from benchmarks.speed.timing import DEVICE, PRECISIONS, best_times
from benchmarks.tables import print_headings, print_row
from unbraid import Dataset, Disentangler, Matcher
from unbraid.data import Augmentation
from unbraid.training import defaults

GOAL = 0.97


def seconds_to_fit(model: Disentangler | Matcher, train: Dataset) -> float:
    """The processor's time for the whole fit; on a GPU, the clock's."""
    clock = time.process_time if DEVICE.type == "cpu" else time.perf_counter
    start = clock()
    model.set_params(device=str(DEVICE)).fit(train)
    return clock() - start


def timed(model: Disentangler | Matcher, task: Task) -> tuple[float, float]:
    """The test AUROC, and the time to fit."""
    seconds = seconds_to_fit(model, task.train)
    return baselines.model_auroc(model, task.test), seconds


def precision(_: Path) -> None:
    if "bfloat16" not in PRECISIONS:
        print("\nThis hardware has no bfloat16, so what it costs is unmeasured.")
        return
    print_headings("bfloat16 against float32", "Change in AUROC", "In each fold", "Speed of fit")
    sets = {"London": datasets.london(), "PIE": datasets.pie()}
    for model in (Disentangler(drawing_steps=0, random_state=0), Matcher(random_state=0)):
        for name, data in sets.items():
            compare(f"{type(model).__name__}, {name}", model, data)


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


def widths(_: Path) -> None:
    """What a Disentangler loses by having narrower convolutions than a Matcher."""
    tasks = [datasets.split(datasets.pku(), fold, 3) for fold in range(3)]
    settings = defaults.DISENTANGLER.by_layer["conv", "default"]
    print_headings("PKU-Reid, three folds by two seeds", "Widths", "mAP", "`fit`")
    for labels, factors in {"All labels": None, "The subject's alone": ["identity"]}.items():
        for name, given in {"Its own": settings["widths"], "A Matcher's": None}.items():
            found = []
            for (train, test), seed in itertools.product(tasks, range(2)):
                model = Disentangler(drawing_steps=0, precision="float32", random_state=seed)
                with patch.dict(settings, widths=given):
                    seconds = seconds_to_fit(model, train.with_factors(factors))
                codes, who = model.encode(test)["identity"], subject_numbers(test)
                found.append((baselines.map_across(codes, who, test.labels.camera), seconds))
            mean, seconds = np.mean(found, axis=0)
            print_row(labels, name, f"{mean:.3f}", f"{seconds:.1f} s")


def gpu(_: Path) -> None:
    """Whole default fits by the clock, and encoding from an array in memory."""
    if DEVICE.type == "cpu":
        print("\nThere is no GPU to measure.")
        return
    train, test = datasets.split(datasets.london_colour(), 0)
    print_headings("London in colour", "AUROC", "`fit`", "Pictures encoded a second")
    for device, each in [("cpu", "float32"), *((str(DEVICE), each) for each in PRECISIONS)]:
        model = Disentangler(device=device, precision=each, random_state=0)
        clone(model).set_params(max_steps=2).fit(test)  # Kernels are loaded when first used.
        [fit] = best_times({"": partial(model.fit, train)}, 1).values()
        [encode] = best_times({"": partial(model.transform, train.images)}, 3).values()
        area, rate = baselines.model_auroc(model, test), len(train.images) / encode
        print_row(f"{device}, {each}", f"{area:.4f}", f"{fit:.1f} s", f"{rate:,.0f}")


def _ladder(first: float, rungs: int) -> Iterator[float]:
    return (first * 2 ** (rung / 2) for rung in range(rungs))


def race(_: Path) -> None:
    """Both anneal their learning rate, so each budget needs a run of its own."""
    pie, pku = datasets.split(datasets.pie(), 0), datasets.split(datasets.pku(), 0, 3)
    usual = Augmentation(**defaults.AUGMENTATION)
    baselines.convolutional(pie.train, usual, 0.1)  # Its first optimiser spends seconds on imports.

    def on_pie(embed: baselines.Embedding) -> float:
        return baselines.subject_auroc(pie.test, embed(pie.test.images))

    def on_pku(embed: baselines.Embedding, test: Dataset = pku.test) -> float:
        return baselines.map_across(embed(test.images), subject_numbers(test), test.labels.camera)

    runs = ((on_pie(baselines.convolutional(pie.train, usual, s)), s) for s in _ladder(1, 13))
    _chase("on PIE", pie, on_pie, GOAL, next((s for area, s in runs if area >= GOAL), np.nan))
    train, test = (reduced(part, 64) for part in pku)
    nets = {s: baselines.convolutional(train, usual, s, standardised=False) for s in _ladder(5, 8)}
    _chase("on PKU-Reid", pku, on_pku, *max((on_pku(net, test), s) for s, net in nets.items()))


def _chase(
    where: str, task: Task, score: Callable[[baselines.Embedding], float], goal: float, rival: float
) -> None:
    print_headings(f"To {goal:.3f} {where}", "Steps", "Time", "Speed against the net")
    print_row("Convolutional net", "", f"{rival:.1f} s", "")
    # The net has the subject's labels alone, so it has nothing to erase or to probe.
    labelled = {
        "all labels": task.train,
        "the net's labels": task.train.with_factors([task.subject]),
    }
    for labels, train in labelled.items():
        name = f"Disentangler, {labels}"
        for steps in (0, *map(round, _ladder(4, 16))):
            model = Disentangler(max_steps=steps, drawing_steps=0, random_state=0)
            seconds = seconds_to_fit(model, train)
            if score(lambda images, model=model: model.encode(images)[task.subject]) >= goal:
                print_row(name, str(steps), f"{seconds:.1f} s", f"{rival / seconds:.2f}×")
                break
        else:
            print_row(name, "never", "", "")
