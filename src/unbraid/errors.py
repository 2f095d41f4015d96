"""What unbraid raises and warns with, and the checks that every layer shares."""

import shlex
from collections.abc import Collection, Iterable
from numbers import Integral, Real

FLAGS: dict[str, str] = {}  # by argument, while the command line runs


class InputError(ValueError):
    """A mistake in the data or the settings. The message names the cause and the remedy."""


class DivergenceError(InputError):
    """Training broke down. No model is kept."""


class DamagedFileError(InputError):
    """A file that is not, or is no longer, what unbraid wrote."""


class LostProcessError(ConnectionError):
    """Another process of the same job has stopped or cannot be reached."""


class InputWarning(UserWarning):
    """The input can be used, but probably does not mean what was intended."""


def argument(name: str, value: object = None) -> str:
    """How a message names an argument, and any value for it, in its caller's language.

    That is ``pad=True`` in Python, and ``--pad`` on the command line. ``...`` stands for a list.
    """
    if value is None:
        return FLAGS.get(name, name)
    if name not in FLAGS:
        return f"{name}={'[...]' if value is ... else repr(value)}"
    if value is True:
        return FLAGS[name]
    parts = value if isinstance(value, list | tuple) else ["..." if value is ... else value]
    return f"{FLAGS[name]} {shlex.quote(','.join(map(str, parts)))}"


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Quote items for a message: ``'a', 'b' and 3 more``."""
    quoted = [repr(item) for item in items]
    shown = ", ".join(quoted[:limit]) or "none"
    return shown if len(quoted) <= limit else f"{shown} and {len(quoted) - limit} more"


def counted(count: int, plural: str) -> str:
    """``1 query`` or ``2,000 queries``."""
    singular = plural[:-3] + "y" if plural.endswith("ies") else plural.removesuffix("s")
    return f"{count:,} {singular if count == 1 else plural}"


def check_choice(what: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of ``choices``, and list them."""
    if value not in list(choices):
        raise InputError(f"Unknown {what} {value!r}. Choose from {listing(choices, limit=40)}.")


def check_count(name: str, value: object, minimum: int = 1) -> int:
    """Return ``value`` if it is a whole number of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(
            f"{argument(name)} must be a whole number of at least {minimum}; got {value!r}."
        )
    return int(value)


def check_number(
    name: str, value: object, *, below: float = float("inf"), allow_zero: bool = True
) -> float:
    """Return ``value`` if it is a finite number from zero up to, but not including, ``below``."""
    if isinstance(value, Real) and 0 <= float(value) < below and (allow_zero or value != 0):
        return float(value)
    lower = "of at least 0" if allow_zero else "above 0"
    upper = "" if below == float("inf") else f" and below {below:g}"
    raise InputError(f"{argument(name)} must be a number {lower}{upper}; got {value!r}.")


def check_share(name: str, value: object) -> float:
    """Return ``value`` if it is a number from 0 to 1."""
    if isinstance(value, Real) and 0 <= float(value) <= 1:
        return float(value)
    raise InputError(f"{argument(name)} must be a number from 0 to 1; got {value!r}.")
