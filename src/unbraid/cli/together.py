"""The command line as one of several processes, of which only rank 0 prints."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from unbraid.cli.show import note
from unbraid.errors import InputError, LostProcessError

if TYPE_CHECKING:
    from unbraid.training import Team

SHARED_COMMANDS = ("fit", "encode", "index")


def is_follower() -> bool:
    """By the launcher's variables alone, without joining anyone."""
    return os.environ.get("WORLD_SIZE", "1") != "1" and os.environ.get("RANK", "0") != "0"


@contextmanager
def shared() -> Iterator["Team"]:
    """Join any other processes for the block, in which only the leader is heard."""
    from unbraid.training.joining import distributed, make_roll_call

    with distributed() as team:
        if team.size == 1:
            yield team
            return
        all_present = make_roll_call()
        try:
            with ExitStack() as silence:
                if not team.leads:
                    void = silence.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
                    silence.enter_context(redirect_stdout(void))
                    silence.enter_context(redirect_stderr(void))
                yield team
        except LostProcessError as error:
            note(f"Error: {error}.")
            raise typer.Exit(1) from error
        except (InputError, OSError) as error:
            # A launcher ends every process as soon as one exits, so the others wait for the leader
            # to speak. A cause that the leader did not meet must be told by the one that did.
            if team.leads:
                note(f"Error: {error}")
            if not all_present() and not team.leads:
                note(f"Error: in process {team.rank}: {error}")
            raise typer.Exit(2) from error
