"""Our machines against scikit-learn and against the literal equations."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image
from scipy.special import expit
from sklearn.neural_network import BernoulliRBM
from torch import Tensor, nn

import unbraid
from benchmarks import datasets
from benchmarks.speed import literal
from benchmarks.speed.timing import DEVICE, PRECISIONS, best_times, by_precision, operations
from benchmarks.tables import print_headings, print_row
from unbraid.machines import DisentanglingMachine, Group, mean_field
from unbraid.machines.matching import MatchingMachine
from unbraid.machines.scores import PairScore
from unbraid.objectives.batch import Batch, Relation
from unbraid.objectives.combined import Objective, ObjectiveSettings
from unbraid.objectives.pairs import PairBatch, PairObjective, PairSettings
from unbraid.training import Schedule, Stage, train

BATCH, SWEEPS, STEPS = 128, 10, 20
# The visible units of the default first layer, and of the paper's on 48×48 images.
VISIBLE_UNITS = (320, 4840)
# Visible units, factors and hidden units: our defaults on pixels, and the paper's for digits.
MATCHERS = ((121, 256, 128), (784, 500, 100))


def report(what: str, times: dict[str, float], per: int = 1, note: str = "") -> None:
    cells = by_precision(lambda precision: f"{times['rival'] / times[precision]:.1f}×")
    print_row(what, f"{1000 * times['rival'] / per:.1f} ms", *cells, note)


def saving(ways: dict[str, Callable[[], object]]) -> str:
    """What the ratio would be if both spent all their time multiplying, at one speed."""
    return f"{operations(ways['rival']) / operations(ways['float32']):.1f}× fewer operations"


def rbm(n_hidden: int, steps: int = 400) -> None:
    """By persistent CD on float32 digits. Three passes, less one, are the steps alone."""
    digits = unbraid.read(datasets.data_folder() / "mnist.npz").images.reshape(-1, 784)
    X, held_out = (part / np.float32(255) for part in (digits[: steps * BATCH], digits[-2000:]))
    settings, fitted = {"persistent": True, "device": str(DEVICE), "random_state": 0}, {}
    for n in (1, 3):
        fitted["rival", n] = BernoulliRBM(n_hidden, batch_size=BATCH, n_iter=n, random_state=0)
        for each in PRECISIONS:
            fitted[each, n] = unbraid.RBM(n_hidden, precision=each, max_steps=n * steps, **settings)
    whole = best_times({key: partial(model.fit, X) for key, model in fitted.items()}, rounds=2)
    rival, *ours = (fitted[name, 3] for name in ("rival", *PRECISIONS))
    drawn = [expit(rival.transform(held_out) @ rival.components_ + rival.intercept_visible_)]
    drawn += [model.inverse_transform(model.transform(held_out)) for model in ours]
    errors = ", ".join(f"{np.square(each - held_out).mean():.4f}" for each in drawn)
    times = {name: whole[name, 3] - whole[name, 1] for name in ("rival", *PRECISIONS)}
    report(f"RBM step, 784×{n_hidden}", times, 2 * steps, f"Squared error {errors}")
    report("Its whole fit of one pass", {name: whole[name, 1] for name in times})


def reed(n_visible: int) -> DisentanglingMachine:
    groups, generator = [Group("h", 200, 0), Group("m", 32, 0)], torch.Generator().manual_seed(0)
    machine = DisentanglingMachine(n_visible, groups, 256, visible="binary", generator=generator)
    return machine.to(DEVICE)


def blocks_of_mean_field(machine: DisentanglingMachine, v: Tensor, precision: str) -> Tensor:
    blocks = (block.to(getattr(torch, precision)) for block in v.split(512))
    return torch.cat([mean_field(machine, b, SWEEPS, from_zero=True).hidden["h"] for b in blocks])


@torch.no_grad()
def encoding(n_visible: int) -> None:
    machine, v = reed(n_visible), torch.rand(4096, n_visible, device=DEVICE)
    rival = literal.Reed(machine)
    ways = {"rival": lambda: rival.mean_field(v, SWEEPS)[0]}
    ways |= {each: partial(blocks_of_mean_field, machine, v, each) for each in PRECISIONS}
    exact, *found = (way() for way in ways.values())
    errors = ", ".join(f"{(each - exact).abs().mean():.0e}" for each in found)
    note = f"{saving(ways)}, mean difference {errors}"
    report(f"Mean field, {n_visible} visible", best_times(ways), note=note)


def _descend(module: nn.Module, loss: Callable[[], Tensor], after: Callable[[], None]) -> None:
    optimizer = torch.optim.AdamW(module.parameters(), 1e-4)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        after()


def disentangler_step(n_visible: int) -> None:
    v, rows = torch.rand(BATCH, n_visible, device=DEVICE), torch.arange(BATCH, device=DEVICE)
    sames = [labels[:, None] == labels for labels in (rows // 4, rows % 5)]
    relations = [Relation(same & (rows[:, None] != rows), ~same) for same in sames]
    margins = {"h": 3.5, "m": 1.4}
    settings = ObjectiveSettings(1, 0, {"manifold": {"h": 1, "m": 1}}, 1, True, 1, margins, 0.05)

    def ours(machine: DisentanglingMachine, precision: str) -> None:
        infer = partial(mean_field, machine, sweeps=SWEEPS, from_zero=True)
        objective, dtype = Objective(machine, infer, settings), getattr(torch, precision)
        known = dict(zip("hm", relations, strict=True))
        train(Stage(machine, lambda _: objective(Batch(v.to(dtype), v, known, {}))), _SCHEDULE)

    rival = literal.Reed(reed(n_visible))
    loss = partial(rival.loss, v, SWEEPS, sames, [*margins.values()])
    ways = {"rival": partial(_descend, rival, loss, lambda: None)}
    ways |= {each: partial(ours, reed(n_visible), each) for each in PRECISIONS}
    report(f"Disentangler step, {n_visible} visible", best_times(ways), STEPS, saving(ways))


def matcher_step(n_visible: int, n_factors: int, n_hidden: int) -> None:
    x, y = torch.randn(2, BATCH, n_visible, device=DEVICE)
    match = torch.ones(BATCH, dtype=torch.bool, device=DEVICE)

    def new() -> MatchingMachine:
        return MatchingMachine(n_visible, n_visible, n_hidden, n_factors).to(DEVICE)

    def ours(machine: MatchingMachine, precision: str) -> None:
        objective = PairObjective(PairScore(machine, True), PairSettings(1, 0, 0, 1, 0.05))
        dtype, differ = getattr(torch, precision), ~match.diag()

        def losses(_: int) -> dict[str, Tensor]:
            return objective(PairBatch(x.to(dtype), y.to(dtype), match, differ))

        train(Stage(machine, losses, constrain=machine.renormalise), _SCHEDULE)

    rival = literal.Susskind(new())
    ways = {"rival": partial(_descend, rival, partial(rival.loss, x, y), rival.renormalise)}
    ways |= {each: partial(ours, new(), each) for each in PRECISIONS}
    report(f"Matcher step, {n_visible} visible", best_times(ways, rounds=15), STEPS, saving(ways))


_SCHEDULE = Schedule(STEPS, 1e-4, 0.01)


def ratios(_: Path) -> None:
    print_headings("Work", "The rival's time", "bfloat16", "float32", "Notes")
    for n_hidden in (256, 1000):
        rbm(n_hidden)
    for measure in (encoding, disentangler_step):
        for n_visible in VISIBLE_UNITS:
            measure(n_visible)
    for sizes in MATCHERS:
        matcher_step(*sizes)


def start_up(out: Path) -> None:
    """Commands from a cold start, and one picture through a default model of London."""
    data, command = datasets.london(), Path(sys.executable).with_name("unbraid")
    model = unbraid.Disentangler(max_steps=50, precision="float32", random_state=0).fit(data)
    stored, exported, picture = (out / f"start-up.{end}" for end in ("unbraid", "onnx", "png"))
    model.save(stored)
    model.export(exported)
    Image.fromarray(data.images[0]).save(picture)
    commands = {
        "`import torch`": [sys.executable, "-c", "import torch"],
        "`unbraid --help`": [command, "--help"],
        "`unbraid verify`": [command, "verify", stored, picture, picture],
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, one = onnxruntime.InferenceSession(exported, options), data.images[:1]
    encodings = {
        "onnxruntime": lambda: session.run(None, {"input": one.astype(np.float32)}),
        "`encode`": partial(model.encode, one),
    }
    for title, times in {
        "From a cold start": best_times({n: partial(run, each) for n, each in commands.items()}),
        "One picture": best_times(encodings, rounds=300),
    }.items():
        print_headings(title, "Time", "Ratio")
        first = next(iter(times.values()))
        for name, seconds in times.items():
            print_row(name, f"{1000 * seconds:.1f} ms", f"{seconds / first:.2f}")
