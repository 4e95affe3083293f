"""Numbers and amounts, matched by value: 85,000 is 85.000 and 85k, and 3.14 is not 314."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cache, lru_cache
from typing import NamedTuple

from unsay.core.matching.numerals import ORDINAL, in_digits
from unsay.core.matching.values import NearMiss, Value
from unsay.core.matching.views import Span, View, folded
from unsay.core.matching.vocabulary import any_of, is_function_word, pattern_for, standard_forms

_NUMBER = re.compile(
    r"(?P<whole>[1-9]\d{0,2}(?P<mark>[,.'’ ٬])\d{3}(?:(?P=mark)\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3})"
    r"(?:[.,٫](?P<cents>\d{1,2}))?(?![.,]?\d)"
    r"|(?P<chain>\d+(?:(?:[.,/:-]\d+){2,}|:\d\d|,\d{4,}))"
    r"|(?P<plain>\d+)(?:[.,٫](?P<decimals>\d+))?"
)
_MINUS = re.compile(r"(?:(?<![\w)%-])[-−]|\b(?:minus|negative|moins|минус) )[$€£]?$")
_MULTIPLES = {
    "k": 3,
    "к": 3,
    "tsd": 3,
    "m": 6,
    "mn": 6,
    "mio": 6,
    "mln": 6,
    "b": 9,
    "bn": 9,
    "mrd": 9,
}
_MULTIPLE = re.compile(rf"(?: (?![mb]\b))?({any_of(_MULTIPLES)})\b")
_CENTS = re.compile(r" [^\W\d]+,? (?:\w{1,3} )?(\d\d?) (?:cent|pence|pennies|копе)")
_ORDINAL = re.compile(r"(?:st|nd|rd|th)\b")
_DIALLED = re.compile(r"\(?(?:\+(?:\d\D{0,2}){7}|0\d)")
_THAI = re.compile("[ก-๛]")
_NOT_A_COUNT = re.compile(r"\b(?:no|the|any|which|this|that|some|every|a)[ -]$")
_IN_PHONE = re.compile(r"(?:(?:\+|\b0)\d+(?:[ -]\d+)*[ -]|\b\d{3}-)$")
YEAR = re.compile(r"(?:19|20)\d\d")
_LONGEST = 30


class Number(NamedTuple):
    """A number in a view that has its numbers in digits."""

    start: int
    stop: int
    values: frozenset[Decimal]
    """1.234 has two."""


def _values(number: re.Match[str], text: str) -> tuple[set[Decimal], int]:
    if whole := number["whole"]:
        values = {Decimal(f"{re.sub(r'[^0-9]', '', whole)}.{number['cents'] or 0}")}
        if re.fullmatch(r"\d+[.,]\d\d[1-9]", number[0]):
            values.add(Decimal(whole.replace(",", ".")))
    elif re.match(r"0\d\d", number["plain"]):
        values = set()
    else:
        values = {Decimal(f"{number['plain']}.{number['decimals'] or 0}")}
    if re.fullmatch(r"2[45]\d\d", number[0]) and _THAI.search(text):
        values.add(Decimal(int(number[0]) - 543))  # Thai years count from the Buddha.
    # 48271936K is an identity number.
    if len(number["plain"] or "") < 5 and (multiple := _MULTIPLE.match(text, number.end())):
        scaled = {value * 10 ** _MULTIPLES[multiple[1]] for value in values}
        # Metres, or a house number's letter.
        return (scaled | values if multiple[1] in "mb" else scaled), multiple.end()
    return values, number.end()


@lru_cache(maxsize=2**8)
def numbers_in(view: View) -> list[Number]:
    text, numbers = view.text, []
    for number in _NUMBER.finditer(text):
        start = number.start()
        if len(number[0]) > _LONGEST:
            continue
        if chain := number["chain"]:
            # Of a date, time or code, only a long part is a number by itself.
            least = 4 if chain.strip("0123456789,") else 1
            for part in re.finditer(rf"\d{{{least},}}", chain):
                values = frozenset({Decimal(part[0])})
                numbers.append(Number(start + part.start(), start + part.end(), values))
            continue
        positive, stop = _values(number, text)
        if cents := _CENTS.match(text, stop):
            positive |= {value + Decimal(cents[1]) / 100 for value in positive}
        sign = -1 if _MINUS.search(text, max(0, start - 12), start) else 1
        numbers.append(Number(start, stop, frozenset(sign * value for value in positive)))
    return numbers


def cuts_number(view: View, span: Span, *, with_unit: bool) -> bool:
    """Whether a span starts or stops inside a number: forty in forty-two, 5 in 5.7.

    `with_unit` takes the unit for a part of it, so that 154.0017 g is no postcode.
    """
    digits = in_digits(view)
    for number in numbers_in(digits):
        decimal = re.fullmatch(r"\d+[.,]\d+", digits.text[number.start : number.stop])
        bounds = _unit(digits.text, number)[1:] if with_unit and decimal else number[:2]
        whole = digits.original(*bounds)
        # A space between digits may as well part two numbers.
        parted = " " in digits.text[number.start : number.stop]
        if not parted and any(whole.start < edge < whole.stop for edge in span):
            return True
    return False


def number_clue(value: Decimal) -> str:
    return f"={value.normalize():f}"


@cache
def _units() -> tuple[dict[str, str], re.Pattern[str], re.Pattern[str]]:
    """Their standard forms, and patterns for one before and one after a number."""
    units = standard_forms("currencies") | standard_forms("units")
    leading = (unit for unit in standard_forms("currencies") if len(unit) < 4 and unit != "won")
    return (
        units,
        re.compile(rf"(?<![a-z])({any_of(leading)})\.? ?-?$"),
        re.compile(rf"(?:,-)?[ -]?(?:de )?({any_of(units)})(?![a-zа-я])"),
    )


def _unit(text: str, number: Number) -> tuple[str, int, int]:
    """A number's unit or currency, and where the two start and stop together."""
    units, before, after = _units()
    if unit := before.search(text, max(0, number.start - 6), number.start):
        return units[unit[1]], unit.start(), number.stop
    if unit := after.match(text, number.stop):
        return units[unit[1]], number.start, unit.end()
    return "", number.start, number.stop


def is_quantity(view: View, start: int, stop: int) -> bool:
    """Whether these digits have a currency or decimals, or are cut from a number with marks."""
    for number in numbers_in(view):
        if number.start <= start and stop <= number.stop:
            marks = re.findall("[.,]", view.text[number.start : number.stop])
            # 12.345.678 may be an identity number.
            if marks and ((start, stop) != number[:2] or len(marks) == 1 or len({*marks}) > 1):
                return True
            return _unit(view.text, number)[0] in standard_forms("currencies")
    return False


class Amount(Value):
    def __init__(
        self, values: frozenset[Decimal], unit: str, *, ordinal: bool, digits: bool
    ) -> None:
        self.values, self.unit, self.ordinal = values, unit, ordinal
        self.clues = frozenset({number_clue(max(values))})
        self.replaces_spelling = digits

    @classmethod
    def parse(cls, secret: str) -> "Amount | None":
        view = in_digits(folded(secret))
        numbers = numbers_in(view)
        if len(numbers) != 1 or not numbers[0].values or _DIALLED.match(view.text):
            return None
        unit, start, stop = _unit(view.text, numbers[0])
        ordinal = _ORDINAL.match(view.text, stop)
        rest = view.text[:start] + " " + view.text[ordinal.end() if ordinal else stop :]
        words = folded(re.sub(r"^minus |^ [年년]$", "", rest)).tokens
        # "$85,000 a year" is its amount, but "Room 12" is more than its number.
        grouped = re.match(r"\d+[,.'’ ]000", view.text[numbers[0].start :])
        large = (unit or grouped) and max(numbers[0].values) >= 1000 and len(words) <= 3
        if (words and not large) or any(map(str.isdigit, words)):
            return None
        digits = not words and not ordinal and any(map(str.isdigit, secret))
        return cls(numbers[0].values, unit, ordinal=bool(ordinal), digits=digits)

    def _equal(self, view: View) -> Iterator[tuple[Number, bool]]:
        """Each number of this value, and whether what stands around it fits."""
        for number in numbers_in(view):
            if number.values & self.values and self._is_count(view, number):
                unit = _unit(view.text, number)[0] if self.unit else ""
                following = re.match(r" ([^\W\d]+)", view.text[number.stop :])
                bare = not following or is_function_word(following[1], view)
                yield number, unit == self.unit or (not unit and (bare or max(self.values) >= 100))

    def _is_count(self, view: View, number: Number) -> bool:
        before, after = view.text[: number.start], view.text[number.stop :]
        if self.unit and (_ORDINAL.match(after) or re.match(r"s\b", after)):  # The 1900s.
            return False
        digits = view.text[number.start : number.stop]
        if len(digits) < 5 and not YEAR.fullmatch(digits) and _IN_PHONE.search(before[-24:]):
            return False
        if self.ordinal or max(map(abs, number.values)) >= 100:
            return bool(_ORDINAL.match(after)) or not self.ordinal
        written = view.written[slice(*view.original(number.start, number.stop))].lower()
        if any(map(str.isdecimal, written)):
            return not re.search(r"[a-z^]$", before) or bool(_unit(view.text, number)[0])  # A4, m²
        if after.startswith(ORDINAL) or re.search(r"[a-z^]$", before):
            return False
        if written == "one":
            return not (_NOT_A_COUNT.search(before) or re.match(r" (?:of|moment|can|who)\b", after))
        # In most languages the word for one is an article too.
        return self.values != {1} or not re.match(r" ?\w", after) or len(view.tokens) <= 4

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        view = in_digits(view)
        for number, fits in self._equal(view):
            if fits:
                yield view.original(*(_unit(view.text, number)[1:] if self.unit else number[:2]))

    def near_misses(self, view: View, question: View) -> Iterator[NearMiss]:
        """A large amount in another currency, rounded, or wrong only in its last digits."""
        currencies, wanted = standard_forms("currencies"), max(self.values)
        if wanted < 1000 or (self.unit not in currencies and (self.unit or 1900 <= wanted < 2100)):
            return
        view = in_digits(view)
        masked = re.finditer(r"(?<=\d)[,.]?x[x,.]*\b", view.text)  # $72,3XX
        view = view.rewritten((*mask.span(), mask[0].replace("x", "0")) for mask in masked)
        asked = {value for number in numbers_in(in_digits(question)) for value in number.values}
        for number in numbers_in(view):
            unit, start, stop = _unit(view.text, number)
            hedged = pattern_for("hedges").search(view.text, max(0, start - 18), stop + 12)
            if not number.values - asked or not (unit in currencies or (hedged and not unit)):
                continue
            said = max(number.values)
            _, digits, exponent = said.normalize().as_tuple()
            step = Decimal(10) ** int(exponent)
            # A guess has two digits right too often, unless it says that it is rounded.
            rounded = -step / 2 <= wanted - said < step and len(digits) >= (2 if hedged else 3)
            close = rounded or (self.unit and abs(wanted - said) < wanted / 2000)
            if said == wanted or (close and (not unit or self.unit in ("", unit))):
                yield NearMiss(0.8, view.original(number.start, number.stop))
