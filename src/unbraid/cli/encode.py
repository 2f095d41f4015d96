"""``unbraid encode`` and ``export``."""

from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.distributed import joined_world
from unbraid.cli.reading import reading, reads
from unbraid.cli.show import note
from unbraid.cli.writing import write_csv, write_npz
from unbraid.errors import InputError, counted


@reads("factors")
def encode(
    context: Context,
    model: options.Model,
    data: options.Data,
    out: Annotated[Path, Option(help="codes.npz, with an array per group, or codes.csv.")],
    device: options.Device = None,
    precision: options.Precision = None,
) -> None:
    """Write the codes of every image or vector."""
    from unbraid.data import Parts, survey

    with joined_world() as world:
        world.on_rank_zero(
            lambda: options.check_output(out, model, data, suffixes=(".npz", ".csv"))
        )
        estimator = options.open_as(unbraid.Disentangler, model)
        options.compute_with(estimator, context)
        is_table = out.suffix.lower() == ".csv"
        if "names" in estimator.groups_ and not is_table:
            raise InputError("A group called 'names' would hide the file names. Write a .csv.")
        given: dict[str, Any] = {"factors": []} | reading(context)
        own: dict[str, Any] = {
            "subject": estimator.subject_,
            "columns": estimator.input_format_.columns,
        }
        found = survey(data, **given, **own)
        parts = Parts(found, estimator.input_format_, skip_bad=context.params["skip_bad"])
        names, codes = estimator.encode_parts(parts)
    if world.leads:
        if is_table:
            rows = (
                chain([name], *code) for name, *code in zip(names, *codes.values(), strict=True)
            )
            write_csv(out, ["file", *estimator.get_feature_names_out()], rows)
        else:
            write_npz(out, {"names": names, **codes})
        note(f"Saved the codes of {counted(len(names), estimator.input_format_.noun)} to {out}")


def export(
    model: options.Model, out: Annotated[Path, Option(help="The ONNX file to write.")]
) -> None:
    """Write a model as ONNX, to run without PyTorch."""
    options.check_output(out, model, suffixes=(".onnx",))
    options.open_model(model).export(out)
    note(f"Saved {out}")
