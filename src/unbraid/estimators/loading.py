"""`load`: any stored estimator, by its kind."""

import os

from unbraid.errors import InputError
from unbraid.estimators.disentangler import Disentangler
from unbraid.estimators.rbm import RBM
from unbraid.storage import read_archive

_KINDS: dict[str, type[Disentangler | RBM]] = {kind._kind: kind for kind in (Disentangler, RBM)}


def load(path: str | os.PathLike[str]) -> Disentangler | RBM:
    """Open a model that ``save`` stored."""
    archive = read_archive(path)
    if archive.kind not in _KINDS:
        raise InputError(f"{path} holds a {archive.kind!r}, which needs a newer unbraid.")
    try:
        return _KINDS[archive.kind]._from_archive(archive)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: its parts do not fit together ({error}).") from error
