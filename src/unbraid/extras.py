"""Optional dependencies."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires

from unbraid.errors import InputError


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into the line that installs the extra, however unbraid was installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        listed = (line.partition(";") for line in requires("unbraid") or [])
        packages = [package.strip() for package, _, marker in listed if f"'{extra}'" in marker]
        raise InputError(
            f"{purpose} needs the {extra} extra. Run: pip install {shlex.join(packages)}"
        ) from error
