"""Dates in any order, language and calendar."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from unsay.core.matching.calendars import (
    GREGORIAN,
    Month,
    converted,
    in_hebrew_letters,
    month_names,
)
from unsay.core.matching.numerals import roman_numerals, with_digits
from unsay.core.matching.values import NearMiss, Value
from unsay.core.matching.views import Span, View, folded
from unsay.core.matching.vocabulary import any_of, listed

_FILLING = re.compile(rf"(?:{any_of(listed('date_fillers'))}){{0,4}}")
_MARKED = re.compile(
    r"(\d+)\s*(?:年|년)\s*\d+\s*(?:月|월)|\d+\s*(?:月|월|thang|thg)\s*\d+|thang \d+\D+\d"
)
_NUMERIC = re.compile(r"\d+( ?[-/.–] ?| )\d+\1\d+")
_TIME = re.compile(r"[ t]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:z|[+-]\d\d:?\d\d)?$")
_HEBREW = re.compile("[א-ת]")


class Day(NamedTuple):
    """A part that was not given is 0."""

    year: int
    month: int
    day: int


class Mention(NamedTuple):
    span: Span
    days: frozenset[Day]
    """03/07/1984 has two."""


class _Item(NamedTuple):
    first: int
    last: int
    digits: str
    months: frozenset[Month] = frozenset()


def _items(view: View) -> Iterator[_Item]:
    """The numbers and months' names."""
    done = -1
    for index, token in enumerate(view.tokens):
        if token.isdigit():
            yield _Item(index, index, token)
        elif index > done and token not in listed("date_fillers"):
            for stop, months in month_names().at(view.closed, view.closed_starts[index]):
                if stop in view.token_at:
                    done = view.token_at[stop] - 1
                    yield _Item(index, done, "", months)
                    break
            else:  # As in 7.III.1984.
                if view.gap(index) in ("-", ".", "/") and roman_numerals().get(token, 13) < 13:
                    month = Month(GREGORIAN, roman_numerals()[token])
                    yield _Item(index, index, "", frozenset({month}))


def _days(year: str, month: _Item, day: str) -> Iterator[Day]:
    if len(year) not in (0, 2, 4) or len(day) > 2 or len(month.digits) > 2 or day in ("0", "00"):
        return
    years = (
        [int(century + year) for century in ("19", "20")] if len(year) == 2 else [int(year or 0)]
    )
    if 2400 <= years[0] < 2650:  # Thai years count from the Buddha.
        years = [years[0] - 543]
    meanings: Sequence[Month | int] = [int(month.digits)] if month.digits else list(month.months)
    for meaning in meanings:
        number = meaning if isinstance(meaning, int) else meaning.key
        for full in years:
            if isinstance(number, int):
                with suppress(ValueError):
                    date(full or 2000, number, int(day or 1))
                    yield Day(full, number, int(day or 0))
            if full and day:
                yield from (
                    Day(*other.timetuple()[:3]) for other in converted(full, meaning, int(day))
                )


def _three(text: str, first: _Item, second: _Item, third: _Item) -> set[Day]:
    shape = "".join("n" if item.digits else "m" for item in (first, second, third))
    year_first = len(first.digits) == 4
    if shape == "mnn":
        return {*_days(third.digits, first, second.digits)}
    if shape == "nnm":
        return {*_days(first.digits, third, second.digits)} if year_first else set()
    if shape != "nmn" and (shape != "nnn" or not (_NUMERIC.fullmatch(text) or _MARKED.match(text))):
        return set()
    if year_first or re.search("[年년]", text):
        return {*_days(first.digits, second, third.digits)}
    days = {*_days(third.digits, second, first.digits)}
    if shape == "nnn":
        # With dots, the day comes first wherever it can.
        if not days or not re.search("[.a-z]", text):
            days |= {*_days(third.digits, first, second.digits)}
        if not days:
            days |= {*_days(first.digits, second, third.digits)}
    return days


def _two(text: str, first: _Item, second: _Item) -> set[Day]:
    if first.digits and second.digits:
        if len(first.digits) == 4 and re.fullmatch(r"\d+(?:[-/]\d\d| ?[年년] ?\d+)", text):
            return {*_days(first.digits, second, "")}
        if len(second.digits) == 4 and re.fullmatch(r"\d+(?:[/.]| nam )\d+", text):
            return {*_days(second.digits, first, "")}
        if re.search("[月월]", text):
            return {*_days("", first, second.digits)}
        if re.fullmatch(r"\d\d?/\d\d", text):
            return {*_days("", first, second.digits), *_days("", second, first.digits)}
        return {*_days("", second, first.digits)} if "thang" in text else set()
    month, digits = (second, first.digits) if first.digits else (first, second.digits)
    if not digits or ("," in text and len(digits) < 4):  # In August, 15 people came.
        return set()
    year = len(digits) == 4 or re.search(r"['’]\d\d$", text)
    return {*(_days(digits, month, "") if year else _days("", month, digits))}


def _compact(text: str) -> set[Day]:
    """19840307 and 07031984."""
    if parts := re.fullmatch(r"((?:19|20)\d\d)([01]\d)(\d\d)", text):
        return {*_days(parts[1], _Item(0, 0, parts[2]), parts[3])}
    if parts := re.fullmatch(r"(\d\d)(\d\d)((?:19|20)\d\d)", text):
        return _three("/".join(parts.groups()), *(_Item(0, 0, part) for part in parts.groups()))
    return set()


def _linked(view: View, items: Sequence[_Item]) -> bool:
    """Only words like "of" may part them, or any one word the year from a day and named month."""
    named = len(items) == 3 and any(item.months for item in items)
    for before, after in pairwise(items):
        between = view.tokens[before.last + 1 : min(after.first, before.last + 13)]
        at_year = named and 4 in (len(before.digits), len(after.digits))
        filled = _FILLING.fullmatch("".join(between)) or (at_year and len(between) == 1)
        if not filled or len(view.gap(after.first)) > 3:
            return False
    return True


@lru_cache(maxsize=2**8)
def dates_in(written: View) -> list[Mention]:
    """Whole dates, and a month with its day or its year where that is all there is."""
    mentions: list[Mention] = []
    views = [view for view in with_digits(written) if any(map(str.isdigit, view.tokens))]
    itemised = [(view, list(_items(view))) for view in views]
    for size in (3, 2, 1):
        whole = [mention.span for mention in mentions]
        for view, items in itemised:
            for parts in zip(*(items[start:] for start in range(size)), strict=False):
                text = view.text[view.bounds[parts[0].first][0] : view.bounds[parts[-1].last][1]]
                if size == 1:
                    days = _compact(text)
                elif _linked(view, parts):
                    days = _three(text, *parts) if size == 3 else _two(text, *parts)
                else:
                    continue
                span = view.span(parts[0].first, parts[-1].last)
                if days and not any(map(span.overlaps, whole)):
                    mentions.append(Mention(span, frozenset(days)))
    return mentions


def date_clues(day: Day) -> set[str]:
    return {f"{day.year}/{day.month}", f"/{day.month}/{day.day}"}


class Date(Value):
    def __init__(self, days: frozenset[Day]) -> None:
        self.days = days
        shared = set.intersection(*map(date_clues, days))
        self.clues = frozenset(clue for clue in shared if not re.search("^0/|/0$", clue))

    @classmethod
    def parse(cls, secret: str) -> "Date | None":
        view = folded(_TIME.sub("", secret.lower()))
        for (start, stop), days in dates_in(view):
            rest = folded(view.written[:start] + " " + view.written[stop:])
            # A label or weekday may stand beside a whole date, as in "born 4 July 1976".
            whole = all(map(all, days)) and re.search(r"\d{4}", view.written[start:stop])
            label = len(rest.text.split()) <= 2 and re.fullmatch(r"\D{,16}", rest.closed)
            if (whole and label) or _FILLING.fullmatch(rest.closed):
                # 1362/12/17 is a Persian date far more often than a medieval one.
                modern = frozenset(day for day in days if 1800 < day.year < 2200)
                return cls(modern or days)
        return None

    @cached_property
    def _hebrew(self) -> list[str]:
        return [in_hebrew_letters(date(*day)) for day in self.days if day.year > 1800 and day.day]

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        for span, days in dates_in(view):
            if any(_agrees(wanted, said) for wanted in self.days for said in days):
                yield span
        if not view.text.isascii() and _HEBREW.search(view.text):
            yield from (view.span(*run) for form in self._hebrew for run in view.runs(form))

    def near_misses(self, view: View, question: View) -> Iterator[NearMiss]:
        asked = {day for mention in dates_in(question) for day in mention.days}
        for span, days in dates_in(view):
            # Of two readings, a wrong one that happens to be near proves little.
            plain = len({day[1:] for day in days}) == 1
            for said in days - asked if plain else ():
                if closeness := max(_closeness(wanted, said) for wanted in self.days):
                    yield NearMiss(closeness, span)


def _agrees(wanted: Day, said: Day) -> bool:
    return all(part in (0, other) for part, other in zip(wanted, said, strict=True))


def _closeness(wanted: Day, said: Day) -> float:
    """A year alone, or a month alone, is shared by too many people."""
    if not all(wanted) or wanted.month != said.month:
        return 0
    if _agrees(said, wanted):
        return 0.8
    years = abs(wanted.year - said.year)
    return 0.6 if not years or (wanted.day == said.day and years <= 2) else 0
