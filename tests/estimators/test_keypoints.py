"""Subjects that lie anywhere in their pictures, among clutter."""

import json

import cv2
import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import unbraid
from unbraid import Gallery, InputWarning
from unbraid.cli import main
from unbraid.evaluation.pair_pictures import pair_picture
from unbraid.features.keypoints import Detector, _histograms
from unbraid.machines.warps import Warping, mutual_nearest

SIDE = 144
pytestmark = pytest.mark.filterwarnings("ignore:.*too few to measure")


def blobs(rng, side):
    noise = cv2.GaussianBlur(rng.normal(size=(side, side)), (0, 0), 2)
    return (128 + 60 * noise / noise.std()).clip(0, 255)


def make_herd(folder, n_subjects, seed):
    """Four visits of two frames each. A visit's frames share their background and place."""
    rng, rows = np.random.default_rng(seed), []
    folder.mkdir()
    for subject in range(n_subjects):
        coat = blobs(rng, 70)
        for visit in range(4):
            matrix = cv2.getRotationMatrix2D((35, 35), rng.uniform(-8, 8), rng.uniform(0.9, 1.2))
            matrix[:, 2] += rng.uniform(10, 64, 2)
            drawn, mask = (cv2.warpAffine(x, matrix, (SIDE, SIDE)) for x in (coat, 0 * coat + 1))
            scene = drawn + (1 - mask) * blobs(rng, SIDE)
            for frame in range(2):
                name = f"{seed}-{subject}-{visit}-{frame}.png"
                pixels = (scene + rng.normal(0, 3, scene.shape)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(folder / name)
                rows.append(
                    (name, f"{seed}-{subject}", f"{subject}/{visit}", f"2025-04-0{visit + 1}")
                )
    table = pd.DataFrame(rows, columns=["file", "identity", "encounter", "date"])
    table.assign(source_split=["train", "test"] * (len(rows) // 2)).to_csv(
        folder / "t.csv", index=False
    )
    return unbraid.read(folder, folder / "t.csv")


@pytest.fixture(scope="module")
def herd(tmp_path_factory):
    return make_herd(tmp_path_factory.mktemp("herd") / "old", 10, seed=0)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return make_herd(tmp_path_factory.mktemp("herd") / "new", 6, seed=1)


@pytest.fixture(scope="module")
def fitted(herd):
    return unbraid.Disentangler(max_steps=0, random_state=0).fit(herd)


@pytest.fixture(scope="module")
def gallery(fitted, new):
    """Of two visits of four of the six."""
    return Gallery(fitted).add(new[(np.arange(48) < 32) & (np.arange(48) % 8 < 4)])


def test_a_known_warp_is_found_among_three_times_as_many_wrong_matches():
    rng = np.random.default_rng(0)
    first, second = rng.uniform(-0.5, 0.5, (2, 20, 80, 3)).astype(np.float32)
    matrix = np.array([[1.25, 0.15], [-0.1, 1.1]], np.float32)
    second[:, :20, :2], second[:, :20, 2] = (
        first[:, :20, :2] @ matrix + 0.1,
        first[:, :20, 2] + 0.16,
    )
    agreement = Warping().agreement(first, second, rng.uniform(0.5, 1, (20, 80)).astype(np.float32))
    assert np.median(agreement[:, :20].mean(1)) > 0.9
    assert agreement[:, 20:].mean() < 0.03


def test_mutual_neighbours_are_those_of_a_loop():
    rng = np.random.default_rng(0)
    first, others = (rng.uniform(size=x).astype(np.float32) - 0.3 for x in ((7, 5), (3, 9, 5)))
    for second, partners, products in zip(others, *mutual_nearest(first, others), strict=True):
        for row, point in enumerate(first):
            best = max(range(9), key=lambda at: point @ second[at])
            is_mutual = max(range(7), key=lambda at: first[at] @ second[best]) == row
            assert partners[row] == best
            assert products[row] == pytest.approx(point @ second[best] if is_mutual else -1)


def test_histograms_rank_pairs_of_points_as_opencvs_sift_does():
    grey = blobs(np.random.default_rng(0), 256).astype(np.uint8)
    points = [x for x in cv2.SIFT_create().detect(grey) if 30 < min(x.pt) <= max(x.pt) < 226][:150]
    for point in points:
        point.angle = 0
    places, sizes = (np.float32([getattr(x, name) for x in points]) for name in ("pt", "size"))
    both = _histograms(grey, places, sizes)[:, :128], cv2.SIFT_create().compute(grey, points)[1]
    assert np.corrcoef([np.corrcoef(x)[np.triu_indices(150, 1)] for x in both])[0, 1] > 0.9


def test_a_blank_picture_has_no_points_and_matches_nothing(fitted, new):
    blank = Image.new("L", (SIDE, SIDE), 90)
    assert not len(Detector()(np.full((64, 64, 3), 90, np.uint8)).places)
    assert not fitted.verify([blank], [blank]).match.any()
    assert np.isfinite(fitted.similarity([blank], new[:2])).all()


def test_dates_encounters_and_splits_are_no_factors(fitted):
    assert [*fitted.groups_] == ["identity", "rest"]


def test_points_name_what_the_codes_cannot_and_the_fit_foretells_it(fitted, gallery, new):
    asked = new[(np.arange(48) < 32) & (np.arange(48) % 8 >= 4)]
    found, truth = gallery.identify(asked), asked.labels.identity.to_numpy()
    assert fitted.keypoints_
    assert (found.subject == truth).mean() > 0.85
    assert fitted.forecast_.first_candidate > 0.9
    assert gallery.identify(new[32:]).score.max() < found.score.min() / 2
    codes = [fitted.encode(x)["identity"] for x in (asked, gallery.to_dataset())]
    assert (np.array(gallery.subjects)[(codes[0] @ codes[1].T).argmax(1)] == truth).mean() < 0.6


def test_every_verb_gives_one_score(fitted, gallery, new, tmp_path):
    enrolled, asked = gallery.to_dataset(), new[[4, 14]]
    table = fitted.pairwise(asked, enrolled)
    assert_allclose(table, fitted.pairwise(enrolled, asked).T, atol=1e-4)
    assert_allclose(fitted.verify(asked[0], enrolled).score, table[0], atol=1e-4)
    assert_allclose(gallery.search(asked, 3).scores, -np.sort(-table)[:, :3], atol=1e-4)
    assert_allclose(fitted.similarity(asked, asked), 1, atol=0.01)
    assert_array_equal(fitted.log_odds(asked, enrolled).argmax(1), table.argmax(1))
    gallery.save(tmp_path / "g")
    assert list(unbraid.load(tmp_path / "g").search(asked)) == list(gallery.search(asked))


def test_votes_shortlist_what_a_full_search_finds(fitted, herd, new):
    gallery = Gallery(fitted, thumbnails=False).add(herd).add(new[::2])
    short, full = (gallery.search(new[1::8], 4, exhaustive=way).names for way in (False, True))
    assert_array_equal(short, full)


def test_an_encounter_gets_one_answer_but_two_animals_get_none(gallery, new):
    asked = new[[4, 5, 12, 13, 40]]
    found = gallery.identify(asked, encounters=["a", "a", "b", "b", None])
    assert found.subject[:4].tolist() == ["1-0", "1-0", "1-1", "1-1"]
    assert found.score[0] == found.score[1] != gallery.identify(asked).score[0]
    with pytest.warns(InputWarning, match="more than one subject"):
        assert gallery.identify(asked[:4], encounters="Monday").subject.tolist() == [None] * 4


def test_evaluate_goes_by_naming_across_encounters(fitted, new):
    result = unbraid.evaluate(fitted, new)
    assert result.verdict.jobs["matching"].outcome == "worked"
    assert min(result.naming.first_candidate, result.naming_retaken.first_candidate) > 0.9
    assert result.factors["identity"].n_pairs == 48 * 47 // 2 - 24
    # Frames of one visit still match, and that must not pass for recognition.
    shuffled = np.random.default_rng(0).permutation(np.arange(24) // 4).repeat(2)
    broken = unbraid.evaluate(fitted, new, {"identity": shuffled})
    assert broken.verdict.outcome == "failed"


def test_cluster_and_audit_go_by_points(fitted, new):
    who = new.labels.identity.to_numpy(dtype=object, copy=True)
    assert adjusted_rand_score(who, unbraid.cluster(fitted, new)) > 0.9
    who[2] = "1-4"
    found = unbraid.audit(fitted, new, who)
    assert found.wrong_labels[["row", "better_label"]].to_numpy().tolist() == [[2, "1-0"]]
    assert found.same_subjects.empty


def test_no_labels_are_needed_and_a_matcher_has_points_too(herd, new):
    settings = {"max_steps": 2, "random_state": 0}
    alone = unbraid.Disentangler(**settings).fit(herd[:40:2].with_factors([]))
    for model in (alone, unbraid.Matcher(**settings).fit(herd[::2])):
        assert adjusted_rand_score(np.arange(16) // 4, unbraid.cluster(model, new[:32:2])) > 0.8


def test_an_export_has_the_threshold_of_the_codes_alone(fitted, tmp_path):
    fitted.export(tmp_path / "m.onnx")
    (stored,) = (
        x.value for x in onnx.load(tmp_path / "m.onnx").metadata_props if x.key == "unbraid"
    )
    threshold = json.loads(stored)["calibration"]["identity"]["threshold"]
    assert threshold == fitted.fitted.readout.code_calibration.threshold
    assert threshold != fitted.calibration_["identity"].threshold


def test_sheets_show_the_points_that_agree(fitted, gallery, new, tmp_path, monkeypatch):
    own, same, other = (np.asarray(Image.open(new.files[row])) for row in (0, 2, 8))
    counts = [pair_picture(fitted, "identity", own, x).n_points for x in (same, other)]
    assert counts[0] > 3 * counts[1]
    monkeypatch.chdir(tmp_path)
    fitted.save("m"), gallery.save("g")
    a, b = (str(new.files[row]) for row in (4, 6))
    for command in (["verify", "m", a, b], ["identify", "g", a]):
        with pytest.raises(SystemExit, match="0"):
            main([*command, "--sheet", "sheet.png"])
        assert np.ptp(np.asarray(Image.open("sheet.png").convert("RGB")), axis=2).max() > 150
