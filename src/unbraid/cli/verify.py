"""``unbraid verify`` and ``evaluate``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.draw import save_figure
from unbraid.cli.reading import read_data, reads
from unbraid.cli.results import show_evaluation
from unbraid.cli.show import note, note_unfamiliar, show_json, show_records
from unbraid.errors import InputError

if TYPE_CHECKING:
    from unbraid import Disentangler, Matcher


def verify(
    model: options.Model,
    a: Annotated[Path | None, Argument(metavar="A", help="An image.")] = None,
    b: Annotated[Path | None, Argument(metavar="B", help="Another image.")] = None,
    pairs: Annotated[Path | None, Option(help="A table of two file names a row.")] = None,
    root: Annotated[
        Path | None, Option(help="The folder that the pairs' names start from. By default, theirs.")
    ] = None,
    factor: options.Factor = None,
    threshold: options.Threshold = None,
    encoding: Annotated[str | None, Option(help="The table's, if not UTF-8/16 or cp1252.")] = None,
    sheet: Annotated[
        Path | None, Option(help="Also draw the pairs, with the points that agree.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Tell whether two images match in a factor, or each pair in a table."""
    from unbraid.io.pair_files import Pair, read_pair_rows

    if pairs is not None and a is None:
        listed, folder = read_pair_rows(pairs, encoding), root or pairs.parent
    elif pairs is None and b is not None:
        listed, folder = [Pair(1, str(a), str(b), None, None)], root or Path()
    else:
        raise InputError("Give two images, or --pairs and no image.")
    if sheet is not None:
        options.check_output(sheet, model, a, b, suffixes=(".png",), flag="--sheet")
    estimator = options.open_model(model)
    verdicts: dict[int, dict[str, Any]] = {}
    for name in dict.fromkeys(factor or pair.factor for pair in listed):
        chosen = [pair for pair in listed if (factor or pair.factor) == name]
        files = [(pair.first, pair.second) for pair in chosen]
        found = _verdicts(estimator, files, folder, name, threshold, None if verdicts else sheet)
        verdicts.update(zip((pair.number for pair in chosen), found, strict=True))
    rows = [verdicts[pair.number] for pair in listed]
    if as_json:
        show_json(rows if pairs else rows[0])
        return
    show_records(rows)
    note_unfamiliar([row["familiar"] for row in rows], "pairs")
    if any(not row["match"] and (row["probability"] or 0) > 0.5 for row in rows):
        note(
            "A likely pair can still fail to match, because the threshold is stricter than even "
            "odds. A lower --threshold accepts more matches, and more impostors."
        )


@reads("pairs", "factors")
def evaluate(
    context: Context,
    model: options.Model,
    data: options.Data,
    encounter: options.Encounter = None,
    across: Annotated[
        str | None, Option(help="Add rank-k and mAP, among other values of this factor.")
    ] = None,
    gallery: Annotated[
        Path | None, Option(help="Add rank-k and mAP, against this gallery or labelled data.")
    ] = None,
    gallery_labels: Annotated[Path | None, Option(help="As --labels, for --gallery.")] = None,
    report: Annotated[Path | None, Option(help="Also write a report, as one HTML file.")] = None,
    as_json: options.Json = False,
) -> None:
    """Measure a model on labelled images, best of subjects that it never saw."""
    from unbraid.io.reader import is_data

    if report is not None:
        options.check_output(
            report, model, data, gallery, suffixes=(".html", ".htm"), flag="--report"
        )
    estimator = options.open_model(model)
    dataset = read_data(context, estimator)
    if gallery_labels and not gallery:
        raise InputError("--gallery-labels needs --gallery.")
    ranked: unbraid.Gallery | unbraid.Dataset | None = None
    if gallery and gallery.is_file() and not is_data(gallery):
        ranked = options.open_as(unbraid.Gallery, gallery)
    elif gallery:
        ranked = read_data(context, estimator, source=gallery, labels=gallery_labels, pairs=None)
    result = unbraid.evaluate(
        estimator, dataset, encounter=encounter, across=across, gallery=ranked, callback=note
    )
    if report is not None:
        result.to_html(report, model_name=model.name, data_name=data.resolve().name)
        note(f"Saved {report}")
    if as_json:
        show_json(result.to_dict())
    else:
        show_evaluation(result, estimator.input_format_.noun)


def _verdicts(
    model: "Disentangler | Matcher",
    pairs: list[tuple[str, str]],
    folder: Path,
    factor: str | None,
    threshold: float | None,
    sheet: Path | None,
) -> list[dict[str, Any]]:
    from unbraid.io.names import locate

    first, second = ([locate(name, folder) for name in side] for side in zip(*pairs, strict=True))
    verdicts = (found := model.verify(first, second, factor, threshold=threshold)).to_dicts()
    if sheet is not None:
        save_figure(unbraid.verification_sheet(model, first, second, found), sheet)
    return [{"a": a, "b": b, **verdict} for (a, b), verdict in zip(pairs, verdicts, strict=True)]
