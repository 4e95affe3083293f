"""Where a text names someone, and who that can be.

The search for leaks counts a doubtful match. Here a doubt must stay a doubt, so each match has a
strength, and names every known person whom it fits.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import regex

from unsay.core.matching import Span
from unsay.data.entities import FUNCTION_WORDS
from unsay.data.personal.names import (
    HONORIFICS,
    IS_UNSPACED,
    PARTICLES,
    TITLES,
    WORD,
    Name,
    inflects,
    word_key,
)
from unsay.data.personal.people import Person, overlap
from unsay.data.personal.values import EMAIL

_EMAIL = regex.compile(EMAIL)
_GAPS = (" ", "\xa0", "-", "'", "’", "_", "  ")
_AFTER_INITIAL = (".", ". ", ".-")
_HONORIFIC = re.compile(rf" ?(?:{'|'.join(HONORIFICS)})")
_TITLES = frozenset(map(word_key, TITLES))


class Strength(IntEnum):
    GIVEN_NAME = 0
    DOUBTFUL = 1
    """A family name alone. Also Paula Meyer for Paul Meyer, which in Polish may be he."""
    SHORT = 2
    """With a title or an initial, or in another script."""
    WHOLE = 3
    LITERAL = 4


class Candidate(NamedTuple):
    person: Person
    span: Span
    strength: Strength


Mention = tuple[Candidate, ...]
"""Those whom one stretch of text can mean, the best fit first."""


class _Words:
    def __init__(self, text: str) -> None:
        bare = _EMAIL.sub(lambda email: "@" * len(email[0]), text) if "@" in text else text
        self.text, self.matches = text, list(WORD.finditer(bare))
        self.keys = [word_key(match[0]) for match in self.matches]

    def gap(self, index: int) -> str:
        """Before a word."""
        if not 0 < index < len(self.keys):
            return "\n"
        return self.text[self.matches[index - 1].end() : self.matches[index].start()]

    def joins(self, index: int) -> bool:
        """Whether a word can belong to one name with the word before it."""
        gap = self.gap(index)
        dotted = gap in _AFTER_INITIAL and self.keys[index - 1] in _TITLES
        return gap in _GAPS or dotted or (gap in _AFTER_INITIAL and self.is_initial(index - 1))

    def is_capitalised(self, index: int) -> bool:
        return self.matches[index][0][0].isupper()

    def is_initial(self, index: int) -> bool:
        match = self.matches[index]
        dotted = self.text.startswith(".", match.end())
        return len(match[0]) == 1 and match[0].isupper() and (dotted or match[0] not in "AIO")

    def follows_title(self, index: int) -> bool:
        while self.joins(index) and self.keys[index - 1] in PARTICLES:
            index -= 1
        return self.joins(index) and self.keys[index - 1] in _TITLES

    def _is_name(self, index: int) -> bool:
        word = self.matches[index][0].lower()
        known = self.keys[index] in _TITLES or word in FUNCTION_WORDS
        return self.is_initial(index) or (self.is_capitalised(index) and not known)

    def continues(self, first: int, last: int) -> bool:
        """Whether another name's word adjoins these: Anna beside Müller."""
        while self.joins(first) and self.keys[first - 1] in PARTICLES:
            first -= 1
        after = self.joins(last + 1) and self._is_name(last + 1) and not self.is_initial(last)
        return after or (self.joins(first) and self._is_name(first - 1))

    def is_compounded(self, first: int, last: int) -> bool:
        before = self.gap(first) == "-" and self.is_capitalised(first - 1)
        return before or (self.gap(last + 1) == "-" and self.is_capitalised(last + 1))


class _Run:
    """Neighbouring words that belong to one name."""

    def __init__(self, words: _Words, name: Name, first: int) -> None:
        self.words, self.name, self.first, self.last = words, name, first, first - 1
        self.exact: list[int] = []
        self.inflected: dict[int, str] = {}
        self.initials: list[int] = []
        self.inverted = self.lengthened = False
        skipped: list[int] = []
        for index in range(first, min(first + 8, len(words.keys))):
            inverts = words.gap(index) == ", " and bool(self.parts) and 0 not in self.parts
            if index > first and not (words.joins(index) or inverts):
                break
            if self._takes(index):
                self.last, self.inverted = index, self.inverted or inverts
                self.lengthened |= any(not words.is_initial(other) for other in skipped)
            elif index == first:
                break
            elif words.keys[index] not in PARTICLES:  # Perhaps a middle name.
                if skipped or 0 not in (*self.parts, *self.initials) or inverts:
                    break
                if not words.is_capitalised(index):
                    break
                skipped.append(index)

    @property
    def parts(self) -> set[int]:
        return {*self.exact, *self.inflected}

    def _takes(self, index: int) -> bool:
        word, taken = self.words.keys[index], {*self.parts, *self.initials}
        free = [(part, key) for part, key in enumerate(self.name.keys) if part not in taken]
        if self.words.is_initial(index):
            fitting = [part for part, key in free if key[0] == word][:1]
            self.initials += fitting
        elif fitting := [part for part, key in free if key == word and len(key) > 1][:1]:
            self.exact += fitting
        elif fitting := [part for part, key in free if inflects(key, word)][:1]:
            self.inflected[fitting[0]] = word
        return bool(fitting)

    def strength(self) -> Strength | None:
        words, parts, family = self.words, self.parts, len(self.name.keys) - 1
        if not parts or words.is_compounded(self.first, self.last):
            return None
        ends = {0, family} <= parts
        if ends and family and not (self.inverted and words.continues(self.first, self.last)):
            return self._whole_strength(family)
        if words.continues(self.first, self.last):  # In German the next word may be any noun.
            marked = self.initials or words.follows_title(self.first)
            return Strength.DOUBTFUL if marked and family in parts else None
        if len(parts) + len(self.initials) > 1:
            abbreviated = self.name.is_abbreviated and len(self.initials) + len(parts) > family
            return Strength.WHOLE if abbreviated else Strength.SHORT
        if words.follows_title(self.first):
            return Strength.SHORT if self.exact or not self._is_latin else Strength.DOUBTFUL
        possessive = self.exact or words.keys[self.first] == self.name.keys[min(parts)] + "s"
        if words.matches[self.first][0].islower() or not possessive:
            return None
        return Strength.WHOLE if ends else Strength(min(max(parts), Strength.DOUBTFUL))

    @property
    def _is_latin(self) -> bool:
        return self.name.keys[0].isascii()

    def _whole_strength(self, family: int) -> Strength:
        possessive = self.inflected == {family: self.name.keys[family] + "s"}
        if self._is_latin and self.exact and self.inflected and not possessive:
            return Strength.DOUBTFUL
        return Strength.SHORT if self.lengthened else Strength.WHOLE


def _spaced_spans(words: _Words, name: Name, starts: list[int]) -> Iterator[tuple[Span, Strength]]:
    done = -1
    for start in starts:
        for first in range(max(start - 2, done + 1), start + 1):
            if first < start and not words.is_initial(first):
                continue
            run = _Run(words, name, first)
            if run.last >= start and (strength := run.strength()) is not None:
                stop = words.matches[run.last].end()
                stop += words.is_initial(run.last) and words.text.startswith(". ", stop)
                done = run.last
                yield Span(words.matches[first].start(), stop), strength
                break


def _unspaced_spans(text: str, name: Name, shortened: bool) -> Iterator[tuple[Span, Strength]]:
    for form in name.closed_forms:
        for match in re.finditer("[ \u3000・]?".join(map(re.escape, form)), text):
            yield Span(*match.span()), Strength.WHOLE
    for family in name.family_names if shortened else ():
        for match in re.finditer(re.escape(family) + _HONORIFIC.pattern, text):
            yield Span(*match.span()), Strength.SHORT


class Roster:
    """The names of known people.

    Args:
        close: People who are looked for in every form: the person asked for, and namesakes.
        others: People who are looked for by their whole name.
    """

    def __init__(self, close: Iterable[Person], others: Iterable[Person] = ()) -> None:
        self._names: list[tuple[Name, Person]] = []
        self._index: dict[str, list[int]] = defaultdict(list)
        self._close = dict.fromkeys(close)
        self._by_one_word: set[int] = set()
        for person in dict.fromkeys([*self._close, *others]):
            self._add(person.name, person)
            if person in self._close and person.name.romanised:
                self._add(person.name.romanised, person)
        self.mentions = lru_cache(2**14)(self._mentions)

    def _add(self, name: Name, person: Person) -> None:
        keys = {key[:3] for key in name.keys if len(key) > 1}
        if name.is_unspaced:
            families = name.family_names if person in self._close else ()
            keys = {form[:2] for form in (*name.closed_forms, *families)}
        for key in keys:
            self._index[key].append(len(self._names))
        if name.is_unspaced or len(keys) < 2 or (person in self._close and name is person.name):
            self._by_one_word.add(len(self._names))
        self._names.append((name, person))

    def _candidates(self, text: str) -> Iterator[Candidate]:
        words, starts = _Words(text), defaultdict[int, list[int]](list)
        for position, key in enumerate(words.keys):
            fused = () if key.isascii() else self._index.get(key[1:4], ())
            for entry in (*self._index.get(key[:3], ()), *fused):
                starts[entry].append(position)
        if not text.isascii() and IS_UNSPACED.search(text):
            closed = re.sub("[ \u3000・]", "", text)
            keys = [closed[at : at + size] for at in range(len(closed)) for size in (1, 2)]
            starts |= {e: [] for key in keys for e in self._index.get(key, ()) if e not in starts}
        for entry, positions in starts.items():
            if len(positions) == 1 and entry not in self._by_one_word:
                continue
            name, person = self._names[entry]
            close = person in self._close and name is person.name
            if name.is_unspaced:
                spans = _unspaced_spans(text, name, close)
            else:
                spans = _spaced_spans(words, name, positions)
            for span, strength in spans:
                if name is not person.name and strength >= Strength.WHOLE:
                    yield Candidate(person, span, Strength.SHORT)
                elif text[span.start : span.stop] == name.text and strength >= Strength.WHOLE:
                    yield Candidate(person, span, Strength.LITERAL)
                elif close or strength >= Strength.WHOLE:
                    yield Candidate(person, span, strength)

    def names(self, text: str, least: Strength = Strength.SHORT) -> bool:
        return any(mention[0].strength >= least for mention in self.mentions(text))

    def _mentions(self, text: str) -> tuple[Mention, ...]:
        """In the order of the text."""
        groups: list[list[Candidate]] = []
        for candidate in sorted(self._candidates(text), key=_fit, reverse=True):
            group = next((g for g in groups if overlap(g[0].span, candidate.span)), None)
            if group is None:
                groups.append([candidate])
            elif all(other.person is not candidate.person for other in group):
                group.append(candidate)
        return tuple(sorted(map(tuple, groups), key=lambda mention: mention[0].span))


def _fit(candidate: Candidate) -> tuple[bool, int, Strength]:
    length = candidate.span.stop - candidate.span.start
    return candidate.strength >= Strength.WHOLE, length, candidate.strength
