from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import KNNImputer

import unbraid
from tests import oracle
from tests.renderers.conftest import PATCH, make_plates
from unbraid import RBM, Disentangler, InputError, InputWarning
from unbraid.cli import main

STATES = oracle.bits(3).numpy()


@pytest.fixture(scope="module")
def tiny():
    """An RBM, and the probability of each of its visible states."""
    rbm = RBM(4, max_steps=1, precision="float32", random_state=0).fit(STATES)
    generator = torch.Generator().manual_seed(0)
    for parameter in rbm.network_.machine.parameters():
        parameter.data.normal_(generator=generator)
    (machine := rbm.to_module().machine.double()).is_gaussian = False
    return rbm, (-oracle.free_energy(machine, oracle.bits(3))).detach()


def shares(drawn):
    return np.bincount((drawn @ [4, 2, 1]).astype(int), minlength=8) / len(drawn)


def test_an_rbm_scores_and_samples_as_enumeration_says(tiny):
    rbm, scores = tiny
    assert_allclose(rbm.score_samples(STATES), scores, atol=1e-4)
    drawn = rbm.sample(2000, random_state=0)
    assert_allclose(shares(drawn), scores.softmax(0), atol=0.03)
    assert_array_equal(rbm.sample(5, random_state=1), rbm.sample(5, random_state=1))


def test_gibbs_steps_lead_to_its_distribution(tiny):
    (rbm, scores), state = tiny, np.zeros((3000, 3))
    for _ in range(20):
        state = rbm.gibbs(state)
    assert_allclose(shares(state), scores.softmax(0), atol=0.03)


@pytest.fixture(scope="module")
def table():
    """Whole, with a fifth missing, and its labels. The columns are in very different units."""
    rng = np.random.default_rng(0)
    kind, batch = rng.integers(0, (4, 2), (400, 2)).T
    X = 2 * rng.normal(size=(4, 12))[kind] + batch[:, None] * rng.normal(size=12)
    X += rng.normal(size=(400, 2)) @ rng.normal(size=(2, 12)) + 0.3 * rng.normal(size=X.shape)
    X = X * np.geomspace(1e-3, 1e3, 12) + 50
    return (
        X,
        np.where(rng.random(X.shape) < 0.2, np.nan, X),
        pd.DataFrame({"kind": kind, "b": batch}),
    )


@pytest.fixture(scope="module")
def gapped(table):
    with pytest.warns(InputWarning, match=rf"Missing values: {np.isnan(table[1]).sum():,} "):
        return Disentangler(max_steps=0, random_state=0).fit(*table[1:])


def test_gaps_are_filled_better_than_by_neighbours_and_all_else_stays(table, gapped, tmp_path):
    X, partial, y = table
    gaps, spread = np.isnan(partial), X.std(0)
    filled = gapped.impute(partial)
    assert_array_equal(filled[~gaps], X[~gaps])
    rival = KNNImputer().fit_transform(partial / spread) * spread
    assert np.square((filled - X) / spread).mean() < np.square((rival - X) / spread).mean()
    gapped.save(tmp_path / "m")
    assert_array_equal(unbraid.load(tmp_path / "m").impute(partial), filled)
    with pytest.warns(InputWarning, match="Missing values"):
        assert (gapped.predict(partial).kind == y.kind).mean() > 0.95


def test_samples_are_like_the_data_and_have_the_values_asked_for(table, gapped):
    X, _, y = table
    drawn = gapped.sample(300, {"kind": 2}, random_state=0)
    assert (abs(drawn.mean(0) - X[y.kind == 2].mean(0)) < 0.3 * X.std(0)).all()
    shuffled = np.random.default_rng(0).permuted(X, axis=0)
    assert (
        gapped.score_samples(shuffled) < np.quantile(gapped.score_samples(X), 0.05)
    ).mean() > 0.9
    with pytest.raises(InputError, match="value of 'kind'"):
        gapped.sample(1, {"kind": 9})


@pytest.mark.parametrize("zoom", [1, 3])
def test_masked_pixels_are_inferred_from_the_rest(zoom):
    (X, y), (new, labels) = make_plates(40, seed=0), make_plates(4, seed=1)
    X, new = (np.kron(each, np.ones((zoom, zoom), np.uint8)) for each in (X, new))
    model, mask = Disentangler(max_steps=0, drawing_steps=0).fit(X, y), np.zeros((32, 32), bool)
    mask[PATCH][:, :5] = True
    chosen = new[(labels.turn == "upright").to_numpy()]
    mask = np.broadcast_to(np.kron(mask, np.ones((zoom, zoom), bool)), chosen.shape)
    filled = model.impute(np.ma.array(chosen, mask=mask))
    assert_array_equal(filled[~mask], chosen[~mask])
    assert abs(filled - chosen)[mask].mean() < 0.5 * abs(X.mean(0) - chosen)[mask].mean()


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (np.s_[7], np.nan, "NaN in row 7"),
        (np.s_[:, 3], np.nan, "column 3"),
        ((2, 2), np.inf, "row 2"),
    ],
)
def test_what_cannot_be_inferred_is_refused(table, place, value, cause):
    (X := table[0].copy())[place] = value
    with pytest.raises(InputError, match=cause):
        Disentangler(max_steps=0).fit(X, table[2])


def test_a_matcher_refuses_gaps(table):
    with pytest.raises(InputError, match="NaN in row"):
        unbraid.Matcher(max_steps=1).fit(table[1], table[2].kind)


def test_every_command_takes_a_table_with_gaps(table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(table[1]).add_prefix("x").assign(identity=table[2].kind, b=table[2].b)
    frame.to_csv("t.csv", index=False)
    frame.to_csv("r.csv", index=False, na_rep="NA")
    assert_allclose(unbraid.read("r.csv").images, table[1])
    for line in (
        "inspect t.csv",
        "fit t.csv --max-steps 3 --out m",
        "encode m t.csv --out c.npz",
        "edit m t.csv --set b=0 --out e",
        "index m t.csv --out g",
        "identify g r.csv --out n.csv",
        "cluster m t.csv --out k.csv",
        "audit m t.csv --out a.csv",
        "evaluate m t.csv",
    ):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        assert stopped.value.code == 0, (line, capsys.readouterr().err)
    assert (pd.read_csv("n.csv").candidate == frame.identity).all()
    assert "nan" not in Path("e/t.csv").read_text()
