"""The objectives of the `MatchingMachine` (Susskind et al. 2011), and their weighted sum."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from unbraid.errors import DivergenceError, argument
from unbraid.machines.gradients import weighted_free_energy
from unbraid.machines.matching import Images, MatchingMachine
from unbraid.machines.scores import PairScore
from unbraid.machines.units import widened
from unbraid.objectives.batch import Divide, Whole
from unbraid.objectives.likelihood import contrast
from unbraid.objectives.sparsity import sparsity_loss

PAIR_TERMS = ("likelihood", "pair", "sparsity")
# Each image is scored against the partners of this many rows, its own first.
_CANDIDATES = 8
# The scale must move by a few times in as many steps as a weight moves by a few per cent.
_SCALE_RATE = 5.0
_FIRST_SCALE = 0.2
# A chain that has grown this many times the size of the data will never return.
_RUNAWAY = 100.0


class PairBatch(NamedTuple):
    """Visible units of pairs. Row ``i`` of ``x`` matches row ``i`` of ``y`` where ``match``."""

    x: Tensor  # (N, I)
    y: Tensor  # (N, J)
    match: Tensor  # (N,)
    differ: Tensor  # (N, N): whether row i of x is known not to match row j of y


@dataclass(frozen=True)
class PairSettings:
    """The weight of each term, and their constants."""

    likelihood: float
    pair: float
    sparsity: float
    gibbs_steps: int
    sparsity_target: float


def three_way_divergence(
    machine: MatchingMachine,
    x: Tensor,
    y: Tensor,
    steps: int = 1,
    generator: Generator | None = None,
) -> Tensor:
    """Algorithm 1: a loss whose gradient estimates that of ``−log P(x, y)``, per visible unit.

    Its value is the free energy of the data less that of chains run for ``steps`` from the data.
    The Gaussian of Eq. 9 need not be proper, so this raises `DivergenceError` if they run away.
    """
    with torch.no_grad():
        data = chains = machine.respond(x.detach(), y.detach())
    for _ in range(steps):
        chains = machine.redraw(chains, generator)
    if not torch.cat(chains[:2], dim=1).abs().mean() < _RUNAWAY * (1 + x.abs().mean()):
        raise DivergenceError(
            "Training diverged: a Gibbs chain grew without bound. Lower the learning rate"
            + (f" or {argument('gibbs_steps')}." if steps > 1 else ".")
        )
    both = Images(*map(torch.cat, zip(data, chains, strict=True)))
    gap = weighted_free_energy(machine, both, contrast(x, chains.x))
    return gap * 2 / (x.numel() + y.numel())


def pair_loss(matching: Tensor, differing: Tensor) -> Tensor:
    """How far each matching pair's score is from standing out above all the differing ones.

    All differing pairs are pooled, where a contrastive loss would rank each image's own. That
    trains the scores for one threshold.
    """
    if not len(differing):
        return 0 * matching.sum()
    rivals = differing.logsumexp(0) - math.log(len(matching))
    return functional.softplus(rivals - matching).mean()


class PairObjective(nn.Module):
    """From a batch to weighted losses by name.

    The likelihood fixes the scale of the scores, so the pair loss learns its own to read them at.
    """

    def __init__(
        self,
        score: PairScore,
        settings: PairSettings,
        generator: Generator | None = None,
        divide: Divide = Whole,
    ) -> None:
        super().__init__()
        self.machine = score.machine
        self.score = score
        self.settings = settings
        self.generator = generator
        self.divide = divide
        self.log_scale = nn.Parameter(torch.zeros(()))

    def forward(self, batch: PairBatch) -> dict[str, Tensor]:
        machine, settings, losses = self.machine, self.settings, {}
        x, y = batch.x[batch.match], batch.y[batch.match]
        if settings.likelihood:
            shard, steps = self.divide(len(x)), settings.gibbs_steps
            gap = three_way_divergence(machine, x[shard.own], y[shard.own], steps, self.generator)
            losses["likelihood"] = settings.likelihood * shard.weight * gap
        if settings.pair:
            losses["pair"] = settings.pair * self._pair_loss(batch)
        if settings.sparsity:
            sparsity = sparsity_loss(widened(machine.hidden_mean(x, y)), settings.sparsity_target)
            losses["sparsity"] = settings.sparsity * sparsity
        return losses

    def _pair_loss(self, batch: PairBatch) -> Tensor:
        rows = torch.arange(len(batch.x), device=batch.x.device)
        candidates = (rows[:, None] + rows[:_CANDIDATES]) % len(rows)
        shard = self.divide(len(rows))
        first, second = self.score.first(batch.x[shard.own]), self.score.second(batch.y)
        scores = shard.gather(self.score(first.column(), second.rows(candidates[shard.own])))
        scores = scores * _FIRST_SCALE * (_SCALE_RATE * self.log_scale).exp()
        return pair_loss(scores[batch.match, 0], scores[batch.differ.gather(1, candidates)])
