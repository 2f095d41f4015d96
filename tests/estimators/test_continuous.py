import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unbraid
from tests.conftest import quick
from unbraid import InputError


def bars(places, seed):
    """A soft bar at each place, beside a pattern that is the subject's own."""
    patterns = np.random.default_rng(seed).random((len(places), 1, 4, 16))
    bar = np.exp(-np.square(np.arange(16) - places[..., None, None]) / 8).repeat(8, axis=2)
    images = np.concatenate([bar, patterns.repeat(places.shape[1], axis=1)], axis=2)
    who = np.arange(len(places)).repeat(places.shape[1])
    return images.reshape(-1, 12, 16), pd.DataFrame({"who": who, "place": places.ravel()})


def fitted(places):
    settings = {"max_steps": 400, "learning_rate": 1e-2, "noise": 0.3}
    return quick(continuous="place", **settings).fit(*bars(places, seed=0))


@pytest.fixture(scope="module")
def stepped():
    return fitted(np.tile([3.0, 5, 7, 9, 11], (50, 1)))


def test_numbers_between_the_steps_are_predicted(stepped):
    X, y = bars(np.tile([4.0, 6, 8, 10], (10, 1)), seed=1)
    error = (stepped.predict(X).place - y.place).abs().mean()
    assert error < 0.4  # The nearest step is 1 away.
    assert unbraid.evaluate(stepped, X, y).factors["place"].mean_error == pytest.approx(error)


def test_numbers_that_never_repeat_are_learned():
    model = fitted(np.random.default_rng(0).uniform(3, 12, (50, 6)))
    X, y = bars(np.random.default_rng(1).uniform(4, 11, (10, 4)), seed=1)
    assert model.subject_ == "who"
    assert (model.predict(X).place - y.place).abs().mean() < 0.3


def test_a_traversal_stops_where_no_image_was(stepped):
    X, _ = bars(np.full((5, 1), 3.0), seed=1)
    profiles = stepped.traverse(X, "place", [4, 6, 10])[:, :, :8].mean((0, 2))
    assert profiles.argmax(1).tolist() == [4, 6, 10]
    with pytest.raises(InputError, match="from 3 to 11"):
        stepped.traverse(X, "place", 12)
    with pytest.raises(InputError, match="must hold numbers"):
        stepped.traverse(X, "place", "left")


def test_it_is_stored(stepped, tmp_path):
    X, _ = bars(np.full((5, 1), 6.3), seed=1)
    stepped.save(tmp_path / "m")
    assert unbraid.load(tmp_path / "m").predict(X).equals(stepped.predict(X))


def test_text_and_gaps_give_the_same_model():
    X, y = bars(np.tile([-10, 2.5, 9, 10], (8, 1)), seed=0)
    y.loc[::7, "place"] = np.nan
    text = y.assign(place=y.place.map({-10: "-10", 2.5: " 2.50", 9: "+9", 10: "1e1"}).fillna(""))
    models = [quick(continuous=["place"]).fit(X, labels) for labels in (y, text)]
    assert_allclose(models[1].classes_["place"], [-10, 2.5, 9, 10])
    assert_array_equal(*(model.transform(X) for model in models))


@pytest.mark.parametrize(
    ("continuous", "cell", "message"),
    [
        ("place", "15°", "must hold numbers.*'15°'"),
        ("place", "1,5", "a point for decimals"),
        ("place", "inf", "must hold numbers"),
        ("plac", "1", "Unknown labelled factor in continuous"),
        (True, "1", "must name factors"),
    ],
)
def test_mistakes_are_refused(continuous, cell, message):
    X, y = bars(np.tile([3, 5], (8, 1)), seed=0)
    with pytest.raises(InputError, match=message):
        quick(continuous=continuous).fit(X, y.assign(place=[cell, *y.place[1:]]))
