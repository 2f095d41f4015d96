"""Finding images by what is typed into the picker."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeAlias

Entry: TypeAlias = dict[str, Any]  # row, name, and labels by factor
Term: TypeAlias = tuple[str | None, str]  # a word, and the factor that it is asked of

_ENDING = re.compile(r"(?<=[a-z]{3})(e|es|ed|ing|s)$", re.IGNORECASE)  # smile finds smiling
_EXACT, _OTHER_CASE, _WORD, _START, _WITHIN, _ABSENT = range(6)


def matching(entries: list[Entry], query: str) -> list[Entry]:
    """Those that hold every word, the closest first. ``pan 30`` or ``pan=30`` asks one factor."""
    factors = {_folded(name): name for entry in entries for name in entry["labels"]}
    parted = re.sub(r"[,;](?!\d)|(?<!\d)[,;]", " ", query)
    terms = _terms(parted, factors)
    ways: list[list[Term]] = [
        _terms(query, factors),
        [(None, word) for word in query.split()],  # A factor's name may be a word of some label.
        terms,
        [(factor, _ENDING.sub("", word)) for factor, word in terms],
    ]
    return next(filter(None, (_ranked(entries, each) for each in ways)), [])


def _terms(query: str, factors: dict[str, str]) -> list[Term]:
    names = "|".join(map(re.escape, sorted(factors, key=len, reverse=True))) or "(?!)"
    query = unicodedata.normalize("NFKC", query)
    found = re.findall(rf"({names})(?:[\s=:]+(\S*)|$)|(\S+)", query, re.IGNORECASE)
    return [(factors.get(_folded(name)), value or word) for name, value, word in found]


def _ranked(entries: list[Entry], terms: list[Term]) -> list[Entry]:
    totals = dict.fromkeys(range(len(entries)), 0)
    for factor, word in terms:
        closeness = _closeness_to(word)
        found = {at: min(map(closeness, _texts(entries[at], factor))) for at in totals}
        # Asked of a factor, 30 does not mean -30 or 300 as well.
        worst = _OTHER_CASE if factor and min(found.values(), default=0) <= _OTHER_CASE else _WITHIN
        totals = {at: totals[at] + each for at, each in found.items() if each <= worst}
    return [entries[at] for at in sorted(totals, key=totals.__getitem__)]


def _texts(entry: Entry, factor: str | None) -> Iterable[str]:
    labels = entry["labels"]
    return [labels.get(factor, "")] if factor else [entry["name"], *labels.values()]


def _closeness_to(word: str) -> Callable[[str], int]:
    part = re.escape(folded := _folded(word))
    start, whole = re.compile(rf"(?<![^\W_]){part}"), re.compile(rf"(?<![^\W_]){part}(?![^\W_])")
    is_letter = len(word) == 1 and word.isascii()  # It would be within most labels.

    @cache
    def closeness(text: str) -> int:
        own = _folded(text)
        if folded not in own or not text:
            return _ABSENT
        if own == folded:
            return _EXACT if text == word else _OTHER_CASE
        if start.search(own):
            return _WORD if whole.search(own) else _START
        return _ABSENT if is_letter else _WITHIN

    return closeness


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
