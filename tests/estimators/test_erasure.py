import numpy as np
import pandas as pd

from tests.conftest import make_tiles, quick


def spread_of_means(codes, labels):
    """The share of the codes' variance that lies between the labels' means."""
    means = pd.DataFrame(codes).groupby(labels.to_numpy()).mean()
    return means.var(ddof=0).sum() / codes.var(0).sum()


def test_erasure_levels_the_other_factors_means():
    X, y = make_tiles(40)
    kept, erased = (
        quick(erase=erase, max_steps=100, validation_fraction=0).fit(X, y).encode(X)
        for erase in (False, True)
    )
    before, after = (spread_of_means(codes["who"], y.place) for codes in (kept, erased))
    assert before > 0.001
    assert after < before / 1000
    assert spread_of_means(erased["place"], y.place) > 0.8


def test_a_trait_of_the_subjects_stays_in_their_code(tiles):
    X, y = tiles
    y = y[["who"]].assign(family=np.arange(len(X)) // 24)
    kept, erased = (quick(erase=erase).fit(X, y).encode(X)["who"] for erase in (False, True))
    np.testing.assert_allclose(erased, kept, atol=1e-6)
