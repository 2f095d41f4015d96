"""What a fitted Disentangler's codes and pictures are worth on a task's test subjects."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import baselines
from benchmarks.datasets import Task
from unbraid import Disentangler

MAX_PROBE_ROWS = 2000


def read(
    known: np.ndarray, labels: np.ndarray, new: np.ndarray, truth: np.ndarray, *, mlp: bool
) -> float:
    """A probe's accuracy. These are scikit-learn's, so that they check the package's own."""
    rows = np.random.default_rng(0).permutation(len(known))[:MAX_PROBE_ROWS]
    net = MLPClassifier(128, alpha=0.01, max_iter=1000, tol=1e-3, random_state=0)
    classifier = net if mlp else LogisticRegression(max_iter=1000, tol=1e-3)
    fitted = make_pipeline(StandardScaler(), classifier).fit(known[rows], labels[rows])
    return fitted.score(new, truth)


def probe(
    task: Task, train: np.ndarray, test: np.ndarray, factor: str, *, mlp: bool = False
) -> float:
    """Fitted on the training subjects' codes, and scored on the test subjects'."""
    known, truth = (part.labels[factor].to_numpy(str) for part in task)
    return read(train, known, test, truth, mlp=mlp)


def leak(task: Task, train: np.ndarray, test: np.ndarray, factor: str) -> float:
    """The better of the two probes. Test subjects are named from their other conditions."""
    if factor != task.subject:
        return max(probe(task, train, test, factor, mlp=mlp) for mlp in (False, True))
    labels = task.test.labels
    conditions = labels.groupby([*labels.columns.drop(factor)]).ngroup().to_numpy()
    half = np.random.default_rng(0).permutation(conditions.max() + 1)[conditions] % 2 == 0
    names = labels[factor].to_numpy(str)
    return max(
        np.mean([read(test[a], names[a], test[~a], names[~a], mlp=mlp) for a in (half, ~half)])
        for mlp in (False, True)
    )


def separation(model: Disentangler, task: Task, factor: str | None = None) -> dict[str, float]:
    """The subject's code and another factor's, by default the second, each on both tasks."""
    train, test = (model.encode(part) for part in task)
    subject, other = task.subject, factor or task.train.labels.columns[1]
    return {
        "auroc": baselines.subject_auroc(task.test, test[subject]),
        "own": probe(task, train[other], test[other], other),
        "leak": leak(task, train[subject], test[subject], other),
        "other auroc": baselines.subject_auroc(task.test, test[other]),
        "subject leak": leak(task, train[other], test[other], subject),
    }
