"""Personal values by their shape: which can be told in text, and which point to one person."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

from unsay.core.matching import Span
from unsay.core.text import fold
from unsay.data.personal.fields import field_of
from unsay.data.personal.scanning import skeleton

EMAIL = r"[\p{Latin}\d][\p{Latin}\d._+%-]{0,63}@[\p{Latin}\d-]+(?:\.[\p{Latin}\d-]+)+"
_YEAR, _MONTH = r"(?:19|20)\d\d", r"[\p{L}\p{M}]{3,12}\.?"
_SHAPES = {
    "email": EMAIL,
    "bank_account": r"[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?",
    "date": rf"{_YEAR}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]{_YEAR}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?(?:\.|st|nd|rd|th|er)? (?:de |of )?{_MONTH},? (?:de )?{_YEAR}"
    rf"|\p{{Lu}}\p{{Ll}}{{2,8}}\.? \d\d?(?:st|nd|rd|th)?, {_YEAR}"
    rf"|{_YEAR} ?[年년] ?\d\d? ?[月월] ?\d\d? ?[日일]",
    "code": r"(?=[A-Z\d/-]*\d{4})\d*[A-Z][A-Z\d]*(?:[-/][A-Z\d]+)*",
    "number": r"(?:\+ ?|\()?\d(?:(?:[ ./-]|\)[ -]?| ?\()?\d){6,18}",
}
_TYPED = regex.compile(
    r"(?<![\p{Latin}\d])(?:"
    + "|".join(f"(?P<{kind}>{shape})" for kind, shape in _SHAPES.items())
    + r")(?![\p{Latin}\d]|[:,]\d\d?\b)"
)
_MAY_BE_TYPED = re.compile(r"@|\d\d")
_AMOUNT = regex.compile(r"\p{Sc}|%|\b(?:EUR|USD|GBP|CHF)\b|^-?\d[\d., ]*(?:[.,]\d\d?|000)$")
_PROSE = regex.compile(r"\p{Ll}.* | .*\p{Ll}|\p{Lo}")
_TIME = re.compile(r"\d\d:\d\d")
_NETWORK = re.compile(r"^[\d.]+$|^[\da-f:]+$|^https?:|^www\.", re.IGNORECASE)
_TOKENS = regex.compile(r"\d+|\p{L}[\p{L}\p{M}]*")
_NUMBERED = ("birth_date", "phone", "bank_account", "id_number", "order_number")


class Typed(NamedTuple):
    span: Span
    kind: str


@lru_cache(maxsize=2**12)
def typed_values(text: str) -> tuple[Typed, ...]:
    """The e-mail addresses, accounts, dates, codes and long numbers in a text."""
    matches = _TYPED.finditer(text) if _MAY_BE_TYPED.search(text) else ()
    return tuple(Typed(Span(*match.span()), match.lastgroup or "") for match in matches)


def kind_of_value(value: str) -> str | None:
    """The kind of a value that is one of the `typed_values`, or a date with its time."""
    for (start, stop), kind in typed_values(value)[:1]:
        if start == 0 and (stop == len(value) or kind == "date"):
            return kind
    return "date" if re.match(rf"{_YEAR}-\d\d-\d\dT", value) else None


def _digits(value: str) -> str:
    return re.sub(r"\D", "", fold(value))


def suits(field: str, value: str) -> bool:
    """Whether a value can be of the field that its label suggests. An order's date is no number."""
    kind, digits = kind_of_value(value), len(_digits(value))
    if field == "email" or kind == "email":
        return field == kind
    if field == "birth_date":
        return digits >= 4 and (kind == "date" or len(value) > 5)
    if field in _NUMBERED:
        least = {"phone": 6, "order_number": 3}.get(field, 4)
        return digits >= least and kind != "date" and not _AMOUNT.search(value.lstrip("+0"))
    return kind is None and not _NETWORK.search(value) and any(map(str.isalpha, value))


@lru_cache(maxsize=2**14)
def field_for(label: str, value: str) -> str | None:
    """The field that a label and a value agree on."""
    for field in (field_of(label), field_of("", value)):
        if field and suits(field, value):
            return field
    return None


@lru_cache(maxsize=2**14)
def is_identifier(value: str, field: str | None) -> bool:
    """Whether two people would have this value only by sharing it, and never by chance."""
    kind, digits = kind_of_value(value), len(_digits(value))
    if kind == "email" or field == "phone":
        return True
    if field == "address":
        return digits > 0 and len(value) - digits > 5
    if kind == "date" or field == "birth_date" or _TIME.search(value) or _AMOUNT.search(value):
        return False
    if not any(map(str.isalpha, value)):
        return digits >= (5 if field else 7)
    return kind is not None or (digits >= 2 and len(value) >= 6 and not _PROSE.search(value))


@lru_cache(maxsize=2**14)
def value_key(value: str) -> str:
    """Equal for spellings of one value. A telephone number may lack its country's code."""
    if len(value) < 4:
        return fold(value).strip()  # A+ is not A-.
    return _digits(value)[-8:] if kind_of_value(value) == "number" else skeleton(value)


@lru_cache(maxsize=2**14)
def value_clues(value: str) -> frozenset[str]:
    """The skeleton of a text that holds the value has, as a rule, one of these."""
    return frozenset(filter(None, _clues(value)))


def _clues(value: str) -> Iterator[str]:
    tokens = [skeleton(token) for token in _TOKENS.findall(value)]
    numbers = [token for token in tokens if token.isdigit()]
    words = [token for token in tokens if len(token) > 2 and not token.isdigit()]
    kind = kind_of_value(value)
    if kind == "email":
        mailbox = skeleton(value.partition("@")[0])
        yield mailbox if len(mailbox) > 6 else skeleton(value)
    elif kind == "number":
        yield "".join(numbers)[-7:]
    elif kind is None and numbers and words:  # A house number stands before its street, or after.
        yield from (numbers[0] + word[:4] for word in words)
        yield from (word[-3:] + numbers[0] for word in (*words, "str"))
        yield skeleton(value)
    else:
        yield skeleton(value)


def masked(value: str) -> str:
    """Enough for someone who has the records to tell two values apart."""
    if kind_of_value(value) == "email":
        mailbox, _, domain = value.partition("@")
        return f"{mailbox[: min(2, len(mailbox) // 3)]}•••@{domain[0]}•••.{domain.split('.')[-1]}"
    if len(_digits(value)) >= 4 and value[-2:].isdigit():
        return f"•••{value[-2:]}"
    return f"{value[0]}•••" if len(value) > 3 else "•••"
