import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import unbraid
from tests.conftest import quick
from unbraid.features import histograms
from unbraid.features.histograms import Histograms
from unbraid.metrics import Comparisons, auroc, unit_rows

SETTINGS = histograms.Settings()


def make_cloths(n_subjects, seed=0):
    """Each subject is a weave of its own slant and colour, at any phase, on the left or right."""
    rng, (down, across) = np.random.default_rng(seed), np.indices((16, 16))
    images, rows = [], []
    for subject in range(n_subjects):
        angle, colour = rng.uniform(0, np.pi), rng.uniform(0.3, 1, 3)
        for side in ("left", "right") * 3:
            phase = 1.5 * (down * np.sin(angle) + across * np.cos(angle)) + rng.uniform(0, 7)
            light = 0.6 + 0.4 * ((across < 8) == (side == "left"))
            images.append(((130 + 100 * np.sin(phase)) * light)[..., None] * colour)
            rows.append((f"s{seed}-{subject}", side))
    return np.array(images, np.uint8), pd.DataFrame(rows, columns=["who", "side"])


@pytest.fixture(scope="module")
def weaver():
    return quick(precision="float32", drawing_steps=0, keep_intensity=True).fit(*make_cloths(40))


def test_edges_and_colours_fall_in_the_bins_that_they_should():
    ramp = torch.linspace(0.2, 0.8, 16).expand(1, 1, 16, 16)
    ramps = torch.cat([ramp, ramp.mT, ramp.flip(3), ramp.mT.flip(2)])
    by_blur = histograms._edges(ramps, SETTINGS).sum((2, 3)).view(4, 2, 12)
    assert by_blur.argmax(2).T.tolist() == [[0, 3, 6, 9]] * 2
    pictures = torch.rand(2, 3, 4, 4)
    torch.testing.assert_close(histograms._colours(pictures, SETTINGS).sum(1), torch.ones(2, 4, 4))
    grey = histograms._colours(torch.full((1, 3, 1, 1), 0.25), SETTINGS).view(5, 5, 5)
    assert grey[2, 2, 2] == pytest.approx(1)


@pytest.mark.parametrize("shape", [(1, 16, 16), (3, 200, 16), (3, 3, 3)])
@pytest.mark.parametrize("brightness", [0, 1])
def test_any_picture_has_three_histograms_of_unit_length(shape, brightness):
    descriptor, pictures = Histograms(shape), brightness * torch.rand(4, *shape)
    descriptor.fit(pictures, torch.Generator())
    found = descriptor(pictures.requires_grad_())
    assert torch.autograd.grad(found.sum(), pictures)[0].isfinite().all()
    assert found.shape == (4, descriptor.n_features)
    torch.testing.assert_close(found.square().sum(1), torch.full((4,), 3.0))


def test_the_histograms_tell_apart_what_the_machine_has_not_learned(weaver):
    X, y = make_cloths(12, seed=1)
    first, second = np.triu_indices(len(X), 1)
    pairs = Comparisons(first, second, y.who.to_numpy()[first] == y.who.to_numpy()[second])
    alone = quick(features="pixels", drawing_steps=0).fit(*make_cloths(40))
    assert (weaver.descriptors_, alone.descriptors_) == (["histograms"], [])
    joined, own = (auroc(pairs.cosines(m.encode(X)["who"]), pairs.match) for m in (weaver, alone))
    assert joined > 0.97 > 0.9 > own


def test_codes_name_their_subjects_and_give_back_the_posterior(weaver):
    X, y = make_cloths(40)
    assert (weaver.predict(X).who == y.who).mean() > 0.9
    with torch.no_grad():
        codes, posteriors = weaver.network_.read(weaver.input_format_.tensor(X))
    error = (weaver.network_.restore(codes)["who"] - posteriors["who"]).square().mean()
    assert error < 0.5 * posteriors["who"].var(0).mean()


def test_a_stored_exported_or_continued_model_keeps_its_histograms(weaver, tmp_path):
    X, y = make_cloths(8, seed=1)
    weaver.save(tmp_path / "m")
    stored, codes = unbraid.load(tmp_path / "m"), weaver.encode(X)["who"]
    assert_allclose(stored.encode(X)["who"], codes, atol=1e-6)
    stored.export(tmp_path / "m.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": X.astype("f")})
    assert_allclose(unit_rows(exported[0]), unit_rows(codes), atol=1e-3)
    parts = [m.network_.coder.subjects for m in (weaver, stored.partial_fit(X, y))]
    torch.testing.assert_close(*(each.state_dict() for each in parts))


@pytest.mark.parametrize("settings", [{"erase": False}, {"preset": "paper"}, {"features": "conv"}])
def test_they_stay_out_where_they_are_not_asked_for(settings):
    assert quick(drawing_steps=0, **settings).fit(*make_cloths(12)).descriptors_ == []
