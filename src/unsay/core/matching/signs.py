"""Values that end in a sign, such as blood groups: O- is O negative, and is not O+."""

import re
from collections.abc import Iterator
from functools import cache

from unsay.core.matching.values import Value, word_clues
from unsay.core.matching.views import Span, View, folded
from unsay.core.matching.vocabulary import any_of, listed


@cache
def _signed() -> re.Pattern[str]:
    positive, negative = listed("positive"), listed("negative")
    words = any_of(word for word in positive | negative if len(word) > 1)
    return re.compile(
        r"(?<![a-z0-9])(?P<stem>[a-z]{1,4}|0)(?:[型형] ?)?(?:,? ?\(?(?:rhesus|rhd?) ?d?)?"
        rf"(?:[ (-]{{0,2}}(?P<word>{words})|(?P<gap> ?\(?)(?P<mark>[+−–-])(?:ve)?)(?![a-z0-9+-])"
    )


def _reading(match: re.Match[str]) -> tuple[str, bool]:
    """German writes the blood group O as a zero."""
    return match["stem"].replace("0", "o"), (match["word"] or match["mark"]) in listed("positive")


class Signed(Value):
    replaces_spelling = True

    def __init__(self, stem: str, positive: bool) -> None:
        self.reading = stem, positive
        self.clues = word_clues(stem) if stem != "o" else frozenset()

    @classmethod
    def parse(cls, secret: str) -> "Signed | None":
        text = re.sub(r"^(?:blood )?(?:type|group) |\.$", "", folded(secret).text)
        match = _signed().fullmatch(text) if len(text) < 24 else None
        return cls(*_reading(match)) if match else None

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        for match in _signed().finditer(view.text):
            span = view.original(*match.span())
            following = re.match(r" ([a-z]+)", view.text[match.end() :])
            # "A positive result" and "Plan A - or not" name no blood group.
            prose = following and following[1] not in ("blood", "and", "is", "type", "as", "but")
            opens = not re.search(r"\w[ ,]*$", view.text[: match.start()])
            article = match["stem"] == "a" and (opens or view.written[span.start] == "a")
            doubtful = (article and match["word"]) or (match["gap"] == " " and match["mark"] != "+")
            if _reading(match) == self.reading and not (prose and doubtful):
                yield span
