"""A text respelt for searching, with its tokens and the way back to what was written."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import regex
from icu4py.breakers import WordBreaker

from unsay.core.text import fold, normalize

UNSPACED = (
    r"\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
)
IS_UNSPACED = regex.compile(rf"(?![\p{{Latin}}\p{{Inherited}}])[{UNSPACED}]")
_TOKEN = regex.compile(
    r"[0-9]+|\p{Latin}[\p{Latin}\p{M}]*"
    # After a digit, the Japanese long-vowel mark is a dash.
    rf"|(?!(?<=\d ?)ー)[[{UNSPACED}]&&[\p{{L}}\p{{Nl}}]]\p{{M}}*"
    rf"|[\p{{L}}--[{UNSPACED}]][[\p{{L}}\p{{M}}]--[\p{{Latin}}{UNSPACED}]]*",
    regex.VERSION1,
)
_ASCII_TOKEN = re.compile("[0-9]+|[a-z]+")
_CLUSTER = regex.compile(r"\d\p{No}+|\X")
_SENTENCE_END = re.compile(r"[.!?:\n。]")
_fold_cluster, _normalize_cluster = lru_cache(2**14)(fold), lru_cache(2**14)(normalize)


class Span(NamedTuple):
    start: int
    stop: int

    def covers(self, other: "Span") -> bool:
        return self.start <= other.start and other.stop <= self.stop

    def overlaps(self, other: "Span") -> bool:
        return self.start < other.stop and other.start < self.stop


class View:
    """Tokens are numbers, words and, where a script has no spaces, single letters.

    `pieces` spell the view, and `sources` are what each piece replaces in the parent or, with no
    parent, in the written text.
    """

    def __init__(
        self,
        written: str,
        pieces: Sequence[str],
        sources: Sequence[str] | None = None,
        parent: "View | None" = None,
    ) -> None:
        self.written, self.text = written, pieces if isinstance(pieces, str) else "".join(pieces)
        self._pieces, self._sources, self._parent = pieces, sources, parent

    def rewritten(self, edits: Iterable[tuple[int, int, str]]) -> "View":
        """With each (start, stop) replaced by its text. Without an edit, the view itself."""
        pieces: list[str] = []
        for start, stop, replacement in edits:
            pieces = pieces or list(self.text)
            pieces[start:stop] = [replacement, *[""] * (stop - start - 1)]
        return View(self.written, pieces, self.text, self) if pieces else self

    @cached_property
    def _offsets(self) -> tuple[list[int], list[int]]:
        return _running_lengths(self._pieces), _running_lengths(self._sources or ())

    def original(self, start: int, stop: int) -> Span:
        """Where a stretch of the view stands in the written text."""
        if self._sources is not None:
            here, there = self._offsets
            last = max(bisect_right(here, stop) - 1, bisect_left(here, stop))
            start, stop = there[bisect_right(here, start) - 1], there[last]
        return self._parent.original(start, stop) if self._parent else Span(start, stop)

    @cached_property
    def tokens(self) -> list[str]:
        return (_ASCII_TOKEN if self.text.isascii() else _TOKEN).findall(self.text)

    @cached_property
    def bounds(self) -> list[tuple[int, int]]:
        """Each token's start and stop in the view."""
        pattern = _ASCII_TOKEN if self.text.isascii() else _TOKEN
        return [token.span() for token in pattern.finditer(self.text)]

    @cached_property
    def closed(self) -> str:
        """The tokens, with nothing between them."""
        return "".join(self.tokens)

    @cached_property
    def letters(self) -> frozenset[str]:
        return frozenset(self.text)

    @cached_property
    def closed_starts(self) -> list[int]:
        return _running_lengths(self.tokens)

    @cached_property
    def token_at(self) -> dict[int, int]:
        """The token that starts at each offset of `closed`; at its end, the number of tokens."""
        return {offset: index for index, offset in enumerate(self.closed_starts)}

    @cached_property
    def word_breaks(self) -> list[int]:
        """By ICU's dictionaries, for scripts without spaces."""
        return _running_lengths(list(WordBreaker(self.text, "en")))

    def runs(self, closed: str) -> Iterator[tuple[int, int]]:
        """The first and last token of each run that spells this, whatever stands between."""
        offset = self.closed.find(closed) if closed else -1
        while offset >= 0:
            if offset in self.token_at and offset + len(closed) in self.token_at:
                yield self.token_at[offset], self.token_at[offset + len(closed)] - 1
            offset = self.closed.find(closed, offset + 1)

    def token(self, index: int) -> str:
        """Empty beyond either end."""
        return self.tokens[index] if 0 <= index < len(self.tokens) else ""

    def gap(self, index: int) -> str:
        """What stands between a token and the one before it."""
        start = self.bounds[index - 1][1] if 0 < index <= len(self.bounds) else 0
        return self.text[start : self.bounds[index][0] if index < len(self.bounds) else None]

    def span(self, first: int, last: int) -> Span:
        return self.original(self.bounds[first][0], self.bounds[last][1])

    def spelling(self, index: int) -> str:
        """A token as it was written."""
        return self.written[slice(*self.span(index, index))] if self.token(index) else ""

    def is_capitalised(self, index: int) -> bool:
        return self.spelling(index)[:1].isupper()

    @cached_property
    def uses_capitals(self) -> bool:
        return self.written != self.written.lower()

    def may_be_name(self, index: int) -> bool:
        """Anything but a word in lower case, in a text that has capitals."""
        return not (self.uses_capitals and self.spelling(index)[:1].islower())

    def opens_sentence(self, index: int) -> bool:
        return index == 0 or _SENTENCE_END.search(self.gap(index)) is not None


def _running_lengths(pieces: Iterable[str]) -> list[int]:
    return [0, *accumulate(map(len, pieces))]


def _respelt(text: str, change: Callable[[str], str]) -> View:
    if text.isascii():
        return View(text, text.lower())
    clusters = _CLUSTER.findall(text)
    return View(text, list(map(change, clusters)), clusters)


@lru_cache(maxsize=2**8)
def folded(text: str) -> View:
    """Without case or optional accents."""
    return _respelt(text, _fold_cluster)


@lru_cache(maxsize=2**8)
def accented(text: str) -> View:
    return _respelt(text, _normalize_cluster)


@lru_cache(maxsize=2**14)
def script(character: str) -> str:
    """The first word of its Unicode name: LATIN, CYRILLIC, CJK, HANGUL, DIGIT."""
    name = unicodedata.name(character, "").replace("-", " ").partition(" ")[0]
    return "CJK" if name == "IDEOGRAPHIC" else name
