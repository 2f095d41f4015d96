"""The library's messages, with flags in place of Python's arguments."""

import re
from typing import Any

# The user's own text is in quotes, or is part of a path, and must stay as it is.
_QUOTED = r"""(?<!\w)(?:'[^'\n]*'|"[^"\n]*")"""
_VALUE = rf"{_QUOTED}|\[[^\]\n]*\]|\([^)\n]*\)|[\w-]+(?:\.\d+)?"
_ARGUMENT = re.compile(
    rf"{_QUOTED}|(?<![\w/\\.-])(?P<name>[a-z_]+|X)(?:=(?P<value>{_VALUE}))?(?![\w/\\-]|\.\w)"
)
_FOLDER = re.compile(r"Pass unbraid\.read\(.*\) in its place")
_VERBS = (" must ", " needs ", " moves ", " leaves ", " is set")


FLAGS: dict[str, str] = {}  # by the argument that each stands for


def learn_flags(command: Any) -> None:
    """Note the options of a command that Typer has built."""
    for option in command.params:
        if option.param_type_name == "option":
            FLAGS[option.name] = option.opts[0]


def in_flags(message: str) -> str:
    """A plain word is taken for an argument only where it has a value or starts a rule."""

    def reworded(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"]
        if name == "X":
            return "The data" if found.start() == 0 else "the data"
        is_subject = found.start() == 0 and found.string.startswith(_VERBS, found.end())
        if name not in FLAGS or not (value or "_" in name or is_subject):
            return found[0]
        return FLAGS[name] if value in (None, "True") else f"{FLAGS[name]} {_typed(value)}"

    return _ARGUMENT.sub(reworded, _FOLDER.sub("Give one image file", message))


def _typed(value: str) -> str:
    if value[0] in "[(":
        return ",".join(part.strip(" '") for part in value[1:-1].split(","))
    return value.strip("'") if value.strip("'").isalnum() else value
