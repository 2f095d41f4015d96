import shutil
import signal

import pytest
import torch

import unbraid
from tests.conftest import quick, quick_matcher
from tests.test_storage import FIXTURES
from unbraid import Checkpoint, DivergenceError, InputError, InputWarning

CHAINS = {"likelihood": 1, "labels": {"place": 1}, "clamp": {"who": 1}}
MODELS = {
    "pixels": lambda: quick(augment="mirror", subject_noise=0.5),
    "chains": lambda: quick(preset="paper", objectives=CHAINS),
    "conv": lambda: quick(features="conv", drawing_steps=5, precision="auto"),
    "rbm layer": lambda: quick(features="rbm"),
    "matcher": lambda: quick_matcher(features="conv", stacked_units=3),
    "rbm": lambda: unbraid.RBM(5, persistent=True, max_steps=5, random_state=0),
}


def interrupt(model, data, path, step=3, stage="Training"):
    def stop(progress):
        if (progress.stage, progress.step) == (stage, step):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(*data, callback=stop, checkpoint=Checkpoint(path, seconds=0))


def assert_same_weights(model, other):
    ours, theirs = (each.to_archive().tensors for each in (model, other))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert model.history_ == other.history_


@pytest.mark.parametrize(
    ("name", "stage", "steps_left"),
    [*((name, "Training", 7 if name == "conv" else 2) for name in MODELS), ("conv", "Drawing", 2)],
)
def test_a_resumed_fit_has_the_weights_of_an_unbroken_one(name, stage, steps_left, tiles, tmp_path):
    interrupt(MODELS[name](), tiles, tmp_path / "c", stage=stage)
    steps = []
    resumed = MODELS[name]().fit(*tiles, callback=steps.append, checkpoint=tmp_path / "c")
    assert len(steps) == steps_left
    assert_same_weights(resumed, MODELS[name]().fit(*tiles))


def test_a_run_without_a_seed_keeps_the_one_that_it_drew(tiles, tmp_path):
    whole = quick(random_state=None).fit(*tiles, checkpoint=tmp_path / "c")
    assert_same_weights(quick(random_state=None).fit(*tiles, checkpoint=tmp_path / "c"), whole)


def test_another_run_is_not_resumed(tiles, tmp_path):
    X, y = tiles
    interrupt(quick(), tiles, path := tmp_path / "c")
    before = path.read_bytes()
    for model, data, what in [
        (quick(), (255 - X, y), "'images'"),
        (quick(), (X, y.assign(place=y.place.to_numpy()[::-1])), "'labels or pairs'"),
        (quick(max_steps=9), tiles, "'schedule'"),
        (quick(random_state=1), tiles, "seed"),
        (quick_matcher(), tiles, "'objective'"),
    ]:
        with pytest.raises(InputError, match=f"differs in .*{what}"):
            model.fit(*data, checkpoint=path)
    assert path.read_bytes() == before
    afresh = quick(max_steps=9).fit(*tiles, checkpoint=Checkpoint(path, resume=False))
    assert_same_weights(afresh, quick(max_steps=9).fit(*tiles))


def test_checkpoints_and_models_are_not_taken_for_each_other(tiles, model, tmp_path):
    interrupt(quick(), tiles, tmp_path / "c")
    with pytest.raises(InputError, match="Resume that fit"):
        unbraid.load(tmp_path / "c")
    model.save(tmp_path / "m")
    with pytest.raises(InputError, match="holds a disentangler, not a checkpoint"):
        quick().fit(*tiles, checkpoint=Checkpoint(tmp_path / "m", resume=False))


def test_a_run_that_diverges_leaves_no_checkpoint(tiles, tmp_path):
    with pytest.raises(DivergenceError):
        quick(learning_rate=1000, max_steps=40).fit(
            *tiles, checkpoint=Checkpoint(tmp_path / "c", seconds=0)
        )
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("kept", [0, 5, -100])
def test_a_damaged_checkpoint_is_set_aside(tiles, tmp_path, resume, kept):
    interrupt(quick(), tiles, path := tmp_path / "c")
    path.write_bytes(damaged := path.read_bytes()[:kept])
    with pytest.warns(InputWarning, match="starting afresh"):
        model = quick().fit(*tiles, checkpoint=Checkpoint(path, resume))
    assert_same_weights(model, quick().fit(*tiles))
    assert (tmp_path / "c.damaged").read_bytes() == damaged


def test_an_earlier_releases_checkpoint_is_not_resumed_but_can_be_replaced(tiles, tmp_path):
    path = shutil.copy(FIXTURES / "v1.checkpoint", tmp_path)
    with pytest.raises(InputError, match="An earlier unbraid"):
        quick().fit(*tiles, checkpoint=path)
    assert quick().fit(*tiles, checkpoint=Checkpoint(path, resume=False)).history_


def test_a_checkpoint_that_cannot_be_written_costs_one_warning(tiles, tmp_path):
    (folder := tmp_path / "gone").mkdir()
    with pytest.warns(InputWarning, match="Training goes on") as caught:
        model = quick().fit(
            *tiles,
            callback=lambda _: shutil.rmtree(folder, ignore_errors=True),
            checkpoint=Checkpoint(folder / "c", seconds=0),
        )
    assert len(caught) == 1
    assert_same_weights(model, quick().fit(*tiles))


def test_lack_of_room_is_found_before_the_first_step(tiles, tmp_path):
    resource, steps = pytest.importorskip("resource"), []
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, usual[1]))
    try:
        with pytest.raises(InputError, match="Cannot write"):
            quick().fit(*tiles, callback=steps.append, checkpoint=tmp_path / "c")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not steps


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_writes_a_checkpoint_and_then_has_its_usual_effect(tiles, tmp_path, number):
    def send(progress):
        if progress.step == 2:
            signal.raise_signal(number)

    usual, steps = signal.signal(number, signal.default_int_handler), []
    try:
        with pytest.raises(KeyboardInterrupt):
            quick().fit(*tiles, callback=send, checkpoint=Checkpoint(tmp_path / "c", seconds=999))
        assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(number, usual)
    resumed = quick().fit(*tiles, callback=steps.append, checkpoint=tmp_path / "c")
    assert [each.step for each in steps] == [4, 5]
    assert_same_weights(resumed, quick().fit(*tiles))
