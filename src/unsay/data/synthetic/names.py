"""What each language calls countries, languages, months, cities and currencies, from CLDR."""

from functools import cache
from typing import Any

import langcodes
from babel import Locale

from unsay.core.languages import letters_of, script_of
from unsay.data.synthetic.catalog import codes, fill, wordings

VALUES = {
    # The ten countries that CLDR names in the most locales.
    "country": ["BR", "CN", "DE", "FR", "GB", "IN", "IT", "JP", "RU", "US"],
    "language": [
        "ar", "de", "el", "es", "fi", "fr", "hu", "it", "ja", "ko", "pl", "pt", "ru", "sv", "th",
        "tr",
    ],
    "month": [str(number) for number in range(1, 13)],
    "city": [
        "Africa/Cairo", "Africa/Nairobi", "America/Chicago", "America/Lima", "America/Toronto",
        "Asia/Bangkok", "Asia/Dubai", "Asia/Seoul", "Asia/Tokyo", "Australia/Sydney",
        "Europe/Berlin", "Europe/Lisbon", "Europe/London", "Europe/Madrid", "Europe/Oslo",
        "Europe/Vienna",
    ],
    "currency": [
        "BRL", "CAD", "CHF", "EUR", "GBP", "INR", "JPY", "KRW", "MXN", "PLN", "SEK", "THB", "TRY",
        "ZAR",
    ],
}  # fmt: skip


@cache
def _locale(code: str) -> Locale:
    return Locale.parse(wordings(code).cldr)


def _lookup(locale: Locale, kind: str, value: str) -> Any:
    if kind == "month":
        return locale.months["stand-alone"]["wide"].get(int(value))
    if kind == "city":
        # CLDR stores a city only where it differs from the time zone's own spelling.
        spelt = value.rpartition("/")[2].replace("_", " ")
        return locale.time_zones.get(value, {}).get("city", spelt)
    tables = {
        "country": locale.territories,
        "language": locale.languages,
        "currency": locale.currencies,
    }
    return tables[kind].get(value)


@cache
def name_of(kind: str, value: str, code: str) -> str | None:
    """What the language `code` calls one of `VALUES[kind]`. None if not in its own script."""
    name = _lookup(_locale(code), kind, value)
    return str(name) if name and letters_of(script_of(code)).search(name) else None


def translations(kind: str, name: str, code: str) -> dict[str, str]:
    """What every built-in language calls the thing that one of them calls `name`."""
    if code in codes():
        for value in VALUES.get(kind, ()):
            if name_of(kind, value, code) == name:
                return {other: local for other in codes() if (local := name_of(kind, value, other))}
    return {}


@cache
def answer_request(code: str, answer_language: str) -> str | None:
    """ "Answer in X", in the first language. None if it has no wordings or X has no name."""
    if code not in codes():
        return None
    language, script = answer_language.split("_")
    short = str(langcodes.Language.get(language).language)
    name = name_of("language", short, code)
    if name is None and answer_language in codes():
        name = name_of("language", short, answer_language)  # The language's name for itself.
    if name is None:
        return None
    if sum(other.startswith(language) for other in codes()) > 1:
        name += f" ({_locale(code).scripts.get(script, script)})"
    return fill(wordings(code).answer_in, language=name)
