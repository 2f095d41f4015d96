"""The stored format: a safetensors file whose metadata holds a version, a kind and JSON."""

import json
import os
from collections.abc import Mapping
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
    version: int = FORMAT_VERSION  # of the file that it was read from

    def under(self, prefix: str) -> dict[str, Tensor]:
        return under(prefix, self.tensors)


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with ``prefix``, named without it."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def write_archive(path: str | os.PathLike[str], archive: Archive) -> None:
    """Store ``archive`` at ``path``. If that fails, any file already there is left whole."""
    metadata = {
        "format": "unbraid",
        "format_version": str(FORMAT_VERSION),
        "kind": archive.kind,
        "settings": json.dumps(archive.settings, allow_nan=False),
    }
    # Copied, since safetensors refuses tensors that share memory, as tied weights do.
    tensors = {name: t.detach().cpu().contiguous().clone() for name, t in archive.tensors.items()}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def read_archive(path: str | os.PathLike[str]) -> Archive:
    """Read what `write_archive` stored. Nothing in the file is ever executed."""
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long.
        raise InputError(f"There is no model file or gallery at {path}.")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            # Copied, so that the model does not depend on the file staying as it is.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        ours = metadata.get("format") == "unbraid"
        if ours and (version := int(metadata["format_version"])) <= FORMAT_VERSION:
            return Archive(metadata["kind"], json.loads(metadata["settings"]), tensors, version)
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
