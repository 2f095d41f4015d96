"""Each measure of leak, on clean codes and on codes with a leak planted in them."""

import numpy as np
import pytest

from unbraid.data import make_factors
from unbraid.data.factors import UNKNOWN
from unbraid.metrics import TrainedProbes, comparisons, separation
from unbraid.metrics.probes import Probes

WHO, POSE = np.repeat(np.arange(60), 16), np.tile(np.arange(4), 240)
FACTORS = make_factors({"who": WHO.astype(object), "pose": POSE.astype(object)}, {}, len(WHO))
TRAIN, NEW = np.flatnonzero(WHO < 40), np.flatnonzero(WHO >= 40)


@pytest.fixture(autouse=True)
def whole_probes(short_probes, monkeypatch):
    monkeypatch.setattr("unbraid.metrics.probes._MIN_STEPS", short_probes)


def noise(width=6, seed=0):
    return np.random.default_rng(seed).normal(size=(len(WHO), width)).astype(np.float32)


def cell(group, code, factor, *, trained=True):
    codes = {group: code.astype(np.float32)}
    probes = TrainedProbes.fit(codes, FACTORS, "who", TRAIN) if trained else TrainedProbes()
    pairs = {factor: comparisons(FACTORS[factor].restricted_to(NEW), FACTORS["who"])}
    return separation(codes, FACTORS, pairs, "who", NEW, probes)[group][factor]


@pytest.mark.parametrize(
    ("group", "factor", "chance"), [("who", "pose", 0.25), ("pose", "who", 0.05)]
)
def test_a_clean_code_reads_at_chance_however_wide(group, factor, chance):
    found = cell(group, noise(150), factor)
    assert found.chance == chance
    assert found.strength < 0.07


@pytest.mark.parametrize("trained", [True, False])
def test_a_faint_linear_leak_is_found(trained):
    code = noise()
    code[:, 0] = 1e-3 * (POSE + 0.1 * code[:, 0])
    found = cell("who", code, "pose", trained=trained)
    assert found.accuracy > 0.95
    assert found.auroc == pytest.approx(0.5, abs=0.02)  # A cosine cannot see it.


@pytest.mark.parametrize("trained", [True, False])
def test_a_leak_that_leaves_the_means_equal_is_found(trained):
    code = noise(4)
    code[:, :2] = np.sign(code[:, :2]) * np.column_stack([1 + POSE % 2, 1 + POSE // 2])
    assert cell("who", code, "pose", trained=trained).accuracy > 0.8


def test_a_leak_that_only_new_subjects_show_is_found():
    code = noise()
    code[NEW, 0] += 5 * POSE[NEW]
    assert cell("who", code, "pose").accuracy > 0.9


@pytest.mark.parametrize("linear", [True, False])
def test_subjects_are_named_from_another_code(linear):
    marks = np.random.default_rng(1).uniform(1, 3, (60, 3))[WHO] + 0.02 * noise(3)
    marks *= 1 if linear else np.sign(noise(1, seed=2))
    assert cell("pose", 1e-2 * marks + 1, "who").accuracy > 0.5


def test_a_subject_is_not_named_from_the_condition_that_the_probe_learned():
    marks = noise(8)[WHO * 4 + POSE]  # Repeats are equal, and nothing carries across poses.
    assert cell("pose", marks, "who").accuracy < 0.15


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("n_classes", "n_rows"), [(2, 40), (4, 40), (30, 30)])
def test_both_probes_read_a_code_that_is_constant_within_classes(n_classes, n_rows):
    labels = np.arange(n_rows) % n_classes
    code = noise(8)[labels]
    (guesses,) = Probes.fit(code, {"a": labels}, np.arange(n_rows)).guesses(code).values()
    assert (guesses == labels).all()


def test_each_factor_is_learned_from_the_rows_that_have_its_label():
    code = 0.1 * noise() + np.eye(6)[POSE] + np.eye(6)[4 + WHO % 2]
    labels = {"pose": np.where(WHO % 3, UNKNOWN, POSE), "odd": np.where(WHO % 5, WHO % 2, UNKNOWN)}
    guesses = Probes.fit(code, labels, TRAIN).guesses(code[NEW])
    assert (guesses[0] == POSE[NEW]).all()
    assert (guesses[1] == WHO[NEW] % 2).all()


def test_an_interrupt_is_not_swallowed_by_the_mlp(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("sklearn.neural_network.MLPClassifier._backprop", interrupt)
    with pytest.warns(UserWarning, match="interrupted"), pytest.raises(KeyboardInterrupt):
        Probes.fit(noise(), {"pose": POSE}, TRAIN)
