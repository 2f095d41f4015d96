"""The command line. Commands import the library when they run, so that ``--help`` is quick."""

import atexit
import gc
import io
import re
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from unbraid import __version__
from unbraid.cli.catalogue import audit, cluster, identify
from unbraid.cli.crop import crop
from unbraid.cli.demo import demo
from unbraid.cli.distributed import DISTRIBUTED_COMMANDS, is_follower
from unbraid.cli.draw import analogy, interpolate, morphlets, swap, traverse
from unbraid.cli.edit import edit
from unbraid.cli.encode import encode, export
from unbraid.cli.explore import explore
from unbraid.cli.fit import fit
from unbraid.cli.gallery import assign, index, merge, remove, rename, search, undo
from unbraid.cli.inspect import inspect
from unbraid.cli.show import note
from unbraid.cli.verify import evaluate, verify
from unbraid.errors import FLAGS, InputError

# PyTorch raises a plain RuntimeError on the CPU and on Apple's GPUs.
_NO_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED"
)

app = typer.Typer(
    help="Learn a separate code for each thing that varies in a set of images.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


class _Command(TyperCommand):
    """Its flags take no value, so the help shows no type beside them."""

    def get_params(self, ctx: Any) -> Any:
        found: Any = super().get_params(ctx)
        for each in found:
            each.metavar = "" if getattr(each, "is_flag", False) else each.metavar
        return found


_PANELS = {
    "Start here": (demo, inspect, fit, evaluate, explore),
    "Recognise": (index, identify, verify, search, cluster, audit, crop),
    "Decide, in a gallery": (assign, rename, merge, remove, undo),
    "Separate and redraw": (encode, export, edit, swap, traverse, interpolate, analogy, morphlets),
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(cls=_Command, rich_help_panel=panel)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"unbraid {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    group: Any = context.command
    for name in ("fit", context.invoked_subcommand):  # Advice is often about the next fit.
        options = (x for x in group.commands[name].params if x.param_type_name == "option")
        FLAGS.update({option.name: option.opts[0] for option in options})
    if is_follower() and context.invoked_subcommand not in DISTRIBUTED_COMMANDS:
        raise typer.Exit  # Rank 0 does all of it.


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit with status 2 and one message on a user's mistake."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names and labels may not fit its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # Importing PyTorch makes millions of objects, and no garbage.
    atexit.register(gc.freeze)
    with warnings.catch_warnings():
        warnings.showwarning = partial(_show_warning, set())
        try:
            app(arguments, prog_name="unbraid")
        except (InputError, OSError) as error:
            note(f"Error: {error}")
            sys.exit(2)
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not _NO_MEMORY.search(str(error)):
                raise
            note("Error: out of memory. Use less data, or a smaller --batch-size or --image-size.")
            sys.exit(2)
        finally:
            FLAGS.clear()


def _show_warning(shown: set[str], message: Warning | str, *_: Any, **__: Any) -> None:
    if (text := str(message)) not in shown:
        shown.add(text)
        note(f"Warning: {text}")
