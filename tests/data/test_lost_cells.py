"""A table gives every label and column, or an error that names the cell."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

import unbraid
from unbraid import InputError
from unbraid.cli.writing import write_csv

FILES = ["-a.png", "b.png", "c.png", "d.png"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d").mkdir()
    for name in FILES:
        Image.new("L", (4, 4)).save(f"d/{name}")


def labels(table):
    return [None if pd.isna(x) else x for x in unbraid.read("d", table).labels.who]


def test_merged_cells_label_each_of_their_rows():
    table = pd.DataFrame({"who": [*"xxxy"], "file": FILES, "side": [*"lrlr"]})
    table.set_index(["who", "file"]).to_excel("t.xlsx")
    assert labels("t.xlsx") == [*"xxxy"]


@pytest.mark.parametrize(("cell", "message"), [("=A2", "B3 has a formula"), ("#REF!", "B3 holds")])
def test_a_cell_without_a_value_is_named(cell, message):
    workbook = openpyxl.Workbook()
    for row in [("file", "who"), *zip(FILES, ["x", cell, "y", "y"], strict=True)]:
        workbook.active.append(row)
    workbook.save("t.xlsx")
    with pytest.raises(InputError, match=message):
        labels("t.xlsx")


def test_long_numbers_beside_a_gap_stay_apart():
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(
        pyarrow.table({"file": FILES, "who": [2**53, 2**53 + 1, None, 1]}), "t.parquet"
    )
    assert labels("t.parquet") == [str(2**53), str(2**53 + 1), None, "1"]


def test_an_unclosed_quote_is_named_and_a_closed_one_may_hold_lines():
    Path("t.csv").write_text('file,who\nb.png,"x\nc.png,y\nd.png,y\n')
    with pytest.raises(InputError, match="row 2 opens a quote"):
        labels("t.csv")
    Path("t.csv").write_text('file,who\nb.png,"x\ny"\n')
    assert labels("t.csv")[1] == "x\ny"


def test_our_own_tables_read_back():
    written = ["=1+1", "'=x", "'tis", "-3"]
    write_csv(Path("t.csv"), ["file", "who"], zip(FILES, written, strict=True))
    assert labels("t.csv") == written


def test_too_many_rows_are_refused_before_any_is_parsed(monkeypatch):
    monkeypatch.setattr("unbraid.io.cells._text", None)
    Path("t.csv").write_bytes(b"1,2\n" * 10_000_001)
    with pytest.raises(InputError, match="10,000,001 rows"):
        unbraid.read("t.csv")


def columns_read(names):
    pd.DataFrame(np.random.default_rng(0).random((6, len(names))), columns=names).to_csv(
        "t.csv", index=False
    )
    return unbraid.read("t.csv").columns


def test_measurements_of_one_family_are_all_read_and_strangers_are_asked_about():
    names = ["Cells_Area", "Cells_Intensity", *(f"Cells_Zernike_4_{n}" for n in (0, 2, 4))]
    assert columns_read(names) == names
    with pytest.raises(InputError, match="or 'weight' too"):
        columns_read(["weight", "f1", "f2", "f3"])


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_list_in_a_cell_is_the_vector(name):
    table = pd.DataFrame(
        {"embedding": [[0.5, 1.0], [2.0, -1e-7]], "confidence": [0.9, 0.8], "size": [3.5, 4]}
    )
    table.to_csv("t.csv", index=False), table.to_json("t.jsonl", orient="records", lines=True)
    assert unbraid.read(name).images.tolist() == [[0.5, 1.0], [2.0, -1e-7]]
