"""The stored format: a safetensors file whose metadata holds a version, a kind and JSON."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor

from unbraid.errors import InputError
from unbraid.storage.atomic import atomic_write

FORMAT_VERSION = 1


class Archive(NamedTuple):
    """The contents of a file: what it is, its settings and its tensors."""

    kind: str
    settings: dict[str, Any]
    tensors: dict[str, Tensor]


def write_archive(path: str | os.PathLike[str], archive: Archive) -> None:
    """Store ``archive`` at ``path``. If that fails, any file already there is left whole."""
    metadata = {
        "format": "unbraid",
        "format_version": str(FORMAT_VERSION),
        "kind": archive.kind,
        "settings": json.dumps(archive.settings, allow_nan=False),
    }
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in archive.tensors.items()}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def read_archive(path: str | os.PathLike[str]) -> Archive:
    """Read what `write_archive` stored. Nothing in the file is ever executed."""
    if not Path(path).is_file():
        raise InputError(f"There is no model file or gallery at {path}.")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            # Copied, so that the model does not depend on the file staying as it is.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        ours = metadata.get("format") == "unbraid"
        if ours and (version := int(metadata["format_version"])) <= FORMAT_VERSION:
            return Archive(metadata["kind"], json.loads(metadata["settings"]), tensors)
    except (safetensors.SafetensorError, OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is not an unbraid model or gallery, or is damaged ({error})."
        ) from error
    if not ours:
        raise InputError(f"{path} is a safetensors file, but not one that unbraid wrote.")
    raise InputError(
        f"{path} has format version {version}, and this unbraid reads up to version "
        f"{FORMAT_VERSION}. Upgrade unbraid."
    )
