"""Countries, languages, cities, currencies, months and weekdays, as each language names them."""

from functools import cache
from typing import NamedTuple

from babel import Locale, UnknownLocaleError
from babel.core import get_global
from langcodes import standardize_tag

from unsay.core.text import fold


class Thing(NamedTuple):
    kind: str
    key: str


@cache
def locale_of(code: str) -> Locale | None:
    try:
        return Locale.parse(standardize_tag(code), sep="-")
    except (UnknownLocaleError, ValueError):
        return None


@cache
def names_in(code: str) -> dict[Thing, str]:
    if (locale := locale_of(code)) is None:
        return {}
    # CLDR stores a city only where it differs from the time zone's own spelling.
    cities = {
        zone: locale.time_zones.get(zone, {}).get("city", zone.split("/")[-1].replace("_", " "))
        for zone in get_global("zone_territories")
        if not zone.startswith(("Etc/", "Antarctica/"))
    }
    tables = {
        "city": cities,
        "currency": locale.currencies,
        "language": locale.languages,
        "country": {key: name for key, name in locale.territories.items() if key.isalpha()},
        "weekday": locale.days["stand-alone"]["wide"],
        "month": locale.months["stand-alone"]["wide"],
    }
    return {
        Thing(kind, str(key)): str(name)
        for kind, table in tables.items()
        for key, name in table.items()
    }


@cache
def _things(code: str) -> dict[str, Thing]:
    return {fold(name): thing for thing, name in names_in(code).items()}


def thing_named(name: str, code: str) -> Thing | None:
    return _things(code).get(fold(name).strip(" .").removeprefix("the "))


def name_elsewhere(name: str, code: str, other: str) -> str | None:
    """What the other language calls the thing, if CLDR knows it in both."""
    thing = thing_named(name, code)
    return names_in(other).get(thing) if thing else None
