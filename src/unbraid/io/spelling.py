"""Labels and names that are spelled in two ways, and labels that stand for none."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from statistics import median
from typing import TypeVar

from unbraid.errors import InputWarning, argument, listing

_Name = TypeVar("_Name")

# What comes along unseen when text is pasted. Joiners stay, since some scripts spell with them.
_UNSEEN = dict.fromkeys(map(ord, "\xad\u200b\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"), "")
_UNSEEN |= dict.fromkeys(map(ord, "\xa0\u2007\u202f"), " ")
_TYPESET = str.maketrans("‘’“”‐‑–—−", "''\"\"-----", "\u200c\u200d")
_NUMBER = re.compile(r"[+-]?\d{1,15}([.,]\d+)?(e[+-]\d\d)?", re.ASCII)
_PLACEHOLDERS = {"?", "??", "???", "-", "--", "n/a", "#n/a", "<na>", "nan", "null", "unknown"}
_PLACEHOLDERS |= {"unk", "unlabeled", "unlabelled", "unidentified", "junk", "distractor", "missing"}
_PLACEHOLDERS_IF_COMMON = {"0", "na", "none", "other", "others", "misc", "999", "9999"}
_CODES = {"-1", "-9", "-99", "-999", "-9999"}
_MIN_VALUES = 4  # Among fewer, -1 is one side of a scale.


@lru_cache(maxsize=1024)  # So that a label is held once, and not once for each row.
def tidy(text: str) -> str:
    """One spelling for texts that look the same."""
    text = text.encode(errors="backslashreplace").decode()  # Arrow, under pandas, takes only UTF-8.
    return unicodedata.normalize("NFC", text.translate(_UNSEEN)).strip()


def loose(label: object) -> str:
    """One spelling for what typing, spreadsheets and pandas make of a label."""
    text = unicodedata.normalize("NFKC", tidy(str(label))).casefold().translate(_TYPESET)
    text = re.sub(r"[\s_]+", " ", text.strip("'\"").rstrip(".")).strip() or text
    return f"{float(text.replace(',', '.')):.15g}" if _NUMBER.fullmatch(text) else text


def respelled(names: Iterable[object], known: Iterable[_Name]) -> list[_Name | None]:
    """For each name, the known one that it equals, or else the only one that is `loose`ly it."""
    exact = {str(name): name for name in known}
    alike = {key: group[0] for key, group in _groups(exact.values()).items() if len(group) == 1}
    return [exact.get(str(name), alike.get(loose(name))) for name in names]


def one_spelling(names: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Each name as a known one spells it, or else as the first that is like it does."""
    names = dict.fromkeys(names)
    first = {loose(name): name for name in reversed([*known, *names])}
    return {name: name if name in known else first[loose(name)] for name in names}


def warn_of_alike(what: str, names: Iterable[object]) -> None:
    if alike := [name for group in _groups(names).values() if len(group) > 1 for name in group]:
        message = f"{what} that differ only in case, type or spelling: {listing(alike)}."
        warnings.warn(f"{message} They are taken as different.", InputWarning, stacklevel=2)


def warn_of_placeholders(factor: str, counts: Mapping[object, int]) -> None:
    """``counts`` has the rows of each label. A placeholder would make all its rows match."""
    keys, usual = {label: loose(label) for label in counts}, median(counts.values() or [0])
    negative = [key for key in keys.values() if key.startswith("-")]
    is_long = len(keys) >= _MIN_VALUES
    is_coded = is_long and len(negative) == 1 and negative[0] in _CODES

    def is_likely(label: object) -> bool:
        if keys[label] in _PLACEHOLDERS_IF_COMMON:  # Market-1501 has both -1 and 0000.
            # Beyond chance, and for a plain 0 beyond what a baseline condition often has.
            bar = (4 if str(label) == "0" else 1.5) * usual + 3 * usual**0.5
            is_common = is_long and len(negative) <= is_coded and counts[label] > bar
            return is_common or (is_coded and "000" in str(label))
        return keys[label] in _PLACEHOLDERS or (is_coded and keys[label] in _CODES)

    found = [str(label) for label in counts if is_likely(label)]
    if found:
        warnings.warn(
            f"In {factor!r}, {listing(found)} may be a placeholder, but all rows that have it are "
            "taken to match. If it means that the value is not known, read with "
            f"{argument('unknown', found)}.",
            InputWarning,
            stacklevel=2,
        )


def _groups(names: Iterable[_Name]) -> dict[str, list[_Name]]:
    groups = defaultdict(list)
    for name in names:
        groups[loose(name)].append(name)
    return groups
