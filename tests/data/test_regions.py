import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import unbraid
from tests.conftest import quick
from unbraid import InputError, InputWarning

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60), dtype=np.uint8)
CORNERS = ["x1", "y1", "x2", "y2"]


@pytest.fixture
def read(tmp_path):
    """Reads one image for each row of cells."""

    def read(rows, columns=CORNERS, images=None, **arguments):
        names = [f"{row}.png" for row in range(len(rows))]
        for name, image in zip(names, images or [PIXELS] * len(rows), strict=True):
            Image.fromarray(image).save(tmp_path / name)
        table = pd.DataFrame(rows, columns=columns).assign(file=names, who=names)
        table.to_csv(tmp_path / "labels.csv", index=False)
        return unbraid.read(tmp_path, tmp_path / "labels.csv", **arguments)

    return read


@pytest.mark.parametrize(
    ("cells", "columns", "arguments"),
    [
        ([10, 4, 30, 20], CORNERS, {}),
        ([10, 4, 20, 16], ["x", "y", "Width", "Height"], {}),
        ([10, 4, 20, 16], CORNERS, {"box_format": "xywh"}),
        ([20, 12, 20, 16], ["x", "y", "w", "h"], {"box_format": "cxcywh"}),
        ([15, 8, 25, 16], CORNERS, {"margin": 0.5}),
    ],
)
def test_a_box_is_a_slice_of_the_image(read, cells, columns, arguments):
    data = read([cells], columns, box=columns, **arguments)
    assert_array_equal(data.images[0], PIXELS[4:20, 10:30])
    assert list(data.labels) == ["who"]


def test_landmarks_undo_a_turn_and_a_shift(read):
    images = [PIXELS, np.rot90(PIXELS), np.pad(PIXELS, ((7, 0), (3, 0)))]
    points = [[26, 20, 34, 20], [20, 34, 20, 26], [29, 27, 37, 27]]
    for image in read(points, images=images, landmarks=CORNERS).images:
        assert np.abs(image.astype(int) - PIXELS[10:30, 20:40]).max() <= 1  # Pillow rounds down.


def test_a_model_reads_the_regions_again_and_not_the_whole_files(read):
    data = read([[x, 4, x + 12, 16] for x in range(0, 40, 5)], box=CORNERS)
    model = quick().fit(data.images)
    assert_array_equal(model.transform(data), model.transform(data.images))


def test_an_image_without_a_box_is_left_out_with_a_warning(read):
    with pytest.warns(InputWarning, match=r"0\.png: no box or landmarks"):
        assert read([[None] * 4, [0, 0, 9, 9]], box=CORNERS).names == ["1.png"]


@pytest.mark.parametrize(
    ("cells", "arguments", "message"),
    [
        ([30, 4, 10, 20], {"box": CORNERS}, "check box_format"),
        ([10, None, 30, 20], {"box": CORNERS}, "have gaps"),
        (["10px", 4, 30, 20], {"box": CORNERS}, "no units"),
        ([100, 4, 130, 20], {"box": CORNERS}, "outside the image of 60x40"),
        ([-9e5, -9e5, 9e5, 9e5], {"box": CORNERS}, "several times as large"),
        ([5, 5, 5, 5], {"landmarks": CORNERS}, "less than a pixel"),
        ([None] * 4, {"box": CORNERS}, "No image has values"),
        ([0, 0, 9, 9], {"box": ["x1", "y1", "x2", "y3"]}, "Unknown column 'y3'"),
        ([0, 0, 9, 9], {"box": CORNERS[:3]}, "four columns"),
        ([0, 0, 9, 9], {"landmarks": CORNERS[:2]}, "two or more points"),
        ([0, 0, 9, 9], {"box": CORNERS, "landmarks": CORNERS}, "either box"),
        ([0, 0, 9, 9], {"landmarks": CORNERS, "box_format": "xywh"}, "either box"),
    ],
)
def test_mistakes_are_refused(read, cells, arguments, message):
    with pytest.raises(InputError, match=message):
        read([cells], **arguments)


def test_each_row_of_a_file_is_a_crop(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    rows = "a.png,ann,0,0,8,8\na.png,bob,10,4,18,12\na.png,bob,10,4,18,12\n"
    (tmp_path / "metadata.csv").write_text(f"file,who,x1,y1,x2,y2\n{rows}")
    data = unbraid.read(tmp_path, box=CORNERS)
    assert_array_equal(data.images, [PIXELS[:8, :8], PIXELS[4:12, 10:18]])
    assert (data.names, data.labels.who.tolist()) == (["a.png#1", "a.png#2"], ["ann", "bob"])


@pytest.mark.parametrize(("unit", "whole"), [("fraction", 1), (None, 1), ("percent", 100)])
def test_boxes_in_other_units(read, unit, whole):
    cells = np.array([0.25, 0.1, 0.5, 0.5]) * whole
    assert_array_equal(read([cells], box=CORNERS, box_unit=unit).images[0], PIXELS[4:20, 15:30])


@pytest.mark.parametrize(
    ("cells", "side", "unit", "likely"),
    [
        ([25, 10, 50, 50], 200, None, "percent"),
        ([5, 5, 95, 70], 60, None, "percent"),
        ([10, 10, 160, 160], 200, "percent", "pixels"),
    ],
)
def test_numbers_that_look_like_another_unit(read, cells, side, unit, likely):
    check, kind = (pytest.warns, InputWarning) if unit else (pytest.raises, InputError)
    with check(kind, match=f"box_unit='{likely}'"):
        read([cells], images=[np.zeros((side, side), "u1")], box=CORNERS, box_unit=unit)


def test_a_model_of_crops_warns_of_whole_pictures(read, tmp_path):
    data = read([[x, 4, x + 18, 16] for x in range(0, 40, 5)], box=CORNERS)
    quick(max_steps=1).fit(data.with_factors([])).save(tmp_path / "model")
    for whole in (tmp_path / "0.png", unbraid.read(tmp_path, image_size=(12, 18))):
        with pytest.warns(InputWarning, match=r"fitted on crops.*0\.png"):
            unbraid.load(tmp_path / "model").encode(whole)
