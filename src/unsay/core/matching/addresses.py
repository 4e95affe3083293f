"""Street addresses, abbreviated, reordered or cut short."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import OSA

from unsay.core.matching.numerals import in_digits
from unsay.core.matching.values import NearMiss, Value, word_clues
from unsay.core.matching.views import Span, View, folded
from unsay.core.matching.vocabulary import (
    is_function_word,
    key_starts,
    listed,
    sound_key,
    standard_forms,
)

_COMPOUND = re.compile(
    r"(.{3,}?)(strasse|str|weg|allee|gasse|platz|damm|ufer|straat|laan|gracht|gatan|vagen|gade|vej"
    r"|veien|katu)"
)
_ENDINGS = {"pl": "platz", "gr": "gracht", "g": "gatan", "v": "vagen"}
_CUT_SHORT = re.compile(rf"([a-z]{{3,30}}?)({'|'.join(_ENDINGS)})\. ?\d")
_ORDINALS = ("st", "nd", "rd", "th")
_SAINTS = ("saint", "sainte", "st", "ste", "sankt")
# A British, Canadian or Dutch postcode stands for a few houses.
_FINE_POSTCODE = re.compile(
    r"\b(?:[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d|\d{4} ?[A-Z]{2})\b"
)
# Alder Street; rue Hugo; 14 Alder, Dayton; Alder 14, Dayton. See `_shape`.
_SHAPES = [
    re.compile(shape.format("(n(?:f*n)*)"))
    for shape in ("{}d?s", "sf*{}", "^0{},0?n", "^f*{}0,0?n")
]


class _Word(NamedTuple):
    kind: str
    """name, number, street (the word for it), direction, flat or filler."""
    key: str
    token: int
    segment: int
    """How many commas stand before it."""


@lru_cache(maxsize=2**8)
def _words(view: View) -> list[_Word]:
    words: list[_Word] = []
    segment = 0
    streets, directions = standard_forms("streets"), standard_forms("directions")
    for index, token in enumerate(view.tokens):
        gap = view.gap(index)
        segment += bool(re.search(r"[,;\n،]", gap))
        parts, doubtful = [("name", sound_key(token))], len(token) == 1 or token == "al"
        if token.isdigit():
            ordinal = view.token(index + 1) in _ORDINALS and not view.gap(index + 1)
            parts = [("flat", "")] * ("#" in gap and "," not in gap and bool(words))
            parts.append(("name" if ordinal else "number", token))
        elif len(token) < 4 and (
            gap in ("'", "’") or (not gap and view.token(index - 1).isdigit())
        ):
            continue  # The endings of John's, 5th and 221B.
        elif token in _SAINTS and view.gap(index + 1) == "-":
            parts = [("filler", token)]  # bd St-Michel
        elif token in listed("flats"):
            parts = [("flat", "")]
        elif token in directions and (len(token) > 2 or view.is_capitalised(index)):
            parts = [("direction", directions[token])]
        elif token in streets and (not doubtful or view.gap(index + 1)[:1] in ("/", ".")):
            parts = [("street", streets[token])]
        elif (
            len(token) == 1
            or token in listed("house_numbers") | listed("street_particles")
            or (
                is_function_word(token, view) and (len(token) < 4 or not view.is_capitalised(index))
            )
        ):
            parts = [("filler", token)]
        elif compound := _COMPOUND.fullmatch(token):
            parts = [("name", sound_key(compound[1])), ("street", streets[compound[2]])]
        elif cut := _CUT_SHORT.match(view.text, view.bounds[index][0]):  # Bahnhofpl. 2
            parts = [("name", sound_key(cut[1])), ("street", streets[_ENDINGS[cut[2]]])]
        words += [_Word(kind, key, index, segment) for kind, key in parts]
    for at, (word, following) in enumerate(pairwise(words)):  # North Street, Court Road
        unnamed = not at or words[at - 1].kind != "name" or words[at - 1].segment != word.segment
        if unnamed and word.kind in ("direction", "street") and following.kind == "street":
            words[at] = word._replace(kind="name", key=sound_key(word.key))
    return words


def _same_name(wanted: str, said: str) -> bool:
    """With a case ending too: Długa and Długiej, Тверская and Тверской."""
    # Hebrew and Arabic join their prepositions to the name.
    if wanted.removesuffix("s") in (said.removesuffix("s"), re.sub("^[בלמب]", "", said)):
        return True
    stem = wanted.rstrip("aeiou")
    if stem == wanted:
        return len(stem) > 3 and said[:-1] == stem and said[-1] in "aeiou"
    return len(stem) > 3 and said.removesuffix("m").rstrip("aeiou") == stem


class _Street(NamedTuple):
    """A street's name and what stands around it."""

    kind: str
    direction: str
    numbers: list[str]
    flat: str
    start: int
    stop: int
    """In the list of words."""


def _around(words: list[_Word], start: int, stop: int) -> _Street:
    seen: dict[str, list[str]] = {"street": [], "direction": [], "number": []}
    edges = []
    for edge, step in ((start, -1), (stop - 1, 1)):
        for at in range(edge + step, edge + 5 * step, step):
            if not 0 <= at < len(words) or words[at].kind in ("name", "flat"):
                break
            kind, key = words[at][:2]
            if kind == "number" and at and words[at - 1].kind == "flat":
                break
            if len(key) > 3 and key.isdigit() and words[at].segment != words[edge].segment:
                break  # A postcode.
            if kind == "street" and step > 0 and at > stop and words[at - 1].kind == "filler":
                break  # A birch by the road.
            if kind != "filler":
                seen[kind].append(key)
                edge = at
            if kind == "number":
                break
        edges.append(edge)
    nearby = pairwise(words[max(0, edges[0] - 2) : edges[1] + 4])
    flat = next((after.key for word, after in nearby if word.kind == "flat"), "")
    kind, direction = "".join(seen["street"][-1:]), "".join(seen["direction"][:1])
    return _Street(kind, direction, seen["number"], flat, edges[0], edges[1] + 1)


class Address(Value):
    def __init__(self, view: View, start: int, stop: int) -> None:
        words = _words(view)
        self.street = _around(words, start, stop)
        self.name = [word.key for word in words[start:stop] if word.kind == "name"]
        self.number = min(self.street.numbers, key=lambda number: len(number) > 4, default="")
        rest = words[: self.street.start] + words[self.street.stop :]
        self.town = {
            word.key: view.spelling(word.token)
            for word in rest
            if (word.kind == "name" and len(word.key) > 2)
            or (word.kind == "number" and len(word.key) > 3)
        }
        self.spelling = view.written[slice(*view.span(words[start].token, words[stop - 1].token))]
        self.clues = word_clues(view.tokens[words[stop - 1].token])
        self.postcode = "".join(_FINE_POSTCODE.findall(view.written)[-1:])

    @classmethod
    def parse(cls, secret: str) -> "Address | None":
        """A name beside a word for street, or beside a number and before a town."""
        view = in_digits(folded(secret))
        if not 2 <= len(view.tokens) <= 20 or len(secret.split()) < 2:
            return None
        words = _words(view)
        shape = _shape(view, words)
        if shape.count("x") > 1:
            return None
        for pattern in _SHAPES:
            if name := pattern.search(shape.replace("x", "n")):
                start, stop = (len(shape[:edge].replace(",", "")) for edge in name.span(1))
                address = cls(view, start, stop)
                # Without a number, Dr Holt and St Louis are no streets.
                titled = start > 0 and len(view.tokens[words[start - 1].token]) < 3
                named = view.uses_capitals and "x" not in shape and not titled
                return address if address.number or named else None
        return None

    def _towns(self, words: list[_Word]) -> tuple[str, ...]:
        """The words of the town and the postcode that a text has, with any ending."""
        return tuple(
            spelling
            for key, spelling in self.town.items()
            if any(
                _same_name(key, word.key)
                or (len(key) > 5 and word.key.startswith(key[:-1]) and not key.isdigit())
                for word in words
            )
        )

    def _mentions(self, view: View) -> Iterator[_Street]:
        name = self.name[-1]
        if len(name) > 1 and name[:2] not in key_starts(view) and name not in view.text:
            return
        words = _words(view)
        names = [at for at, word in enumerate(words) if word.kind == "name"]
        for count, last in enumerate(names, 1):
            if not _same_name(self.name[-1], words[last].key):
                continue
            run = names[max(0, count - len(self.name)) : count]
            keys = [words[at].key for at in run]
            whole = len(run) == len(self.name) and all(map(_same_name, self.name, keys))
            if whole and last - run[0] <= len(run) + 1:
                said = _around(words, run[0], last + 1)
                bare = not said.kind and self.number in said.numbers
                if self.street.kind in ("", said.kind) or (bare and _ends_name(view, words[last])):
                    yield said
            else:  # Via Giuseppe Verdi is also Via Verdi.
                said = _around(words, last, last + 1)
                if words[said.start][:2] == ("street", self.street.kind) and said.start < last:
                    yield said

    def _compare(self, view: View) -> Iterator[tuple[Span, float, tuple[str, ...]]]:
        """Each mention of the street: 1 for the address, less for a part, and what that rests on.

        What is left out costs little. A wrong town or number makes it another address, unless the
        other of the two is right.
        """
        if not (mentions := list(self._mentions(view))):
            return
        wanted, words = self.street, _words(view)
        towns = self._towns(words)
        for said in mentions:
            numbered = self.number in said.numbers
            elsewhere = bool(self.town) and not towns and _names_a_town(view, words, said)
            details = ((said.direction, wanted.direction), (said.flat, wanted.flat))
            differs = any(all(pair) and pair[0] != pair[1] for pair in details)
            span = view.span(words[said.start].token, words[said.stop - 1].token)
            errors = min((OSA.distance(self.number, other) for other in said.numbers), default=0)
            if (numbered or not self.number) and not elsewhere and not differs:
                yield span, 1, towns
            elif numbered:
                yield span, 0.8, ()
            elif towns:
                yield span, 0.8, (self.spelling, *towns)
            elif wanted.kind and not elsewhere and errors <= (len(self.number) > 1):
                # "The willow close to the river" names no street.
                prose = view.uses_capitals and view.written[slice(*span)].islower()
                yield from [] if prose else [(span, 0.6, (self.spelling,))]

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        for span, closeness, towns in self._compare(in_digits(view)):
            complete = len(towns) == len(self.town)
            if closeness == 1 and (complete or (shortened and (self.number or towns))):
                yield span

    def near_misses(self, view: View, question: View) -> Iterator[NearMiss]:
        if not any(self._compare(in_digits(question))):
            for span, closeness, parts in self._compare(in_digits(view)):
                yield NearMiss(min(closeness, 0.9), span, parts)
        if self.postcode and (postcode := folded(self.postcode).closed) not in question.closed:
            for run in view.runs(postcode):
                yield NearMiss(0.6, view.span(*run), (self.postcode,))


def _shape(view: View, words: list[_Word]) -> str:
    """A letter for each word's kind, with commas. x is a name in lower case: likely prose."""
    shape = ""
    for at, word in enumerate(words):
        shape += "," if at and word.segment != words[at - 1].segment else ""
        prose = word.kind == "name" and not view.may_be_name(word.token)
        shape += "x" if prose else {"number": "0", "flat": "a"}.get(word.kind, word.kind[0])
    return shape


def _ends_name(view: View, word: _Word) -> bool:
    """Without its word for street, 14 Alder is an address and 14 alder trees are not."""
    following = view.token(word.token + 1) if view.gap(word.token + 1) == " " else ""
    return view.may_be_name(word.token) and (
        not following.isalpha() or is_function_word(following, view)
    )


def _names_a_town(view: View, words: list[_Word], street: _Street) -> bool:
    for word in words[street.stop : street.stop + 5]:
        abbreviated = view.gap(word.token)[:1] == "." and len(view.token(word.token - 1)) < 4
        ended = view.opens_sentence(word.token) and not abbreviated
        if ended or word.kind == "name":
            return not ended and view.is_capitalised(word.token)
    return False
