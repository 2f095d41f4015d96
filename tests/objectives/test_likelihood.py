"""Averaged over many chains, the loss's gradient is that of the exact likelihood."""

from functools import partial

import pytest
import torch

from tests import oracle
from unbraid.machines import mean_field
from unbraid.objectives import Likelihood

N_RUNS, N_CHAINS = 20, 1000


def assert_gradient_agrees(machine, posterior, exact, shared=None, **settings):
    generator = torch.Generator().manual_seed(0)
    infer = partial(mean_field, machine, shared=shared)
    estimates = torch.stack(
        [
            oracle.gradient(
                Likelihood(15, shared=shared, **settings)(machine, posterior, infer, generator),
                machine,
            )
            for _ in range(N_RUNS)
        ]
    )
    expected = oracle.gradient(exact / oracle.N_VISIBLE, machine)
    standard_error = estimates.std(0) / N_RUNS**0.5
    assert ((estimates.mean(0) - expected).abs() <= 5.5 * standard_error + 1e-12).all()
    assert expected.abs().max() > 20 * standard_error.max()


@pytest.mark.parametrize("shape", ["rbm", "two-way"])
@pytest.mark.parametrize("visible", ["binary", "gaussian"])
@pytest.mark.parametrize("persistent", [False, True])
def test_gradient_where_mean_field_is_exact(shape, visible, persistent):
    machine = oracle.tiny_machine(shape, visible)
    data = oracle.some_visible(machine, 4)
    exact = oracle.free_energy(machine, data).mean() + oracle.log_partition(machine)
    posterior = mean_field(machine, data.repeat(N_CHAINS // 4, 1))
    assert_gradient_agrees(machine, posterior, exact, persistent=persistent)


@pytest.mark.parametrize("shape", ["paper", "three groups", "softmax labels", "binary labels"])
def test_three_way_gradient_is_that_of_the_variational_bound(shape):
    machine = oracle.tiny_machine(shape)
    posterior = mean_field(machine, oracle.some_visible(machine, 4).repeat(N_CHAINS // 4, 1), 30)
    # At a fixed point the bound's gradient is the expected energy's, with the posterior held.
    with torch.no_grad():
        held = oracle.select(posterior, torch.arange(4))
    exact = oracle.energy(machine, held).mean() + oracle.log_partition(machine)
    assert_gradient_agrees(machine, posterior, exact, persistent=True)


@pytest.mark.parametrize("persistent", [False, True])
def test_clamped_gradient_is_that_of_the_pairs_likelihood(persistent):
    machine = oracle.tiny_machine("two-way")
    pair = oracle.bits(3)[[1, 3]]
    first, second, energies = oracle.every_pair(machine, "h")
    given = (first.visible == pair[0]).all(1) & (second.visible == pair[1]).all(1)
    per_image = -torch.logsumexp((-energies).log_softmax(0)[given], 0) / 2
    posterior = mean_field(machine, pair.repeat_interleave(N_CHAINS, dim=0), shared="h")
    assert_gradient_agrees(machine, posterior, per_image, shared="h", persistent=persistent)


def test_persistent_chains_carry_on_and_others_restart():
    machine = oracle.tiny_machine("paper")
    infer = partial(mean_field, machine)
    posterior = infer(oracle.some_visible(machine, 50))

    def last_loss(likelihood, seeds):
        generator = torch.Generator()
        for seed in seeds:
            generator = generator if seed is None else generator.manual_seed(seed)
            loss = likelihood(machine, posterior, infer, generator)
        return loss

    persistent = partial(Likelihood, persistent=True)
    assert last_loss(persistent(1), [0, None, None]) == last_loss(persistent(3), [0])
    assert last_loss(Likelihood(1), [1, 0]) == last_loss(Likelihood(1), [0])
