from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms

from tests.renderers.conftest import CONDITIONS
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
