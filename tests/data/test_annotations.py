"""From whole photographs and what tools write of them, to a crop and a label for each subject."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import unbraid
from unbraid import InputWarning
from unbraid.cli import main
from unbraid.features import finding

BOXES = [
    ("a", "ann", 200, 40, 80, 60),
    ("a", "bob", 20, 130, 60, 80),
    ("b", "ann", 100, 90, 70, 70),
]
SHADES = {"ann": 250, "bob": 120}


@pytest.fixture(autouse=True)
def photographs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d/images").mkdir(parents=True)
    for name in "ab":
        pixels = np.zeros((240, 320), np.uint8)
        for _, who, x, y, w, h in own(name):
            pixels[y : y + h, x : x + w] = SHADES[who]
        Image.fromarray(pixels).save(f"d/images/{name}.png")


def own(name):
    return [box for box in BOXES if box[0] == name]


def assert_cropped(data, labelled=True):
    expected = [SHADES[who] for _, who, *_ in BOXES]
    assert [np.unique(image).tolist() for image in data.images] == [[x] for x in expected]
    assert data.labels.to_dict("list") == ({"identity": ["ann", "bob", "ann"]} if labelled else {})


def coco():
    images = [{"id": x, "file_name": f"{x}.png", "width": 640, "height": 480} for x in "ab"]
    boxes = [
        {"image_id": x, "category_id": who, "bbox": [2 * at for at in box]}
        for x, who, *box in BOXES
    ]
    kinds = [{"id": who, "name": who} for who in SHADES]
    Path("d/coco.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": kinds})
    )
    return "d/coco.json"


def yolo():
    Path("d/labels").mkdir()
    Path("d/classes.txt").write_text("ann\nbob\n")
    for name in "ab":
        rows = (
            f"{int(who == 'bob')} {(x + w / 2) / 320} {(y + h / 2) / 240} {w / 320} {h / 240}"
            for _, who, x, y, w, h in own(name)
        )
        Path(f"d/labels/{name}.txt").write_text("\n".join(rows))
    return "d/labels"


def voc():
    Path("d/Annotations").mkdir()
    for name in "ab":
        objects = "".join(
            f"<object><name>{who}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
            f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
            for _, who, x, y, w, h in own(name)
        )
        text = f"<annotation><filename>IMG_{name}.jpg</filename>{objects}</annotation>"
        Path(f"d/Annotations/{name}.xml").write_text(text)
    return "d/Annotations"


def labelme():
    for name in "ab":
        shapes = [
            {"label": who, "points": [[x + w, y], [x, y + h]]} for _, who, x, y, w, h in own(name)
        ]
        about = {"shapes": shapes, "imagePath": f"..\\old\\{name}.png"}
        Path(f"d/images/{name}.json").write_text(json.dumps(about))
    return "d/images"


@pytest.mark.parametrize("write", [coco, yolo, voc, labelme])
def test_annotations_give_a_crop_and_a_label_whether_asked_for_or_not(write):
    path = write()
    assert_cropped(unbraid.read("d"))
    assert_cropped(unbraid.read("d/images", path))
    assert_cropped(unbraid.read("d", factors=[]), labelled=False)


def test_megadetectors_animals_are_cropped_and_its_people_and_guesses_are_not():
    def found(name):
        boxes = [[x / 320, y / 240, w / 320, h / 240] for *_, x, y, w, h in own(name)]
        others = [
            {"category": kind, "conf": conf, "bbox": [0, 0, 1, 1]}
            for kind, conf in [("2", 0.9), ("1", 0.02)]
        ]
        return [*others, *({"category": "1", "conf": 0.9, "bbox": box} for box in boxes)]

    images = [{"file": f"images/{name}.png", "detections": found(name)} for name in "ab"]
    kinds = {"1": "animal", "2": "person"}
    Path("md.json").write_text(json.dumps({"images": images, "detection_categories": kinds}))
    assert_cropped(unbraid.read("d", "md.json", factors=[]), labelled=False)


def table():
    found = pd.DataFrame(BOXES, columns=["img_path", "identity", "x", "y", "w", "h"])
    return found.assign(img_path=found.img_path + ".png")


@pytest.mark.parametrize(
    "columns",
    [
        {"ymin": "y", "xmin": "x", "ymax": "y + h", "xmax": "x + w"},
        {"XMin": "x", "XMax": "x + w", "YMin": "y", "YMax": "y + h"},
        {"bbox_h": "h", "bbox_w": "w", "bbox_x": "x", "bbox_y": "y"},
        {"x_center": "x + w / 2", "y_center": "y + h / 2", "width": "w", "height": "h"},
    ],
)
def test_box_columns_go_by_their_names(columns):
    found = table()
    boxes = pd.DataFrame({name: found.eval(formula) for name, formula in columns.items()})
    found[["img_path", "identity"]].join(boxes).to_csv("t.csv", index=False)
    assert_cropped(unbraid.read("d", "t.csv"))
    assert_cropped(unbraid.read("d", "t.csv", box=[*columns]))


def test_a_table_of_wildlife_datasets_and_a_list_of_records():
    found = table().rename(columns={"img_path": "path"})
    found = found[["path", "identity"]].assign(bbox=found[[*"xywh"]].to_numpy().tolist())
    found.to_json("t.json", orient="records")
    assert_cropped(unbraid.read("d", "t.json"))
    found.assign(image_id=[0, 1, 2], species="cow").to_csv("t.csv", index=False)
    assert_cropped(unbraid.read("d", "t.csv"))


@pytest.mark.parametrize("bad", [[0] * 4, [-1] * 4, ["NA"] * 4, [5, 5, "", 9]])
def test_one_bad_box_is_skipped_and_named(bad):
    rows = pd.DataFrame([*table().to_numpy(), ["b.png", "bob", *bad]], columns=table().columns)
    rows.to_csv("t.csv", index=False)
    with pytest.warns(InputWarning, match="b.png#2: its box marks nothing"):
        assert_cropped(unbraid.read("d", "t.csv"))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_box_on_the_stored_pixels_of_a_turned_file_follows_the_turn(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    for name in "ab":
        Image.open(f"d/images/{name}.png").copy().save(f"d/images/{name}.png", exif=exif)
    table().assign(width=320, height=240).to_csv("t.csv", index=False)
    assert_cropped(unbraid.read("d", "t.csv"))


def test_subjects_in_folders_join_boxes_in_a_table():
    (
        Path("d/images").rename("d/ann"),
        Path("d/bob").mkdir(),
        Path("d/ann/b.png").rename("d/bob/b.png"),
    )
    table().drop(columns="identity").rename(columns={"img_path": "shot"}).to_csv(
        "t.csv", index=False
    )
    assert unbraid.read("d", "t.csv").labels.to_dict("list") == {"identity": ["ann", "ann", "bob"]}


def test_a_wildbook_sheet_gives_individuals_and_encounters():
    headings = (
        "Encounter.mediaAsset0,Encounter.mediaAsset1,MarkedIndividual.individualID,Encounter.year"
    )
    Path("t.csv").write_text(f"{headings}\na.png,b.png,Z-1,2020\n")
    expected = {"encounter": ["2", "2"], "identity": ["Z-1", "Z-1"]}
    assert unbraid.read("d", "t.csv").labels.to_dict("list") == expected


def test_annotations_that_a_table_displaces_are_named():
    coco(), Path("t.csv").write_text("image_id,who\na,x\nb,y\n")
    with pytest.warns(InputWarning, match="coco.json"):
        assert unbraid.read("d", "t.csv").labels.who.tolist() == ["x", "y"]


def crop(words):
    with pytest.raises(SystemExit, match="0"):
        main(["crop", "d", "--out", "crops", *words.split()])


def test_crops_are_at_full_size_with_their_labels():
    Path("t.csv").write_text("file,who,bbox\na.png,ann,10 10 300 200\nb.png,bob,0 0 200 150\n")
    crop("--labels t.csv")
    assert_array_equal(
        Image.open("crops/images/a.png.png"),
        np.asarray(Image.open("d/images/a.png"))[10:210, 10:310],
    )
    assert unbraid.read("crops").labels.to_dict("list") == {"who": ["ann", "bob"]}
    assert Path("crops-sheet.png").exists()


def test_a_subject_is_found_from_a_word(monkeypatch):
    def detect(image, candidate_labels, **_):
        left, top, right, bottom = image.point(lambda x: 255 * (x == 120)).getbbox() or [0] * 4
        box = {"xmin": left, "ymin": top, "xmax": right, "ymax": bottom}
        return [{"box": box, "score": 0.1}] * bool(right and "bob" in candidate_labels[0])

    monkeypatch.setattr(finding, "_detector", lambda: detect)
    with warnings.catch_warnings(action="ignore"):
        crop("--find bob")
        assert_array_equal(unbraid.read("crops").images, np.full((1, 80, 60), 120))
        assert_array_equal(unbraid.read("d", "crops/boxes.csv").images, np.full((1, 80, 60), 120))
