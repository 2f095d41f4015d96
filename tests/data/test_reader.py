import itertools
import unicodedata

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import unbraid
from unbraid import InputError, InputWarning

NAMES = ["ann/left_1.png", "ann/right_2.png", "bob/left_3.png", "bob/right_4.png"]
CLEAN = "file,who,side\nbob/left_3.png,007,NA\nann/left_1.png,7,\nann/right_2.png,07,None\n"
EXPECTED = [["7", None], ["07", "None"], ["007", "NA"], [None, None]]


@pytest.fixture
def folder(tmp_path):
    for shade, name in enumerate(NAMES):
        (path := tmp_path / "faces" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), shade).save(path)
    return tmp_path / "faces"


def table(folder, text, encoding="utf-8"):
    (path := folder.parent / "table.csv").write_bytes(text.encode(encoding))
    return path


def cells(data):
    return [[None if pd.isna(cell) else cell for cell in row] for row in data.labels.to_numpy()]


def test_sub_folders_are_one_factor(folder):
    data = unbraid.read(folder)
    assert data.names == NAMES
    assert data.images[:, 0, 0].tolist() == [0, 1, 2, 3]
    assert data.labels.to_dict("list") == {"identity": ["ann", "ann", "bob", "bob"]}


def test_pattern_names_the_parts_and_reports_what_does_not_fit(folder):
    Image.new("L", (4, 4)).save(folder / "ann" / "stray.png")
    with pytest.warns(InputWarning, match="stray"):
        data = unbraid.read(folder, pattern="{who}/{the side}_{_}.png")
    assert data.names == NAMES
    assert data.labels["the side"].tolist() == ["left", "right"] * 2


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("{a}.jpg", "ann/left_1.png"), ("{a/b.png", "Cannot read"), ("{}/{b}.png", "braces")],
)
def test_bad_patterns(folder, pattern, message):
    with pytest.raises(InputError, match=message):
        unbraid.read(folder, pattern=pattern)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("Labels, spring\n\n" + CLEAN.replace(",", ";") + ";;\n", "utf-8"),
        (CLEAN.replace(",", " , ").replace("file", "File Name"), "utf-8"),
        (CLEAN.replace("ann/", "ann\\").replace("bob/", "./bob/"), "utf-8"),
        (CLEAN.replace("ann/", "").replace("bob/", "faces/bob/"), "utf-8"),
        ("".join(f"{i or ''},{row}\n" for i, row in enumerate(CLEAN.split())), "utf-8"),
    ],
)
def test_labels_are_joined_by_name_and_stay_text(folder, text, encoding):
    data = unbraid.read(folder, labels=table(folder, text, encoding))
    assert list(data.labels) == ["who", "side"]
    assert cells(data) == EXPECTED


def test_labels_from_a_workbook(folder):
    path = folder.parent / "labels.xlsx"
    pd.DataFrame([row.split(",") for row in CLEAN.split()]).to_excel(
        path, header=False, index=False
    )
    assert cells(unbraid.read(folder, labels=path)) == EXPECTED


@pytest.mark.parametrize(
    ("label", "encoding"),
    [
        *itertools.product(["Łódź", "顔", "Laë Léfâ ✅"], ["utf-8", "utf-8-sig", "utf-16"]),
        *itertools.product(["Åse Ødegård", "Zoë “Z” Müller"], ["cp1252"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*As Windows-1252")
def test_short_tables_in_the_usual_encodings(folder, label, encoding):
    path = table(folder, "file,who\n" + "".join(f"{name},{label}\n" for name in NAMES), encoding)
    assert unbraid.read(folder, labels=path).labels["who"].tolist() == [label] * 4


def test_another_code_page_is_shown_as_it_was_read_and_can_be_stated(folder):
    path = table(folder, "file,who\nann/left_1.png,Łódź\n", "cp1250")
    with pytest.warns(InputWarning, match="'£ódŸ'. If that is garbled, give its encoding"):
        unbraid.read(folder, labels=path)
    assert unbraid.read(folder, labels=path, encoding="cp1250").labels["who"][0] == "Łódź"


def test_decomposed_names_are_found_and_returned_as_spelled(folder):
    on_disk = unicodedata.normalize("NFD", "café.png")
    Image.new("L", (4, 4)).save(folder / on_disk)
    data = unbraid.read(folder, labels=table(folder, "file,who\ncafé.png,x\n"))
    assert data.labels["who"][data.names.index(on_disk)] == "x"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "bob/gone.png,1,2\n", "row 5: bob/gone.png"),
        (CLEAN + "bob/left_3.png,8,NA\n", "Rows 2 and 5"),
        (CLEAN + "bob/right_4.png,Smith, Bob,left\n", "Row 5 .* no heading"),
        (CLEAN.partition("\n")[2], "no column of file names"),
        (CLEAN.replace("side", "who"), "more than one column headed 'who'"),
        ("file\nann/left_1.png\n", "holds no labels"),
        ("", "no column of file names"),
    ],
)
def test_bad_labels_files(folder, text, message):
    with pytest.raises(InputError, match=message):
        unbraid.read(folder, labels=table(folder, text))


@pytest.mark.parametrize(("yes", "no"), [(1, 0), (1, -1), ("TRUE", "false"), ("same", "different")])
def test_pairs_with_flags_and_factors(folder, yes, no):
    a, b, c, _ = NAMES
    text = f"x;y;Match;factor\n{a};{b};{yes};\n{a};{c};{no};\n{c};{a};{yes};side\n"
    data = unbraid.read(folder, pairs=table(folder, text))
    assert data.pairs["identity"].tolist() == [[0, 1, 1], [0, 2, 0]]
    assert data.pairs["side"].tolist() == [[2, 0, 1]]
    assert data.labels.empty
    assert data[[2, 0]].pairs["identity"].tolist() == [[1, 0, 0]]


@pytest.mark.parametrize("heading", ["", "a,b\n", "Our pairs\n"])
def test_pairs_need_no_heading(folder, heading):
    data = unbraid.read(folder, pairs=table(folder, heading + "{},{}\n{},{}\n".format(*NAMES)))
    assert data.pairs["identity"].tolist() == [[0, 1, 1], [2, 3, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,match\n{0},{1},2\n", "Row 2 .* same/different"),
        ("a,b,same\n{0},{1},0\n", "'match'"),
        ("{0},{1},0\n", "'match'"),
        ("{0},{1}\n{0},{2},0\n", "Row 2"),
        ("gone.png,{1}\n{0},{1}\n", "row 1: gone.png"),
        ("a,b\n{0},\n{0},{1}\n", "[Rr]ow 2"),
        ("a,b\nann,{2}\n{0},{1}\n", "row 2: ann"),
        ("a,b\n", "no pairs"),
    ],
)
def test_bad_pairs_files(folder, text, message):
    with pytest.raises(InputError, match=message):
        unbraid.read(folder, pairs=table(folder, text.format(*NAMES)))


def test_npz(tmp_path):
    np.savez(tmp_path / "a.npz", images=np.ones((2, 3, 3)), who=["x", "y"], angle=[5, 10])
    data = unbraid.read(tmp_path / "a.npz")
    assert data.images.shape == (2, 3, 3)
    assert data.labels.to_dict("list") == {"who": ["x", "y"], "angle": [5, 10]}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.ones((2, 3)), "b": np.ones((2, 3))}, "one array.*'a'.*'b'"),
        ({"images": np.ones((2, 3)), "who": [1, 2, 3]}, r"\(3,\).*2 rows"),
        ({"images": np.ones((2, 3)), "who": np.array([1, None])}, "allow_pickle"),
    ],
)
def test_bad_npz(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        unbraid.read(tmp_path / "a.npz")


def test_real_folder_by_pattern(real_data):
    pattern = "{identity}/{_}_{pose}_{expression}_{eyes}_4.pgm"
    data = unbraid.read(real_data / "raw" / "faces_4", pattern=pattern)
    assert data.images.shape == (624, 30, 32)
    assert data.labels.nunique().tolist() == [20, 4, 4, 2]
