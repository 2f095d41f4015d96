"""What each of two processes does. The tests do some of the same alone, and compare."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import unbraid
from tests.conftest import make_tiles, quick, quick_matcher
from unbraid.features import conv
from unbraid.machines import units
from unbraid.training.optimiser import Optimiser
from unbraid.training.preprocessed import Preprocessed

EXACT = {"noise": 0, "precision": "float32", "validation_fraction": 0, "max_steps": 1}
ALL_TERMS = {"likelihood": 1, "contrastive": 1, "manifold": 1, "sparsity": 1, "labels": 1}
GRADIENT_CASES = {
    "pixels": lambda: quick(objectives=ALL_TERMS, subject_noise=0, **EXACT),
    "conv": lambda: quick(features="conv", objectives=ALL_TERMS, drawing_steps=0, **EXACT),
    "rbm": lambda: unbraid.RBM(7, max_steps=1, precision="float32", random_state=0),
    "matcher": lambda: quick_matcher(features="conv", batch_size=13, gibbs_steps=1, **EXACT),
}
WHOLE_FITS = {
    "painter": lambda: quick(features="conv", drawing_steps=5, augment="mirror", random_state=None),
    "paper": lambda: quick(preset="paper", features="rbm", sweeps=2),
    "clamp": lambda: quick(objectives={"clamp": 1, "labels": 1}, subject_noise=0.5),
    "matcher": lambda: quick_matcher(stacked_units=4, symmetric=True, augment="mirror"),
}


def first_gradient(name):
    """On 23 rows, which two cannot halve. Units take their means, so no noise hides an error."""
    X, y = make_tiles(4)
    found, update = [], Optimiser.step

    def record(optimiser, rate):
        (members,) = optimiser.groups.values()
        found.append(torch.cat([p.grad.flatten() for p in members if p.grad is not None]))
        update(optimiser, rate)

    with (
        patch.object(Optimiser, "step", record),
        patch.object(conv, "_DROPOUT", 0),
        patch.object(torch, "rand", lambda *_, **__: torch.zeros(())),  # the Matcher's order
        patch.object(units.Binary, "sample", lambda _, mean, generator: mean),
        patch.object(units.Softmax, "sample", lambda _, mean, generator: mean),
        patch.object(units.Gaussian, "sample", lambda _, mean, generator: mean),
    ):
        model = GRADIENT_CASES[name]().fit(X[:23], y[:23])
    statistics = [b.flatten().float() for b in model.network_.backbones[0].layer.buffers()]
    return found[0], torch.cat([torch.zeros(0), *statistics])


def five_images(count=5):
    X, drawn, batch = make_tiles(2)[0][[0, 1, 2, 6, 7][:count]], [], Preprocessed.batch

    def record(preprocessed, rows, device):
        drawn.append(rows.tolist())
        return batch(preprocessed, rows, device)

    with patch.object(Preprocessed, "batch", record):
        model = quick(validation_fraction=0).fit(X, np.array([0, 1, 0, 1, 0])[:count])
    return model.network_.state_dict(), drawn, torch.from_numpy(model.transform(X))


def refusal(rank):
    X, y = make_tiles(4)
    try:
        quick().fit(X[rank::2], y[rank::2])
    except unbraid.InputError as error:
        return str(error)


if __name__ == "__main__":
    with unbraid.distributed() as world:
        results = {
            "gradients": {name: first_gradient(name) for name in GRADIENT_CASES},
            "fits": {
                name: make().fit(*make_tiles()).to_archive().tensors
                for name, make in WHOLE_FITS.items()
            },
            "five": five_images(),
            "three": five_images(3),
            "refusal": refusal(world.rank),
        }
    torch.save(results, Path(f"{world.rank}.pt"))
