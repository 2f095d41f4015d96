"""Table 2 and Figure 6 of Susskind et al.: telling whether two images are "the same".

python -m benchmarks.matching [affine london expression lfw] [--out DIR]
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from benchmarks import baselines, datasets, rivals, synthetic
from benchmarks.datasets import Task, factors_of, known_pairs
from benchmarks.running import run_parts
from benchmarks.tables import print_headings, print_row
from unbraid import Dataset, Matcher
from unbraid.data import Augmentation, PairSampler
from unbraid.metrics import Comparisons, auroc
from unbraid.training import Schedule

TITLES = {
    "affine": "Affine patches",
    "london": "London, same identity",
    "expression": "London, same expression",
    "lfw": "LFW, ten folds",
}
RIVALS = {
    "RBM on the concatenated pair": rivals.ConcatenatedRBM,
    "Conditional gated RBM": rivals.Conditional,
    "Bilinear": rivals.Bilinear,
}
RATES = (3e-4, 1.2e-3, 4e-3, 1.2e-2)
# Every model that learns by likelihood alone gets this many steps of this many pairs.
STEPS, BATCH = 2000, 128


class Problem(NamedTuple):
    """Pairs of test images to tell apart, after training on labels of ``factor``."""

    task: Task
    pairs: Comparisons
    factor: str


def problems(name: str) -> Iterator[Problem]:
    """One for each fold."""
    match name:
        case "lfw":
            yield from (Problem(*datasets.lfw(fold), "identity") for fold in range(10))
        case "affine":
            yield _made_of_pairs(*map(synthetic.affine_patches, ("train", "test"), (0, 1)))
        case _:
            task = datasets.split(datasets.london(), 0)
            factor = name if name == "expression" else "identity"
            yield Problem(task, known_pairs(task.test, factor), factor)


def _made_of_pairs(*sets: tuple[np.ndarray, np.ndarray]) -> Problem:
    """To train on and to test on, each as first images and their partners."""
    task = Task(
        *(
            Dataset(
                np.concatenate([first, second]),
                pd.DataFrame({"pair": np.tile(np.arange(len(first)), 2)}),
                [str(row) for row in range(2 * len(first))],
            )
            for first, second in sets
        )
    )
    # Half of the test images meet their own partners, and the others meet those same partners.
    rows = np.arange(count := len(task.test) // 2)
    return Problem(task, Comparisons(rows, count + rows % (count // 2), rows < count // 2), "pair")


def fit_matcher(problem: Problem, **settings: Any) -> Matcher:
    train, subject = problem.task.train, problem.task.subject
    matcher = Matcher(factor=problem.factor, subject=subject, random_state=0, **settings)
    return (
        matcher.fit_pairs(*np.split(train.images, 2)) if subject == "pair" else matcher.fit(train)
    )


def scores_by_method(
    problem: Problem, rates: dict[str, tuple[float, float]], with_net: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """``rates`` holds each rival's best validation AUROC and its rate, and gains any it lacks."""
    (train, test), pairs, factor = problem
    first, second = test.images[pairs.first], test.images[pairs.second]
    likelihood = {"preset": "paper", "max_steps": STEPS, "batch_size": BATCH}
    paper = fit_matcher(problem, **likelihood)

    def units(images: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(paper.codes(images, paper.factor_))

    yield "Cosine of the pixels", pairs.cosines(test.images)
    level = test.images.mean((1, 2), keepdims=True)
    yield "Cosine, less each image's mean", pairs.cosines(test.images - level)
    yield "Cosine of the first layer", pairs.cosines(units(test.images)[:, :-1].numpy())
    yield "PCA + WCCN", pairs.cosines(baselines.wccn(train, factor)(test.images))

    def fit(method: str, data: Dataset, rate: float) -> rivals.Rival | None:
        factors = factors_of(data)
        sampler = PairSampler(factors[factor], BATCH, subject=factors[problem.task.subject])
        schedule = Schedule(STEPS, rate, weight_decay=0.05)
        return rivals.fit_rival(RIVALS[method], units(data.images), sampler, schedule)

    inner = datasets.split(train, 0)

    def validate(rival: rivals.Rival | None) -> float:
        if rival is None:
            return 0.0
        held, visible = known_pairs(inner.test, factor), units(inner.test.images)
        # Every match, and as many others as tell the rates apart.
        kept = held.match | (
            np.random.default_rng(0).random(len(held.match)) < 2e4 / len(held.match)
        )
        scores = rival.score(visible[held.first[kept]], visible[held.second[kept]])
        return auroc(scores.numpy(), held.match[kept])

    for method in RIVALS:
        if method not in rates:
            rates[method] = max((validate(fit(method, inner.train, r)), r) for r in RATES)
        # A rate that was stable on part of the data may not be on all of it.
        expected, rate = rates[method]
        attempts = (fit(method, train, rate / 2**halvings) for halvings in range(8))
        rival = next(each for each in attempts if validate(each) > expected - 0.05)
        yield method, rival.score(units(first), units(second)).numpy()

    yield 'Matcher, preset="paper"', paper.similarity(first, second)
    twice = {"n_hidden": 2 * rivals.HIDDEN, "n_factors": 2 * rivals.FACTORS}  # as many weights
    symmetric = fit_matcher(problem, symmetric=True, **twice, **likelihood)
    yield "The same, symmetric", symmetric.similarity(first, second)

    start = time.process_time()
    default = fit_matcher(problem, features="pixels")
    seconds = time.process_time() - start
    yield "Matcher, defaults on pixels", default.similarity(first, second)
    if not with_net:
        return
    augmentation = Augmentation(**default.settings_["augmentation"])
    embed = baselines.convolutional(train, augmentation, seconds, factor)
    yield "Convolutional net, same time", pairs.cosines(embed(test.images))


def run(name: str, out: Path) -> None:
    """Print one column of the table, and keep its scores for the figure."""
    rates, scores, matches = {}, defaultdict(list), []
    for problem in problems(name):
        matches.append(problem.pairs.match)
        for method, found in scores_by_method(problem, rates, with_net=name != "lfw"):
            scores[method].append(found)
    print_headings(TITLES[name], "AUROC")
    for method, folds in scores.items():
        areas = [auroc(*fold) for fold in zip(folds, matches, strict=True)]
        spread = f" ± {np.std(areas, ddof=1):.3f}" if len(areas) > 1 else ""
        print_row(method, f"{np.mean(areas):.3f}{spread}")
    np.savez(out / f"roc-{name}.npz", match=matches, methods=[*scores], scores=[*scores.values()])


def draw_curves(out: Path) -> None:
    """The ROC curves of the paper's four tasks, as far as they have been run."""
    figure, grid = Figure(figsize=(9, 9.4), layout="constrained"), np.linspace(0, 1, 501)
    for axes, (name, title) in zip(figure.subplots(2, 2).flat, TITLES.items(), strict=True):
        axes.set(title=title, xlabel="False accepts", ylabel="True accepts", aspect=1)
        if not (path := out / f"roc-{name}.npz").exists():
            continue
        with np.load(path) as stored:
            for index, (method, folds) in enumerate(
                zip(stored["methods"], stored["scores"], strict=True)
            ):
                curves = (roc_curve(*fold) for fold in zip(stored["match"], folds, strict=True))
                mean = np.mean([np.interp(grid, *curve[:2]) for curve in curves], axis=0)
                ours = method.startswith(("Matcher", "The same"))
                style = "-" if ours else ":" if method.startswith("Cosine") else "--"
                axes.plot(grid, mean, style, color=f"C{index}", linewidth=1.3, label=method)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(handles=[*lines.values()], loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(out / "roc.png", dpi=90)


if __name__ == "__main__":
    draw_curves(run_parts(__doc__, {name: partial(run, name) for name in TITLES}))
