"""Tables whose cells have types: Parquet, and JSON records."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unbraid.extras import needing_extra
from unbraid.io.limits import MAX_ARRAY_BYTES, MAX_TABLE_BYTES, check_limit

SUFFIXES = (".json", ".jsonl", ".parquet")


def read_frame(path: Path, encoding: str | None) -> pd.DataFrame:
    """Headings are text. An index that pandas stored comes first, with no heading."""
    frame = _parquet(path) if path.suffix.lower() == ".parquet" else _json_lines(path, encoding)
    if not pd.api.types.is_integer_dtype(frame.index) and frame.index.name is None:
        frame = frame.rename_axis("" if frame.index.nlevels == 1 else frame.index.names)
    return frame.reset_index(drop=frame.index.names == [None]).rename(columns=str)


def as_text(cell: Any) -> str:
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))  # A gap turns a column of whole numbers to float.
    return "" if pd.isna(cell) is True else str(cell)


def _parquet(path: Path) -> pd.DataFrame:
    with needing_extra("parquet", "Reading Parquet"):
        from pyarrow import parquet
    about = parquet.read_metadata(path)
    groups = [about.row_group(i) for i in range(about.num_row_groups)]
    n_values = sum(each.column(i).num_values for each in groups for i in range(each.num_columns))
    size = max(8 * n_values, sum(each.total_byte_size for each in groups))
    check_limit(f"Unpacked, {path}", size, MAX_ARRAY_BYTES, "bytes")
    return pd.read_parquet(
        path, engine="pyarrow", dtype_backend="numpy_nullable"
    )  # whole numbers stay so


def _json_lines(path: Path, encoding: str | None) -> pd.DataFrame:
    """Not ``pandas.read_json``, which makes dates and numbers of labels."""
    check_limit(str(path), path.stat().st_size, MAX_TABLE_BYTES, "bytes")
    if path.suffix.lower() == ".json":
        if not isinstance(listed := json.loads(path.read_text(encoding or "utf-8-sig")), list):
            raise ValueError("it is neither a list of records nor annotations of a known kind")
        return pd.DataFrame([{**each} for each in listed], dtype=object)
    records = []
    for number, line in enumerate(path.read_text(encoding or "utf-8-sig").split("\n"), start=1):
        try:
            records += [{**json.loads(line)}] if line.strip() else []
        except (ValueError, TypeError) as error:
            raise ValueError(f"line {number} is not a JSON object") from error
    return pd.DataFrame(records, dtype=object)
