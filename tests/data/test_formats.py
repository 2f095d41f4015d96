"""The field's formats, as they are downloaded."""

import gzip
import struct

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import unbraid
from unbraid import InputError, InputWarning

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 8, 8), dtype=np.uint8)
LABELS = np.array([3, 1, 3, 1], dtype=np.uint8)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def idx(array, kind=0x08):
    return struct.pack(f">HBB{array.ndim}I", 0, kind, array.ndim, *array.shape) + array.tobytes()


def write_images(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[0]).save(root / name)


@pytest.mark.parametrize("name", ["a-{}-idx{}-ubyte", "a-{}-idx{}-ubyte.gz", "a-{}.idx{}-ubyte"])
def test_idx_files_find_their_labels(tmp_path, name):
    pack = gzip.compress if name.endswith(".gz") else bytes
    (images := tmp_path / name.format("images", 3)).write_bytes(pack(idx(IMAGES)))
    (labels := tmp_path / name.format("labels", 1)).write_bytes(pack(idx(LABELS)))
    for data in (unbraid.read(images), unbraid.read(images, labels), unbraid.read(tmp_path)):
        assert_array_equal(data.images, IMAGES)
        assert data.labels.to_dict("list") == {"identity": [3, 1, 3, 1]}


def test_idx_is_big_endian(tmp_path):
    (tmp_path / "a.idx").write_bytes(idx((IMAGES / 7).astype(">f4"), kind=0x0D))
    assert_allclose(unbraid.read("a.idx").images, IMAGES / 7, rtol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES)[:-1], "does not fit the shape"),
        (idx(IMAGES) + b"0", "does not fit the shape"),
        (gzip.compress(idx(IMAGES)), "must end in .gz"),
        (idx(LABELS), r"shape \(4,\)"),
        (b"", "Cannot read"),
    ],
    ids=range(5),
)
def test_bad_idx(tmp_path, content, message):
    (tmp_path / "a.idx").write_bytes(content)
    with pytest.raises(InputError, match=message):
        unbraid.read("a.idx")


@pytest.mark.parametrize(
    "text", ["who\nx\ny\nx\ny\n", "file;who\n3;y\n2;x\n1;y\n0;x\n", ",who\n0,x\n1,y\n2,x\n3,y\n"]
)
def test_npy_takes_labels_in_order_or_by_row_number(tmp_path, text):
    np.save("a.npy", np.asfortranarray(IMAGES))
    (tmp_path / "labels.csv").write_text(text)
    data = unbraid.read("a.npy", "labels.csv")
    assert_array_equal(data.images, IMAGES)
    assert data.labels.to_dict("list") == {"who": ["x", "y", "x", "y"]}


def test_labels_of_another_length_are_refused(tmp_path):
    np.save("a.npy", IMAGES)
    np.save("labels.npy", LABELS[:3])
    (tmp_path / "labels.csv").write_text("x\ny\nx\ny\n")
    for labels in ("labels.npy", "labels.csv"):
        with pytest.raises(InputError, match="4 rows"):
            unbraid.read("a.npy", labels)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csc_array])
def test_mat_images_are_stored_column_by_column(store):
    rows = np.array([image.ravel(order="F") for image in IMAGES], dtype=float)
    scipy.io.savemat("a.mat", {"fea": store(rows), "gnd": LABELS[:, None]}, do_compression=True)
    data = unbraid.read("a.mat", subject="who")
    assert_array_equal(data.images, IMAGES)
    assert data.labels["who"].tolist() == [3, 1, 3, 1]


def test_other_mat_files(tmp_path):
    scipy.io.savemat("vectors.mat", {"fea": np.ones((4, 9))})
    assert unbraid.read("vectors.mat").images.shape == (4, 9)
    scipy.io.savemat("other.mat", {"X": np.ones((4, 9))})
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3".ljust(124) + b"\x00\x02IM")
    (tmp_path / "cut.mat").write_bytes((tmp_path / "vectors.mat").read_bytes()[:-20])
    for name, message in {"other": "'fea'.*'X'", "new": "-v7", "cut": "Cannot read"}.items():
        with pytest.raises(InputError, match=message):
            unbraid.read(f"{name}.mat")


@pytest.mark.parametrize(
    ("text", "factors", "labels"),
    [
        ("file,who,x0,x1\na,007,1.5,-2\nb,7,3e2,.5\n", None, {"who": ["007", "7"]}),
        ("Title\n\n;0;1;who\na;1.5;-2;007\nb;300;0.5;7\n", None, {"who": ["007", "7"]}),
        (
            "path\twidth\tmass\twho\na\t1.5\t-2\t007\nb\t300\t.5\t7\n",
            ["who"],
            {"who": ["007", "7"]},
        ),
        ("file,width,mass,who\na,1.5,-2,NA\nb,300,0.5,x\n", None, {"who": ["NA", "x"]}),
        ("1.5,-2,x\n300,0.5,y\n", None, {"column 3": ["x", "y"]}),
        ("1.5,-2\n300,0.5\n", None, {}),
    ],
)
def test_tables_of_vectors(tmp_path, text, factors, labels):
    (tmp_path / "a.csv").write_text(text)
    data = unbraid.read("a.csv", factors=factors)
    assert data.images.tolist() == [[1.5, -2], [300, 0.5]]
    assert data.labels.to_dict("list") == labels
    assert data.names == (["0", "1"] if text[0] == "1" else ["a", "b"])


@pytest.mark.parametrize("last", ["Total,4,6", "Average,2,3.0"])
def test_a_row_that_sums_up_the_others_is_left_out(tmp_path, last):
    (tmp_path / "a.csv").write_text(f"who,x0,x1\na,1,2\nb,3,4\n{last}\n")
    with pytest.warns(InputWarning, match="row of totals"):
        data = unbraid.read("a.csv")
    assert data.images.tolist() == [[1, 2], [3, 4]]
    assert data.labels.who.tolist() == ["a", "b"]


def test_a_subject_that_is_called_total_stays(tmp_path):
    (tmp_path / "a.csv").write_text("who,x0,x1\nShell,1,2\nEsso,3,4\nTotal,9,1\n")
    assert len(unbraid.read("a.csv")) == 3


def test_a_column_that_may_be_a_label_is_pointed_out(tmp_path):
    (tmp_path / "a.csv").write_text("width,mass,kind\n.1,.2,1\n.3,.4,1\n.5,.6,2\n.7,.8,2\n")
    with pytest.warns(InputWarning, match="'kind' is read as part of the vectors"):
        unbraid.read("a.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("width;mass\n1,5;2,5\n3,5;4,5\n", "a point for decimals"),
        ("file,who\na.png,7\n", "give their folder"),
        ("file,who\n", "no rows"),
        ("width,mass\nmm,kg\n1,2\n3,4\n", "Row 2 .* 'mm' under 'width'"),
    ],
)
def test_bad_tables_of_vectors(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        unbraid.read("a.csv")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x0,x1\n1,2\n3,\n", [[1, 2], [3, np.nan]]),
        ("x0,x1,x2\n1,2,NA\n3,4,NA\n", [[1, 2, np.nan], [3, 4, np.nan]]),
        ("1,,\n1,2,3\n4,5,6\n", [[1, np.nan, np.nan], [1, 2, 3], [4, 5, 6]]),
    ],
)
def test_empty_cells_of_a_vector_are_gaps(tmp_path, text, values):
    (tmp_path / "a.csv").write_text(text)
    assert_array_equal(unbraid.read("a.csv").images, values)


@pytest.mark.parametrize("counts", ["1\t2", "2"])
@pytest.mark.parametrize("layout", ["{0}/{0}_000{1}.jpg", "faces/{0}_000{1}.pgm"])
def test_lfw_pairs(tmp_path, counts, layout):
    write_images(tmp_path, [layout.format(*each) for each in [("A_B", 1), ("A_B", 2), ("C", 1)]])
    (tmp_path / "pairs.txt").write_text(f"{counts}\nA_B\t1\t2\nA_B\t2\tC\t1\n")
    pairs = unbraid.read(tmp_path, pairs="pairs.txt").pairs["identity"]
    assert pairs.tolist() == [[0, 1, 1], [1, 2, 0]]
    (tmp_path / "pairs.txt").write_text(f"{counts}\nA_B\t1\t2\nA_B\t2\n")
    with pytest.raises(InputError, match="row 3 does not fit"):
        unbraid.read(tmp_path, pairs="pairs.txt")


def test_hugging_face_metadata_in_each_split(tmp_path):
    write_images(tmp_path, ["test/a.png", "train/a.png", "train/more/b.png"])
    (tmp_path / "test/metadata.csv").write_text("file_name,who\na.png,x\n")
    (tmp_path / "train/metadata.csv").write_text("file_name,who\nmore/b.png,z\na.png,y\n")
    assert unbraid.read(tmp_path).labels.to_dict("list") == {"who": ["x", "y", "z"]}
    assert unbraid.read("train").labels.to_dict("list") == {"who": ["y", "z"]}
    (tmp_path / "train/a.png").unlink()
    with pytest.raises(InputError, match=r"row 3: a\.png"):
        unbraid.read(tmp_path)
    assert len(unbraid.read(tmp_path, factors=[])) == 2


def test_real_mnist_equals_its_npz(real_data):
    raw, stored = unbraid.read(real_data / "raw/mnist"), unbraid.read(real_data / "mnist.npz")
    assert_array_equal(raw.images, stored.images)
    assert_array_equal(raw.labels["identity"], stored.labels["digit"])


def test_real_mat_is_its_npz_but_for_that_ones_jpeg_loss(real_data):
    raw = unbraid.read(real_data / "raw/PIE_32x32_first10.mat")
    stored = unbraid.read(real_data / "pie.npz")[: len(raw)]
    assert np.abs(raw.images.astype(int) - stored.images).mean((1, 2)).max() < 7
    assert_array_equal(raw.labels["identity"], stored.labels["identity"])


def test_real_lfw_pairs_agree_with_the_labels(real_data):
    labels = unbraid.read(real_data / "lfw.npz").labels
    names = [f"{who}_{shot:04}.jpg" for who, shot in zip(labels.identity, labels.shot, strict=True)]
    np.savez("a.npz", images=np.zeros((len(names), 2)), names=names)
    first, second, match = (
        unbraid.read("a.npz", pairs=real_data / "raw/lfw/pairs.txt").pairs["identity"].T
    )
    who = labels.identity.to_numpy()
    assert (len(match), match.sum()) == (6000, 3000)
    assert_array_equal(who[first] == who[second], match)


def test_real_orl_is_like_its_npz(real_data):
    raw = unbraid.read(real_data / "raw/att_faces", pattern="s{identity}/{shot}.pgm")
    table = raw.labels.assign(file=raw.names, left=0, top=14, right=92, bottom=106)
    table.to_csv("labels.csv", index=False)
    box = ["left", "top", "right", "bottom"]
    cropped = unbraid.read(real_data / "raw/att_faces", "labels.csv", box=box, image_size=48)
    order = cropped.labels.astype(int).sort_values(["identity", "shot"]).index
    stored = unbraid.read(real_data / "orl.npz").images
    assert np.abs(cropped.images[order].astype(int) - stored).mean() < 1


def test_real_yale_b_leaves_out_its_other_files(real_data):
    with pytest.warns(InputWarning, match="Ambient"):
        data = unbraid.read(real_data / "raw/CroppedYale", pattern="{identity}/{_}_P00A{light}.pgm")
    assert (len(data), len(data.skipped)) == (15, 3)
    assert pd.crosstab(data.labels.identity, data.labels.light).shape == (3, 5)
