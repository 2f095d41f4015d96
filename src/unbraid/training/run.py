"""What a fit needs besides data and settings: hardware, a seed, a callback and checkpoints."""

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
from unbraid.errors import DivergenceError, InputError, argument, check_number, listing
from unbraid.io.blocks import blocks
from unbraid.storage import check_writable
from unbraid.training import (
    Checkpoints,
    Progress,
    Schedule,
    Stage,
    World,
    current_world,
    resolve_device,
    resolve_precision,
    train,
)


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
    dtype: torch.dtype  # of large products
    world: World
    seed: int
    callback: Callback
    checkpoints: Checkpoints | None

    @classmethod
    def begin(
        cls,
        device: str,
        precision: str,
        random_state: int | np.random.RandomState | None,
        callback: Callback,
        checkpoint: CheckpointArgument,
    ) -> Self:
        try:
            seed = int(check_random_state(random_state).randint(2**31 - 1))
        except ValueError as error:
            raise InputError(
                f"Cannot use {argument('random_state', random_state)}: {error}"
            ) from error
        world, files = current_world(), None
        seed = world.all_gather(seed)[0]
        if checkpoint is not None:
            path, resume, seconds = (
                checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
            )
            files = Checkpoints(Path(path), check_number("seconds", seconds), resume=resume)
            if not isinstance(random_state, int | np.integer):  # It would not be drawn again.
                seed = files.signature.get("first seed", seed)
        found = resolve_device(device)
        return cls(found, resolve_precision(precision, found), world, seed, callback, files)

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the result, besides the data and the recipe."""
        return {"precision": str(self.dtype).removeprefix("torch."), "processes": self.world.size}

    @property
    def bfloat16(self) -> bool:
        return self.dtype == torch.bfloat16

    def train(self, stage: Stage, schedule: Schedule, seed: int) -> list[dict[str, float]]:
        return train(stage, schedule, seed, self.callback, self.checkpoints)

    def check_room(self, network: nn.Module, more_bytes: int) -> None:
        """Where a checkpoint is kept, the model is likely to go."""
        if files := self.checkpoints:
            size = more_bytes + sum(tensor.nbytes for tensor in network.state_dict().values())
            self.world.on_rank_zero(lambda: check_writable(files.path, size))

    def generator(self, seed: int) -> torch.Generator:
        """For the noise of training, of which each process has its own."""
        return torch.Generator(self.device).manual_seed(seed + 1 + self.world.rank)

    @contextmanager
    def training(
        self,
        recipe: Mapping[str, Any],
        arrays: Iterable[NDArray[Any]],
        factors: Iterable[Factor],
        start: object,
    ) -> Iterator[None]:
        """Ties any checkpoint to the run. ``start`` is what weights begin from."""
        files = self.checkpoints
        if files or self.world.size > 1:
            known = [
                a for f in factors for a in (f.sets, f.non_matches, f.numbers) if a is not None
            ]
            signature = {
                "images": _digest(arrays),
                "labels or pairs": _digest(known),
                "features": "" if isinstance(start, nn.Module) else str(start),
                "device": self.device.type,
                **recipe,
            }
            self._check_agreement(signature)
        if files:
            weights = start.state_dict().values() if isinstance(start, nn.Module) else []
            begun = _digest(each.reshape(-1).numpy(force=True) for each in weights)
            first = {"starting weights": self.world.all_gather(begun)[0], "first seed": self.seed}
            files.belong_to(signature | first | self.settings)
        try:
            yield
        except DivergenceError:
            if files:
                files.discard()
            raise

    def _check_agreement(self, signature: Mapping[str, Any]) -> None:
        first, *others = self.world.all_gather(signature)
        for rank, other in enumerate(others, start=1):
            if differing := [key for key in first if first[key] != other.get(key)]:
                raise InputError(
                    f"Processes 0 and {rank} differ in {listing(differing)}. Give each the same "
                    "settings and all of the data, which they divide themselves."
                )


def _digest(arrays: Iterable[NDArray[Any]]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for array in arrays:
        digest.update(repr(array.shape).encode())
        for block in blocks(array):
            digest.update(block.tobytes())
    return digest.hexdigest()
