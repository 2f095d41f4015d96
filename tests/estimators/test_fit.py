import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import unbraid
from benchmarks import datasets
from tests.conftest import make_tiles, quick, quick_matcher
from unbraid import DivergenceError, InputError, InputWarning
from unbraid.machines.free_energy import free_energy


def auroc(model, X, labels):
    labels = np.asarray(labels)
    upper = np.triu_indices(len(labels), 1)
    return roc_auc_score((labels[:, None] == labels)[upper], model.pairwise(X)[upper])


def trained(**settings):
    usual = {"groups": {"who": 32, "place": 8}, "max_steps": 400, "learning_rate": 1e-2}
    return quick(**usual | {"noise": 0.2} | settings)


@pytest.fixture(scope="module")
def many_tiles():
    return make_tiles(60)


@pytest.mark.parametrize(
    "settings",
    [
        {"objectives": {"contrastive": 1}},
        {"objectives": {"manifold": 1}},
        {"objectives": {"swap": 1}},
        {"objectives": {"labels": 1, "likelihood": 1}},
        {"objectives": {"labels": 1}, "label_units": "binary"},
        {"objectives": {"clamp": {"who": 1}, "labels": {"place": 1}}},
        {"preset": "paper", "sweeps": 3},
        {"visible": "binary", "noise": 0},
    ],
    ids=str,
)
def test_each_strategy_learns_to_match_new_subjects(many_tiles, new_tiles, settings):
    (X, y), settings = new_tiles, settings | {"erase": False}
    untrained = auroc(trained(**settings, max_steps=1).fit(*many_tiles), X, y.who)
    assert auroc(trained(**settings).fit(*many_tiles), X, y.who) > max(0.8, untrained + 0.1)


def test_pairs_alone(many_tiles, new_tiles):
    X, _ = many_tiles
    neighbours = [(row, row + 1) for row in range(len(X)) if row % 6 != 5]
    model = trained().fit(X, pairs={"who": neighbours})
    assert auroc(model, new_tiles[0], new_tiles[1].who) > 0.9
    assert model.calibration_["who"].held_out
    with pytest.raises(InputError, match="without labels"):
        model.predict(X)


@pytest.mark.parametrize("objectives", [None, {"labels": 1, "likelihood": 1}])
def test_missing_labels(many_tiles, new_tiles, objectives):
    X, y = many_tiles
    partial = y.mask(np.random.default_rng(0).random(y.shape) < 0.4)
    model = trained(objectives=objectives).fit(X, partial)
    assert auroc(model, new_tiles[0], new_tiles[1].who) > 0.8
    assert model.predict(new_tiles[0])["place"].tolist() == new_tiles[1].place.tolist()


def test_three_way_weights_undo_what_no_linear_map_can():
    task = datasets.split(datasets.device_vectors(80, 4, n_latent=6, n_features=10, noise=0.1), 0)
    scores = [
        auroc(
            trained(groups=None, three_way=three_way, noise=None, erase=False).fit(task.train),
            task.test,
            task.test.labels.subject,
        )
        for three_way in (True, False)
    ]
    assert scores[0] > 0.95 > 0.85 > scores[1]


def test_sparsity_holds_units_near_the_target(tiles):
    objectives = {"likelihood": 1, "sparsity": {"who": 20}}
    codes = (
        trained(objectives=objectives, sparsity_target=0.1, erase=False)
        .fit(*tiles)
        .encode(tiles[0])
    )
    assert np.abs(codes["who"].mean(0)).mean() < 0.03  # Codes are measured from the target.
    assert codes["who"].min() >= -0.1 - 1e-6


@pytest.mark.parametrize("persistent", [False, True])
def test_rbm_comes_near_the_best_possible_likelihood(persistent):
    patterns = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1], [1, 0, 1, 0, 1, 0]])
    rbm = unbraid.RBM(
        8, max_steps=800, learning_rate=0.03, gibbs_steps=3, persistent=persistent, random_state=0
    ).fit(np.tile(patterns, (30, 1)))
    everything = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 6)
    probabilities = (-free_energy(rbm.network_.machine, everything)).softmax(0)
    assert probabilities[patterns @ 2 ** np.arange(5, -1, -1)].sum() > 0.9


def test_default_groups_and_subject(tiles):
    X, y = tiles
    assert quick().fit(X, y[["place", "who"]]).subject_ == "who"
    assert list(quick().fit(X, y).groups_) == ["who", "place"]
    assert list(quick().fit(X, y.who).groups_) == ["who", "rest"]
    assert list(quick().fit(X).groups_) == ["rest"]
    assert quick(groups={"who": 5, "other": 3}).fit(X, y.who).groups_ == {"who": 5, "other": 3}
    with pytest.warns(InputWarning, match="leaves out 'place'"):
        assert list(quick(groups={"who": 5}).fit(X, y).groups_) == ["who", "rest"]


def test_default_recipe_keeps_a_likelihood_term_and_paper_is_pcd_with_equation_16(tiles):
    assert "likelihood" in quick().fit(*tiles).history_[0]
    paper = quick(preset="paper").fit(*tiles)
    assert set(paper.history_[0]) == {"step", "likelihood", "manifold/who", "manifold/place"}
    assert paper.settings_["objective"]["persistent"]
    assert paper.transform(tiles[0]).min() >= 0


def test_held_out_subjects_do_not_touch_the_trained_weights(tiles):
    X, y = tiles
    first = quick(augment="mirror").fit(X, y)
    held = y.who.isin(first.held_out_subjects_).to_numpy()
    changed = np.where(held[:, None, None], X[:, ::-1], X)
    second = quick(augment="mirror").fit(changed, y)
    machines = (each.network_.machine.state_dict() for each in (first, second))
    torch.testing.assert_close(*machines, rtol=0, atol=0)
    assert first.calibration_["who"] != second.calibration_["who"]


def test_the_seed_alone_fixes_the_result(tiles):
    state = torch.get_rng_state()
    codes = [quick(random_state=s, augment=True).fit(*tiles).transform(tiles[0]) for s in (1, 1, 2)]
    assert_array_equal(codes[0], codes[1])
    assert not np.allclose(codes[0], codes[2])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("rescale", [lambda X: X / 255, lambda X: X / 1.275 - 100])
def test_value_range_changes_nothing_but_the_pictures_range(tiles, rescale):
    X, y = tiles
    plain, scaled = quick().fit(X, y), quick().fit(rescale(X), y)
    assert_allclose(scaled.transform(rescale(X)), plain.transform(X), atol=2e-3)
    assert_allclose(
        scaled.decode(scaled.encode(rescale(X))),
        rescale(plain.decode(plain.encode(X))),
        atol=np.ptp(rescale(X)) / 200,
    )


@pytest.mark.parametrize("shape", [(7,), (9, 5), (9, 5, 1), (9, 5, 3), (70, 100)])
@pytest.mark.parametrize("visible", ["gaussian", "binary"])
def test_pictures_have_the_training_shape(shape, visible):
    X = np.random.default_rng(0).random((9, *shape))
    X[0] = 0
    model = quick(visible=visible, augment=None, batch_size=8).fit(X, np.arange(9) % 3)
    swapped = model.swap(X, X[::-1])
    assert swapped.shape == X.shape
    assert np.isfinite(swapped).all()


def test_image_size_resizes_arrays(tiles):
    model = quick(image_size=(6, 8)).fit(*tiles)
    assert model.swap(tiles[0][:2], np.ones((2, 30, 30)) * 99).shape == (2, 6, 8)


def test_three_images():
    X = np.random.default_rng(0).random((3, 4, 4))
    assert np.isfinite(quick().fit(X, ["a", "a", "b"]).transform(X)).all()


def with_nan(X):
    X = X.astype(float)
    X[7] = np.nan
    return X


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (with_nan(X), y), "nothing but NaN in row 7"),
        (lambda X, y: (X, y[:-1]), "96 rows, but 95 labels"),
        (lambda X, y: (X, y.assign(site="a")), "'site'.*same in every row"),
        (lambda X, y: (X, y.assign(serial=range(96))), "'serial'.*different in every row"),
        (lambda X, y: (X, y.assign(blank="")), "'blank'.*no labels"),
        (lambda X, y: (X, y.to_numpy()), "DataFrame"),
        (lambda X, y: (".", None), "unbraid.read"),
        (lambda X, y: (X * 0, y), "Every row"),
        (lambda X, y: ([X[0] / 2, X[1, :5] / 2], None), "Cannot use X"),
    ],
)
def test_bad_data(tiles, change, message):
    with pytest.raises(InputError, match=message):
        quick().fit(*change(*tiles))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"groups": {"who": 8, "plase": 4}}, "'plase'.*'who', 'place'"),
        ({"groups": {"who": 0, "place": 4}}, "at least 1"),
        ({"groups": ["who"]}, "map names to sizes"),
        ({"subject": "whom"}, "'who', 'place'"),
        ({"preset": "best"}, "'default', 'paper'"),
        ({"features": "sift"}, "'pixels'"),
        ({"objectives": {"triplet": 1}}, "'manifold'"),
        ({"objectives": {"clamp": {"pose": 1}}}, "'pose'"),
        ({"objectives": {"swap": 0}}, "nothing to train"),
        ({"objectives": {"swap": -1}}, "at least 0"),
        ({"augment": {"blur": 1}}, "'mirror'"),
        ({"augment": {"shift": 2}}, "fraction of the side"),
        ({"additive": ["who"], "three_way": False}, "additive"),
        ({"validation_fraction": 1}, "below 1"),
        ({"subject_noise": 2}, "from 0 to 1"),
        ({"max_steps": -1}, "max_steps"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"device": "abacus"}, "abacus"),
        ({"device": "cuda:99"}, "no device"),
    ],
    ids=str,
)
def test_bad_settings(tiles, settings, message):
    with pytest.raises(InputError, match=message):
        quick(**settings).fit(*tiles)


@pytest.mark.parametrize("steps", [2, 100])
@pytest.mark.parametrize("settings", [{}, {"weight_decay": 0}, {"visible": "binary"}], ids=str)
def test_a_diverging_fit_stops_and_keeps_the_earlier_model(tiles, steps, settings):
    model = quick(**settings).fit(*tiles)
    before = model.transform(tiles[0])
    with pytest.raises(DivergenceError, match="Lower the learning rate"):
        model.set_params(learning_rate=1000, max_steps=steps).fit(*tiles)
    assert_array_equal(model.transform(tiles[0]), before)


def test_a_short_run_beats_pixels_on_real_faces(real_data):
    task = datasets.split(datasets.split(datasets.london(), 0).train, 1)
    model = unbraid.Disentangler(max_steps=60, drawing_steps=0, random_state=0).fit(task.train)
    result = unbraid.evaluate(model, task.test)
    assert result.factors["identity"].verification.auroc > 0.9
    assert result.factors["identity"].pixel_baseline.auroc < 0.7
    assert result.factors["pose"].accuracy > 0.95


@pytest.mark.parametrize("make", [quick, quick_matcher])
@pytest.mark.parametrize(("name", "subject"), [("Person", "Person"), ("part", "light")])
def test_a_name_outranks_a_count_in_choosing_the_subject(tiles, make, name, subject):
    rows = np.arange(96)
    assert make().fit(tiles[0], {"light": rows % 12, name: rows // 12}).subject_ == subject


@pytest.mark.parametrize("make", [quick, quick_matcher])
@pytest.mark.parametrize("features", ["pixels", "conv"])
def test_blank_and_repeated_images_in_an_uneven_batch(make, features):
    X = np.random.default_rng(0).random((9, 8, 8))
    X[:, 0, 0], X[2], X[1] = 0.5, 0, X[0]
    model = make(features=features, batch_size=8).fit(X, np.arange(9) // 3)
    assert np.isfinite([[*step.values()] for step in model.history_]).all()
    assert np.isfinite(model.pairwise(X)).all()
    assert model.pairwise(X[2]).shape == (1, 1)


@pytest.mark.parametrize("make", [quick, quick_matcher])
def test_mapped_and_strided_arrays_are_taken_as_they_are(make, tiles, tmp_path):
    X, y = tiles[0].astype(np.float32), tiles[1]
    np.save(tmp_path / "a.npy", X)
    expected = make(augment=True).fit(X, y).pairwise(X)
    writable, strided = X.copy(), X[:, ::-1].copy()[:, ::-1]
    for array in (np.load(tmp_path / "a.npy", mmap_mode="r"), writable, strided):
        np.testing.assert_array_equal(make(augment=True).fit(array, y).pairwise(array), expected)
        np.testing.assert_array_equal(array, X)


def test_only_a_short_first_fit_of_a_learned_layer_raises_its_rate(tiles):
    def rate(model):
        return model.fit(*tiles).settings_["schedule"]["learning_rate"]

    model = quick(features="conv", max_steps=2, drawing_steps=0)
    assert rate(model) == pytest.approx(6e-3)
    assert rate(model.set_params(warm_start=True)) == pytest.approx(1e-3)
    assert rate(model.set_params(warm_start=False, learning_rate=2e-3)) == 2e-3
    assert rate(quick(features="pixels", max_steps=2)) == 3e-3


def test_persistent_chains_learn_digits(real_data):
    digits = unbraid.read(real_data / "mnist.npz").images[:11_000] / np.float32(255)
    rbm = unbraid.RBM(persistent=True, max_steps=1000, random_state=0).fit(digits[1000:])
    redrawn = rbm.inverse_transform(rbm.transform(digits[:1000]))
    assert np.square(redrawn - digits[:1000]).mean() < 0.028  # With momentum it is about 0.035.
