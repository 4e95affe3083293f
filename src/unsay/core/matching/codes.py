"""Phone numbers and identifiers, matched by their characters however these are grouped."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import regex
from rapidfuzz.distance import OSA, Prefix

from unsay.core.matching.amounts import YEAR, is_quantity
from unsay.core.matching.numerals import with_digits
from unsay.core.matching.values import NearMiss, Value
from unsay.core.matching.views import Span, View, folded
from unsay.core.matching.vocabulary import is_function_word, listed, standard_forms

_GAP = r"(?:[^\w\n+]|[_ーの의에]){1,4}?"
_RUN = re.compile(rf"(?P<plus>(?:\+|plus) ?\(?)?\d+(?:(?:{_GAP}| (?:dash|hyphen) )\d+)*")
_PHONE = re.compile(
    r"(?:[^\W\d]{3,}[.:]? ){0,2}(\(?\+?[\d ()./\-‐‑–−ー]{7,}\d)(?:,? ?(?:x|ext\.?|#) ?\d{1,5})?\.?"
)
_MOBILE_MARKS = {"54": "9", "52": "1"}
_DOTTED = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_FORMAT = re.compile(r"\D*((?:(?:19|20)\d\d\D+)?0*)")
_MASKS = "x*•●?_#×"
_PIECES = regex.compile(rf"\d+|[a-z]+|\p{{L}}\p{{M}}*|[{_MASKS}]+")
_SEPARATORS = " -‐‑–./·()"
# Number plates in Greek and Cyrillic use only these letters, and are often typed in Latin ones.
LATIN_LOOKALIKES = str.maketrans("авекмнорстухαβεζηικμνορτυχ", "abekmhopctyxabezhikmnoptyx")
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


@lru_cache(maxsize=2**8)
def _in_latin(view: View) -> View:
    """With dashes and letters that were read out, and look-alike letters, as a code has them."""
    edits = []
    for bounds, token in zip(view.bounds, view.tokens, strict=True):
        if standard_forms("separators").get(token) == "-":
            edits.append((*bounds, "-"))
        elif token in listed("spelling_alphabet"):
            edits.append((*bounds, token[0]))
        elif len(token) < 4 and token != (latin := token.translate(LATIN_LOOKALIKES)):
            edits += [(*bounds, latin)] * latin.isascii()
    return view.rewritten(edits)


def _spellings(view: View) -> list[View]:
    return list(dict.fromkeys(v for plain in with_digits(view) for v in (plain, _in_latin(plain))))


def _is_counted(view: View, stop: int) -> bool:
    """Whether a noun may follow the digits that stop here, as in 4827 passengers."""
    following = re.match(r" ([a-zа-я]{4,})", view.text[stop:])
    return following is not None and not is_function_word(following[1], view)


class Code(Value):
    """An account, card, order or passport number, a postcode, a number plate."""

    def __init__(self, closed: str, digits: str, padding: int = 0) -> None:
        self.closed, self.digits = closed, digits
        self.padding = padding
        """How many of the digits are a year and zeros, which other codes begin with too."""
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
            # The trunk prefixes of North America, Russia and Belarus (8 0) are not zeros.
            if trunk := re.match(r"([18])[ (-]+(?=(?:\d\D*){10}$)", phone[1]):
                country = "1" if trunk[1] == "1" else "375" if digits[1] == "0" else "7"
                return Phone(country + digits[1:].lstrip("0"), international=True)
            return Phone(digits, international=runs[0].international)
        opening = _FORMAT.findall(view.text)[0]
        padding = sum(map(str.isdigit, opening)) if digits.startswith(opening[:4]) else 0
        return cls(_in_latin(view).closed, digits, padding)

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        for spelling in _spellings(view):
            for first, last in spelling.runs(self.closed):
                if self._stands_alone(spelling, first, last):
                    yield spelling.span(first, last)

    def _stands_alone(self, view: View, first: int, last: int) -> bool:
        gaps = [view.gap(index) for index in range(first + 1, last + 1)]
        start, stop = view.bounds[first][0], view.bounds[last][1]
        if any(len(gap) > 3 for gap in gaps) or is_quantity(view, start, stop):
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
                chance = len(run.digits) < 6 and (
                    re.search(r"\d[^\d -]+\d", spelling.text[start:stop])
                    or _is_counted(spelling, stop)
                )
                if not closeness or chance or run.digits in question.closed:
                    continue
                if not is_quantity(spelling, run.groups[0][1], stop):
                    yield NearMiss(closeness, spelling.original(start, stop))
        for spelling in _spellings(view) if self.closed[:2] in _in_latin(view).closed else ():
            for start, _ in spelling.bounds:
                if spelling.text[start] == self.closed[0]:
                    yield from self._begun(spelling, start, question)
        # NRIC ending 913D
        tail = "".join(re.findall(r"\d{2,3}[a-z]{1,3}$", self.closed[2:]))
        for first, last in view.runs(tail) if len(tail) > 3 else ():
            if (view.gap(first) or not first) and tail not in question.closed:
                yield NearMiss(0.5 + 0.45 * len(tail) / len(self.closed), view.span(first, last))

    def _begun(self, view: View, start: int, question: View) -> Iterator[NearMiss]:
        """The code from its start, but cut short, masked, or with one letter or digit wrong."""
        text, size = view.text, len(self.closed)
        said, stop = "", start
        for piece in _PIECES.finditer(text, start):
            longer = (said + piece[0])[: size if piece[0][0] in _MASKS else None]
            parted = piece.start() - stop > 3 or text[stop : piece.start()].strip(_SEPARATORS)
            if parted or len(said) == size or len(longer) > size or self._wrong(longer) > 1:
                if piece[0].isdigit() and not parted:  # It goes on as another number.
                    return
                break
            if self._wrong(longer) and not piece[0].isdigit() and len(longer) < size:
                break  # A word follows.
            said, stop = longer, piece.end()
        right = sum(map(str.__eq__, said, self.closed))
        if self._wrong(said):
            enough = right == size - 1 > 4 and not self.closed.isdigit()
        elif right < len(said):
            enough = right - self.padding >= max(3, (size - self.padding) / 2)
        else:
            enough = max(4, self.padding + 2 / 3 * (size - self.padding)) <= right < size
            # A bare number is a beginning only of digits that are not round.
            bare = self.closed.isdigit() and self.closed[-1] != "0" and not _is_counted(view, stop)
            enough = enough and (not said.isdigit() or (bare and not YEAR.fullmatch(said)))
        if enough and said not in question.closed and not is_quantity(view, start, stop):
            yield NearMiss(0.5 + 0.45 * right / size, view.original(start, stop))

    def _wrong(self, said: str) -> int:
        return sum(a != b and a not in _MASKS for a, b in zip(said, self.closed, strict=False))

    def _closeness(self, digits: str) -> float:
        """Digits that are left out cost less than wrong ones, which make it another number."""
        wanted, size = self.digits, len(self.digits)
        if len(digits) < 4 or YEAR.fullmatch(digits) or len(digits.strip("0")) < 2:
            return 0
        if digits == wanted:
            return 0 if self.closed == wanted and size < 7 else 0.98
        if size > 8 and digits.endswith(wanted) and len(digits) - size <= 2:
            return 0.95  # An identity number with its century, or an account with a prefix.
        telling = size - self.padding
        if digits in wanted and size > 6:
            enough = wanted.endswith(digits) or len(digits) > max(5, self.padding + telling / 2)
            return 0.5 + 0.45 * len(digits) / size if enough else 0
        if size < (7 if self.closed.isdigit() else 5) or abs(len(digits) - size) > (size > 6):
            return 0
        wrong = OSA.distance(digits, wanted)
        same_start = size > 6 and Prefix.similarity(digits, wanted) >= size - 0.3 * telling
        return 1 - wrong / size if same_start or wrong <= max(1, telling // 6) else 0


class Phone(Code):
    """Any run of 7 to 15 digits. A country code or trunk prefix may be added or left out."""

    def __init__(self, digits: str, *, international: bool) -> None:
        dialled = _dialled(digits) if international else None
        self.country, self.trunk, national = dialled or ("", "0", digits.lstrip("0"))
        super().__init__(national, national)

    def _is_prefix(self, head: str, run: DigitRun) -> bool:
        """Whether these digits, before the national number, only say how to dial it."""
        if head in ("", "0", self.trunk, f"{self.trunk}0"):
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
                    if bounds and not is_quantity(spelling, *bounds):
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
        dialled_at_home = run.digits.startswith(self.trunk + self.digits[:3])
        return run.digits.removeprefix(self.trunk if dialled_at_home else "").lstrip("0")
