"""Arguments that several commands share, and the parsing of their values."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Context, Option

import unbraid
from unbraid.errors import InputError

if TYPE_CHECKING:
    from unbraid import Disentangler, Matcher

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
Encounter = Annotated[
    str | None, Option(help="The column whose equal values were taken together.", metavar="COLUMN")
]
Visit = Annotated[
    str | None,
    Option(help="The column whose equal values are one subject's visit.", metavar="COLUMN"),
]
Device = Annotated[str | None, Option(help="cpu, cuda, mps or auto. By default, the model's own.")]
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


def compute_with(model: "Disentangler | Matcher", context: Context) -> None:
    """Takes ``--device`` and ``--precision``."""
    from unbraid.training import resolve_device

    given = {x: context.params[x] for x in ("device", "precision") if context.params.get(x)}
    resolve_device(given.get("device", "cpu"))
    model.set_params(**given)


def wrong_kind(path: Path, stored: object, wanted: str) -> InputError:
    return InputError(
        f"This command needs {wanted}, and {path} holds {_USES[type(stored).__name__]}."
    )


def check_output(
    out: Path,
    *inputs: Path | None,
    suffixes: tuple[str, ...] = (),
    flag: str = "--out",
    may_be_gallery: bool = False,
) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    from unbraid.storage import check_writable

    if suffixes and out.suffix.lower() not in suffixes:
        raise InputError(f"{flag} must end in {' or '.join(suffixes)}; got {out}.")
    check_writable(out)
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{flag} is {out}, which is also an input. Choose another name.")
    if not may_be_gallery and is_gallery(out):
        raise InputError(f"{out} is a gallery, and {flag} would replace it. Choose another name.")


def is_gallery(path: Path) -> bool:
    from unbraid.storage import is_database, kind_of

    return is_database(path) or kind_of(path) == "gallery"


def check_new_folder(out: Path) -> None:
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise InputError(f"{out} already holds something. Choose a new folder.")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from error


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
