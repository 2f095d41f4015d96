"""The closed forms and the quick routines, against autograd and the plain formulas."""

import pytest
import torch
from torch.nn import functional

from tests import oracle
from tests.machines import test_matching
from unbraid.machines import mean_field
from unbraid.machines.gradients import weighted_energy, weighted_free_energy
from unbraid.machines.units import BINARY, softplus_sum, uniform
from unbraid.products import product

WEIGHTS = torch.tensor([[0.5], [-2.0], [1.0], [3.0], [-0.25]]).double()


def assert_same_with_gradient(found, expected, machine):
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(oracle.gradient(3 * each, machine) for each in (found, expected)))


@pytest.mark.parametrize("shape", oracle.SHAPES)
@pytest.mark.parametrize("visible", ["binary", "gaussian"])
def test_the_energys_gradient_is_that_of_the_dense_tensor(shape, visible):
    machine = oracle.tiny_machine(shape, visible)
    with torch.no_grad():
        state = mean_field(machine, oracle.some_visible(machine))
    expected = WEIGHTS[:, 0] @ oracle.energy(machine, state)
    assert_same_with_gradient(weighted_energy(machine, state, WEIGHTS), expected, machine)


@pytest.mark.parametrize("shape", test_matching.SHAPES)
def test_the_updates_of_algorithm_1_are_the_free_energys_gradient(shape):
    machine = test_matching.tiny(shape)
    x, y = (torch.randn(5, len(bias)).double() for bias in (machine.v, machine.y_bias))
    found = weighted_free_energy(machine, machine.respond(x, y), WEIGHTS)
    assert_same_with_gradient(found, WEIGHTS[:, 0] @ machine.free_energy(x, y), machine)


@pytest.mark.parametrize("width", [1, 120, 121, 1000])
@pytest.mark.parametrize("scale", [0, 1e-3, 1, 300])
def test_the_sum_of_softplus_neither_overflows_nor_underflows(width, scale):
    t = scale * torch.randn(7, width, generator=torch.Generator().manual_seed(0))
    exact = functional.softplus(t.double(), threshold=700).sum(1)
    torch.testing.assert_close(softplus_sum(t).double(), exact, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_large_product_is_the_same_by_any_kernel(transposed):
    rows, weights, start = torch.randn(300, 200), torch.randn(200, 150), torch.randn(150)
    if transposed:
        rows, weights = rows.T.contiguous().T, weights.T.contiguous().T
    exact = rows.double() @ weights.double() + start
    torch.testing.assert_close(product(rows, weights, start).double(), exact, rtol=0, atol=1e-4)


def test_lots_are_uniform_and_independent():
    drawn = uniform(torch.empty(50_001, 4), torch.Generator().manual_seed(0))
    assert 0 < drawn.min() < drawn.max() < 1
    for quarter in drawn.T:  # Each comes from its own bits of a draw.
        assert (quarter.histc(10, 0, 1) - 5000).abs().max() < 5 * (5000 * 0.9) ** 0.5
    assert (drawn.T.corrcoef() - torch.eye(4)).abs().max() < 5 / len(drawn) ** 0.5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rare_units_fire_at_their_own_rate(dtype):
    means = torch.tensor([0, 2**-12, 0.5, 1 - 2**-8, 1])
    drawn = BINARY.sample(means.to(dtype).repeat(400_000, 1), torch.Generator().manual_seed(0))
    errors = (means * (1 - means) / len(drawn)).sqrt()
    assert ((drawn.float().mean(0) - means).abs() <= 5 * errors).all()
