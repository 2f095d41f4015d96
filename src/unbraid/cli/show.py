"""Results go to standard output, and everything else to standard error."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import unbraid
from unbraid.cli.wording import in_flags
from unbraid.errors import listing

if TYPE_CHECKING:
    from unbraid import Dataset, Disentangler, Evaluation, Matcher, Summary
    from unbraid.metrics import Separation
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
        bar.update(tasks[state.stage], completed=state.step)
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
    lines = [f"Read {summary.n_images} {kind} of {size}"]
    if data.columns and data.others is not None:
        lines.append(f"  Columns in the vectors: {listing(data.columns, limit=20)}")
        lines.append(f"  Columns left out of them: {listing(data.others.columns, limit=20)}")
    if ends := data.rules.pixel_range:
        lines.append("  In files of more than 8 bits, {:g} is black and {:g} white".format(*ends))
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


def show_validation(model: "Disentangler | Matcher") -> None:
    """How well the model did on what it held out."""
    result, noun = model.validation_, model.input_format_.noun
    if result is None:
        note(f"No matching {noun} were held out, so there is no table of results.")
        return
    whose = f"{result.n_subjects} held-out values of {model.subject_}"
    if not result.n_subjects:
        whose = f"the training subjects ({model.subject_} has too few values to hold any out)"
    images = f"{result.n_images} unseen {noun} of {whose}"
    if isinstance(model, unbraid.Matcher):
        auroc = result.cells[model.factor_][model.factor_].auroc
        images = images if model.classes_ else f"{result.n_images} unseen {noun}"
        print(f"AUROC {auroc:.3f} for {model.factor_} (chance is 0.5), on {images}.")
    else:
        print(f"How well each code tells each factor, on {images}:")
        _show_separation(result, "code")


def show_renderer(model: "Disentangler | Matcher") -> None:
    """Which renderer was chosen, and on what grounds."""
    if not (model.draws_ and model.input_format_.is_picture):
        return
    distances = model.settings_["renderer_distances"].items()
    found = " and ".join(f"{distance:.2f} for the {kind}" for kind, distance in distances)
    grounds = f" On held-out subjects, the distance to the real picture was {found}."
    print(f"Pictures are drawn by the {model.renderer_}." + grounds * bool(found))


def show_evaluation(result: "Evaluation", noun: str) -> None:
    table, measure = result.separation, result.measure
    print(
        "\n".join(
            [result.verdict.headline, *(f"- {in_flags(n)}" for n in result.verdict.notes), ""]
        )
    )
    subjects = f" of {table.n_subjects} values of {result.subject}" if table.n_subjects else ""
    print(f"Each factor by its own {measure}, on {table.n_images} {noun}{subjects}:")
    headings = [
        "",
        "AUROC",
        "pixels' AUROC" if noun == "images" else "inputs' AUROC",
        "equal error",
        "recall at 1",
        "predicted",
    ]
    rows = [
        [
            name + " (sampled)" * factor.sampled,
            f"{factor.verification.auroc:.3f}",
            f"{factor.pixel_baseline.auroc:.3f}",
            _percent(factor.verification.equal_error_rate),
            _percent(factor.retrieval.recall_at_1),
            _percent(factor.accuracy) if factor.mean_error is None else f"±{factor.mean_error:.3g}",
            _percent(factor.true_accepts),
            _percent(factor.false_accepts),
        ]
        for name, factor in result.factors.items()
    ]
    show_table([*headings, "true accepts", "false accepts"], rows)
    print(f"How well each {measure} tells each factor:")
    _show_separation(table, measure)
    if ranking := result.ranking:
        left = f" ({ranking.n_left_out} more have no match, or no rival)" * bool(ranking.n_left_out)
        print(f"Ranking a gallery, over {ranking.n_queries} queries{left}:")
        ranks = ranking.rank_1, ranking.rank_5, ranking.rank_10, ranking.mean_average_precision
        show_table(["rank-1", "rank-5", "rank-10", "mAP"], [[*map(_percent, ranks)]])
        shares = [f"{100 * share:g}%" for share in ranking.strangers_let_in]
        named = ["named rightly", *map(_percent, ranking.named_rightly)]
        show_table(["strangers let in", *shares], [named])


def _show_separation(result: "Separation", measure: str) -> None:
    rows = [
        [f"{group} {measure}", *(cell.format(cell.reading) for cell in row.values())]
        for group, row in result.cells.items()
    ]
    columns = next(iter(result.cells.values()))
    chance = [f"{c.chance:.0%}" if c.chance is not None else "0.5" for c in columns.values()]
    headings = [
        f"{name}\n{'AUROC' if cell.accuracy is None else 'accuracy'}"
        for name, cell in columns.items()
    ]
    show_table(["", *headings], [*rows, ["chance", *chance]])


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (
        f"{value:.3f}" if isinstance(value, float) else "-" if value in (None, "") else str(value)
    )


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
