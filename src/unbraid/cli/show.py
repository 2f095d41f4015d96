"""Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from unbraid import Disentangler, Evaluation
    from unbraid.metrics import Cell, Separation
    from unbraid.training import Progress


def note(message: str) -> None:
    print(message, file=sys.stderr)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    # As Text, so that a label such as [bold] is not taken for markup.
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


@contextmanager
def progress_bar() -> Iterator[Callable[["Progress"], None]]:
    """A callback for ``fit``. The bar appears at the first step, after the input is checked."""
    bar = progress.Progress(
        progress.TextColumn("Training"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
    )
    task = bar.add_task("")

    def advance(state: "Progress") -> None:
        bar.update(task, completed=state.step, total=state.steps)
        bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def show_validation(model: "Disentangler") -> None:
    """How well the model did on what it held out."""
    result = model.validation_
    if result is None:
        note("No matching images were held out, so there is no table of results.")
        return
    whose = f"{result.n_subjects} held-out values of {model.subject_}"
    if not result.n_subjects:
        whose = f"the training subjects ({model.subject_} has too few values to hold any out)"
    print(f"How well each code tells each factor, on {result.n_images} unseen images of {whose}:")
    _show_separation(result)


def show_evaluation(result: "Evaluation") -> None:
    table = result.separation
    subjects = f" of {table.n_subjects} values of {result.subject}" if table.n_subjects else ""
    print(f"Each factor by its own code, on {table.n_images} images{subjects}:")
    headings = ["", "AUROC", "pixels' AUROC", "equal error", "recall at 1", "predicted"]
    rows = [
        [
            name + " (sampled)" * factor.sampled,
            f"{factor.verification.auroc:.3f}",
            f"{factor.pixel_baseline.auroc:.3f}",
            _percent(factor.verification.equal_error_rate),
            _percent(factor.retrieval.recall_at_1),
            _percent(factor.accuracy),
            _percent(factor.true_accepts),
            _percent(factor.false_accepts),
        ]
        for name, factor in result.factors.items()
    ]
    show_table([*headings, "true accepts", "false accepts"], rows)
    print("How well each code tells each factor:")
    _show_separation(table)


def _show_separation(result: "Separation") -> None:
    rows = [[f"{group} code", *map(_reading, row.values())] for group, row in result.cells.items()]
    columns = next(iter(result.cells.values()))
    chance = [f"{c.chance:.0%}" if c.chance is not None else "0.5" for c in columns.values()]
    headings = [
        f"{name}\n{'AUROC' if cell.accuracy is None else 'accuracy'}"
        for name, cell in columns.items()
    ]
    show_table(["", *headings], [*rows, ["chance", *chance]])


def _reading(cell: "Cell") -> str:
    return f"{cell.auroc:.3f}" if cell.accuracy is None else _percent(cell.accuracy)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
