"""``unbraid identify``, ``cluster`` and ``audit``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.draw import save_figure
from unbraid.cli.gallery import Queries, Stored, read_queries
from unbraid.cli.reading import read_data, reads
from unbraid.cli.show import note, note_unfamiliar, show_json, show_records
from unbraid.cli.writing import write_csv
from unbraid.errors import counted, listing

if TYPE_CHECKING:
    import pandas as pd

Sheet = Annotated[Path | None, Option(help="Also write a contact sheet, as a PNG.")]
_FINDINGS_SHOWN = 10


@reads()
def identify(
    context: Context,
    gallery: Stored,
    queries: Queries,
    encounter: options.Visit = None,
    false_match_rate: Annotated[
        float, Option(help="The share of strangers that may get a name.")
    ] = 0.05,
    threshold: Annotated[float | None, Option(help="In place of the one for that rate.")] = None,
    k: Annotated[int, Option("-k", help="Candidates for each query.")] = 3,
    out: Annotated[Path | None, Option(help="Write the table as CSV, and do not print it.")] = None,
    sheet: Sheet = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Name the subject of each query, or tell that it is new to the gallery."""
    import pandas as pd

    _check_outputs(gallery, *queries, out=out, sheet=sheet)
    stored = options.open_as(unbraid.Gallery, gallery)
    options.compute_with(stored.model, context)
    names, array, when = read_queries(context, stored, queries)
    found = stored.identify(
        array, false_match_rate=false_match_rate, k=k, threshold=threshold, encounters=when
    )
    if sheet is not None:
        save_figure(unbraid.identification_sheet(stored, array, found, names), sheet)
    table = found.to_frame()
    table.insert(0, "query", pd.Series(names, dtype=object))
    if when:
        table["encounter"] = pd.Series(when, dtype=object)
    if out is not None:
        _write(table, out)
    if as_json:
        show_json([{"query": n, **row} for n, row in zip(names, found.to_dicts(), strict=True)])
    elif out is None:
        _show(table)
    note_unfamiliar(found.familiar, "queries")
    named = sum(subject is not None for subject in found.subject)
    note(f"Named {named} of {len(found)}, at a threshold of {found.threshold:.3f}")


@reads()
def cluster(
    context: Context,
    model: options.Model,
    data: options.Data,
    out: Annotated[Path, Option(help="The CSV to write: each file with its group.")],
    factor: options.Factor = None,
    n_groups: Annotated[int | None, Option(help="How many there are, if that is known.")] = None,
    sheet: Sheet = None,
) -> None:
    """Sort unlabelled images into individuals."""
    import numpy as np

    _check_outputs(model, data, out=out, sheet=sheet)
    estimator = options.open_model(model)
    dataset = read_data(context, estimator, factors=[])
    groups = unbraid.cluster(estimator, dataset, factor=factor, n_groups=n_groups)
    if sheet is not None:
        save_figure(unbraid.cluster_sheet(estimator, dataset, groups), sheet)
    write_csv(out, ["file", "group"], zip(dataset.names, groups, strict=True))
    sizes = np.bincount(groups)
    note(
        f"Saved {out}: {counted(len(groups), estimator.input_format_.noun)} in "
        f"{counted(len(sizes), 'groups')}. "
        f"The largest has {sizes[0]}, and {(sizes == 1).sum()} have one."
    )


@reads("factors")
def audit(
    context: Context,
    model: options.Model,
    data: options.Data,
    factor: options.Factor = None,
    out: Annotated[Path | None, Option(help="Also write every finding, as CSV.")] = None,
    report: Annotated[Path | None, Option(help="Also write a page with their pictures.")] = None,
) -> None:
    """Find likely wrong labels, duplicates, and two labels that are one subject."""
    _check_outputs(model, data, (x := context.params["labels"]) and Path(x), out=out, report=report)
    estimator = options.open_model(model)
    found = unbraid.audit(estimator, read_data(context, estimator), factor=factor)
    if out is not None:
        _write(found.to_frame(), out)
    if report is not None:
        found.to_html(report)
        note(f"Saved {report}")
    print(f"Labels that were checked: {listing(found.checked)}")
    labelled = {
        "Likely wrong labels": found.wrong_labels,
        "Two labels for one subject": found.same_subjects,
    }
    for title, table in (
        (labelled if found.checked else {}) | {"Duplicates": found.duplicates}
    ).items():
        worst = f", of which the worst {_FINDINGS_SHOWN} are" * (len(table) > _FINDINGS_SHOWN)
        print(f"{title}: {len(table)}{worst}")
        if len(table):
            _show(table.drop(columns=["row", "other_row"]).head(_FINDINGS_SHOWN))


def _check_outputs(*inputs: Path | None, **outputs: Path | None) -> None:
    suffixes = {"out": (".csv",), "sheet": (".png",), "report": (".html", ".htm")}
    for name, path in outputs.items():
        if path is not None:
            options.check_output(path, *inputs, suffixes=suffixes[name], flag=f"--{name}")


def _cells(table: "pd.DataFrame") -> list[list[object]]:
    cells: list[list[object]] = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    return cells


def _show(table: "pd.DataFrame") -> None:
    headings = [name.replace("_", " ") for name in table.columns]
    show_records([dict(zip(headings, row, strict=True)) for row in _cells(table)])


def _write(table: "pd.DataFrame", out: Path) -> None:
    write_csv(out, [*table.columns], _cells(table.round(4)))
    note(f"Saved {out}")
