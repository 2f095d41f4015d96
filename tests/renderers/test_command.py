import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms

from tests.data.test_colour import SRGB, exchanged
from tests.renderers.conftest import CONDITIONS, PATCH, fit_plates, make_plates
from unbraid import Dataset, InputError, InputWarning
from unbraid.cli import main


@pytest.fixture
def run(morph, plates, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    morph.save("m")
    Path("in/sub").mkdir(parents=True)
    plate = Image.fromarray(plates[CONDITIONS[0]][0])
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    plate.convert("RGB").resize((45, 60)).save("in/tall.jpg", icc_profile=profile)
    plate.save("in/sub/small.png")

    def run(words):
        with pytest.raises(SystemExit) as stopped:
            main(["edit", "m", *words.split()])
        return stopped.value.code, capsys.readouterr().err

    return run


def test_each_file_comes_back_at_its_own_size_and_in_its_own_colours(run, morph):
    assert run("in --set turn=turned --set mark=marked --strength 0.8 --out new")[0] == 0
    files = ["in/tall.jpg", "in/sub/small.png"]
    expected = morph.edit(files, {"turn": "turned", "mark": "marked"}, 0.8)
    for name, source, picture in zip(["tall", "sub/small"], files, expected, strict=True):
        with Image.open(f"new/{name}.png") as new, Image.open(source) as old:
            assert (new.size, new.mode) == (old.size, old.mode)
            assert new.info.get("icc_profile") == old.info.get("icc_profile")
            assert_array_equal(new, picture.round())
            assert not np.array_equal(new, old)


def test_files_that_differ_only_in_suffix_are_both_kept(run):
    Image.open("in/tall.jpg").save("in/tall.png")
    run("in --set turn=turned --out new")
    assert sorted(p.name for p in Path("new").glob("*.png")) == ["tall.jpg.png", "tall.png.png"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("in --set turn=left --out new", "Choose from 'turned', 'upright'"),
        ("in --set turn --out new", "factor=value"),
        ("in --set turn=turned --set turn=upright --out new", "once for each"),
        ("in --set turn=turned --out in", "already holds something"),
    ],
)
def test_a_mistake_writes_nothing(run, words, cause):
    status, message = run(words)
    assert status == 2
    assert cause in message
    assert not Path("new").exists()


def edited(run, name, words=""):
    status, said = run(f"one --set mark=marked --out out {words}")
    assert status == 0, said
    return Path("out", name)


@pytest.fixture
def plate(run, plates):
    Path("one").mkdir()
    return plates[CONDITIONS[0]][0]


def test_transparency_exif_and_resolution_stay(run, plate):
    (exif := Image.Exif()).update({0x010F: "Maker", 0x0112: 6})
    alpha = np.where(np.arange(32) < 2, 0, 255).astype(np.uint8) + 0 * plate
    Image.fromarray(np.rot90(np.dstack([plate, alpha]))).save(
        "one/a.png", exif=exif, dpi=(300, 300)
    )
    found = Image.open(edited(run, "a.png", "--given mark=plain"))
    assert (found.mode, dict(found.getexif())) == ("LA", {0x010F: "Maker"})
    assert found.info["dpi"] == pytest.approx((300, 300), abs=0.1)
    assert_array_equal(found.getchannel("A"), alpha)
    assert np.asarray(found)[..., 0][PATCH].mean() > 200


def test_a_wide_profile_stays_and_so_do_the_values_that_it_explains(run, plate):
    Image.fromarray(np.dstack([plate, plate, plate // 2])).save(
        "one/a.png", icc_profile=exchanged(SRGB)
    )
    found = Image.open(edited(run, "a.png"))
    assert found.info["icc_profile"] == exchanged(SRGB)
    assert np.asarray(found)[0, 0].tolist() == [40, 40, 20]


def test_cmyk_stays_cmyk(run, plate):
    Image.fromarray(plate).convert("CMYK").save("one/a.tif")
    found = Image.open(edited(run, "a.tif"))
    assert found.mode == "CMYK"
    assert np.asarray(found.convert("L"))[PATCH].mean() > 200


def test_deep_pictures_keep_their_depth_and_range(run, plate):
    X, y = make_plates(40, seed=0)
    fit_plates(X.astype(np.uint16) * 16, y).save("m")
    Image.fromarray(plate.astype(np.uint16) * 16 + 3).save("one/a.png")
    found = np.asarray(Image.open(edited(run, "a.png")))
    assert (found.dtype, found[0, 0]) == (np.uint16, 643)
    assert 3200 < found[PATCH].mean() < 4096


def test_boxed_subjects_change_in_their_places(run, plate):
    scene = np.full((50, 90), 40, np.uint8)
    scene[5:37, 3:35] = scene[10:42, 50:82] = plate
    Image.fromarray(scene).save("one/a.png")
    Path("t.csv").write_text("file,x,y,w,h\na.png,3,5,32,32\na.png,50,10,32,32\n")
    found = np.array(Image.open(edited(run, "a.png", "--labels t.csv")))
    for box in (np.s_[5:37, 3:35], np.s_[10:42, 50:82]):
        assert found[box][PATCH].mean() > 200
        found[box] = plate
    assert_array_equal(found, scene)


def test_an_edit_is_made_or_the_user_is_told(morph, plates):
    X, goal = plates["upright", "marked"], {"mark": "marked"}
    with pytest.warns(InputWarning, match="6 of 6 are unchanged"):
        morph.edit(X, goal)
    with warnings.catch_warnings(action="error"):
        assert_array_equal(morph.edit(X, goal, given=goal), X)
        told = morph.edit(X[:2], goal, given={"mark": ["plain", "marked"]})
        labelled = morph.edit(Dataset(X[:2], pd.DataFrame({"mark": ["plain", "marked"]}), []), goal)
    assert [np.array_equal(*pair) for pair in zip(told, X, strict=False)] == [False, True]
    assert_array_equal(labelled, told)
    with pytest.raises(InputError, match="'plane'"):
        morph.edit(X, goal, given={"mark": "plane"})
