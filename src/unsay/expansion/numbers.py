"""Numbers and dates in a known language, for checking and inventing wordings."""

from datetime import date
from functools import cache

import regex
from icu4py.messageformat import MessageFormat

from unsay.core.matching import Text
from unsay.core.matching.dates import Date
from unsay.core.text import fold, normalize
from unsay.data.synthetic.catalog import ENGLISH
from unsay.expansion.cldr import locale_of

_NUMBER = regex.compile(r"\d{1,3}(?:[,.\s]\d{3})+(?!\d)|\d+")


def numbers(text: str) -> set[int]:
    """The numbers written in digits. 1,500 and 1.500 are one number."""
    runs = (regex.sub(r"\D", "", digits) for digits in _NUMBER.findall(normalize(text)))
    return {int(digits[:100]) for digits in runs}


@cache
def spelt(number: int, code: str) -> str | None:
    """The number in words. None where ICU has no rules, and would answer in English."""
    if (locale := locale_of(code)) is None or number >= 10**9:
        return None
    word = MessageFormat("{n, spellout}", str(locale)).format({"n": number}).replace("\xad", "")
    return word if code == ENGLISH or word != spelt(number, ENGLISH) else None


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


def date_named(text: str) -> date | None:
    """The day that the whole text names. 08/09/1956 could be either of two, so names none."""
    day, *others = parsed.days if (parsed := Date.parse(text)) else [None]
    return date(*day) if day and all(day) and not others else None
