import copy

import pytest
import torch
from torch import nn

from tests.conftest import quick, quick_matcher
from unbraid.cli.show import progress_bar
from unbraid.training import Checkpoints, Progress, Schedule, Stage, train
from unbraid.training.optimiser import Optimiser


def fitted(callback):
    torch.manual_seed(0)
    module, x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout()), torch.randn(8, 2)

    def validate():
        return float(module(x + torch.randn(8, 2)).sum())

    stage = Stage(module, lambda _: {"loss": module(x).square().mean()}, validate=validate)
    train(stage, Schedule(25, 0.01, 0), callback=callback)
    return module.state_dict()


def test_the_callback_gets_ten_validations_which_leave_the_run_as_it_was():
    states = []
    torch.testing.assert_close(fitted(states.append), fitted(None), rtol=0, atol=0)
    validated = [state.step for state in states if state.validation is not None]
    assert validated == [3, 5, 8, 10, 13, 15, 18, 20, 23, 25]


def stopping(figures, callback=None, checkpoints=None, untrained=0.0):
    """A run of at most 50 steps, whose held-out figure after each tenth is given."""
    torch.manual_seed(0)
    module, now = nn.Linear(2, 2), []

    def losses(step):
        now.append(step)
        return {"loss": module(torch.ones(2)).square().sum()}

    stage = Stage(module, losses, validate=lambda: figures[now[-1] // 5], stops_early=True)
    stage = stage._replace(untrained=untrained)
    history = train(stage, Schedule(50, 0.01, 0), callback=callback, checkpoints=checkpoints)
    return history[-1]["step"], module.state_dict()


@pytest.mark.parametrize(
    ("untrained", "figures", "steps"),
    [
        (0, [1 - 0.8**i for i in range(10)], 50),
        (0, [0.9] * 10, 19),
        (0.9, [0.9] * 10, 13),
        (0.9, [0.8, 0.91, 0.92] + [0.921] * 7, 32),
        (0, [0.5, 0.6, 0.5, 0.7, 0.6, 0.8, 0.7, 0.9, 0.9, 0.9], 50),
    ],
)
def test_a_run_stops_soon_after_its_held_out_error_has_stopped_falling(untrained, figures, steps):
    states = []
    assert stopping(figures, states.append, untrained=untrained)[0] == steps
    assert (states[0].steps, states[-1].step, states[-1].steps) == (50, steps, steps)


def test_the_rate_of_a_run_that_stops_early_falls_smoothly():
    schedule = Schedule(50, 0.01, 0)
    rates = [schedule.rate(step, learned_at=16) for step in (16, 18, 20)]
    assert rates == pytest.approx([schedule.rate(16), schedule.rate(16) / 2, 0])


@pytest.mark.parametrize("at", [12, 17, 19])
def test_a_resumed_run_stops_where_it_would_have(at, tmp_path):
    def interrupt(state):
        if state.step == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stopping([0.9] * 10, interrupt, Checkpoints(tmp_path / "c", 0, resume=True))
    resumed = stopping([0.9] * 10, None, Checkpoints(tmp_path / "c", 60, resume=True))
    torch.testing.assert_close(resumed, stopping([0.9] * 10), rtol=0, atol=0)


def test_piped_progress_is_a_plain_line_now_and_then(capsys, monkeypatch):
    clock = iter(range(0, 400, 3))
    monkeypatch.setattr("time.monotonic", lambda: next(clock))
    with progress_bar() as callback:
        for step in range(1, 8):
            callback(Progress(step, 7, {"a": 1, "b": 0.5}, validation=0.9 if step == 7 else None))
    monkeypatch.undo()
    assert capsys.readouterr().err.splitlines() == [
        "Training: step 1/7 after 3 s, loss 1.5",
        "Training: step 5/7 after 15 s, loss 1.5",
        "Training: step 7/7 after 21 s, loss 1.5, validation AUROC 0.900",
    ]


@pytest.mark.parametrize("make", [quick, quick_matcher])
def test_a_fit_reports_how_it_does_on_held_out_subjects(make, tiles):
    states, settings = [], {"max_steps": 60, "learning_rate": 1e-2, "validation_fraction": 0.3}
    watched = make(**settings).fit(*tiles, callback=states.append)
    figures = [state.validation for state in states if state.validation is not None]
    assert len(figures) == 10
    assert figures[-1] > figures[0] + 0.05
    X = tiles[0]
    assert (watched.pairwise(X) == make(**settings).fit(*tiles).pairwise(X)).all()


def test_the_optimisers_steps_are_those_of_pytorchs_class():
    ours, rows = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2)), torch.randn(9, 4)
    ours[0].learning_rate_scale = 0.25
    theirs, optimiser = copy.deepcopy(ours), Optimiser(ours, 0.8, 0.1)
    groups = [{"params": theirs[0].parameters(), "lr": 0.01}, {"params": theirs[1].parameters()}]
    rival = torch.optim.AdamW(groups, 0.04, (0.8, 0.999), weight_decay=0.1)
    for step in range(6):
        for net in (ours, theirs):  # The second layer sits out every other step.
            net[: 1 + step % 2](rows).square().sum().backward()
        optimiser.step(0.04)
        rival.step()
        rival.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
