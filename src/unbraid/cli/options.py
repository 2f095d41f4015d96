"""Arguments that several commands share, and the parsing of their values."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Context, Option

import unbraid
from unbraid.errors import InputError

if TYPE_CHECKING:
    from unbraid import Dataset, Disentangler, Matcher

_Kind = TypeVar("_Kind")
_USES = {
    "Disentangler": "a Disentangler, which draws with edit, swap, traverse and interpolate",
    "Matcher": "a Matcher, which has no code for a single image and draws with analogy",
    "RBM": "an RBM, which is used from Python only",
    "Gallery": "a Gallery, which is used with search, identify and explore",
}

PRECISION = "auto, which is bfloat16 where the hardware has it, or float32."

Model = Annotated[Path, Argument(metavar="MODEL", help="A file that `unbraid fit` wrote.")]
Data = Annotated[
    Path, Argument(metavar="DATA", help="A folder of images, an array file or a table.")
]
Labels = Annotated[
    Path | None, Option(help="A table with a column of file names and a column per factor.")
]
Pattern = Annotated[
    str | None, Option(help="Where the labels are in each path: '{identity}/{_}_{pose}.png'.")
]
Pairs = Annotated[
    Path | None, Option(help="A table of two file names a row, and optionally match and factor.")
]
Factors = Annotated[str | None, Option(help="Use only these factors: a,b.")]
Encoding = Annotated[str | None, Option(help="The tables' encoding, if not UTF-8/16 or cp1252.")]
SkipBad = Annotated[
    bool, Option("--skip-bad", help="Leave out images that are unreadable or absent.")
]
Box = Annotated[str | None, Option(help="Columns of the labels to crop by: x1,y1,x2,y2.")]
BoxFormat = Annotated[str | None, Option(help="xyxy, xywh, or cxcywh for a centre and a size.")]
Landmarks = Annotated[str | None, Option(help="Columns of points to align by: x1,y1,x2,y2,...")]
CropMargin = Annotated[float, Option("--crop-margin", help="Added to each side, as a share.")]
BoxUnit = Annotated[str | None, Option(help="Of boxes and landmarks: pixels, fraction or percent.")]
Unknown = Annotated[str | None, Option(help="Labels that mean 'not known': -1,0000 or pose=-1.")]
Columns = Annotated[str | None, Option(help="The columns of a table that are the vector: a,b_*.")]
PixelRange = Annotated[
    str | None, Option(help="Black and white in files of more than 8 bits: 0,4095.")
]
Pad = Annotated[bool, Option("--pad", help="Pad pictures of another shape, and do not crop them.")]
Factor = Annotated[str | None, Option(help="The factor. By default, the model's own.")]
Threshold = Annotated[float | None, Option(help="In place of the calibrated one.")]
Precision = Annotated[str | None, Option(help=f"{PRECISION} By default, the model's own.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def open_model(path: Path) -> "Disentangler | Matcher":
    model = unbraid.load(path)
    if not isinstance(model, unbraid.Disentangler | unbraid.Matcher):
        raise wrong_kind(path, model, "a Disentangler or a Matcher")
    return model


def open_as(kind: type[_Kind], path: Path) -> _Kind:
    stored = unbraid.load(path)
    if not isinstance(stored, kind):
        raise wrong_kind(path, stored, f"a {kind.__name__}")
    return stored


def wrong_kind(path: Path, stored: object, wanted: str) -> InputError:
    return InputError(
        f"This command needs {wanted}, and {path} holds {_USES[type(stored).__name__]}."
    )


def check_output(
    out: Path, *inputs: Path | None, suffixes: tuple[str, ...] = (), flag: str = "--out"
) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    from unbraid.storage import check_writable

    if suffixes and out.suffix.lower() not in suffixes:
        raise InputError(f"{flag} must end in {' or '.join(suffixes)}; got {out}.")
    check_writable(out)
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{flag} is {out}, which is also an input. Choose another name.")


def check_new_folder(out: Path) -> None:
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise InputError(f"{out} already holds something. Choose a new folder.")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from error


def read_data(
    context: Context, model: "Disentangler | Matcher | None" = None, **arguments: Any
) -> "Dataset":
    """`unbraid.read`, by those of its options that the command has, and as a model was fitted."""
    given = context.params
    plain = ("labels", "pattern", "pairs", "subject", "encoding", "box_format", "box_unit")
    found = {name: given[name] for name in (*plain, "skip_bad", "pad") if name in given}
    found |= {
        n: names(given.get(n)) for n in ("factors", "box", "landmarks", "columns", "pixel_range")
    }
    found |= {
        "margin": given.get("crop_margin", 0.0),
        "unknown": unknown_labels(given.get("unknown")),
    }
    if model is not None:
        fitted = model.input_format_
        found |= {"subject": model.subject_, "columns": fitted.columns, "pad": fitted.rules.pad}
        found["pixel_range"] = fitted.rules.pixel_range
        found["image_size"] = fitted.shape[:2] if fitted.is_picture else None
    found["source"] = given.get("data")
    return unbraid.read(**found | arguments)


def unknown_labels(text: str | None) -> list[str] | dict[str, list[str]] | None:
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


def names(text: str | None) -> list[str] | None:
    """``a,b`` as a list."""
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


def assignments(flag: str, text: str, bare: Any) -> dict[str, Any]:
    """``a=1,b=0.5,c`` as a dict of numbers, in which a name alone gets ``bare``."""
    values = {}
    for part in names(text) or []:
        name, equals, value = (piece.strip() for piece in part.partition("="))
        try:
            values[name] = (int(value) if value.isdecimal() else float(value)) if equals else bare
        except ValueError as error:
            raise InputError(f"{flag} takes 'name=number', with commas; got {part!r}.") from error
    return values
