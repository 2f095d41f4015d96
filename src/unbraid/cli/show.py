"""Results go to standard output, and everything else to standard error."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from unbraid.errors import counted, listing

if TYPE_CHECKING:
    from unbraid import Dataset, Summary
    from unbraid.training import Progress

_SECONDS_OF_SILENCE = 10


def note(message: str) -> None:
    print(message, file=sys.stderr)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # As Text, so that a label such as [bold] is not taken for markup.
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def note_unfamiliar(familiar: Iterable[bool], noun: str) -> None:
    if count := sum(not each for each in familiar):
        note(f"{count} of these {noun} cannot match, being unlike what the model was fitted on.")


def show_records(records: Sequence[Mapping[str, object]]) -> None:
    show_table(list(records[0]), [[_cell(value) for value in row.values()] for row in records])


@contextmanager
def progress_bar() -> Iterator[Callable[["Progress"], None]]:
    """A callback for ``fit``. The bar appears at the first step, after the input is checked."""
    from rich import progress
    from rich.console import Console

    if not (console := Console(stderr=True)).is_interactive:
        yield _progress_lines()
        return
    bar = progress.Progress(
        progress.TextColumn("{task.description:8}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
    )
    tasks: dict[str, progress.TaskID] = {}

    def advance(state: "Progress") -> None:
        if state.stage not in tasks:
            tasks[state.stage] = bar.add_task(state.stage, total=state.steps)
        bar.update(tasks[state.stage], completed=state.step, total=state.steps)
        bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def _progress_lines() -> Callable[["Progress"], None]:
    """For a log: a line at the first and last step, at each validation, and after any silence."""
    start = last = time.monotonic()

    def advance(state: "Progress") -> None:
        nonlocal last
        now, is_validated = time.monotonic(), state.validation is not None
        if state.step in (1, state.steps) or is_validated or now - last >= _SECONDS_OF_SILENCE:
            figure = f", validation AUROC {state.validation:.3f}" if is_validated else ""
            note(
                f"{state.stage}: step {state.step}/{state.steps} after {now - start:.0f} s, "
                f"loss {sum(state.losses.values()):.4g}{figure}"
            )
            last = now

    return advance


def describe_data(summary: "Summary", data: "Dataset") -> str:
    kind, size = (
        "images" if len(summary.shape) > 1 else "vectors",
        "x".join(map(str, summary.shape)),
    )
    lines = [f"Read {counted(summary.n_images, kind)} of {size}"]
    if data.columns and data.others is not None:
        lines.append(f"  Columns in the vectors: {listing(data.columns, limit=20)}")
        lines.append(f"  Columns left out of them: {listing(data.others.columns, limit=20)}")
    if ends := data.rules.pixel_range:
        lines.append("  In files of more than 8 bits, {:g} is black and {:g} white".format(*ends))
    if summary.encounters:
        lines.append(f"  Encounters are told by {listing(summary.encounters)}")
    for name, factor in summary.factors.items():
        counts = {
            "values": len(factor.counts),
            f"of them with one {kind[:-1]}": factor.alone,
            "matching pairs": factor.matches,
            "other pairs": factor.non_matches,
            f"{kind} unlabelled": factor.unlabelled,
        }
        lines.append(f"  {name}: " + ", ".join(f"{n} {what}" for what, n in counts.items() if n))
    lines += [
        f"{' and '.join(each.factors)} are confounded: one tells {each.share:.0%} of the other, "
        "so their codes will not separate."
        for each in summary.confounds
    ]
    return "\n".join(lines)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (
        f"{value:.3f}" if isinstance(value, float) else "-" if value in (None, "") else str(value)
    )
