import json

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import unbraid

A, B = "data/s1-0/left_0.png", "data/s1-1/right_8.png"


def test_fit_and_draw_with_the_conv_layer(run):
    output = run("fit data.npz --features conv --max-steps 3 --drawing-steps 2 --out m.unbraid")
    assert "Drawing" in output.err
    run(f"swap m.unbraid {A} {B} --factor place --out s.png")
    drawn = unbraid.load("m.unbraid").swap(A, B, "place")[0]
    assert_allclose(np.array(Image.open("s.png")), drawn.clip(0, 255), atol=4)


def test_a_layer_that_cannot_draw_says_so(run, refuses):
    run("fit data.npz --features omp --max-steps 3 --out m.unbraid")
    refuses(f"swap m.unbraid {A} {B} --out s.png", "cannot draw pictures")


def test_a_continuous_factor(run):
    labels = pd.read_csv("labels.csv").replace({"left": -30, "middle": 0, "right": 30})
    labels.to_csv("labels.csv", index=False)
    run("fit data --labels labels.csv --continuous place --max-steps 3 --out m.unbraid")
    output = run(f"traverse m.unbraid {A} --factor place --values -12.5,0,7 --out t.png")
    assert output.out.split() == ["-12.5", "0", "7"]
    assert Image.open("t.png").size == (36, 12)
    assert "±" in run("evaluate m.unbraid data --labels labels.csv").out
    result = json.loads(run("evaluate m.unbraid data --labels labels.csv --json").out)
    assert result["factors"]["place"]["mean_error"] < 5


def test_boxes_reach_fit_evaluate_and_crop(run, refuses, new_tiles):
    labels = pd.read_csv("labels.csv")
    left = labels.place.map({"left": 0, "middle": 4, "right": 8})
    labels.assign(x=left, y=0, w=4, h=12).to_csv("labels.csv", index=False)
    source = "data --labels labels.csv --box x,y,w,h"
    assert "images of 12x4" in run(f"fit {source} --max-steps 3 --out m.unbraid").err
    result = json.loads(run(f"evaluate m.unbraid {source} --json").out)
    assert result["factors"]["who"]["pixel_baseline"]["auroc"] > 0.99
    run(f"crop {source} --out crops")
    assert_array_equal(Image.open("crops/s1-1/right_8.png.png"), new_tiles[0][8, :, 8:])
    refuses(f"crop {source} --out crops", "already holds something")
    refuses("crop data --out more", "--box or --landmarks")
