"""Files of formats 2 and 3 give the answers that they gave when they were written."""

import lzma
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unbraid
from unbraid.catalogue.loading import summary_of
from unbraid.storage import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=["as it is", "saved again"])
def stored(request, tmp_path):
    def opened(name):
        path = tmp_path / "stored"
        path.write_bytes(lzma.decompress((FIXTURES / f"{name}.unbraid.xz").read_bytes()))
        assert summary_of(path)[0]["format_version"] == int(name[1])
        if request.param == "saved again":
            unbraid.load(path).save(path)
            assert summary_of(path)[0]["format_version"] == FORMAT_VERSION
        return unbraid.load(path), dict(np.load(FIXTURES / f"{name}.npz"))

    return opened


@pytest.mark.parametrize(
    "name",
    [f"v{version}-{kind}" for version in (2, 3) for kind in ("photographs", "vectors", "nuisance")]
    + ["v2-pretrained", "v2-painter"],
)
def test_a_disentangler_encodes_decides_and_draws_as_it_did(stored, name):
    model, expected = stored(name)
    X, factor, value = expected["X"], expected["factor"].item(), expected["value"].item()
    assert_allclose(model.transform(X), expected["codes"], atol=2e-4)
    for column, predicted in model.predict(X).items():
        if column in model.continuous_:
            assert_allclose(predicted, expected[f"predicted {column}"], atol=0.11)
        else:
            assert_array_equal(predicted.to_numpy(str), expected[f"predicted {column}"])
    for each in model.calibration_:
        verdicts = model.verify(X, np.roll(X, 1, 0), each)
        assert_allclose(verdicts.score, expected[f"score {each}"], atol=2e-4)
        assert_allclose(verdicts.probability, expected[f"probability {each}"], atol=2e-3)
        # The pair that set the threshold lies on it, and rounding puts it on either side.
        is_clear = np.abs(verdicts.score - verdicts.threshold) > 1e-5
        assert_array_equal(verdicts.match[is_clear], expected[f"match {each}"][is_clear])
    drawn = {
        "decoded": model.decode(model.encode(X)),
        "edited": model.edit(X, {factor: value}),
        "swapped": model.swap(X, X[::-1], factor),
        "traversed": model.traverse(X[:2], factor),
    }
    for verb, found in drawn.items():
        assert np.abs(found - expected[verb]).mean() < 1e-3 * np.ptp(X), verb


def test_a_disentangler_with_a_free_group_encodes_and_draws_as_it_did(stored):
    model, expected = stored("v2-one-factor")
    X = expected["X"]
    assert_allclose(model.transform(X), expected["codes"], atol=2e-4)
    assert_allclose(model.decode(model.encode(X)), expected["decoded"], atol=0.1)
    assert_allclose(model.swap(X, X[::-1], "rest"), expected["swapped"], atol=0.1)


@pytest.mark.parametrize("name", ["v3-photographs", "v3-vectors"])
def test_the_same_inputs_are_familiar_and_typical(stored, name):
    model, expected = stored(name)
    assert_array_equal(model.familiar(expected["X"]), expected["familiar"])
    assert_allclose(model.score_samples(expected["X"]), expected["density"], rtol=1e-3)


@pytest.mark.parametrize("name", ["v2-matcher", "v3-matcher"])
def test_a_matcher_scores_and_draws_as_it_did(stored, name):
    model, expected = stored(name)
    X, rolled = expected["X"], np.roll(expected["X"], 1, 0)
    assert_allclose(model.pairwise(X), expected["scores"], atol=1e-3)
    assert_allclose(model.verify(X, rolled).probability, expected["probability"], atol=2e-3)
    assert_allclose(model.relation(X, X[::-1], 2), expected["relations"], atol=2e-4)
    assert np.abs(model.analogy(X, X[::-1], rolled) - expected["drawn"]).mean() < 0.25


@pytest.mark.parametrize(
    "name", ["v2-gallery", "v2-gallery-matcher", "v3-gallery", "v3-gallery-matcher"]
)
def test_a_gallery_keeps_its_pictures_subjects_and_hits(stored, name):
    gallery, expected = stored(name)
    assert gallery.names == expected["names"].tolist()
    assert [*map(str, gallery.subjects)] == expected["subjects"].tolist()
    assert {"Ann", "Bob", None} < {*gallery.subjects}
    assert_array_equal(gallery.thumbnails(gallery.names), expected["thumbnails"])
    hits, found = gallery.search(expected["X"], 3), gallery.identify(expected["X"])
    assert_array_equal(hits.names, expected["hits"])
    assert_allclose(hits.scores, expected["scores"], atol=1e-3)
    assert_array_equal(hits.match, expected["match"])
    assert_array_equal(found.candidates.astype(str), expected["candidates"])
    assert_array_equal(found.subject.astype(str), expected["named"])


def test_a_gallery_keeps_its_keypoints_encounters_and_decisions(stored):
    gallery, _ = stored("v3-gallery")
    assert gallery.model.keypoints_
    assert gallery.encounters == ["e0", "e1", "e1", "e2", "e2", "e3", "e3"]
    assert gallery.subjects[-1] is None
    with pytest.warns(unbraid.InputWarning, match="1.png"):  # It had no file to be read from.
        assert gallery.undo().undo().subjects[-1] == "1-2"
