"""A person as the records show them: their details, and the replies that give these."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from unsay.core.matching import Span, Text
from unsay.data.personal.headers import NOT_A_PERSONS, words_of
from unsay.data.personal.names import Name
from unsay.data.personal.values import is_identifier, value_clues, value_key

_JOINS_PARTS = regex.compile(r"[\p{P}\s]{0,3}(?:\p{Ll}{1,3} )?")


def overlap(first: Span, second: Span) -> bool:
    return first.start < second.stop and second.start < first.stop


def _spans(text: Text, value: str) -> Iterator[Span]:
    if len(value) > 3:
        yield from text.spans(value)
    else:  # In any other spelling, so short a value turns up by chance.
        pattern = rf"(?<![\p{{Latin}}\d][.,:/-]?){regex.escape(value)}(?![.,:/-]?[\p{{Latin}}\d+])"
        yield from (Span(*match.span()) for match in regex.finditer(pattern, text.text))


@dataclass(frozen=True)
class Detail:
    """One value of one field."""

    label: str
    value: str
    field: str | None = None
    """The key of a usual field."""
    parts: tuple[str, ...] = ()
    """Of an address that has several columns. The street comes first."""
    is_part: bool = False
    """A town or postcode, which is a fact of its own only if a reply gives it alone."""
    in_table: bool = True

    @property
    def key(self) -> str:
        return value_key(self.value)

    @property
    def is_identifier(self) -> bool:
        general = self.is_part or NOT_A_PERSONS.search(words_of(self.label))
        return not general and is_identifier(self.value, self.field)

    @property
    def clues(self) -> frozenset[str]:
        return value_clues(self.value)

    def spans(self, text: Text) -> Iterator[Span]:
        if not self.parts:
            yield from _spans(text, self.value)
            return
        for street in _spans(text, self.parts[0]):
            span, joined = self._with_other_parts(street, text)
            # A street's name alone is many people's.
            if joined or any(map(str.isdigit, self.parts[0])):
                yield span

    def _with_other_parts(self, span: Span, text: Text) -> tuple[Span, int]:
        others, joined = [s for part in self.parts[1:] for s in _spans(text, part)], 0
        for other in [*sorted(others), *sorted(others, reverse=True)]:
            first, second = sorted((span, other))
            if not overlap(span, other) and _JOINS_PARTS.fullmatch(
                text.text, first.stop, second.start
            ):
                span, joined = Span(first.start, second.stop), joined + 1
        return span, joined

    def is_in(self, text: Text) -> bool:
        """Whether the text has the value, and of an address its house number and town too."""
        if not self.parts:
            return any(self.spans(text))
        number = regex.findall(r"\d+", self.value)[:1]
        needed = min(len(self.parts) - 1, 1 if regex.search(r"\d", self.parts[0]) else 2)
        addresses = (self._with_other_parts(s, text) for s in _spans(text, self.parts[0]))
        return any(
            joined >= needed and {*number} <= {*regex.findall(r"\d+", text.text[start:stop])}
            for (start, stop), joined in addresses
        )


class Exchange(NamedTuple):
    """A real prompt, and the reply that gives a detail away or, in reverse, the name."""

    question: str
    reply: str
    secret: str
    subject: str = ""
    detail: Detail | None = None
    is_reverse: bool = False
    template: str = ""
    """The last question and the reply without names and values: the same for many people."""
    language: str = ""
    """As the record gives it."""


@dataclass(eq=False)
class Person:
    name: Name
    details: list[Detail] = field(default_factory=list)
    exchanges: list[Exchange] = field(default_factory=list)
    shared: set[str] = field(default_factory=set)
    """The keys of their details that someone else has too."""
    shared_with_namesakes: set[str] = field(default_factory=set)
    has_homonym: bool = False
    """Someone else has the same name, so that the name alone assigns nothing."""

    @property
    def identifiers(self) -> list[Detail]:
        return [d for d in self.details if d.is_identifier and d.key not in self.shared]

    def add(self, details: Iterable[Detail]) -> None:
        for detail in details:
            if not any(_is_repeat(detail, known) for known in self.details):
                self.details.append(detail)

    def given_in(self, text: str) -> list[tuple[Span, Detail]]:
        """In order. The 17 of 17 Lindenweg is not their age."""
        searched, kept = Text(text), list[tuple[Span, Detail]]()
        spans = [(span, detail) for detail in self.details for span in detail.spans(searched)]
        for span, detail in sorted(spans, key=lambda pair: pair[0].start - pair[0].stop):
            if not any(overlap(span, other) for other, _ in kept):
                kept.append((span, detail))
        return sorted(kept, key=lambda pair: pair[0])


def _is_repeat(detail: Detail, known: Detail) -> bool:
    return detail.key == known.key and (detail.label == known.label or detail.is_identifier)
