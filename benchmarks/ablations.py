"""What each part of the Disentangler is worth, and Tables 2 to 6 of Reed et al., on fold 0.

python -m benchmarks.ablations [parts machine pose expression interactions causes]
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from benchmarks import baselines, codes, datasets, models
from benchmarks.datasets import Task, subject_numbers
from benchmarks.running import run_parts
from benchmarks.tables import print_headings, print_row
from unbraid import RBM, Dataset, Disentangler
from unbraid.data import Augmentation
from unbraid.features import conv
from unbraid.machines import disentangling

SEEDS = range(3)
PAPER_STEPS = 800


def print_separation(method: str, model: Disentangler, task: Task, *more: str) -> None:
    found = codes.separation(model, task)
    cells = [f"{found[key]:{style}}" for key, (_, style) in _COLUMNS.items()]
    print_row(method, *cells, *more)


_COLUMNS = {
    "auroc": ("Identity code: AUROC", ".3f"),
    "leak": ("Identity code: {}", ".1%"),
    "other auroc": ("Other code: identity AUROC", ".3f"),
    "own": ("Other code: {}", ".1%"),
}


def headings(factor: str) -> list[str]:
    return [heading.format(factor) for heading, _ in _COLUMNS.values()]


def parts(out: Path) -> None:
    """The learned layer on London, with no descriptor to make up for a part that is left out."""
    task = datasets.split(datasets.london(), 0)
    print_headings("Model", *headings("pose"))

    def report(method: str, **settings: Any) -> tuple[Disentangler, float]:
        model, seconds = models.timed_fit(task.train, features="conv", **settings)
        print_separation(method, model, task)
        return model, seconds

    model, seconds = report("All parts")
    report("No erasure", erase=False)
    objective = model.settings_["objective"]
    report("No likelihood term", objectives={"swap": objective["swap"], **objective["per_group"]})
    report("No three-way term", three_way=False)

    augmentation = Augmentation(**model.settings_["augmentation"])
    embed = baselines.contrastive(LayerAlone(model), task.train, augmentation, seconds)
    _print_single_code("First layer alone, contrastive loss", task, embed)


class LayerAlone(nn.Module):
    """The learned units of a fresh ``"conv"`` layer like the model's, with no machine above."""

    def __init__(self, model: Disentangler) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layer = conv.Convolutional(**model.network_.layer.config())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layer(self.layer.preprocess(images))[:, : conv.N_LEARNED]


def machine(out: Path) -> None:
    """On pixels or vectors and without erasure, so that the machine does all of the learning."""
    tasks = {
        "London": datasets.split(datasets.london(), 0),
        "PIE": datasets.split(datasets.pie(), 0),
        "ORL": datasets.orl(),
        "Vectors": datasets.split(datasets.device_vectors(), 0),
    }
    columns = {name: _machine_areas(task, name == "London") for name, task in tasks.items()}
    print_headings("AUROC", *columns)
    for method in columns["London"]:
        print_row(method, *(column.get(method, "") for column in columns.values()))


def _machine_areas(task: Task, with_pairs: bool) -> dict[str, str]:
    train, test = task

    def fit(data: Dataset, **settings: Any) -> Disentangler:
        return models.timed_fit(data, features="pixels", erase=False, **settings)[0]

    fitted = {"Disentangler": fit(train), "No three-way term": fit(train, three_way=False)}
    if with_pairs:
        fitted["No labels, and one partner for each image"] = fit(_as_pairs(train))
    found = {
        "Cosine of the inputs": test.images,
        "Cosine of the first layer": baselines.first_layer(fitted["Disentangler"])(test.images),
        "PCA + WCCN": baselines.wccn(train)(test.images),
    } | {method: model.encode(test)[task.subject] for method, model in fitted.items()}
    return {method: f"{baselines.subject_auroc(test, each):.3f}" for method, each in found.items()}


def _as_pairs(data: Dataset) -> Dataset:
    """No labels: each image is paired with one other of its subject, drawn at random."""
    rng, subjects, rows = np.random.default_rng(0), subject_numbers(data), np.arange(len(data))
    partners = [rng.choice(rows[(subjects == subjects[row]) & (rows != row)]) for row in rows]
    pairs = {data.labels.columns[0]: np.column_stack([rows, partners, np.ones_like(rows)])}
    return replace(data, labels=data.labels[[]], pairs=pairs)


def strategies(factor: str, features: str, out: Path) -> None:
    """Tables 2 and 4, or 3 and 5: the paper's ways to train, on its first layer for that task."""
    data = datasets.london().with_factors(["identity", factor])
    task, labels, clamp = datasets.split(data, 0), {factor: 1}, {"identity": 1}
    print_headings(f"Strategy, on `{features}`", *headings(factor))
    for method, terms in {
        "Naive": {},
        f"Labels ({factor})": {"labels": labels},
        "Clamp (identity)": {"clamp": clamp},
        "Labels and clamp": {"labels": labels, "clamp": clamp},
        "Manifold (both)": {"manifold": 1},
    }.items():
        settings = {"preset": "paper", "features": features, "max_steps": PAPER_STEPS}
        model, _ = models.timed_fit(task.train, objectives={"likelihood": 1} | terms, **settings)
        print_separation(method, model, task)

    layer, units = baselines.first_layer(model), model.network_.layer.units
    rbm = RBM(sum(model.groups_.values()), visible=units, max_steps=PAPER_STEPS, random_state=0)
    rbm.fit(layer(task.train.images))
    _print_single_code("A second-layer RBM", task, lambda images: rbm.transform(layer(images)))


def _print_single_code(method: str, task: Task, embed: baselines.Embedding, *more: str) -> None:
    train, test = (embed(part.images) for part in task)
    accuracy = codes.probe(task, train, test, task.train.labels.columns[1])
    area = baselines.subject_auroc(task.test, test)
    print_row(method, f"{area:.3f}", f"{accuracy:.1%}", "", "", *more)


def interactions(out: Path) -> None:
    """Table 6: two-way against three-way as more things vary, on the paper's layer and preset."""
    pie = datasets.pie()
    one_light = pie[pie.labels["light"] == pie.labels["light"].mode()[0]]
    sets: dict[str, Dataset] = {
        "Pose": one_light,
        "Pose and jitter": datasets.jittered(one_light),
        "Pose, jitter and light": datasets.jittered(pie),
    }
    print_headings("PIE", "Model", *_TABLE_6)
    for name, data in sets.items():
        print_row(name, "Two-way", *_over_seeds(data, three_way=False))
        print_row("", "Three-way", *_over_seeds(data))


def causes(out: Path) -> None:
    """Why the three-way machine loses on the last of those sets."""
    data = datasets.jittered(datasets.pie())
    print_headings("Three-way, but with", *_TABLE_6)
    with patch.object(disentangling, "_INITIAL_FACTOR_GAIN", 0.03):
        print_row("First factors a tenth as large", *_over_seeds(data))
    for name, settings in {
        "32 factors, for 256": {"n_factors": 32},
        "5 Gibbs steps, for 1": {"gibbs_steps": 5},
        "500 steps, for 1,500": {"max_steps": 500},
    }.items():
        print_row(name, *_over_seeds(data, **settings))


_TABLE_6 = ("AUROC, new people", "AUROC, training people", "Pose")


def _over_seeds(data: Dataset, **settings: Any) -> list[str]:
    train, test = task = datasets.split(data.with_factors(["identity", "pose"]), 0)
    settings, found = {"preset": "paper", "features": "rbm", "max_steps": 1500} | settings, []
    for seed in SEEDS:
        model = Disentangler(random_state=seed, **settings).fit(train)
        parts = test, train[:: 1 + len(train) // 1500]
        areas = [baselines.subject_auroc(x, model.encode(x)["identity"]) for x in parts]
        found.append([*areas, codes.probe(task, *(model.encode(x)["pose"] for x in task), "pose")])
    return [f"{x.mean():.3f} ± {x.std(ddof=1):.3f}" for x in np.transpose(found)]


if __name__ == "__main__":
    run_parts(
        __doc__,
        {
            "parts": parts,
            "machine": machine,
            "pose": partial(strategies, "pose", "rbm"),
            "expression": partial(strategies, "expression", "omp"),
            "interactions": interactions,
            "causes": causes,
        },
    )
