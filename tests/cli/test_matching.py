import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import unbraid

A, B, C = "data/s1-0/left_0.png", "data/s1-0/right_2.png", "data/s1-1/left_6.png"
FIT = "--model matcher --max-steps 3 --out m.unbraid"


@pytest.mark.parametrize(
    ("source", "factor"),
    [
        ("data", "identity"),
        ("data --labels labels.csv --factor place", "place"),
        ("data --pairs pairs.csv", "identity"),
        ("data --transform affine", "pair"),
        ("data.npz --preset paper --symmetric --stacked-units 4", "who"),
    ],
)
def test_fit_from_each_source(run, source, factor):
    output = run(f"fit {source} {FIT}")
    auroc = unbraid.load("m.unbraid").validation_.cells[factor][factor].auroc
    assert f"AUROC {auroc:.3f} for {factor}" in output.out


def test_a_transformation_takes_limits(run):
    run(f"fit data {FIT} --transform rotate=30,shift")
    expected = {"shift": 0.125, "rotate": 30, "zoom": 0, "mirror": False, "camera": 0}
    assert unbraid.load("m.unbraid").settings_["transformation"] == expected


def test_verify_and_evaluate(run, matcher, new_tiles):
    result = json.loads(run(f"verify matcher.unbraid {A} {B} --json").out)
    assert result["score"] == pytest.approx(matcher.similarity(A, B)[0])
    assert result["threshold"] == matcher.calibration_["who"].threshold
    expected = unbraid.evaluate(matcher, *new_tiles)
    assert json.loads(run("evaluate matcher.unbraid data.npz --json").out) == expected.to_dict()
    auroc = f"{expected.factors['who'].verification.auroc:.3f}"
    assert auroc in run("evaluate matcher.unbraid data").out


def test_analogy_and_morphlets(run, matcher):
    run(f"analogy matcher.unbraid {A} {B} {C} --out bare.png")
    run(f"analogy matcher.unbraid {A} {B} {C} --out sheet.png --sheet")
    run("morphlets matcher.unbraid --out filters.png --count 13")
    with Image.open("bare.png") as bare, Image.open("sheet.png") as sheet:
        assert_array_equal(np.asarray(bare), matcher.analogy(A, B, C)[0].round())
        assert sheet.width > 3 * 100
    with Image.open("filters.png") as filters:
        assert np.asarray(filters).std() > 10


@pytest.mark.parametrize("stored", ["good.unbraid", "matcher.unbraid"])
def test_index_search_and_remove(run, stored):
    Path(A).rename("query.png")
    assert "71 images: 71 added" in run(f"index {stored} data --out g").err
    Path(stored).unlink()  # A gallery holds its own model.
    (result,) = json.loads(run("search g query.png -k 3 --json --sheet hits.png").out)
    hits = unbraid.load("g").search("query.png", 3)
    assert result["hits"] == [hit._asdict() for hit in hits[0]]
    assert (result["query"], result["threshold"]) == ("query.png", hits.threshold)
    assert all(hit["name"].startswith("s1-0/") and hit["match"] for hit in result["hits"])
    with Image.open("hits.png") as sheet:
        assert sheet.width > 4 * 100
    assert hits[0][0].name in run(f"remove g {hits[0][0].name}").err
    assert len(unbraid.load("g")) == 70
    table = run("search g query.png data/s1-1 -k 2 --exhaustive").out
    assert (table.count("query.png"), table.count("data/s1-1/")) == (2, 12)
    assert hits[0][0].name not in table


def test_a_changed_file_is_noticed_and_indexed_again(run):
    run("index matcher.unbraid data --out g")
    Path(A).rename("query.png")
    assert "since they were indexed: 's1-0/left_0.png'" in run("search g query.png").err
    Path(C).replace(B)
    assert "0 added, 1 changed, 2 removed" in run("index matcher.unbraid data --out g").err
    assert not run("search g query.png").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"fit data --pairs missing.csv {FIT}", "row 1: s1-0/gone.png"),
        (f"fit data --groups a=3 {FIT}", "--groups is a setting of --model disentangler"),
        ("fit data --transform affine --out m", "--transform is a setting of --model matcher"),
        (f"fit data {FIT} --max-steps 40 --learning-rate 1000", "diverged"),
        (f"fit data/s1-0 {FIT}", "or a transformation"),
        ("verify matcher.unbraid --pairs missing.csv --root data", "gone.png"),
        ("evaluate matcher.unbraid small.npz", "(N, 12, 12)"),
        ("encode matcher.unbraid data --out c.npz", "needs a Disentangler"),
        (f"swap matcher.unbraid {A} {B} --out s.png", "draws with analogy"),
        (f"analogy good.unbraid {A} {B} {C} --out s.png", "draws with edit, swap"),
        ("index matcher.unbraid small.npz --out g", "(N, 12, 12)"),
        ("index matcher.unbraid data --factor place --out g", "searched by 'who'"),
        ("index matcher.unbraid data --out good.unbraid", "needs a Gallery"),
        ("index matcher.unbraid data --out labels.csv", "not an unbraid"),
        ("index g data --out h", "holds a Gallery"),
        (f"search g {A} --model good.unbraid", "built by another model"),
        (f"search matcher.unbraid {A}", "needs a Gallery"),
        ("search g small.npz", "(N, 12, 12)"),
        ("search g gone.png", "does not exist"),
        (f"search g {A} --sheet {A}", "--sheet is"),
        ("remove g s1-0/left_0.png gone.png", "no image called 'gone.png'"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_the_gallery_whole(run, refuses, command, message):
    run("index matcher.unbraid data --out g")
    np.savez("small.npz", images=np.ones((4, 6, 6)), who=[1, 1, 2, 2])
    Path("missing.csv").write_text("s1-0/left_0.png,s1-0/gone.png\n")
    refuses(command, message)
