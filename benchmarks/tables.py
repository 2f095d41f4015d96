"""Markdown tables, printed a row at a time so that a long run shows its results as it goes."""


def print_headings(*headings: str) -> None:
    print()
    print_row(*headings)
    print_row(*["---"] * len(headings))


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
