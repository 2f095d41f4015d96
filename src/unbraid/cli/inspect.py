"""``unbraid inspect``."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.draw import save_figure
from unbraid.cli.reading import FORMAT, read_data, reading, reads
from unbraid.cli.show import describe_data, show_json, show_table
from unbraid.errors import InputError, listing

if TYPE_CHECKING:
    from unbraid import Dataset

_VALUES_SHOWN = 12
_LFW_PAIRS = "pairs.txt"


@reads("pairs", "factors", *FORMAT)
def inspect(
    context: Context,
    data: Annotated[Path, Argument(metavar="DATA", help="Data, a model or a gallery.")],
    subject: Annotated[str | None, Option(help="What sub-folders and pairs stand for.")] = None,
    sheet: Annotated[Path | None, Option(help="Also write a contact sheet, as a PNG.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show what is understood of some data, or the settings of a stored file."""
    from unbraid.io.reader import is_data

    if sheet is not None:
        options.check_output(sheet, data, suffixes=(".png",), flag="--sheet")
    if data.is_file() and not is_data(data):
        if sheet or reading(context):
            raise InputError(f"{data} is not data, so it takes no option but --json.")
        _show_fields(_stored(data), as_json)
    elif data.is_dir() and [*data.glob("[!.]*")] == [data / _LFW_PAIRS]:
        _show_fields(_pairs_alone(data / _LFW_PAIRS, context.params["encoding"]), as_json)
    else:
        dataset = read_data(context, skip_bad=True)
        _show_data(dataset, sheet, as_json)


def _show_data(dataset: "Dataset", sheet: Path | None, as_json: bool) -> None:
    from unbraid.evaluation.sheets import contact_sheet
    from unbraid.io.pictures import stored_sizes

    summary, sizes = unbraid.inspect(dataset), stored_sizes(dataset.files or [])
    counts = {f"{height}x{width}": count for (height, width), count in sizes.most_common()}
    if sheet is not None:
        save_figure(contact_sheet(dataset), sheet)
    if as_json:
        show_json(summary.to_dict() | {"file_sizes": counts, "columns": dataset.columns})
        return
    print(describe_data(summary, dataset))
    if counts:
        print(f"Sizes of the files: {_counted(list(counts.items()))}")
    for name, factor in summary.factors.items():
        if factor.counts:
            print(f"Values of {name}: {_counted(factor.counts)}")
        if factor.problem:
            print(f"Nothing can be learned about {name}: it {factor.problem}.")
    for names in summary.duplicates[:_VALUES_SHOWN]:
        print(f"Exact duplicates: {listing(names, limit=5)}")
    if (more := len(summary.duplicates) - _VALUES_SHOWN) > 0:
        print(f"There are {more} more sets of exact duplicates. --json lists them all.")
    by_reason = defaultdict(list)
    for name, reason in summary.skipped.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        print(f"Skipped {len(names)} ({reason}): {listing(names, limit=5)}")


def _counted(counts: list[tuple[Any, int]]) -> str:
    shown = ", ".join(f"{value} ({count})" for value, count in counts[:_VALUES_SHOWN])
    return shown + f" and {len(counts) - _VALUES_SHOWN} more" * (len(counts) > _VALUES_SHOWN)


def _stored(path: Path) -> dict[str, Any]:
    """From the file's own description, so that a model of the user's own module needs no code."""
    from unbraid.catalogue.loading import summary_of

    fields, archive = summary_of(path)
    kind, settings = archive.kind, archive.settings
    try:
        if kind == "checkpoint":
            steps = {stage: progress["step"] for stage, progress in settings["stages"].items()}
            return fields | {"steps_done": steps, "settings": settings["signature"]}
        readout = settings["readout"] if kind != "rbm" else {}
        calibration = readout.get("calibration", {})
        return fields | {
            "input_shapes": [side["format"]["shape"] for side in settings["inputs"]],
            "subject": readout.get("subject"),
            "values": {name: len(each) for name, each in readout.get("classes", {}).items()},
            "thresholds": {name: each["threshold"] for name, each in calibration.items()},
            "arguments": {k: v for k, v in settings["parameters"].items() if v is not None},
            "settings": settings["recipe"],
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged, or needs a newer unbraid ({error!r}).") from error


def _pairs_alone(path: Path, encoding: str | None) -> dict[str, Any]:
    from unbraid.io.pair_files import read_pair_rows

    pairs = read_pair_rows(path, encoding)
    return {
        "kind": "pairs, without their images: give this file as --pairs",
        "matches": sum(pair.match is not False for pair in pairs),
        "non_matches": sum(pair.match is False for pair in pairs),
        "images_named": len({name for pair in pairs for name in (pair.first, pair.second)}),
    }


def _show_fields(fields: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(fields)
    else:
        show_table(["", "value"], _flattened(fields))


def _flattened(value: Any, name: str = "") -> list[list[str]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return [[name, str(value)]]
    return [row for k, v in value.items() for row in _flattened(v, f"{name}.{k}".lstrip("."))]
