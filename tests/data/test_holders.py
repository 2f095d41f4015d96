"""What Python users hold, besides arrays."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from torch.utils.data import DataLoader, TensorDataset

import unbraid
from tests.conftest import make_tiles, quick, quick_matcher
from unbraid import InputError

X, Y = make_tiles(8)
WHO = pd.factorize(Y.who)[0]
TENSORS = TensorDataset(torch.tensor(X[:, None]), torch.tensor(WHO))
TABLE = pd.DataFrame(X[:, 0, :5].astype(float), columns=["a", "b", "c", "d", "e"])


class Items:
    """Indexed as the data sets of torchvision and Hugging Face are."""

    def __init__(self, make):
        self.make = make

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return self.make(Image.fromarray(X[row]), int(WHO[row]))


@pytest.fixture(scope="module")
def plain():
    return quick(max_steps=2).fit(X, WHO)


@pytest.mark.parametrize(
    "holder",
    [
        TENSORS,
        DataLoader(TENSORS, batch_size=7),
        Items(lambda image, who: (image, who)),
        Items(lambda image, who: {"label": who, "image": image, "box": [0, 0, 5, 5]}),
        DataLoader(Items(lambda image, who: (np.array(image), {"label": who})), batch_size=5),
    ],
    ids=["tensors", "loader", "torchvision", "hugging face", "loader of dicts"],
)
def test_a_data_set_gives_the_model_that_its_arrays_give(holder, plain):
    model = quick(max_steps=2).fit(holder)
    assert model.classes_ == plain.classes_
    assert_allclose(model.transform(holder), plain.transform(X), atol=1e-5)
    assert unbraid.evaluate(plain, holder).factors == unbraid.evaluate(plain, X, WHO).factors


def test_a_loader_that_shuffles_keeps_its_labels_but_matches_nothing_else(plain):
    loader = DataLoader(TENSORS, batch_size=7, shuffle=True)
    found, expected = (unbraid.evaluate(plain, *given) for given in ([loader], [X, WHO]))
    assert (
        found.factors["label"].retrieval.recall_at_1
        == expected.factors["label"].retrieval.recall_at_1
    )
    for misuse in (lambda: plain.encode(loader), lambda: quick().fit(loader, WHO)):
        with pytest.raises(InputError, match="shuffle=False"):
            misuse()


@pytest.mark.parametrize("n_channels", [3, 5])
def test_channels_may_come_first(n_channels):
    last = np.stack([np.roll(X, i, 1) for i in range(n_channels)], axis=-1)
    model = quick(max_steps=1).fit(first := np.moveaxis(last, 3, 1))
    assert model.input_format_.shape == (12, 12, n_channels)
    assert_array_equal(model.as_array(first), last)
    assert_array_equal(model.as_array(first[0]), last[:1])


def test_two_bare_colour_pictures_get_one_verdict():
    model = quick(max_steps=1, image_size=12).fit(X, WHO)
    a, b = (np.dstack([np.pad(image, 2)] * 3) for image in X[:2])
    assert_allclose(model.similarity(a, b), model.similarity(a[..., 0], b[..., 0]), atol=1e-3)
    assert len(model.verify(a, b).to_dicts()) == 1
    assert len(model.similarity(a[..., :1], b[..., :1])) == 1
    with pytest.raises(InputError, match="has shape"):
        model.similarity(*[np.zeros((16, 16, 4))] * 2)


def test_arrays_of_several_sizes_are_read_as_files_are(plain):
    images = [X[0], np.kron(X[1], np.ones((2, 2), "u1"))]
    assert_array_equal(plain.as_array(images), plain.as_array([*map(Image.fromarray, images)]))


def test_sparse_rows_and_a_column_of_vectors():
    model = quick(max_steps=1).fit(sparse := scipy.sparse.csr_matrix(TABLE.to_numpy()))
    for rows in (sparse, pd.Series([*TABLE.to_numpy()])):
        assert_array_equal(model.transform(rows), model.transform(TABLE.to_numpy()))


def test_columns_are_matched_by_name(tmp_path):
    quick(max_steps=1).fit(TABLE, WHO).save(tmp_path / "m")
    model, other = unbraid.load(tmp_path / "m"), TABLE.iloc[:, ::-1].assign(note="x", age=WHO)
    assert model.feature_names_in_.tolist() == [*TABLE]
    other.rename(columns={"a": "A"}).to_csv(tmp_path / "other.csv", index=False)
    with pytest.warns(unbraid.InputWarning, match="'age' is read as part"):
        stored = unbraid.read(tmp_path / "other.csv", factors=["b"]).with_factors([])
    for table in (other, stored):
        assert_array_equal(model.as_array(table), TABLE)
    assert_array_equal(model.as_array(stored[3:5]), TABLE[3:5])
    with pytest.raises(InputError, match="no column 'c'"):
        model.encode(other.drop(columns="c"))
    assert not hasattr(model.fit(TABLE.to_numpy()), "feature_names_in_")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (TABLE.assign(who=Y.who), "more than numbers in 'who'"),
        ({"train": TENSORS}, "dict of 'train'"),
        (TensorDataset(*[torch.tensor(X)] * 2), "one image or vector"),
        (list(zip(X, WHO, strict=True)), "pass any labels as y"),
        (object(), "Cannot use X"),
        (iter([]), "Cannot use X"),
    ],
    ids=range(6),
)
def test_what_cannot_be_used_is_told_what_to_pass(given, message):
    with pytest.raises(InputError, match=message):
        quick().fit(given)


def test_scikit_learn_splits_a_dataset():
    pipeline = make_pipeline(quick(max_steps=1), KNeighborsClassifier(1))
    data = unbraid.Dataset(X, Y, [*map(str, Y.index)])
    assert_array_equal(*(cross_val_score(pipeline, each, WHO, cv=2) for each in (data, X)))


def test_numpy_values_can_be_drawn():
    model = quick(max_steps=1).fit(X, {"identity": WHO, "place": pd.factorize(Y.place)[0]})
    for value in (np.int64(1), np.array(1), np.array([1]), torch.tensor(1), "1"):
        assert_array_equal(model.traverse(X[0], "place", value), model.traverse(X[0], "place", 1))
    assert_array_equal(model.edit(X[0], {"place": np.int64(1)}), model.edit(X[0], {"place": 1}))


@pytest.mark.parametrize("make", [quick, quick_matcher])
def test_none_stands_for_the_default_of_every_setting(make):
    defaults, kept = type(make())().get_params(), {"device", "precision", "random_state"}
    usual = {name: defaults[name] for name in defaults.keys() - kept} | {"max_steps": 1}
    model = make(**dict.fromkeys(usual) | {"max_steps": 1})
    assert model.fit(X, WHO).settings_ == make(**usual).fit(X, WHO).settings_
