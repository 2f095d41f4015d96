"""``unbraid encode`` and ``export``."""

import csv
import io
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

from typer import Option

import unbraid
from unbraid.cli import options
from unbraid.cli.distributed import joined_world
from unbraid.cli.show import note
from unbraid.errors import InputError

if TYPE_CHECKING:
    from unbraid.data.blocks import Codes

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def encode(
    model: options.Model,
    data: options.Data,
    out: Annotated[Path, Option(help="codes.npz, with an array per group, or codes.csv.")],
    pattern: Annotated[str | None, Option(help="Encode only the files that fit.")] = None,
    factors: Annotated[str | None, Option(help="In a table, the columns that are labels.")] = None,
    skip_bad: options.SkipBad = False,
    precision: options.Precision = None,
) -> None:
    """Write every image's codes."""
    from unbraid.data import Parts, survey
    from unbraid.storage import atomic_write

    with joined_world() as world:
        world.on_rank_zero(
            lambda: options.check_output(out, model, data, suffixes=(".npz", ".csv"))
        )
        estimator = options.open_as(unbraid.Disentangler, model)
        estimator.set_params(precision=precision or estimator.precision)
        is_table = out.suffix.lower() == ".csv"
        if "names" in estimator.groups_ and not is_table:
            raise InputError("A group called 'names' would hide the file names. Write a .csv.")
        labelled = options.names(factors) or []
        found = survey(data, pattern=pattern, factors=labelled, subject=estimator.subject_)
        parts = Parts(found, estimator.input_format_, skip_bad=skip_bad)
        names, codes = estimator._encode_parts(parts)
    if world.leads:
        with atomic_write(out) as file:
            if is_table:
                _write_csv(file, names, codes, list(estimator.get_feature_names_out()))
            else:
                _write_npz(file, names, codes)
        note(f"Saved the codes of {len(names)} images to {out}")


def export(
    model: options.Model, out: Annotated[Path, Option(help="The ONNX file to write.")]
) -> None:
    """Write a model as ONNX, to run without PyTorch."""
    options.check_output(out, model, suffixes=(".onnx",))
    options.open_model(model).export(out)
    note(f"Saved {out}")


def _write_npz(file: BinaryIO, names: list[str], codes: "Codes") -> None:
    import zipfile

    import numpy as np

    # Not np.savez, whose own arguments (file, allow_pickle) could be the name of a group.
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in {"names": np.array(names), **codes}.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _write_csv(file: BinaryIO, names: list[str], codes: "Codes", columns: list[str]) -> None:
    with io.TextIOWrapper(file, "utf-8", errors="surrogateescape", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(["file", *map(_as_text, columns)])
        for name, *groups in zip(names, *codes.values(), strict=True):
            writer.writerow([_as_text(name), *(value for code in groups for value in code)])


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell
