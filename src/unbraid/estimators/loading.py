"""`load`: anything stored, by its kind."""

import os
from typing import TypeAlias

from unbraid.errors import InputError
from unbraid.estimators.disentangler import Disentangler
from unbraid.estimators.matching import Matcher
from unbraid.estimators.rbm import RBM
from unbraid.estimators.search import Gallery
from unbraid.storage import read_archive

Stored: TypeAlias = Disentangler | Matcher | RBM | Gallery

_KINDS: dict[str, type[Stored]] = {
    kind._kind: kind for kind in (Disentangler, Matcher, RBM, Gallery)
}


def load(path: str | os.PathLike[str]) -> Stored:
    """Open a model or a gallery that ``save`` stored."""
    archive = read_archive(path)
    if archive.kind not in _KINDS:
        raise InputError(f"{path} holds a {archive.kind!r}, which needs a newer unbraid.")
    try:
        return _KINDS[archive.kind]._from_archive(archive)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: its parts do not fit together ({error}).") from error
