"""What a fit needs besides data and settings: a device, a seed, a callback and checkpoints."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from torch import nn

from unbraid.data import Factor
from unbraid.errors import DivergenceError, InputError, check_number
from unbraid.training import Checkpoints, Progress, Watchers, resolve_device

_HASHED_ROWS = 256


class Checkpoint(NamedTuple):
    """Where `fit` keeps its progress, and whether it goes on from what is there.

    The file is rewritten every ``seconds``, and stays until you delete it.
    """

    path: str | os.PathLike[str]
    resume: bool = True
    seconds: float = 30.0


Callback: TypeAlias = Callable[[Progress], None] | None
CheckpointArgument: TypeAlias = Checkpoint | str | os.PathLike[str] | None


class Run(NamedTuple):
    """One call of ``fit``."""

    device: torch.device
    seed: int
    watchers: Watchers

    @classmethod
    def begin(
        cls,
        device: str,
        random_state: int | np.random.RandomState | None,
        callback: Callback,
        checkpoint: CheckpointArgument,
    ) -> Self:
        try:
            seed = int(check_random_state(random_state).randint(2**31 - 1))
        except ValueError as error:
            raise InputError(f"Cannot use random_state={random_state!r}: {error}") from error
        files = None
        if checkpoint is not None:
            path, resume, seconds = (
                checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
            )
            files = Checkpoints(Path(path), check_number("seconds", seconds), resume=resume)
            if not isinstance(random_state, int | np.integer):  # It would not be drawn again.
                seed = files.signature.get("first seed", seed)
        return cls(resolve_device(device), seed, Watchers(callback, files))

    @contextmanager
    def training(
        self,
        recipe: Mapping[str, Any],
        arrays: Iterable[NDArray[Any]],
        factors: Iterable[Factor],
        start: object,
    ) -> Iterator[None]:
        """Ties any checkpoint to this run. ``start`` is what the weights begin from."""
        if (files := self.watchers.checkpoints) is None:
            yield
            return
        known = [a for f in factors for a in (f.sets, f.non_matches, f.numbers) if a is not None]
        weights = start.state_dict().values() if isinstance(start, nn.Module) else []
        files.belong_to(
            {
                "images": _digest(arrays),
                "labels or pairs": _digest(known),
                "starting weights": _digest(each.reshape(-1).numpy(force=True) for each in weights),
                "features": "" if isinstance(start, nn.Module) else str(start),
                "device": self.device.type,
                "first seed": self.seed,
                **recipe,
            }
        )
        try:
            yield
        except DivergenceError:
            files.discard()
            raise


def _digest(arrays: Iterable[NDArray[Any]]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for array in arrays:
        digest.update(repr(array.shape).encode())
        rows = _HASHED_ROWS if array.ndim > 1 else max(1, len(array))
        for start in range(0, len(array), rows):
            digest.update(array[start : start + rows].tobytes())
    return digest.hexdigest()
