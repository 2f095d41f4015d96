"""Trains a network's painter, once its codes are final."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.data import Partners
from unbraid.data.blocks import blocks, take
from unbraid.estimators.network import Array, Codes, Network
from unbraid.estimators.recipes import Recipe
from unbraid.estimators.runs import Run
from unbraid.estimators.supervision import Supervision
from unbraid.features import Convolutional, Painter
from unbraid.features.filters import resize
from unbraid.features.moves import move_correlations
from unbraid.objectives import picture_loss
from unbraid.training import Schedule, train

_BATCH = 32
_CANVAS_SIDES = (48, 64)  # the least, and the most where ``image_size`` asks for more
_UNCHANGED_SHARE = 0.05
# The machine knows the training subjects by heart. Noise makes their codes as unsure as a new
# subject's will be. Each is a multiple of the spread of what it is added to.
_SUBJECT_NOISE, _CODE_NOISE, _COMPONENT_NOISE = 1.0, 0.4, 1.0


def fit_painter(
    network: Network,
    array: NDArray[Any],
    visible: Array,
    codes: Codes,
    supervision: Supervision,
    recipe: Recipe,
    run: Run,
    painter: Painter | None,
) -> None:
    """Learn to draw each row from another of its subject, and from codes borrowed from others.

    An earlier ``painter`` goes on learning. It learns from every row, the held-out ones too: no
    code or threshold depends on it.
    """
    assert isinstance(network.layer, Convolutional)
    (factors, _, subject), device = supervision, run.device
    partners = {name: Partners(factor) for name, factor in factors.items()}
    spreads = {name: _spread(code) for name, code in codes.items()}
    scales = [
        spreads[name].expand(code.shape[1]) for name, code in codes.items() if name != subject
    ]
    side = int(np.clip(recipe.layer.max_side, *_CANVAS_SIDES))
    painter = painter or Painter(
        network.format.tensor_shape, network.layer.pixels.n_visible, sum(map(len, scales)), side
    )
    painter.code_scale = torch.cat(scales)
    network.painter, network.painted = painter, subject
    network.to(device)

    def pictures(rows: NDArray[np.int64]) -> Tensor:
        images = torch.cat([*network.format.tensors(take(array, rows))])
        return resize(images, painter.canvas).to(device)

    def noisy(name: str, rows: NDArray[np.int64]) -> Tensor:
        noise = _SUBJECT_NOISE if name == subject else _CODE_NOISE
        return _with_noise(codes[name], rows, noise * float(spreads[name]), device)

    def losses(step: int) -> dict[str, Tensor]:
        rng = np.random.default_rng([recipe.seed, step, 1])
        targets = rng.choice(partners[subject].rows, _BATCH)
        lenders = {name: each.draw(targets, rng) for name, each in partners.items()}
        sources = np.where(rng.random(_BATCH) < _UNCHANGED_SHARE, targets, lenders[subject])
        share = run.team.share(_BATCH)
        targets, sources = targets[share.own], sources[share.own]
        lenders = {name: rows[share.own] for name, rows in lenders.items()} | {subject: sources}
        before = {name: noisy(name, sources) for name in codes}
        after = {name: noisy(name, lenders.get(name, targets)) for name in codes}
        units = _with_noise(visible, sources, _COMPONENT_NOISE, device)
        source, real = pictures(sources), pictures(targets)
        painting = painter(network.commission(source, units, before, after), run.dtype)
        misjudged = painting.move_correlations - move_correlations(source, real)
        return {
            "picture": share.weight * picture_loss(painting.picture, real),
            "moves": share.weight * misjudged.square().mean(),
        }

    schedule = Schedule(recipe.drawing_steps, 3e-3, 0.1)
    train(painter.train(), losses, schedule, run.watchers, stage="Drawing")
    network.cpu().eval()


def _spread(code: Array) -> Tensor:
    squares = sum(np.square(block).sum(dtype=float) for block in blocks(code))
    return torch.tensor(squares / code.size, dtype=torch.float32).sqrt().clamp(min=1e-6)


def _with_noise(array: Array, rows: NDArray[np.int64], size: float, device: torch.device) -> Tensor:
    taken = torch.from_numpy(take(array, rows)).to(device)
    return taken + size * torch.randn_like(taken)
