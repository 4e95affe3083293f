"""Numbers and dates, which workbooks and Parquet store as values, as the text a person sees."""

import datetime as dt
import math
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from babel.dates import format_date

from unsay.data.formats.headers import Unreadable

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|.', re.DOTALL)
_DIGITS = frozenset("0#?")
_KEPT_DIGITS = 15


def plain(value: Any) -> Any:
    """With no format to go by: dates in ISO order, and whole numbers with no decimals."""
    if isinstance(value, str | bool | None):
        return value
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        # A float column is what whole numbers become when one cell is empty.
        return f"{Decimal(f'{value:.{_KEPT_DIGITS}g}' if value % 1 else repr(value)).normalize():f}"
    if isinstance(value, dt.datetime):
        day = value.date().isoformat()
        return day if value.time() == dt.time() else f"{day} {plain(value.time())}"
    if isinstance(value, dt.time):
        return value.isoformat("seconds" if value.second else "minutes")
    return str(value)


def _literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if len(token) == 1:
        return token
    return {'"': token[1:-1], "\\": token[1:]}.get(token[0], "")


def _masked(digits: str, mask: list[str]) -> str:
    """Digits put into a mask such as 000-00-0000, from the right."""
    left, shown = list(digits), []
    for token in reversed(mask):
        if token not in _DIGITS:
            shown.append(_literal(token))
        elif left or token == "0":
            shown.append(left.pop() if left else "0")
    return "".join(left + shown[::-1])


def _section(value: float, pattern: str) -> tuple[list[str], str]:
    """The part of a format that applies to the value, and the sign that it still needs."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(pattern):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    # Excel's telephone format has one mask for short numbers and one for long.
    if bound := re.match(r"\[<=(\d+)\]", pattern):
        return sections[0 if value <= int(bound[1]) else -1], "-" * (value < 0)
    return sections[0], "-" * (value < 0)


def _number(value: float, pattern: str) -> Any:
    tokens, sign = _section(value, pattern)
    positions = [index for index, token in enumerate(tokens) if token in _DIGITS]
    if not positions or {"E", "e"} & set(tokens) or "?/" in pattern:
        return plain(value)
    before, after = tokens[: positions[0]], tokens[positions[-1] + 1 :]
    if before[-1:] == ["."] or after[:1] == [","]:  # No whole part, or scaled to thousands.
        return plain(value)
    mask = tokens[positions[0] : positions[-1] + 1]
    point = mask.index(".") if "." in mask else len(mask)
    whole, decimals = mask[:point], [token for token in mask[point:] if token in _DIGITS]
    number = abs(Decimal(plain(value))) * (100 if "%" in tokens else 1)
    rounded = number.quantize(Decimal(10) ** -len(decimals), ROUND_HALF_UP, Context(prec=400))
    digits, _, fraction = f"{rounded:f}".partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    body = f"{int(digits):,}" if "," in whole else _masked(digits, whole)
    parts = [sign, *map(_literal, before), body, fraction and f".{fraction}", *map(_literal, after)]
    return "".join(parts).strip()


def _date(value: dt.date, pattern: str) -> Any:
    # Excel makes a whole date of "March 1984" or "7 March", inventing the part it then hides.
    letters = {token.lower() for token in _TOKEN.findall(pattern)}
    shown = "".join(letter for letter in "dy" if letter in letters)
    if shown in ("d", "y") and "m" in letters:
        return format_date(value, "d MMMM" if shown == "d" else "MMMM y", locale="en")
    return str(value.year) if shown == "y" else plain(value)


def formatted(value: Any, pattern: str) -> Any:
    """A cell as its Excel number format shows it, so that 007, 15% and 1.50 survive."""
    if isinstance(value, dt.date):
        return _date(value, pattern)
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, int | float):
        return plain(value)
    if not abs(value) < 10**_KEPT_DIGITS:
        return Unreadable(
            f"is a number of over {_KEPT_DIGITS} digits, which Excel cuts: enter it as text"
        )
    return _number(value, pattern) if pattern else plain(value)
