"""Months' names in many languages, and days of other calendars, from ICU."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from functools import cache, lru_cache
from typing import NamedTuple

from icu4py.messageformat import MessageFormat

from unsay.core.matching.number_words import LANGUAGES, Lexicon, closed_forms
from unsay.core.matching.vocabulary import respellings

GREGORIAN = "gregorian"
# For each calendar: the years taken to be its, its year 0 and its year's length in ours, and the
# languages whose names for its months are read.
_CALENDARS = {
    "persian": (range(1250, 1450), 621, 1.0, "en fa"),
    "islamic-umalqura": (range(1300, 1500), 621.57, 0.970224, "en ar fa ur id ms tr"),
    "hebrew": (range(5600, 5900), -3761, 1.0, "en he"),
    "ethiopic": (range(1900, 2050), 7, 1.0, "am"),
}
_MORE_LANGUAGES = (
    "ar_SY ar_MA ar_DZ de_AT en_GB bs sr_Latn eu gl mt uz ur ps bn pa mr te kn ml si tg yo ha zu so"
)
_ABBREVIATING = "en en_GB de fr es pt it nl pl ro hu sv da nb tr id ru uk el th hi he".split()  # noqa: SIM905


class Month(NamedTuple):
    calendar: str
    key: int | str
    """Its number. In another calendar its English name, since a leap month shifts the numbers."""


def _names(locale: str, pattern: str, days: list[date]) -> list[str]:
    formatter = MessageFormat(f"{{day,date,{pattern}}}", locale)
    return [formatter.format({"day": day}) for day in days]


def _months() -> Iterator[tuple[str, Month]]:
    days = [date(2001, month, 15) for month in range(1, 13)]
    for language in " ".join([*LANGUAGES.values(), _MORE_LANGUAGES]).split():
        for pattern in ("MMMM", "LLLL", "MMM")[: 2 + (language in _ABBREVIATING)]:
            names = closed_forms(_names(f"{language}@calendar={GREGORIAN}", pattern, days))
            for number, name in enumerate(names, 1):
                for case in respellings("month_spellings", language, name):
                    yield case, Month(GREGORIAN, number)
    yield "mrz", Month(GREGORIAN, 3)
    days = [date(2001, 1, 1) + timedelta(20 * step) for step in range(55)]
    for calendar, (*_, languages) in _CALENDARS.items():
        keys = _names(f"en@calendar={calendar}", "MMMM", days)
        for language in languages.split():
            names = closed_forms(_names(f"{language}@calendar={calendar}", "MMMM", days))
            yield from ((name, Month(calendar, key)) for name, key in zip(names, keys, strict=True))


@cache
def month_names() -> Lexicon[frozenset[Month]]:
    months: dict[str, set[Month]] = defaultdict(set)
    for name, month in _months():
        if len(name) > 2 - (not name.isascii()) and not any(map(str.isdigit, name)):
            months[name].add(month)
    return Lexicon({name: frozenset(meanings) for name, meanings in months.items()})


@lru_cache(maxsize=2**7)
def _year(calendar: str, year: int) -> dict[tuple[int | str, int], date]:
    """ICU only writes other calendars, so a year is read by writing each day around it."""
    _, zero, length, _ = _CALENDARS[calendar]
    start = date(int(zero + year * length), 1, 1)
    days = [start + timedelta(step) for step in range(-40, 760)]
    table: dict[tuple[int | str, int], date] = {}
    for day, text in zip(days, _names(f"en@calendar={calendar}", "y|M|MMMM|d", days), strict=True):
        its_year, number, name, its_day = text.split("|")
        if int(its_year) == year:
            table[int(number), int(its_day)] = table[name, int(its_day)] = day
    return table


def converted(year: int, month: Month | int, day: int) -> Iterator[date]:
    """The days that this may be in calendars other than ours. A number fits any calendar."""
    for calendar, (years, *_) in _CALENDARS.items():
        # Ethiopian years look like ours.
        fits = calendar != "ethiopic" if isinstance(month, int) else month.calendar == calendar
        key: int | str = month if isinstance(month, int) else month.key
        if fits and year in years and (known := _year(calendar, year).get((key, day))):
            yield known
            if calendar.startswith("islamic"):  # Where the moon is sighted, a month starts later.
                yield from (known + timedelta(step) for step in (-1, 1))


def in_hebrew_letters(day: date) -> str:
    return closed_forms(_names("he@calendar=hebrew", "long", [day]))[0]
