"""The stored format: a safetensors file whose metadata holds a version, a checksum and JSON."""

import copy
import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from unbraid.errors import DamagedFileError, InputError
from unbraid.storage.atomic import atomic_write
from unbraid.storage.migrations import MIGRATIONS

FORMAT_VERSION = max(MIGRATIONS) + 1
_SETTINGS = "settings"
# A header holds 100 MB, and escaping can double the text. Longer settings become a tensor.
_MAX_HEADER_SETTINGS = 40_000_000


class Archive(NamedTuple):
    """The contents of a file: what it is, its settings and its tensors."""

    kind: str
    settings: dict[str, Any]  # JSON
    tensors: dict[str, Tensor]
    version: int = FORMAT_VERSION  # of the file that it was read from

    def under(self, name: str) -> dict[str, Tensor]:
        """What `put` stored."""
        start = f"{name}."
        return {
            key.removeprefix(start): t for key, t in self.tensors.items() if key.startswith(start)
        }

    def put(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        self.tensors.update({f"{name}.{key}": tensor for key, tensor in tensors.items()})

    def nest(self, name: str, inner: "Archive") -> None:
        """Store another archive inside this one, with its own version."""
        self.settings[name] = {
            "kind": inner.kind,
            "settings": inner.settings,
            "version": FORMAT_VERSION,
        }
        self.put(name, inner.tensors)

    def nested(self, name: str) -> "Archive":
        """What `nest` stored, in the present format. Only version 1 did not record itself."""
        inner = copy.deepcopy(self.settings[name])
        version = inner.get("version", 1)
        return _migrated(Archive(inner["kind"], inner["settings"], self.under(name), version))


def write_archive(path: str | os.PathLike[str], archive: Archive) -> None:
    """Store ``archive`` at ``path``. If that fails, any file already there is left whole."""
    with atomic_write(path) as file:
        file.write(archive_bytes(archive))


def archive_bytes(archive: Archive) -> bytes:
    metadata = {
        "format": "unbraid",
        "format_version": str(FORMAT_VERSION),
        "kind": archive.kind,
    }
    tensors, settings = _unshared(archive.tensors), json.dumps(archive.settings, allow_nan=False)
    metadata["checksum"] = _checksum(archive.kind, settings.encode(), tensors)
    if len(settings) <= _MAX_HEADER_SETTINGS:
        metadata[_SETTINGS] = settings
    else:
        tensors[_SETTINGS] = torch.frombuffer(bytearray(settings, "ascii"), dtype=torch.uint8)
    return safetensors.torch.save(tensors, metadata)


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
    with _reporting(path), safetensors.safe_open(path, framework="pt") as file:
        # Copied, so that the model does not depend on the file staying as it is.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        return _checked(file.metadata() or {}, tensors, path)


def archive_of(content: bytes, path: str | os.PathLike[str]) -> Archive:
    """From `archive_bytes`, as they lay within ``path``."""
    with _reporting(path):
        tensors, length = safetensors.torch.load(content), int.from_bytes(content[:8], "little")
        return _checked(json.loads(content[8 : 8 + length])["__metadata__"], tensors, path)


def _checked(metadata: dict[str, str], tensors: dict[str, Tensor], path: object) -> Archive:
    if metadata.get("format") != "unbraid":
        raise InputError(f"{path} is a safetensors file, but not one that unbraid wrote.")
    kind, version = metadata["kind"], int(metadata["format_version"])
    check_version(version, path)
    text = metadata.get(_SETTINGS, "").encode() or tensors.pop(_SETTINGS).numpy().tobytes()
    if version > 1 and metadata["checksum"] != _checksum(kind, text, tensors):
        raise ValueError("its checksum is wrong")
    return _migrated(Archive(kind, json.loads(text), tensors, version))


@contextmanager
def _reporting(path: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(
            f"{path} is not an unbraid model or gallery, or is damaged ({error})."
        ) from error


def kind_of(path: str | os.PathLike[str]) -> str | None:
    """From the header alone. None if no archive is there."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata: dict[str, str] = file.metadata() or {}
    except (safetensors.SafetensorError, OSError):
        return None
    return metadata.get("kind")


def _migrated(archive: Archive) -> Archive:
    check_version(archive.version, f"The {archive.kind}")
    for version in range(archive.version, FORMAT_VERSION):
        MIGRATIONS[version](archive.kind, archive.settings, archive.tensors)
    return archive


def check_version(version: int, what: object) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{what} has format version {version}, and this unbraid reads up to version "
            f"{FORMAT_VERSION}. Upgrade unbraid."
        )


def _checksum(kind: str, settings: bytes, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(kind.encode())
    digest.update(settings)
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {[*tensor.shape]}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
