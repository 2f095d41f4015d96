"""Benchmarks on a sliver of the data, to show that they run. The figures mean nothing."""

import runpy
import sys
from pathlib import Path
from unittest.mock import patch

import unbraid
from benchmarks import baselines, datasets, judge
from unbraid.metrics import unit_rows
from unbraid.training import Schedule

SUBJECTS, STEPS, SECONDS = 10, 2, 0.1
JOBS = [
    "faces london --folds 0",
    "pictures",
    "edits pie --folds 0",
    "leaks london --folds 0",
    "labels london",
    "ablations pose",
    "nuisance london",
    "photographs pku --folds 0",
    "matching expression",
    "relations morphlets",
    "catalogue twins",
]
# `pages` needs a browser. The others have fixed sizes, or even a sliver takes them long.
LEFT_OUT = [
    "angles",
    "flipped_mnist",
    "generating",
    "lfw",
    "pages",
    "robustness",
    "rotated_mnist",
    "search",
    "speed",
    "swaps",
    "unaligned",
]


def run(job: str, out: Path) -> None:
    module, *arguments = job.split()
    read, contrastive = unbraid.read, baselines.contrastive

    def sliver(*given, **named) -> unbraid.Dataset:
        data = read(*given, **named)
        if "identity" not in data.labels:
            return data
        return data[datasets.subject_numbers(data, "identity") < SUBJECTS]

    def briefly(net, train, augmentation, _, *given, **named) -> baselines.Embedding:
        return contrastive(net, train, augmentation, SECONDS, *given, **named)

    with (
        patch.object(unbraid, "read", sliver),
        patch.object(baselines, "contrastive", briefly),
        patch.object(judge, "judged", lambda images: unit_rows(images.astype(float))),
        patch.object(Schedule, "end", lambda *_: STEPS),
        patch.object(sys, "argv", [module, *arguments, "--out", str(out)]),
    ):
        runpy.run_module(f"benchmarks.{module}", run_name="__main__")
