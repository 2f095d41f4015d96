"""The flags that say how to read, and messages in the command line's own words."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from numpy.testing import assert_allclose

import unbraid

QUICK = "--max-steps 2 --n-factors 8 --out m.unbraid"


@pytest.fixture
def table(run, tiles):
    X, y = tiles
    table = pd.DataFrame(X[:, 0, ::3] + 0.5, columns=["a", "b", "c", "d"])
    table = table.assign(who=y.who, batch=pd.factorize(y.place)[0] - 1, dose=y.index % 3 / 10)
    table.to_csv("t.csv", index=False)
    table.iloc[:, ::-1].to_csv("turned.csv", index=False)
    return table


def test_a_table_is_fitted_encoded_and_edited_by_its_names(run, table):
    fitted = run(f"fit t.csv --columns a,b,c,d --factors who,batch {QUICK}")
    assert "Columns left out of them: 'who', 'batch', 'dose'" in fitted.err
    encoded = run("encode m.unbraid turned.csv --out codes.npz")
    judged = run("evaluate m.unbraid turned.csv --factors who,batch")
    assert "Warning" not in encoded.err
    assert "image" not in "".join([*fitted, *encoded, *judged])
    assert "Raise --max-steps" in judged.out
    model = unbraid.load("m.unbraid")
    assert_allclose(np.load("codes.npz")["who"], model.encode(table)["who"])
    run("edit m.unbraid turned.csv --set batch=-1 --out moved")
    moved = pd.read_csv("moved/turned.csv")
    assert_allclose(moved[[*"abcd"]], model.edit(table, {"batch": -1}), rtol=1e-6)
    assert moved.batch.equals(table.batch)


def test_a_nuisance_of_numbers_is_a_label_and_not_a_part_of_the_vector(run, table):
    table.drop(columns="who").to_csv("t.csv", index=False)
    run(f"fit t.csv --nuisance batch --columns !do* {QUICK}")
    model = unbraid.load("m.unbraid")
    assert (model.nuisance, model.feature_names_in_.tolist()) == (["batch"], [*"abcd"])
    assert "rest" in model.encode(table)


def test_unknown_labels(run):
    assert "place: 2 values, 24 images unlabelled" in run("inspect data.npz --unknown left").out
    output = run("inspect data.npz --unknown place=left,right,who=s1-0").out
    assert "6 images unlabelled" in output
    assert "48 images unlabelled" in output


def test_the_model_keeps_the_range_and_the_padding(run, tmp_path):
    (tmp_path / "deep").mkdir()
    for row, values in enumerate(np.random.default_rng(0).integers(0, 4000, (4, 6, 6), "u2")):
        tifffile.imwrite(f"deep/{row}.tif", values)
    assert "0 is black and 4095 white" in run(f"fit deep --pixel-range 0,4095 --pad {QUICK}").err
    rules = unbraid.load("m.unbraid").input_format_.rules
    assert (rules.pixel_range, rules.pad) == ((0, 4095), True)


def test_a_model_of_crops_takes_those_of_crop_in_silence(run):
    pd.read_csv("labels.csv").assign(x=0, y=0, w=50, h=100).to_csv("boxes.csv", index=False)
    boxed = "data --labels boxes.csv --box x,y,w,h --box-unit percent"
    run(f"fit {boxed} --features pixels {QUICK}")
    run(f"crop {boxed} --out crops")
    assert "fitted on crops" in run("encode m.unbraid data --out c.npz").err
    assert "Warning" not in run("encode m.unbraid crops --out c.npz").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("traverse good.unbraid data --out t.png", "data is a folder. Give one image file."),
        ("fit data --max-steps -1 --out m", "--max-steps must be"),
        ("fit data --noise -1 --out m", "--noise must be"),
        ("fit data --pixel-range 5 --out m", "--pixel-range must be"),
        ("fit data --visible binary --features conv --out m", "--visible binary needs --features"),
        ("inspect max_steps/a_b.npz", "max_steps/a_b.npz does not exist"),
    ],
)
def test_errors_name_flags(refuses, command, message):
    refuses(command, message)


def test_a_users_text_that_looks_like_an_argument_stays_as_it_is(refuses):
    refuses("fit data --out m --features max_steps", "'max_steps'")
    with pytest.raises(unbraid.InputError, match=r"^max_steps must"):
        unbraid.RBM(max_steps=-1).fit(np.eye(4))


def test_pytorch_running_out_of_memory_is_one_message(refuses, monkeypatch):
    monkeypatch.setattr(unbraid.Disentangler, "fit", lambda *_, **__: torch.empty(2**58))
    refuses("fit data --out m", "out of memory")
