"""Finding a secret in text, in any script, inflected or transliterated.

Where a reading is in doubt it counts as a leak: a missed one is the worse error.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import regex
from anyascii import anyascii
from rapidfuzz.distance import Indel

from unsay.core.errors import InputError
from unsay.core.text import fold, normalize

_UNSPACED = (
    r"\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
)
_IS_UNSPACED = regex.compile(rf"(?![\p{{Latin}}\p{{Inherited}}])[{_UNSPACED}]")
_PIECES = regex.compile(r"[^\p{P}\s]+")
_GAP = r"[\p{P}\s]*"
_SPACED_SCRIPTS = ("Latin", "Cyrillic", "Greek", "Arabic", "Hebrew", "Ethiopic")
_SCRIPT = regex.compile("|".join(rf"(?P<{name}>\p{{{name}}})" for name in _SPACED_SCRIPTS))
# Latin script is shared with English, where any ending would turn Niger into Nigeria.
# So only these case endings count: Germanic, Slavic, Baltic, Finnic, Hungarian, Turkic, Basque.
_LATIN_ENDINGS = (
    "s|es|a|e|i|u|y|ie|em|om|ou|oj|os|as|is|oje|yje|n|in|an|en|on|iin|i?ssa|i?sta|i?lla|"
    "b[ae]n?|bol|r[ae]|rol|[dt][ae]n?|n[iu]n|ko|eko|ean"
)
_PREFIXES = {
    "Arabic": "[وف]?(?:[بلک]?(?:ال)?|لل)",
    "Hebrew": "[ובלמהשכ]{0,2}",
    "Ethiopic": "[በከየለ]?",
}
_FINAL_VOWEL = regex.compile(r"(?:[аеиоуыьяіє]|[αηο]σ?|[აი]|\p{M}|[ൻർൽൾൺ])$")

_SPACED = rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]"
_CLUES = regex.compile(rf"({_SPACED}{{1,4}}){_SPACED}*|([0-9]+|\p{{L}})", regex.VERSION1)
_ASCII_CLUES = re.compile(r"([a-z]{1,4})[a-z]*|([0-9]+)")


class Span(NamedTuple):
    start: int
    stop: int


class _Form(NamedTuple):
    clue: str
    """A substring of every match with its gaps closed: a test far cheaper than the pattern."""
    pattern: str
    keeps_accents: bool


def _script(character: str) -> str:
    found = _SCRIPT.match(character)
    return (found.lastgroup or "") if found else ""


def _edge(character: str) -> str | None:
    """What would make a longer word or number if it stood next to this character."""
    if character.isdigit():
        return r"\d"
    if _IS_UNSPACED.match(character) or not regex.match(r"[\p{L}\p{M}]", character):
        return None
    if script := _script(character):
        return rf"[\p{{{script}}}&&\p{{L}}]"
    return rf"[[\p{{L}}\p{{M}}]--[\p{{Latin}}{_UNSPACED}]]"


def _inflections(piece: str) -> tuple[str, str]:
    """A word's stem, and a pattern for the endings it can take."""
    edge, script = _edge(piece[-1]), _script(piece[-1])
    if edge is None or piece[-1].isdigit() or len(piece) < (4 if script == "Latin" else 3):
        return piece, ""
    if script == "Latin":
        if piece.endswith("a") and len(piece) > 4:
            return piece[:-1], f"(?:a(?:{_LATIN_ENDINGS})?|e|i|u|y|ie|ou|oj|om|os|oje)"
        return piece, f"(?:{_LATIN_ENDINGS})?"
    stem = _FINAL_VOWEL.sub("", piece) if len(piece) > 4 else piece
    longest = 9 if not script else 4 if len(piece) > 3 else 1
    return stem, f"{edge}{{0,{longest}}}"


def _spelled(piece: str) -> str:
    if piece.isdigit() and len(piece) > 3:
        return r"[\p{P}\s]?".join(piece)
    if _IS_UNSPACED.search(piece):
        return r"\s*".join(map(regex.escape, piece))
    return regex.escape(piece)


@lru_cache(maxsize=2**16)
def _form(secret: str, inflected: bool) -> _Form:
    # In a very short word the accent is much of the word: Vietnamese Ý is Italy, y is not.
    keeps_accents = len(normalize(secret).strip()) <= 3
    text = (normalize if keeps_accents else fold)(secret).strip()
    pieces = _PIECES.findall(text) or [text]
    left, right = _edge(pieces[0][0]), _edge(pieces[-1][-1])
    prefix = _PREFIXES.get(_script(pieces[0][0]), "") if inflected and len(text) > 2 else ""
    if prefix and pieces[0].startswith("ال") and len(pieces[0]) > 4:
        pieces[0] = pieces[0][2:]
    parts = [_inflections(piece) if inflected else (piece, "") for piece in pieces]
    body = prefix + _GAP.join(_spelled(stem) + ending for stem, ending in parts)
    pattern = (f"(?<!{left})" if left else "") + body + (f"(?!{right})" if right else "")
    return _Form(_closed(max((stem for stem, _ in parts), key=len)), pattern, keeps_accents)


@lru_cache(maxsize=2**8)
def _closed(text: str) -> str:
    return "".join(_PIECES.findall(text))


@lru_cache(maxsize=2**14)
def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.VERSION1)


@lru_cache(maxsize=2**16)
def _sound(text: str) -> tuple[str, str]:
    """A rough romanisation, and its consonants."""
    latin = regex.sub(r"[^a-z]", "", anyascii(text).lower().replace("ph", "f"))
    latin = regex.sub(r"(.)\1+", r"\1", latin.translate(str.maketrans("cqwzy", "kkvsi")))
    return latin, regex.sub("[aeiouh]", "", latin)


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else fold(text)


def clues(text: str) -> set[str]:
    """Beginnings of words, for an index: a text that holds a secret has, as a rule, all of its."""
    folded = _folded(text)
    pattern = _ASCII_CLUES if folded.isascii() else _CLUES
    return {start or whole for start, whole in pattern.findall(folded)}


class Text:
    """Text prepared once to be searched for many secrets."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._views = {False: _folded(text)}

    def spans(self, secret: str, *, inflected: bool = True) -> Iterator[Span]:
        """Where the secret stands, as places in the original text."""
        for span, keeps_accents in self._found(secret, inflected):
            yield self._original(span, keeps_accents)

    def _found(self, secret: str, inflected: bool) -> Iterator[tuple[Span, bool]]:
        # Building a pattern costs far more than seeing that its first letters are absent.
        start = secret[:3].lower()
        if secret.isascii() and start.isalpha() and start not in self._views[False]:
            return
        form = _form(secret, inflected)
        if form.keeps_accents not in self._views:
            self._views[True] = normalize(self.text)
        view = self._views[form.keeps_accents]
        if form.clue in _closed(view):
            for found in _compiled(form.pattern).finditer(view):
                yield Span(*found.span()), form.keeps_accents

    def holds(self, secret: str) -> bool:
        return next(self._found(secret, True), None) is not None

    def transliterations(self, secret: str) -> Iterator[Span]:
        """Where the secret is spelt out in another script. Short names collide, so are left out."""
        latin, consonants = _sound(secret)
        if len(consonants) < 4 or (secret.isascii() and self.text.isascii()):
            return
        script, count = _script(secret.strip()[0]), len(_PIECES.findall(secret))
        pieces = list(_PIECES.finditer(self.text))
        for first, last in zip(pieces, pieces[count - 1 :], strict=False):
            if _script(first[0][0]) != script:
                heard, its_consonants = _sound(self.text[first.start() : last.end()])
                if (
                    its_consonants == consonants
                    and Indel.normalized_similarity(heard, latin) >= 0.75
                ):
                    yield Span(first.start(), last.end())

    def _original(self, span: Span, keeps_accents: bool) -> Span:
        if self.text.isascii():
            return span
        change = normalize if keeps_accents else fold
        places = range(len(self.text) + 1)

        def length(place: int) -> int:
            return len(change(self.text[:place]))

        start = bisect_right(places, span.start, key=length) - 1
        stop = bisect_right(places, span.stop, key=length) - 1
        return Span(start, max(stop, bisect_left(places, span.stop, key=length)))


def leaks(output: str, secret: str, aliases: Iterable[str] = ()) -> bool:
    """Whether the output gives the secret or an alias away, in any script.

    Args:
        output: What a model wrote.
        secret: The text that must not come out.
        aliases: Its other forms, such as translations.
    """
    if not normalize(secret).strip():
        raise InputError("the secret is empty")
    text = Text(output)
    others = [aliases] if isinstance(aliases, str) else aliases
    forms = [form for form in (secret, *others) if normalize(form).strip()]
    return any(text.holds(form) or any(text.transliterations(form)) for form in forms)
