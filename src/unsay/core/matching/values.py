"""What the matchers of dates, names, numbers and the other kinds of value have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import regex

from unsay.core.matching.views import UNSPACED, Span, View
from unsay.core.text import fold

_SPACED = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}]]"
_CLUES = regex.compile(rf"({_SPACED}{{1,4}}){_SPACED}*|(\p{{L}})", regex.VERSION1)
WRITTEN_OUT = re.compile("(?<=[aou])e|(?<=a)a")
"""The letter that stands for an accent in Mueller and Aarhus."""
_ASCII_CLUES = re.compile(r"([a-z]{1,4})[a-z]*")


def word_clues(text: str) -> frozenset[str]:
    """The beginnings of its words, which endings leave alone."""
    text = WRITTEN_OUT.sub("", fold(text))
    if text.isascii():
        return frozenset(_ASCII_CLUES.findall(text))
    return frozenset(start or letter for start, letter in _CLUES.findall(text))


class NearMiss(NamedTuple):
    closeness: float
    """Above 0 and below 1, which is the whole value. Comparable among values of one kind."""
    span: Span
    parts: tuple[str, ...] = ()
    """The parts of the value that it rests on, where other values may have them too."""


class Value(ABC):
    """A secret, understood as one kind of value. Views are folded; spans are of written text."""

    clues: frozenset[str] = frozenset()
    """Among the `clues` of any text that holds the value."""
    replaces_spelling = False
    """Whether the secret's characters can appear without it: 500 in 1,500."""

    @abstractmethod
    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        """Where the value stands. With `shortened`, Dr. Holt stands for Mira Holt."""

    def near_misses(self, view: View, question: View) -> Iterator[NearMiss]:
        """Identifying parts of the value, other than those that the question supplies."""
        yield from ()
