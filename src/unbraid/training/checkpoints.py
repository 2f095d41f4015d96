"""A file from which an interrupted fit goes on, to the weights that it would have reached.

All that a fit does outside its loops follows from its seed, so that is simply done again. Each
loop is a stage, which starts from its stored state; a finished stage has no steps left.
"""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from unbraid.errors import InputError, listing
from unbraid.storage import Archive, check_writable, read_archive, write_archive
from unbraid.training.team import current_team

KIND = "checkpoint"


class Snapshot(NamedTuple):
    """One stage, between two steps."""

    progress: dict[str, Any]  # as JSON
    tensors: dict[str, Tensor]


class Checkpoints:
    """Writes to ``path`` at most once in ``seconds``, and whenever a stage ends.

    In a team only the leader touches the file, so the others need not see it.
    """

    def __init__(self, path: Path, seconds: float, *, resume: bool) -> None:
        self.path, self.seconds, self.team = path, seconds, current_team()
        self.signature: dict[str, Any] = {}
        self.stages: dict[str, Snapshot] = {}
        self._written = time.monotonic()
        if archive := self.team.from_leader(lambda: self._read(resume)):
            self.signature = archive.settings["signature"]
            self.stages = {
                stage: Snapshot(progress, archive.under(f"{stage}."))
                for stage, progress in archive.settings["stages"].items()
            }

    def _read(self, resume: bool) -> Archive | None:
        check_writable(self.path)
        if not self.path.exists():
            return None
        archive = read_archive(self.path)
        if archive.kind != KIND:
            raise InputError(f"{self.path} holds a {archive.kind}, not a checkpoint.")
        return archive if resume else None

    def belong_to(self, signature: Mapping[str, Any]) -> None:
        """Name the run by all that decides its result, and refuse to resume another."""
        changed = [key for key, value in self.signature.items() if signature.get(key) != value]
        if changed:
            raise InputError(
                f"{self.path} is of a run that differs in {listing(changed)}. Resume with the "
                "same data and settings, or start afresh."
            )
        self.signature = dict(signature)

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._written >= self.seconds

    def save(self, stage: str, snapshot: Snapshot) -> None:
        if not self.team.leads:
            return
        copies = {name: tensor.detach().cpu().clone() for name, tensor in snapshot.tensors.items()}
        self.stages[stage] = Snapshot(snapshot.progress, copies)
        progress = {name: each.progress for name, each in self.stages.items()}
        tensors = {
            f"{name}.{key}": tensor
            for name, each in self.stages.items()
            for key, tensor in each.tensors.items()
        }
        settings = {"signature": self.signature, "stages": progress}
        write_archive(self.path, Archive(KIND, settings, tensors))
        self._written = time.monotonic()

    def discard(self) -> None:
        """Delete the file, if it is this run's."""
        if self.stages and self.team.leads:
            self.path.unlink(missing_ok=True)
