"""Printing Markdown tables, a row at a time as a benchmark goes."""

from collections.abc import Callable, Mapping

import pandas as pd


def print_folds(sets: Mapping[str, pd.DataFrame], style: Callable[[str], str]) -> None:
    """A column for each set, and a row for each figure."""
    columns = {
        f"{name}, {len(folds)} folds": {key: over_folds(folds[key], style(key)) for key in folds}
        for name, folds in sets.items()
    }
    table = pd.DataFrame(columns).astype(object).fillna("")
    print_headings("", *table)
    for key, row in table.iterrows():
        print_row(str(key), *row)


def over_folds(values: pd.Series, style: str) -> str:
    """The mean ± standard deviation, then the first fold in brackets."""
    mean = f"{values.mean():{style}}"
    if values.count() == 1:
        return mean
    return f"{mean} ± {values.std():{style}} ({values[0]:{style}})"


def print_headings(*headings: str) -> None:
    print()
    print_row(*headings)
    print_row(*["---"] * len(headings))


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
