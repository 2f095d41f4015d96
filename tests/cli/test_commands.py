import inspect
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import unbraid
from unbraid.cli import fit
from unbraid.cli.demo import _DONORS, _WORD
from unbraid.io.letters import letters

PATTERN = "--pattern '{who}/{place}_{_}.png'"
A, B, C = "data/s1-0/left_0.png", "data/s1-0/left_3.png", "data/s1-1/right_8.png"


@pytest.mark.parametrize(
    ("source", "groups"),
    [
        ("data", ["identity", "rest"]),
        ("data --labels labels.csv", ["who", "place"]),
        (f"data {PATTERN} --factors who", ["who", "rest"]),
        ("data --pairs pairs.csv --subject who", ["who", "rest"]),
        ("data.npz", ["who", "place"]),
    ],
)
def test_fit_from_each_source(run, source, groups):
    output = run(f"fit {source} --max-steps 3 --out m.unbraid")
    assert list(unbraid.load("m.unbraid").groups_) == groups
    assert f"held-out values of {groups[0]}" in output.out
    assert all(f"{group} code" in output.out for group in groups)
    assert "3/3" in output.err


def test_every_setting_has_a_flag_and_reaches_the_model(run):
    settings = unbraid.Disentangler().get_params() | unbraid.Matcher().get_params()
    assert set(settings) <= set(inspect.signature(fit).parameters)
    run(
        "fit data.npz --out m.unbraid --max-steps 2 --groups who=7,place --two-way --seed 5 "
        "--objectives likelihood=2,labels:place=0.5 --augment mirror,shift=0.1 --image-size 8x6"
    )
    expected = unbraid.Disentangler(
        {"who": 7, "place": None},
        max_steps=2,
        three_way=False,
        random_state=5,
        objectives={"likelihood": 2, "labels": {"place": 0.5}},
        augment={"mirror": True, "shift": 0.1},
        image_size=[8, 6],
    )
    assert unbraid.load("m.unbraid").get_params() == expected.get_params()


def test_encode(run, model, tmp_path):
    (tmp_path / A).rename(tmp_path / "data" / "=1+1.png")
    data = unbraid.read("data")
    run("encode good.unbraid data --out codes.npz")
    run("encode good.unbraid data --out codes.csv")
    with np.load("codes.npz") as stored:
        assert stored["names"].tolist() == data.names
        assert_array_equal(stored["place"], model.encode(data)["place"])
    table = pd.read_csv("codes.csv", index_col="file")
    assert table.index[0] == "'=1+1.png"
    assert_allclose(table, model.transform(data), atol=1e-6)


def test_verify(run, model):
    result = json.loads(run(f"verify good.unbraid {A} {B} --json").out)
    assert result["match"] is True
    assert result["score"] == pytest.approx(model.similarity(A, B)[0])
    assert result["threshold"] == model.calibration_["who"].threshold
    assert " no " in run(f"verify good.unbraid {A} {C} --factor place").out
    rows = json.loads(run("verify good.unbraid --pairs pairs.csv --root data --json").out)
    assert len(rows) == 36
    assert rows[0]["score"] == pytest.approx(
        model.similarity(A, "data/s1-0/middle_1.png")[0], abs=1e-5
    )


def test_verify_explains_a_likely_pair_that_does_not_match(run):
    assert "stricter" in run(f"verify good.unbraid {A} {B} --threshold 1").err
    assert not run(f"verify good.unbraid {A} {B}").err


def test_pictures_are_the_librarys(run, model):
    for command, frames in {
        f"swap good.unbraid {A} {C}": model.swap(A, C, "place"),
        f"traverse good.unbraid {A}": model.traverse(A, "place")[0],
        f"interpolate good.unbraid {A} {C} --steps 4": model.interpolate(A, C, "place", 4)[0],
    }.items():
        run(f"{command} --factor place --out bare.png")
        run(f"{command} --factor place --out sheet.png --sheet")
        with Image.open("bare.png") as bare, Image.open("sheet.png") as sheet:
            assert_array_equal(np.asarray(bare), np.hstack(frames).round())
            assert sheet.width > 100 * len(frames)


def test_evaluate(run, model, new_tiles):
    expected = unbraid.evaluate(model, *new_tiles)
    assert json.loads(run("evaluate good.unbraid data.npz --json").out) == expected.to_dict()
    auroc = f"{expected.factors['who'].verification.auroc:.3f}"
    assert auroc in run("evaluate good.unbraid data").out


def test_labels_are_not_taken_for_markup(run):
    pattern = "'{who}/{[bold]x}_{_}.png'"
    assert "[bold]x code" in run(f"fit data --pattern {pattern} --max-steps 2 --out m").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit nowhere --out good.unbraid", "nowhere does not exist"),
        ("fit data --labels gone.csv --out good.unbraid", "gone.csv"),
        ("fit data.npz --factors whom --out good.unbraid", "'who', 'place'"),
        ("fit data.npz --groups who=many --out good.unbraid", "name=number"),
        ("fit data.npz --learning-rate 1000 --max-steps 40 --out good.unbraid", "diverged"),
        ("fit nan.npz --out good.unbraid", "NaN"),
        ("fit short.npz --out good.unbraid", "4 rows"),
        ("fit data --out nowhere/m.unbraid", "folder nowhere does not exist"),
        ("fit data.npz --out data.npz", "also an input"),
        ("encode good.unbraid data --out codes.txt", ".npz or .csv"),
        (f"verify good.unbraid {A}", "two images"),
        (f"verify good.unbraid {A} gone.png", "gone.png"),
        (f"verify labels.csv {A} {B}", "not an unbraid model"),
        (f"swap good.unbraid {A} {B} --factor pose --out s.png", "'who', 'place'"),
        (f"swap good.unbraid {A} {B} --out {A}", "also an input"),
        (f"traverse good.unbraid {A} --factor place --values top --out s.png", "'left'"),
        ("evaluate good.unbraid data/s1-0", "needs labels or pairs"),
        ("demo --out labels.csv", "Cannot make the folder"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_no_file(refuses, command, message):
    np.savez("nan.npz", images=np.full((4, 3, 3), np.nan))
    np.savez("short.npz", images=np.ones((4, 3, 3)), who=[1, 2])
    refuses(command, message)


def test_demo_writes_a_model_a_sheet_and_a_report(run, tmp_path, monkeypatch):
    data = letters()
    shown_letters = [*_WORD, *(letter for letter, *_ in _DONORS)]
    some = data[data.labels.letter.isin(shown_letters).to_numpy()]
    monkeypatch.setattr("unbraid.io.letters.letters", lambda: some)
    shown = run("demo --out shown --max-steps 3")
    assert "typeface code" in shown.out
    assert shown.err.strip().endswith("shown/report.html")
    assert "no fair test" not in (tmp_path / "shown/report.html").read_text("utf-8")
    assert list(unbraid.load("shown/letters.unbraid").groups_) == ["letter", "typeface", "rotation"]
    with Image.open("shown/swaps.png") as sheet:
        assert np.asarray(sheet).std() > 10


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "unbraid", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "sklearn"}


def test_evaluate_writes_a_report_and_prints_its_verdict(run, refuses, model, new_tiles, tmp_path):
    headline = unbraid.evaluate(model, *new_tiles).verdict.headline
    assert run("evaluate good.unbraid data.npz --report r.html").out.startswith(headline)
    assert headline.partition(":")[2] in (tmp_path / "r.html").read_text("utf-8")
    refuses("evaluate good.unbraid data.npz --report labels.csv", "must end in .html")
    refuses("evaluate good.unbraid data.npz --report nowhere/r.html", "does not exist")


def test_verify_agrees_with_the_library(run, model):
    command = [sys.executable, "-m", "unbraid", "verify", "good.unbraid"]
    done = subprocess.run([*command, A, C, "--json"], capture_output=True, text=True)
    assert json.loads(done.stdout)["score"] == pytest.approx(model.similarity(A, C)[0])
