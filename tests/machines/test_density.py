import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from tests import oracle
from unbraid import InputError
from unbraid.machines import log_partition
from unbraid.machines.mixture import Mixture

NOISE = np.linspace(0.2, 0.8, 5)


@pytest.fixture
def mixture():
    rng = np.random.default_rng(0)
    weights = {"means": rng.normal(size=(3, 5)), "factors": rng.normal(size=(5, 2))}
    weights |= {"log_shares": np.log([0.5, 0.3, 0.2]), "noise": NOISE}
    return Mixture(**{name: torch.tensor(each) for name, each in weights.items()})


def dense(mixture):
    W = mixture.factors.numpy()
    return mixture.log_shares.numpy(), mixture.means.numpy(), W @ W.T + np.diag(NOISE)


@pytest.mark.parametrize("gaps", [[], [1], [0, 2, 3]])
def test_the_density_and_the_gaps_are_those_of_the_dense_covariance(mixture, gaps):
    (shares, means, cov), rows = dense(mixture), np.random.default_rng(1).normal(size=(4, 5))
    rows[:, gaps], known = np.nan, np.setdiff1d(range(5), gaps)
    own = cov[np.ix_(known, known)]
    joint = shares + np.transpose(
        [multivariate_normal(mean[known], own).logpdf(rows[:, known]) for mean in means]
    )
    expected = means + (rows[:, None] - means)[..., known] @ np.linalg.solve(own, cov[known])
    assert mixture.log_density(torch.tensor(rows)).numpy() == pytest.approx(logsumexp(joint, 1))
    filled = np.einsum("nk,nkd->nd", softmax(joint, 1), expected)
    assert mixture.fill(torch.tensor(rows)).numpy() == pytest.approx(filled)


def test_samples_have_its_moments(mixture):
    (shares, means, cov), generator = dense(mixture), torch.Generator().manual_seed(0)
    drawn = mixture.sample(100_000, generator).numpy()
    between = np.cov(means.T, aweights=np.exp(shares), bias=True)
    assert drawn.mean(0) == pytest.approx(np.exp(shares) @ means, abs=0.03)
    assert np.cov(drawn.T) == pytest.approx(cov + between, abs=0.08)


def test_annealing_finds_the_sum_over_every_state():
    machine, rates = oracle.tiny_machine("rbm", scale=2.0), torch.tensor([0.1, 0.5, 0.8]).double()
    found = log_partition(machine, rates, 200, 2000, torch.Generator().manual_seed(0))
    assert found.item() == pytest.approx(oracle.log_partition(machine).item(), abs=0.02)
    with pytest.raises(InputError, match="needs an RBM"):
        log_partition(oracle.tiny_machine("paper"), rates)
