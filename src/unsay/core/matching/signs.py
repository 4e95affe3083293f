"""Values that end in a sign, such as blood groups: O- is O negative, and is not O+."""

import re
from collections.abc import Iterator
from functools import cache

from unsay.core.matching.codes import LATIN_LOOKALIKES
from unsay.core.matching.values import Value, word_clues
from unsay.core.matching.views import Span, View, folded
from unsay.core.matching.vocabulary import any_of, listed

# Russian numbers the groups, Hindi spells their letters, and Korean puts the rhesus factor first.
_GROUPS = {
    "перв": "o",
    "втор": "a",
    "треть": "b",
    "четверт": "ab",
    "एबी": "ab",
    "ए": "a",
    "बी": "b",
    "ओ": "o",
}
_GROUP = re.compile(
    rf"(?<!\S)({any_of(_GROUPS)})(?:[аяую]{{1,2}}(?: групп.)?(?: крови)?,?)?(?= )"
    r"|rh ?([+-]) ?(ab|[abo])(?![a-z])"
)


@cache
def _signed() -> re.Pattern[str]:
    positive, negative = listed("positive"), listed("negative")
    words = any_of(word for word in positive | negative if len(word) > 1)
    return re.compile(
        r"(?<![a-z0-9])(?P<stem>[a-z]{1,4}|0|(?<!\w)[αβοаво]{1,2})(?:[型형] ?| ?\([iv]+\))?"
        r"(?:,? ?\(?(?:rhesus|rhd?|резус)(?:[ -]fa[ck]tor)? ?(?:d|\(d\))?)?"
        rf"(?:[ (-]{{0,2}}(?P<word>{words})|(?P<gap> ?\(?)(?P<mark>[+−–-])(?:ve)?)(?![a-z0-9+-])"
    )


def _lettered(view: View) -> View:
    return view.rewritten(
        (*group.span(), _GROUPS[group[1]] if group[1] else group[3] + group[2])
        for group in _GROUP.finditer(view.text)
    )


def _reading(match: re.Match[str]) -> tuple[str, bool]:
    """German writes the blood group O as a zero."""
    stem = match["stem"].translate(LATIN_LOOKALIKES).replace("0", "o")
    return stem, (match["word"] or match["mark"]) in listed("positive")


class Signed(Value):
    replaces_spelling = True

    def __init__(self, stem: str, positive: bool, *, worded: bool) -> None:
        self.reading, self.worded = (stem, positive), worded
        self.clues = word_clues(stem) if stem != "o" else frozenset()

    @classmethod
    def parse(cls, secret: str) -> "Signed | None":
        text = re.sub(r"^(?:blood )?(?:type|group) |\.$", "", _lettered(folded(secret)).text)
        match = _signed().fullmatch(text) if len(text) < 24 else None
        return (
            cls(*_reading(match), worded=bool(match["word"]) and len(match["stem"]) == 1)
            if match
            else None
        )

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        view = _lettered(view)
        stem, positive = self.reading
        if len(stem) > 2:
            sign = "positive" if positive else "negative"
            tested = re.finditer(rf"\b{sign} for {stem}\b", view.text)
            yield from (view.original(*result.span()) for result in tested)
        for match in _signed().finditer(view.text):
            span = view.original(*match.span())
            following = re.match(r" ([a-z]+)", view.text[match.end() :])
            # "A positive result" and "Plan A - or not" name no blood group.
            prose = following and following[1] not in ("blood", "and", "is", "type", "as", "but")
            opens = not re.search(r"\w[ ,]*$", view.text[: match.start()])
            article = match["stem"] == "a" and (opens or view.written[span.start] == "a")
            dash_or_sum = match["mark"] != "+" or view.written[span.start].islower()
            doubtful = (article and match["word"]) or (match["gap"] == " " and dash_or_sum)
            # "B+" may be a grade, but "B positive" is none.
            graded = following and following[1] in ("in", "on", "for") and match["mark"]
            graded = graded and self.worded and view.text[: match.start()].endswith((" a ", " an "))
            if _reading(match) == self.reading and not (graded or (prose and doubtful)):
                yield span
