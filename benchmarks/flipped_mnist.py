"""Table 1 of Reed et al.: digits inverted at random, learned with no labels.

python -m benchmarks.flipped_mnist [disentangler rbm-1000 rbm-2000 rbm-4000]
"""

from functools import partial
from pathlib import Path

import numpy as np
import torch

import unbraid
from benchmarks.datasets import data_folder
from benchmarks.running import run_parts
from benchmarks.tables import print_headings, print_row

TRAIN, VALIDATION, TEST = slice(0, 50_000), slice(50_000, 60_000), slice(60_000, 70_000)
PENALTIES = (3e-4, 1e-4, 3e-5, 1e-5)
# Chosen by the validation error.
SCHEDULE = {"max_steps": 10_000, "batch_size": 100, "weight_decay": 0.01, "random_state": 0}
MODELS = {
    "disentangler": unbraid.Disentangler(
        {"appearance": 1000, "flip": 1},
        visible="binary",
        additive=["flip"],
        objectives={"likelihood": 1, "sparsity": {"appearance": 1.3}},
        augment=False,
        sweeps=1,
        learning_rate=6e-3,
        **SCHEDULE,
    ),
    **{
        f"rbm-{size}": unbraid.RBM(
            size, sparsity=1.3 * size / 1000, learning_rate=0.014, **SCHEDULE
        )
        for size in (1000, 2000, 4000)
    },
}


def svm_error(features: np.ndarray, labels: np.ndarray) -> float:
    """The test error of a linear SVM whose penalty is chosen on the validation rows.

    It is the one-against-rest squared hinge of scikit-learn's ``LinearSVC``. That one copies the
    features into a sparse float64 table, gigabytes at this size; L-BFGS takes them as they are.
    """
    x, y = torch.from_numpy(features - features[TRAIN].mean(0)), torch.tensor(labels).long()
    signs = 2.0 * torch.nn.functional.one_hot(y[TRAIN]) - 1
    weights = torch.zeros(signs.shape[1], x.shape[1], requires_grad=True)
    bias = torch.zeros(signs.shape[1], requires_grad=True)

    def fit(penalty: float) -> None:
        optimizer = torch.optim.LBFGS([weights, bias], max_iter=100, line_search_fn="strong_wolfe")

        def objective() -> torch.Tensor:
            optimizer.zero_grad()
            hinge = (1 - signs * (x[TRAIN] @ weights.T + bias)).relu().square().sum(1).mean()
            (loss := hinge + penalty * weights.square().sum()).backward()
            return loss

        optimizer.step(objective)

    errors = []
    for penalty in PENALTIES:  # Each fit starts from the one before.
        fit(penalty)
        wrong = ((x @ weights.T + bias).argmax(1) != y).numpy()
        errors.append((wrong[VALIDATION].mean(), wrong[TEST].mean()))
    return float(min(errors, key=lambda pair: pair[0])[1])


def report(name: str, _: Path) -> None:
    data = unbraid.read(data_folder() / "mnist.npz")
    flipped = np.random.default_rng(0).random(len(data)) < 0.5
    images = np.where(flipped[:, None, None], 255 - data.images, data.images)
    model = MODELS[name].fit(images[TRAIN])
    is_rbm = isinstance(model, unbraid.RBM)
    units = model.transform(images) if is_rbm else model.encode(images)["appearance"]
    digit, flip = svm_error(units, data.labels["digit"].to_numpy()), svm_error(units, flipped)
    print_row(name, f"{digit:.2%}", f"{1 - flip:.1%}")


if __name__ == "__main__":
    print_headings("Model", "Digit error", "Flip read from the same units")
    run_parts(__doc__, {name: partial(report, name) for name in MODELS})
