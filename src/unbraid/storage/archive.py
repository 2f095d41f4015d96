"""The stored format: a safetensors file whose metadata holds a version, a kind and JSON."""

import io
import json
import os
from collections import Counter
from collections.abc import Mapping
from operator import methodcaller
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from unbraid.errors import InputError
from unbraid.storage.atomic import drafting

FORMAT_VERSION = 1
_SETTINGS = "settings"
# A header holds 100 MB, and escaping can double the text. Longer settings become a tensor.
_MAX_HEADER_SETTINGS = 40_000_000


class Archive(NamedTuple):
    """The contents of a file: what it is, its settings and its tensors."""

    kind: str
    settings: dict[str, Any]  # JSON, or objects whose ``to_json`` gives it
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
    }
    tensors, settings = _unshared(archive.tensors), _encoded(archive.settings)
    if len(settings) <= _MAX_HEADER_SETTINGS:
        metadata[_SETTINGS] = str(settings, "ascii")
    else:
        tensors[_SETTINGS] = torch.frombuffer(settings, dtype=torch.uint8)
    del settings
    with drafting(path) as draft:
        try:
            safetensors.torch.save_file(tensors, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error


def _encoded(settings: dict[str, Any]) -> memoryview:
    """A piece at a time, so that a large gallery's text is never held twice."""
    text = io.TextIOWrapper(buffer := io.BytesIO(), "ascii")
    json.dump(settings, text, allow_nan=False, default=methodcaller("to_json"))
    text.detach()
    return buffer.getbuffer()


def _unshared(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory, as tied weights do. Only those are copied."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    users = Counter(tensor.untyped_storage().data_ptr() for tensor in plain.values())
    return {
        name: tensor.clone() if users[tensor.untyped_storage().data_ptr()] > 1 else tensor
        for name, tensor in plain.items()
    }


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
            settings = metadata.get(_SETTINGS) or tensors.pop(_SETTINGS).numpy().tobytes()
            return Archive(metadata["kind"], json.loads(settings), tensors, version)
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
