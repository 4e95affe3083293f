"""Phone numbers and identifiers, matched by their characters however these are grouped."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz import fuzz
from rapidfuzz.distance import OSA, Prefix

from unsay.core.matching.amounts import numbers_in
from unsay.core.matching.numerals import with_digits
from unsay.core.matching.values import NearMiss, Value
from unsay.core.matching.views import Span, View, folded
from unsay.core.matching.vocabulary import standard_forms

_GAP = r"(?:[^\w\n+]|[_ーの의에]){1,4}?"
_RUN = re.compile(rf"(?P<plus>(?:\+|plus) ?\(?)?\d+(?:(?:{_GAP}| (?:dash|hyphen) )\d+)*")
_PHONE = re.compile(
    r"(?:[^\W\d]{3,}[.:]? ){0,2}(\(?\+?[\d ()./\-‐‑–−ー]{7,}\d)(?:,? ?(?:x|ext\.?|#) ?\d{1,5})?\.?"
)
_MOBILE_MARKS = {"54": "9", "52": "1"}
_DOTTED = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_YEAR = re.compile(r"(?:19|20)\d\d")
_PROSE = re.compile(r"(?<!\S)[^\W\d]{2}[a-zß-ÿа-я]+(?!\d)\b|[^\W\da-zA-Zа-яА-Я]{3}")


class DigitRun(NamedTuple):
    """Groups of digits with only spaces and punctuation between them."""

    digits: str
    groups: list[tuple[int, int, int]]
    """Each group's offset in `digits`, and its start and stop in the view."""
    international: bool
    start: int


@lru_cache(maxsize=2**8)
def digit_runs(view: View) -> list[DigitRun]:
    runs = []
    for run in _RUN.finditer(view.text):
        digits, groups = "", []
        for group in re.finditer(r"\d+", run[0]):
            groups.append((len(digits), run.start() + group.start(), run.start() + group.end()))
            digits += group[0]
        international = bool(run["plus"]) or (digits.startswith("00") and len(digits) > 10)
        runs.append(DigitRun(digits, groups, international, run.start()))
    return runs


@lru_cache(maxsize=2**12)
def _dialled(digits: str) -> tuple[str, str, str] | None:
    """An international number's country code, trunk prefix and national number."""
    import phonenumbers

    try:
        number = phonenumbers.parse("+" + digits.lstrip("0"))
    except phonenumbers.NumberParseException:
        return None
    region = phonenumbers.region_code_for_country_code(number.country_code or 0)
    trunk = phonenumbers.ndd_prefix_for_region(region, True) or ""
    # Argentina puts a digit before a mobile number that is dialled from abroad, as Mexico did.
    country, national = str(number.country_code), str(number.national_number)
    return country, trunk, national[-10:] if country in _MOBILE_MARKS else national


def _is_an_amount(view: View, start: int, stop: int) -> bool:
    """Whether these digits are, or are cut from, a number with a decimal or thousands mark."""
    for number in numbers_in(view):
        written = view.text[number.start : number.stop]
        if number.start <= start and stop <= number.stop and re.search("[.,]", written):
            return (start, stop) != number[:2] or bool(re.search(r"[.,]\d\d?$", written))
    return False


class Code(Value):
    """An account, card, order or passport number, a postcode, a number plate."""

    def __init__(self, closed: str, digits: str) -> None:
        self.closed, self.digits = closed, digits
        self.clues = frozenset({f"#{digits[-4:]}"} if len(digits) >= 4 else ())

    @classmethod
    def parse(cls, secret: str) -> "Code | None":
        views = with_digits(folded(secret))
        view = views[0] if any(map(str.isdigit, views[0].tokens)) else views[-1]
        runs = digit_runs(view)
        if not runs or len(view.closed) < 4 or _DOTTED.fullmatch(view.text):
            return None
        digits = max((run.digits for run in runs), key=len)
        if view is not views[0] and not view.closed.isdigit():
            return None
        if view is views[0] and _PROSE.search(secret) and (len(digits) < 7 or len(view.tokens) > 8):
            return None
        phone = _PHONE.fullmatch(view.text)
        if phone and 7 <= len(digits.lstrip("0")) <= 15:
            # The trunk prefixes of North America and Russia are not zeros.
            if trunk := re.match(r"([18])[ (-]+(?=(?:\d\D*){10}$)", phone[1]):
                return Phone({"1": "1", "8": "7"}[trunk[1]] + digits[1:], international=True)
            return Phone(digits, international=runs[0].international)
        return cls(view.closed, digits)

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        for spelling in with_digits(view):
            spelling = _without_spoken_dashes(spelling)
            for first, last in spelling.runs(self.closed):
                if self._stands_alone(spelling, first, last):
                    yield spelling.span(first, last)

    def _stands_alone(self, view: View, first: int, last: int) -> bool:
        gaps = [view.gap(index) for index in range(first + 1, last + 1)]
        start, stop = view.bounds[first][0], view.bounds[last][1]
        if any(len(gap) > 3 for gap in gaps) or _is_an_amount(view, start, stop):
            return False
        if not self.closed.isdigit():  # AB123 is not in AB123C.
            return not re.search(
                r"[a-z\d]", view.text[start - 1 : start] + view.text[stop : stop + 1]
            )
        if len(self.closed) > 6:
            return True
        # A few digits turn up by chance inside a longer number, or across a list.
        alone = any(run.digits == self.closed for run in digit_runs(view))
        single = len(gaps) == len(self.closed) - 1
        regrouped = bool(gaps) or self.closed.startswith("0")  # Otherwise it is an `Amount`.
        return alone and regrouped and (single or all(gap in (" ", "-") for gap in gaps))

    def _comparable(self, run: DigitRun) -> str:
        return run.digits

    def near_misses(self, view: View, question: View) -> Iterator[NearMiss]:
        for spelling in with_digits(view):
            for run in digit_runs(spelling):
                start, stop = run.start, run.groups[-1][2]
                closeness = self._closeness(self._comparable(run))
                # 11:20 is not the last four digits of a number.
                chance = len(run.digits) < 6 and re.search(
                    r"\d[^\d ]+\d", spelling.text[start:stop]
                )
                if not closeness or chance or run.digits in question.closed:
                    continue
                if not _is_an_amount(spelling, run.groups[0][1], stop):
                    yield NearMiss(closeness, spelling.original(start, stop))
        if len(self.digits) < 5 and len(self.closed) > 5 and len(view.closed) >= len(self.closed):
            match = fuzz.partial_ratio_alignment(self.closed, view.closed, score_cutoff=83)
            if match and match.dest_start in view.token_at and match.dest_end in view.token_at:
                first, after = view.token_at[match.dest_start], view.token_at[match.dest_end]
                yield NearMiss(min(0.95, match.score / 100), view.span(first, after - 1))

    def _closeness(self, digits: str) -> float:
        """Digits that are left out cost less than wrong ones, which make it another number."""
        wanted, size = self.digits, len(self.digits)
        if len(digits) < 4 or _YEAR.fullmatch(digits) or len(digits.strip("0")) < 2:
            return 0
        if digits == wanted:
            return 0 if self.closed == wanted and size < 7 else 0.98
        if digits in wanted and size > 6:
            ends = wanted.endswith(digits)
            enough = ends or len(digits) >= max(6, 0.55 * size)
            return 0.5 + 0.45 * len(digits) / size if enough else 0
        if size < (7 if self.closed.isdigit() else 5) or abs(len(digits) - size) > (size > 6):
            return 0
        wrong = OSA.distance(digits, wanted)
        same_start = size > 6 and Prefix.similarity(digits, wanted) >= 0.7 * size
        return 1 - wrong / size if same_start or wrong <= max(1, size // 6) else 0


@lru_cache(maxsize=2**8)
def _without_spoken_dashes(view: View) -> View:
    separators = standard_forms("separators")
    return view.rewritten(
        (*view.bounds[index], "-")
        for index, token in enumerate(view.tokens)
        if separators.get(token) == "-"
    )


class Phone(Code):
    """Any run of 7 to 15 digits. A country code or trunk prefix may be added or left out."""

    def __init__(self, digits: str, *, international: bool) -> None:
        dialled = _dialled(digits) if international else None
        self.country, self.trunk, national = dialled or ("", "0", digits.lstrip("0"))
        super().__init__(national, national)

    def _is_prefix(self, head: str, run: DigitRun) -> bool:
        """Whether these digits, before the national number, only say how to dial it."""
        if head in ("", "0", self.trunk):
            return True
        head = re.sub("^(?:00|011)", "", head)
        if self.country:
            marks = ("", "0", self.trunk, _MOBILE_MARKS.get(self.country, ""))
            return any(head == self.country + mark for mark in marks)
        dialled = _dialled(head + self.digits)
        return bool(
            dialled and dialled[2] == self.digits and (run.international or len(self.digits) > 9)
        )

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        for spelling in with_digits(view):
            for run in digit_runs(spelling):
                # Hungary's trunk prefix is 06, which the secret may begin with.
                dialled = _dialled(run.digits) if run.international and not self.country else None
                if dialled and (dialled[1] + dialled[2]).lstrip("0") == self.digits:
                    yield spelling.original(run.start, run.groups[-1][2])
                for match in (
                    re.finditer(self.digits, run.digits) if self.digits in run.digits else ()
                ):
                    bounds = self._bounds(run, *match.span())
                    if bounds and not _is_an_amount(spelling, *bounds):
                        yield spelling.original(*bounds)

    def _bounds(self, run: DigitRun, begin: int, end: int) -> tuple[int, int] | None:
        stops = [stop for offset, start, stop in run.groups if offset + stop - start == end]
        for offset, start, _ in run.groups if stops else ():
            if offset <= begin and self._is_prefix(run.digits[offset:begin], run):
                if offset and run.international and self.country and begin < 5:
                    return None  # Another country's code.
                return (start if offset else run.start), stops[0]
        return None

    def _comparable(self, run: DigitRun) -> str:
        if run.international and (dialled := _dialled(run.digits)):
            same = self.country in ("", dialled[0]) or dialled[2] == self.digits
            return dialled[2] if same else ""
        if self.digits.endswith(run.digits):
            return run.digits
        return run.digits.lstrip("0")
