"""Table 1 of Susskind et al.: digits at any angle, classified by a score learned on photographs.

python -m benchmarks.rotated_mnist [euclidean svm mlp stacked-rbms matcher]
"""

import copy
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from torch import nn

import unbraid
from benchmarks import synthetic
from benchmarks.running import run_parts
from benchmarks.tables import print_headings, print_row
from unbraid.catalogue.neighbours import vote
from unbraid.data import Augmentation
from unbraid.training import Schedule, Stage, train

FITTING, CHOOSING, GALLERY, QUERIES = np.s_[:10_000, 10_000:12_000, :12_000, 12_000:62_000]
NEIGHBOURS = (1, 3, 5, 7, 9, 15)
# The paper's sizes. The rest was chosen on the 2,000 digits that also choose k.
MATCHER = unbraid.Matcher(
    100,
    n_factors=500,
    symmetric=True,
    transformation={"rotate": 180, "shift": 0.02, "zoom": 0.05},
    objectives={"likelihood": 1},
    augment=False,
    noise=0,
    n_components=100,
    max_steps=4000,
    random_state=0,
)
Classifier = Callable[[np.ndarray], np.ndarray]


def best(
    fit: Callable[..., Classifier], settings: list, X: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Choose a setting on the last 2,000 of the gallery, then fit on all of it and predict."""

    def accuracy(setting: object) -> float:
        return (fit(X[FITTING], y[FITTING], setting)(X[CHOOSING]) == y[CHOOSING]).mean()

    return fit(X[GALLERY], y[GALLERY], max(settings, key=accuracy))(X[QUERIES])


def euclidean(images: np.ndarray, y: np.ndarray) -> np.ndarray:
    def fit(X: np.ndarray, y: np.ndarray, k: int) -> Classifier:
        return KNeighborsClassifier(k, weights="distance").fit(X, y).predict

    return best(fit, [*NEIGHBOURS], _vectors(images), y)


def svm(images: np.ndarray, y: np.ndarray) -> np.ndarray:
    def fit(X: np.ndarray, y: np.ndarray, setting: tuple[float, float]) -> Classifier:
        penalty, gamma = setting  # The kernel is computed here, many times faster than by libsvm.
        model = SVC(C=penalty, kernel="precomputed").fit(rbf_kernel(X, gamma=gamma), y)
        return lambda Q: np.concatenate(
            [model.predict(rbf_kernel(block, X, gamma=gamma)) for block in np.array_split(Q, 25)]
        )

    return best(fit, [*itertools.product((3, 30), (0.015, 0.03, 0.06))], _vectors(images), y)


def mlp(images: np.ndarray, y: np.ndarray) -> np.ndarray:
    def fit(X: np.ndarray, y: np.ndarray, rate: float) -> Classifier:
        torch.manual_seed(0)
        return _fine_tune([nn.Linear(784, 1000), nn.ReLU()], 1000, X, y, rate)

    return best(fit, [3e-3, 1e-2], _vectors(images), y)


def stacked_rbms(images: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Two layers, trained as RBMs on the gallery and then together as a classifier."""
    X, layers = _vectors(images), []
    inputs = X[GALLERY]
    for size in (500, 500):
        rbm = unbraid.RBM(size, max_steps=4000, learning_rate=0.01, random_state=0).fit(inputs)
        layers += [_as_linear(rbm), nn.Sigmoid()]
        inputs = layers[-2](torch.tensor(inputs)).sigmoid().detach().numpy()

    def fit(X: np.ndarray, y: np.ndarray, rate: float) -> Classifier:
        torch.manual_seed(0)
        return _fine_tune(copy.deepcopy(layers), 500, X, y, rate)

    return best(fit, [3e-3, 1e-2], X, y)


def matcher(images: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The Matcher sees natural patches, and never a digit."""
    MATCHER.fit(synthetic.round_patches(synthetic.natural_images("train")))
    X, classifier = synthetic.in_disc(images), unbraid.NeighborsClassifier(MATCHER)
    nearest = y[classifier.fit(X[FITTING], y[FITTING]).kneighbors(X[CHOOSING], max(NEIGHBOURS))[1]]
    k = max(NEIGHBOURS, key=lambda k: (vote(nearest[:, :k], 10).argmax(1) == y[CHOOSING]).mean())
    return classifier.set_params(n_neighbors=k).fit(X[GALLERY], y[GALLERY]).predict(X[QUERIES])


def _vectors(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1) / 255


def _as_linear(rbm: unbraid.RBM) -> nn.Linear:
    """The map from an RBM's own inputs to the total input of its hidden units."""
    machine, scale = rbm.network_.machine, rbm.input_format_
    low, span = torch.tensor(scale.low), torch.tensor(scale.high) - torch.tensor(scale.low)
    group, span = machine.groups["hidden"], span.where(span > 0, 1)
    layer = nn.Linear(*group.additive.shape)
    layer.weight.data = (group.additive / span[:, None]).T.detach().contiguous()
    layer.bias.data = (group.bias - (low / span + machine.visible_offset) @ group.additive).detach()
    return layer


def _fine_tune(
    layers: list[nn.Module], width: int, X: np.ndarray, y: np.ndarray, rate: float
) -> Classifier:
    net = nn.Sequential(nn.Dropout(0.2), *layers, nn.Linear(width, 10))
    inputs, labels = torch.tensor(X), torch.tensor(y).long()

    def losses(_: int) -> dict[str, torch.Tensor]:
        rows = torch.randint(len(X), (128,))
        return {"labels": nn.functional.cross_entropy(net(inputs[rows]), labels[rows])}

    train(Stage(net, losses), Schedule(4000, rate, weight_decay=0.05))
    net.eval().requires_grad_(False)
    return lambda Q: net(torch.tensor(Q)).argmax(1).numpy()


METHODS = {
    "euclidean": euclidean,
    "svm": svm,
    "mlp": mlp,
    "stacked-rbms": stacked_rbms,
    "matcher": matcher,
}


def report(name: str, _: Path) -> None:
    upright, labels = synthetic.digits()
    images = synthetic.warp(upright[: QUERIES.stop], Augmentation(rotate=180), seed=0)
    print_row(name, f"{(METHODS[name](images, labels) != labels[QUERIES]).mean():.2%}")


if __name__ == "__main__":
    print_headings("Method", "Error")
    run_parts(__doc__, {name: partial(report, name) for name in METHODS})
