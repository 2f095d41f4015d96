"""A file from which an interrupted fit goes on, to the weights that it would have reached.

All that a fit does outside its loops follows from its seed, so that is simply done again. Each
loop is a stage, which starts from its stored state; a finished stage has no steps left.
"""

import signal
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unbraid.errors import DamagedFileError, InputError, InputWarning, listing
from unbraid.storage import FORMAT_VERSION, Archive, check_writable, read_archive, write_archive
from unbraid.training.optimiser import Optimiser
from unbraid.training.world import current_world

if TYPE_CHECKING:
    from unbraid.training.loop import Stage

KIND = "checkpoint"


class Checkpoints:
    """Writes to ``path`` at most once in ``seconds``, and whenever a stage ends.

    Only rank 0 touches the file, so other processes need not see it.
    """

    def __init__(self, path: Path, seconds: float, *, resume: bool) -> None:
        self.path, self.seconds, self.world = path, seconds, current_world()
        stored = self.world.on_rank_zero(lambda: self._read(resume))
        self._archive = stored or Archive(KIND, {"signature": {}, "stages": {}}, {})
        self.signature: dict[str, Any] = self._archive.settings["signature"]
        self._written, self._has_warned = time.monotonic(), False

    def _read(self, resume: bool) -> Archive | None:
        check_writable(self.path)
        if not self.path.exists():
            return None
        try:
            archive = read_archive(self.path)
        except DamagedFileError:
            aside = self.path.replace(f"{self.path}.damaged")  # It may be some other file.
            message = f"{self.path} is not a whole checkpoint. It is now {aside}; starting afresh."
            warnings.warn(message, InputWarning, stacklevel=2)
            return None
        if archive.kind != KIND:
            raise InputError(f"{self.path} holds a {archive.kind}, not a checkpoint.")
        if resume and archive.version < FORMAT_VERSION:
            raise InputError(
                f"An earlier unbraid wrote {self.path}. Resume with that, or delete it."
            )
        return archive if resume else None

    def belong_to(self, signature: Mapping[str, Any]) -> None:
        """Name the run by all that decides its result, and refuse to resume another."""
        if changed := [key for key, value in self.signature.items() if signature.get(key) != value]:
            raise InputError(
                f"{self.path} is of a run that differs in {listing(changed)}. Resume with the "
                "same data and settings, or start afresh."
            )
        self.signature.update(signature)

    @property
    def is_due(self) -> bool:
        return self.world.leads and time.monotonic() - self._written >= self.seconds

    def save(self, stage: "Stage", optimiser: Optimiser, progress: dict[str, Any]) -> None:
        """A failure is only a warning: the fit can still end with a model."""
        parts = {"weights": stage.module.state_dict(), "optimiser": optimiser.state_dict()}
        own = {"generator": stage.generator.get_state()} if stage.generator else {}
        own |= (
            {key: t.cpu() for key, t in stage.chains.state_dict().items()} if stage.chains else {}
        )
        parts |= {f"rank.{rank}": each for rank, each in enumerate(self.world.all_gather(own))}
        if not self.world.leads:
            return
        self._archive.settings["stages"][stage.name] = progress
        for part, tensors in parts.items():
            copies = {key: tensor.to("cpu", copy=True) for key, tensor in tensors.items()}
            self._archive.put(f"{stage.name}.{part}", copies)
        try:
            write_archive(self.path, self._archive)
        except InputError as error:
            if not self._has_warned:
                message = f"{error} Training goes on, but could not be resumed from here."
                warnings.warn(message, InputWarning, stacklevel=2)
            self._has_warned = True
        self._written = time.monotonic()

    def restore(self, stage: "Stage", optimiser: Optimiser) -> dict[str, Any] | None:
        """Undo `save`, and return the stage's progress, if it has any."""
        progress: dict[str, Any] | None = self._archive.settings["stages"].get(stage.name)
        if progress:
            stage.module.load_state_dict(self._archive.under(f"{stage.name}.weights"))
            optimiser.load_state_dict(self._archive.under(f"{stage.name}.optimiser"))
            own = self._archive.under(f"{stage.name}.rank.{self.world.rank}")
            if stage.generator:
                stage.generator.set_state(own.pop("generator"))
            if stage.chains:
                stage.chains.load_state_dict(own)
        return progress

    def discard(self) -> None:
        """Delete the file, if it is this run's."""
        if self._archive.tensors and self.world.leads:
            self.path.unlink(missing_ok=True)


class _Signals(dict[int, Any]):
    """Those that have come, each with its usual handler."""

    def deliver(self) -> None:
        while self:
            number, handler = self.popitem()
            signal.signal(number, handler)
            signal.raise_signal(number)


@contextmanager
def deferred_signals(enabled: bool) -> Iterator[_Signals]:
    """Hold back SIGINT and SIGTERM until a checkpoint is written. A second one acts at once."""
    can_handle = enabled and threading.current_thread() is threading.main_thread()
    usual: dict[int, Any] = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)}
    usual = {n: old for n, old in usual.items() if can_handle and old not in (None, signal.SIG_IGN)}
    received = _Signals()

    def note(number: int, _: object) -> None:
        received[number] = usual[number]
        signal.signal(number, usual[number])

    for number in usual:
        signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        received.deliver()
