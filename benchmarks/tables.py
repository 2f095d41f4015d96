"""Running a benchmark's parts, and printing Markdown tables a row at a time as it goes."""

import argparse
import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import pandas as pd

from benchmarks.datasets import FOLDS


def run_parts(description: str | None, parts: Mapping[str, Callable[[Path], None]]) -> Path:
    """Call the parts that the command line names with the folder for figures, and return it."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {list(parts)}; by default all")
    parser.add_argument("--out", type=Path, default=Path("figures"))
    arguments = parser.parse_args()
    arguments.out.mkdir(exist_ok=True)
    for name in arguments.parts or parts:
        parts[name](arguments.out)
    return arguments.out


def run_folds(
    description: str | None,
    sets: Collection[str],
    measure: Callable[[str, int, Path], None],
    folds: int = FOLDS,
) -> Path:
    """Call ``measure`` on each set and fold that the command line names, and return its folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sets", nargs="*", help=f"any of {list(sets)}; by default all")
    parser.add_argument("--folds", type=int, nargs="*", default=range(folds))
    parser.add_argument("--out", type=Path, default=Path("figures"))
    arguments = parser.parse_args()
    arguments.out.mkdir(exist_ok=True)
    for name in arguments.sets or sets:
        for fold in arguments.folds:
            measure(name, fold, arguments.out)
    return arguments.out


def print_folds(out: Path, prefix: str, sets: Collection[str], style: Callable[[str], str]) -> None:
    """The files ``<prefix>-<set>-<fold>.json``: the mean ± standard deviation, and fold 0."""
    columns = {}
    for name in sets:
        if paths := sorted(out.glob(f"{prefix}-{name}-*.json")):
            folds = pd.DataFrame([json.loads(path.read_text()) for path in paths])
            columns[f"{name}, {len(folds)} folds"] = {
                k: over_folds(folds[k], style(k)) for k in folds
            }
    table = pd.DataFrame(columns).astype(object).fillna("")
    print_headings("", *table)
    for key, row in table.iterrows():
        print_row(str(key), *row)


def over_folds(values: pd.Series, style: str) -> str:
    spread = f" ± {values.std():{style}} ({values[0]:{style}})"
    return f"{values.mean():{style}}" + spread * (len(values) > 1)


def print_headings(*headings: str) -> None:
    print()
    print_row(*headings)
    print_row(*["---"] * len(headings))


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
