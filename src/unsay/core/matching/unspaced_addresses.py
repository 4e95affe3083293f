"""Addresses in scripts without spaces."""

import re
from collections.abc import Iterator

import regex

from unsay.core.matching.numerals import in_digits
from unsay.core.matching.values import NearMiss, Value, word_clues
from unsay.core.matching.views import Span, View, folded

_UNSPACED = regex.compile(
    r"(?:.*[都道府県市区區郡省县縣]|.*[시구군] )?"
    r"(?P<street>[\p{Han}\p{Hangul}\p{Hira}\p{Kana}]{2,12}?) ?(?P<numbers>\d.*)"
)
_MARKS_ADDRESS = regex.compile(r"[市区區県路街]\D*\d+(?:[-号號番丁]|$)|[로길동] ?\d|[路街]\d")
_THAI = regex.compile(r"(?P<numbers>\d[\d/]*).*?(?:ถนน|ถ\.|ซอย|ซ\.) ?(?P<street>\p{Thai}{3,})")
_BETWEEN_NUMBERS = re.compile(r"(?:\W|[ーの丁目番地号號弄번길지]){1,3}")


class UnspacedAddress(Value):
    """Chinese, Japanese, Korean and Thai: the street or quarter, and its numbers."""

    def __init__(self, street: str, numbers: list[str], *, numbers_first: bool) -> None:
        self.street, self.numbers, self.numbers_first = street, numbers, numbers_first
        self.clues = word_clues(street)

    @classmethod
    def parse(cls, secret: str) -> "UnspacedAddress | None":
        if secret.isascii() or len(secret) > 100:
            return None
        text = re.sub(r"^〒?\d{3}-?\d{3,4} ?", "", in_digits(folded(secret)).text)
        thai = _THAI.search(text)
        parts = thai or (_UNSPACED.fullmatch(text) if _MARKS_ADDRESS.search(text) else None)
        if not parts:
            return None
        return cls(parts["street"], _leading_numbers(parts["numbers"]), numbers_first=bool(thai))

    def _compare(self, view: View) -> Iterator[tuple[Span, bool]]:
        view = in_digits(view) if self.street[-1] in view.text else view
        for first, last in view.runs(self.street):
            if self.numbers_first:
                said = re.findall(r"\d+", view.text[: view.bounds[first][0]][-40:])
                yield view.span(first, last), {*self.numbers} <= {*said}
            else:
                said = _leading_numbers(view.text[view.bounds[last][1] :].lstrip())
                shared = min(len(self.numbers), 3)
                whole = said[:shared] == self.numbers[:shared]
                indices = [i for i in range(last, len(view.tokens)) if view.tokens[i].isdigit()]
                yield view.span(first, indices[shared - 1] if whole else last), whole

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        yield from (span for span, whole in self._compare(view) if whole and shortened)

    def near_misses(self, view: View, question: View) -> Iterator[NearMiss]:
        if self.street not in question.closed:
            yield from (NearMiss(0.6, span, (self.street,)) for span, _ in self._compare(view))


def _leading_numbers(text: str) -> list[str]:
    run = re.match(rf"\d+(?:{_BETWEEN_NUMBERS.pattern}\d+)*", text)
    return re.findall(r"\d+", run[0]) if run else []
