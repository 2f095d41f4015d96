import errno
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose, assert_array_equal

import unbraid
from tests.conftest import quick, quick_matcher
from unbraid import InputError
from unbraid.catalogue.loading import summary_of
from unbraid.storage import FORMAT_VERSION, read_archive, write_archive
from unbraid.storage.atomic import drafting

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    "settings",
    [
        {"groups": {"who": np.int64(6), "place": 3, "a.b c": 2}, "image_size": (8, 10)},
        {"preset": "paper", "three_way": False, "random_state": np.random.RandomState(0)},
        {"visible": "binary", "additive": ["place"], "objectives": {"labels": 1, "sparsity": 1}},
    ],
)
def test_saving_and_loading_changes_no_output(tiles, tmp_path, settings):
    X, y = tiles
    model = quick(**settings).fit(X, y.assign(place=y.place.map({"left": 1, "middle": "01"})))
    model.save(tmp_path / "m.unbraid")
    loaded = unbraid.load(tmp_path / "m.unbraid")
    assert_array_equal(loaded.transform(X), model.transform(X))
    assert_array_equal(loaded.traverse(X, "place"), model.traverse(X, "place"))
    assert loaded.predict(X).equals(model.predict(X))
    for name in ("classes_", "calibration_", "validation_", "history_", "settings_", "subject_"):
        assert getattr(loaded, name) == getattr(model, name)
    assert loaded.fit(X, y).groups_ == model.groups_


def test_rbm_round_trip(tiles, tmp_path):
    rbm = unbraid.RBM(5, max_steps=3).fit(tiles[0])
    rbm.save(tmp_path / "m.unbraid")
    loaded = unbraid.load(tmp_path / "m.unbraid")
    assert loaded.get_params() == rbm.get_params()
    assert_array_equal(loaded.transform(tiles[0]), rbm.transform(tiles[0]))


@pytest.mark.parametrize("two_sizes", [False, True])
def test_matcher_round_trip(tiles, tmp_path, two_sizes):
    A, y = tiles
    B = A[::-1, :6] if two_sizes else A[::-1]
    model = quick_matcher(symmetric=not two_sizes, stacked_units=3, transformation={"shift": 0.1})
    (model.fit_pairs(A, B) if two_sizes else model.fit(A, y)).save(tmp_path / "m.unbraid")
    loaded = unbraid.load(tmp_path / "m.unbraid")
    assert_array_equal(loaded.verify(A, B).probability, model.verify(A, B).probability)
    assert_array_equal(loaded.relation(A, B, layer=2), model.relation(A, B, layer=2))
    assert_array_equal(loaded.analogy(A, B, A[0]), model.analogy(A, B, A[0]))
    assert loaded.get_params() == model.get_params()
    for name in ("classes_", "held_out_subjects_", "validation_", "history_", "settings_"):
        assert getattr(loaded, name) == getattr(model, name)


@pytest.mark.parametrize("name", ["v1-matcher", "v1-matcher-two-sizes"])
def test_stored_matchers_of_version_1_give_the_results_that_they_gave(name):
    model = unbraid.load(FIXTURES / f"{name}.unbraid")
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    A, B = np.array(expected["A"]), np.array(expected["B"])
    assert_allclose(model.pairwise(A, B), expected["scores"], atol=1e-4)
    assert_allclose(model.verify(A, B).probability, expected["probability"], atol=1e-3)
    assert_allclose(model.relation(A, B, layer=2), expected["second layer"], atol=1e-4)
    assert_allclose(model.analogy(A, B, A[::-1]), expected["drawn"], atol=0.1)


@pytest.mark.parametrize("layer", ["conv", "rbm", "omp", "pretrained", "module"])
def test_stored_layers_of_version_1_give_the_results_that_they_gave(layer):
    module = torch.nn.Conv2d(1, 2, 3) if layer == "module" else None
    model = unbraid.load(FIXTURES / f"v1-layer-{layer}.unbraid", features=module)
    expected = json.loads((FIXTURES / f"v1-layer-{layer}.json").read_text())
    X = np.array(expected["images"])
    assert_allclose(model.transform(X), expected["codes"], atol=1e-4)
    assert_allclose(model.predict(X).place, expected["place"], atol=0.2)
    if "swapped" in expected:
        assert_allclose(model.swap(X, X[::-1], "place"), expected["swapped"], atol=0.1)


@pytest.mark.parametrize("name", ["v1-gallery", "v1-gallery-sketched"])
def test_stored_galleries_of_version_1_give_the_hits_that_they_gave(name):
    gallery = unbraid.load(FIXTURES / f"{name}.unbraid")
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    hits = gallery.search(np.array(expected["queries"]), k=3)
    assert (len(gallery), hits.names.tolist()) == (expected["size"], expected["names"])
    assert_allclose(hits.scores, expected["scores"], atol=1e-4)
    assert hits.match.tolist() == expected["match"]
    if "thumbnails" in expected:
        assert_array_equal(gallery.thumbnails(hits.names[0]), expected["thumbnails"])


@pytest.mark.parametrize(
    "name",
    [
        "paper",
        "vectors",
        *(f"{m}-transformers-{v}" for m in ("dinov2", "vit") for v in ("5.0", "5.27")),
    ],
)
def test_version_1_gives_its_codes_as_it_is_and_once_saved_again(name, tmp_path):
    expected = json.loads((FIXTURES / f"v1-{name}.json").read_text())
    unbraid.load(FIXTURES / f"v1-{name}.unbraid").save(tmp_path / "m")
    assert read_archive(tmp_path / "m").version == FORMAT_VERSION
    for path in (FIXTURES / f"v1-{name}.unbraid", tmp_path / "m"):
        codes = unbraid.load(path).transform(np.array(expected["images"]))
        assert_allclose(codes, expected["codes"], atol=1e-4)


def test_a_model_within_a_model_within_a_gallery_is_migrated_by_its_own_version(tmp_path):
    expected = json.loads((FIXTURES / "v1-gallery-stacked.json").read_text())
    X = np.array(expected["images"])
    # A file of today's version, around a model of version 1.
    write_archive(tmp_path / "mixed", read_archive(FIXTURES / "v1-gallery-stacked.unbraid"))
    unbraid.load(tmp_path / "mixed").save(tmp_path / "new")
    assert summary_of(tmp_path / "new")[1].version == FORMAT_VERSION
    for gallery in map(unbraid.load, [tmp_path / "mixed", tmp_path / "new"]):
        assert_allclose(gallery.search(X, 5).scores, expected["scores"], atol=1e-4)
        assert_allclose(gallery.model.relation(X, X[::-1], 2), expected["relations"], atol=1e-4)


@pytest.mark.parametrize("noise", [b"\0" * 4096, b"\1", b"7"], ids=["zeros", "a byte", "a digit"])
def test_damage_anywhere_is_found(model, tmp_path, noise):
    model.save(path := tmp_path / "m")
    content = path.read_bytes()
    start = content.index(b"threshold") + 16 if noise == b"7" else len(content) - 9000
    noise = b"8" if content[start : start + 1] == noise else noise
    path.write_bytes(content[:start] + noise + content[start + len(noise) :])
    with pytest.raises(InputError, match="checksum is wrong"):
        unbraid.load(path)


def test_damage_to_version_1_is_found_if_it_leaves_nan(tmp_path):
    content = (FIXTURES / "v1-layer-omp.unbraid").read_bytes()
    (tmp_path / "m").write_bytes(
        content[:50_000] + np.random.default_rng(0).bytes(4096) + content[54_096:]
    )
    with pytest.raises(InputError, match="damaged"):
        unbraid.load(tmp_path / "m")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda s: s["network"].update(sweeps="many"),
        lambda s: s["inputs"][0]["layer"].update(max_side=None),
        lambda s: s["inputs"][0]["format"].pop("low"),
        lambda s: s["readout"]["calibration"]["who"].update(threshold=[]),
        lambda s: s["parameters"].update(unheard_of=1),
    ],
)
def test_settings_of_the_wrong_form_are_refused_on_opening(model, tmp_path, spoil):
    spoil((archive := model.to_archive()).settings)
    write_archive(tmp_path / "m", archive)
    with pytest.raises(InputError, match="damaged"):
        unbraid.load(tmp_path / "m")


def test_a_gallery_stores_each_name_digest_and_source_as_it_read_them(tmp_path):
    archive = read_archive(FIXTURES / "v1-gallery.unbraid")
    sources = {"a/1.png": "/in/a/1.png", "/in/2.png": "/in/2.png", "3": "/in/x.npy", "4": None}
    for entry, named in zip(archive.settings["entries"], sources.items(), strict=False):
        entry[0], entry[2] = named
    write_archive(tmp_path / "g", archive)
    unbraid.load(tmp_path / "g").save(tmp_path / "g")
    kept = [[x.name, x.digest.hex(), x.source] for x in unbraid.load(tmp_path / "g").contents]
    assert kept == archive.settings["entries"]


def test_a_gallery_whose_parts_disagree_is_refused(tmp_path):
    archive, path = read_archive(FIXTURES / "v1-gallery.unbraid"), tmp_path / "g"
    archive.settings["entries"].pop()
    write_archive(path, archive)
    with pytest.raises(InputError, match="do not fit together"):
        unbraid.load(path)


@pytest.mark.parametrize("name", ["v1-disentangler", "v1-rbm"])
def test_stored_models_of_version_1_give_the_results_that_they_gave(name):
    model = unbraid.load(FIXTURES / f"{name}.unbraid")
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    X = np.array(expected["images"])
    assert_allclose(model.transform(X), expected["codes"], atol=1e-4)
    assert_allclose(model.inverse_transform(model.transform(X)), expected["drawn"], atol=0.05)
    if "probability" in expected:
        assert_allclose(model.verify(X, X[::-1]).probability, expected["probability"], atol=1e-3)
        assert model.predict(X).to_dict("list") == expected["predicted"]


def test_a_failed_write_leaves_the_old_file_and_no_litter(model, tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "m.unbraid").write_bytes(b"the old model")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(InputError, match="No space left"):
        model.save(path)
    assert path.read_bytes() == b"the old model"
    assert list(tmp_path.iterdir()) == [path]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_files_that_are_not_whole_models_are_refused(model, tmp_path, monkeypatch):
    def refusal():
        with pytest.raises(InputError) as caught:
            unbraid.load(path)
        return str(caught.value)

    path = tmp_path / "m.unbraid"
    assert "no model file" in refusal()

    path.write_bytes(pickle.dumps(Trap(tmp_path / "sprung")))
    assert "not an unbraid model" in refusal()
    assert not (tmp_path / "sprung").exists()

    safetensors.torch.save_file({"weight": torch.ones(1)}, path)
    assert "not one that unbraid wrote" in refusal()

    model.save(path)
    archive = read_archive(path)
    path.write_bytes(path.read_bytes()[:-100])
    assert "damaged" in refusal()

    write_archive(path, archive._replace(tensors={}))
    assert "do not fit together" in refusal()

    with monkeypatch.context() as future:
        future.setattr("unbraid.storage.archive.FORMAT_VERSION", FORMAT_VERSION + 1)
        model.save(path)
    assert "Upgrade unbraid" in refusal()


def test_a_draft_is_private_until_it_takes_the_files_place(tmp_path):
    (path := tmp_path / "f").touch(0o640)
    with drafting(path) as draft:
        assert not draft.stat().st_mode & 0o077
    assert path.stat().st_mode & 0o777 == 0o640
