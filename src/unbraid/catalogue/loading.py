"""`load`: anything stored, by its kind."""

import os
from typing import TypeAlias

from torch import nn

from unbraid.catalogue.gallery import Gallery
from unbraid.errors import InputError
from unbraid.estimators import RBM, Disentangler, Matcher
from unbraid.storage import read_archive
from unbraid.training import checkpoints

Stored: TypeAlias = Disentangler | Matcher | RBM | Gallery

_KINDS: dict[str, type[Stored]] = {
    kind._kind: kind for kind in (Disentangler, Matcher, RBM, Gallery)
}


def load(path: str | os.PathLike[str], *, features: nn.Module | None = None) -> Stored:
    """Open a model or a gallery that ``save`` stored.

    If its first layer is your own module, pass one of the same class as ``features``. The stored
    weights go into a copy of it.
    """
    archive = read_archive(path)
    if archive.kind == checkpoints.KIND:
        raise InputError(f"{path} is the checkpoint of a fit, not a model. Resume that fit.")
    if archive.kind not in _KINDS:
        raise InputError(f"{path} holds a {archive.kind!r}, which needs a newer unbraid.")
    try:
        return _KINDS[archive.kind]._from_archive(archive, features)
    except InputError as error:
        raise InputError(f"Cannot open {path}: {error}") from error
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: its parts do not fit together ({error}).") from error
