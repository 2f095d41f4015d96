"""The reader's options, which every command that reads data takes from here."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

from typer import Context, Option

import unbraid
from unbraid.cli.options import names
from unbraid.errors import check_choice

if TYPE_CHECKING:
    from unbraid import Dataset, Disentangler, Matcher

_Command = TypeVar("_Command", bound=Callable[..., None])

# Each one's type and help.
_OPTIONS: dict[str, tuple[Any, str]] = {
    "labels": (Path, "A table with a column of file names, or a file of annotations."),
    "pattern": (str, "Where the labels are in each path: '{identity}/{_}_{pose}.png'."),
    "unknown": (str, "Labels that mean 'not known': -1,0000 or pose=-1."),
    "skip_bad": (bool, "Leave out images that are unreadable or absent."),
    "encoding": (str, "The tables' encoding, if not UTF-8/16 or cp1252."),
    "box": (str, "Columns of the labels to crop by: x1,y1,x2,y2."),
    "box_format": (str, "xyxy, xywh, or cxcywh for a centre and a size."),
    "box_unit": (str, "Of boxes and landmarks: pixels, fraction or percent."),
    "landmarks": (str, "Columns of points to align by: x1,y1,x2,y2,..."),
    "crop_margin": (float, "Added to each side of a crop, as a share."),
    "pairs": (Path, "A table of two file names a row, and optionally match and factor."),
    "factors": (str, "Use only these columns of labels: a,b."),
    "columns": (str, "The columns of a table that are the vector: a,b_*."),
    "pixel_range": (str, "Black and white in files of more than 8 bits: 0,4095."),
    "pad": (bool, "Pad pictures of another shape, and do not crop them."),
}
_COMMON = [*_OPTIONS][:10]
_LISTS = ("factors", "box", "landmarks", "columns", "pixel_range")
FORMAT = ("columns", "pixel_range", "pad")  # which a fitted model has fixed


def reads(*more: str) -> Callable[[_Command], _Command]:
    """Gives a command the common options and these. It finds their values in its context."""

    def decorate(command: _Command) -> _Command:
        added, signature = [*_COMMON, *more], inspect.signature(command)

        @functools.wraps(command)
        def without_them(**arguments: Any) -> None:
            command(**{name: value for name, value in arguments.items() if name not in added})

        parameters = [*signature.parameters.values(), *map(_parameter, added)]
        vars(without_them)["__signature__"] = signature.replace(parameters=parameters)
        without_them.__annotations__ = {each.name: each.annotation for each in parameters}
        return cast(_Command, without_them)

    return decorate


def _parameter(name: str) -> inspect.Parameter:
    kind, text = _OPTIONS[name]
    option = Option(f"--{name.replace('_', '-')}", help=text, rich_help_panel="Reading the data")
    annotation = Annotated[kind if kind is bool else kind | None, option]  # type: ignore[valid-type]
    default = False if kind is bool else None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def reading(context: Context) -> dict[str, Any]:
    """The options that were given, as `unbraid.read` takes them."""
    given = {n: x for n, x in context.params.items() if n in _OPTIONS and x not in (None, False)}
    given |= {name: names(given[name]) for name in _LISTS if name in given}
    if "crop_margin" in given:
        given["margin"] = given.pop("crop_margin")
    if "unknown" in given:
        given["unknown"] = _unknown_labels(given["unknown"])
    return given


def read_data(
    context: Context, model: "Disentangler | Matcher | None" = None, **arguments: Any
) -> "Dataset":
    """`unbraid.read`, by the command's options, and as a model was fitted."""
    found: dict[str, Any] = reading(context) | {"source": context.params.get("data")}
    found["subject"] = context.params.get("subject")
    if model is not None:
        fitted = model.input_format_
        found |= {"subject": model.subject_, "columns": fitted.columns, "pad": fitted.rules.pad}
        found["pixel_range"] = fitted.rules.pixel_range
        found["image_size"] = fitted.shape[:2] if fitted.is_picture else None
    found |= arguments
    if (encounter := context.params.get("encounter")) and found.get("factors") is not None:
        found["factors"] = [*found["factors"], encounter]
    return unbraid.read(**found)


def _unknown_labels(text: str) -> list[str] | dict[str, list[str]] | None:
    """``-1,0`` for all factors, or ``id=-1,0,pose=?`` for each."""
    values = names(text)
    if not values or "=" not in values[0]:
        return values
    by_factor: dict[str, list[str]] = {}
    for each in values:
        name, equals, value = each.rpartition("=")
        if equals:
            listed = by_factor.setdefault(name.strip(), [])
        listed.append(value)
    return by_factor


def visits(data: "Dataset", column: str | None) -> list[Any] | None:
    """Only the user can say that pictures are of one subject, so no column is taken unasked."""
    if column is None:
        return None
    check_choice("column for encounter:", column, [*data.labels])
    return [*data.labels[column]]
