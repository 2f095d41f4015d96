"""What a fitted Disentangler's codes and pictures are worth on a task's test subjects."""

import time
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import baselines, swaps
from benchmarks.datasets import Task
from unbraid import Dataset, Disentangler
from unbraid.metrics import linear_probe

MAX_PROBE_ROWS = 2000


def timed_fit(train: Dataset, **settings: Any) -> tuple[Disentangler, float]:
    start = time.process_time()
    model = Disentangler(random_state=0, **settings).fit(train)
    return model, time.process_time() - start


def probe(task: Task, train: np.ndarray, test: np.ndarray, factor: str) -> float:
    """The accuracy of a linear probe that is fitted on the training subjects' codes."""
    labels = np.unique(np.concatenate([part.labels[factor] for part in task]), return_inverse=True)
    rows = np.split(np.arange(len(labels[1])), [len(train)])
    return linear_probe(np.concatenate([train, test]), labels[1], [rows]).accuracy


def mlp_probe(task: Task, train: np.ndarray, test: np.ndarray, factor: str) -> float:
    known, truth = (part.labels[factor].to_numpy(str) for part in task)
    rows = np.random.default_rng(0).permutation(len(train))[:MAX_PROBE_ROWS]
    net = MLPClassifier(128, alpha=0.01, max_iter=1000, tol=1e-3, random_state=0)
    return make_pipeline(StandardScaler(), net).fit(train[rows], known[rows]).score(test, truth)


def separation(model: Disentangler, task: Task, factor: str | None = None) -> dict[str, float]:
    """The subject's code and another factor's, by default the second, each on both tasks."""
    train, test = (model.encode(part) for part in task)
    subject, other = task.subject, factor or task.train.labels.columns[1]
    return {
        "auroc": baselines.subject_auroc(task.test, test[subject]),
        "own": probe(task, train[other], test[other], other),
        "leak": probe(task, train[subject], test[subject], other),
        "mlp leak": mlp_probe(task, train[subject], test[subject], other),
        "other auroc": baselines.subject_auroc(task.test, test[other]),
    }


def swapped(model: Disentangler, test: Dataset, chosen: swaps.Trials) -> np.ndarray:
    conditions = list(test.labels.columns[1:])
    return model.swap(test.images[chosen.source], test.images[chosen.donor], conditions)
