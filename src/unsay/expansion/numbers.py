"""Numbers and dates, however they are written."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import cache

import regex
from babel.dates import format_date
from icu4py.messageformat import MessageFormat

from unsay.core.matching import Text
from unsay.core.text import fold, normalize
from unsay.data.synthetic.catalog import ENGLISH
from unsay.expansion.cldr import locale_of

_NUMBER = regex.compile(r"\d{1,3}(?:[,.\s]\d{3})+(?!\d)|\d+")
_ISO = regex.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ t]00:00(?::00)?)?")
_NUMERIC = regex.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})")
_JOINERS = {"the", "of", "on", "st", "nd", "rd", "th", "de", "er", "am", "le", "г", "года"}


def numbers(text: str) -> set[int]:
    """The numbers written in digits. 1,500 and 1.500 are one number."""
    found = (regex.sub(r"\D", "", digits) for digits in _NUMBER.findall(normalize(text)))
    return {int(digits[:100]) for digits in found}


@cache
def spelt(number: int, code: str) -> str | None:
    """The number in words. None where ICU has no rules, and would answer in English."""
    if (locale := locale_of(code)) is None or number >= 10**9:
        return None
    found = MessageFormat("{n, spellout}", str(locale)).format({"n": number}).replace("\xad", "")
    return found if code == ENGLISH or found != spelt(number, ENGLISH) else None


@cache
def _number_words(code: str) -> dict[str, int]:
    return {fold(word): n for n in range(101) if (word := spelt(n, code))}


def number_named(text: str, code: str) -> int | None:
    """The number up to a hundred that the whole text spells."""
    return _number_words(code).get(fold(text).strip(" ."))


def says(text: str, number: int, code: str) -> bool:
    """Whether the text has the number: in digits, in words, or as a month's name."""
    locale = locale_of(code)
    month = locale.months["format"]["wide"].get(number) if locale else None
    forms = filter(None, (spelt(number, code), month))
    return number in numbers(text) or any(map(Text(text).holds, forms))


@cache
def _months(code: str) -> dict[str, int]:
    locale = locale_of(code)
    return {
        fold(name).strip("."): number
        for context in (("format", "stand-alone") if locale else ())
        for width in ("wide", "abbreviated")
        for number, name in (locale.months[context][width].items() if locale else ())
    }


def date_named(text: str, code: str) -> date | None:
    """The day that the whole text names. 08/09/1956 could be either of two, so names none."""
    text, parts = fold(text).strip(" ."), None
    if found := _ISO.fullmatch(text):
        parts = tuple(map(int, found.groups()))
    elif found := _NUMERIC.fullmatch(text):
        first, second, year = map(int, found.groups())
        if first == second or max(first, second) > 12:
            parts = (year, min(first, second), max(first, second))
    else:
        others = [w for w in regex.findall(r"[\p{L}\p{M}]+", text) if w not in _JOINERS]
        digits = sorted(regex.findall(r"\d+", text), key=len)
        lengths = [len(run) for run in digits]
        if len(others) == 1 and others[0] in _months(code) and lengths in ([1, 4], [2, 4]):
            parts = (int(digits[1]), _months(code)[others[0]], int(digits[0]))
    with suppress(ValueError):
        return date(*parts) if parts else None
    return None


def date_forms(day: date, code: str) -> Iterator[str]:
    yield day.isoformat()
    if (locale := locale_of(code)) is None:
        return
    yield from (format_date(day, length, locale) for length in ("long", "medium"))
    if code == ENGLISH:
        nth = MessageFormat("{n, ordinal}", "en").format({"n": day.day})
        month = format_date(day, "MMMM", locale)
        yield from (f"{nth} of {month} {day.year}", f"{nth} {month} {day.year}")
        yield f"{month} {nth}, {day.year}"
        patterns = ("d MMMM y", "d MMM y", "dd/MM/y", "d/M/y", "MM/dd/y", "M/d/y")
        yield from (format_date(day, pattern, locale) for pattern in patterns)
