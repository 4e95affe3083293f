"""A secret as it is spelt, give or take case, accents, punctuation and endings."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import regex
from anyascii import anyascii

from unsay.core.matching.values import WRITTEN_OUT
from unsay.core.matching.views import IS_UNSPACED, UNSPACED, Span, View, accented, folded
from unsay.core.matching.vocabulary import declines_names, likely_languages, listed
from unsay.core.text import normalize

_PIECES = regex.compile(r"[^\p{P}\s]+(?:#(?!\w))?")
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
_HAN = regex.compile(r"\p{Han}")
_RARE_IN_BIG5, _ALSO_TRADITIONAL = b"\xc9", "台郁后里云干松范于丰杰余面谷志"
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe"})
_SUBJECT_OF = ("is", "was", "has", "and", "or", "s", "lives", "works")


class _Form(NamedTuple):
    clue: str
    """A substring of every match with its gaps closed: a test far cheaper than the pattern."""
    pattern: str
    keeps_accents: bool


def _script(character: str) -> str:
    match = _SCRIPT.match(character)
    return (match.lastgroup or "") if match else ""


def _edge(character: str) -> str | None:
    """What would make a longer word or number if it stood next to this character."""
    if character.isdigit():
        return r"\d"
    if IS_UNSPACED.match(character) or not regex.match(r"[\p{L}\p{M}]", character):
        return None
    if script := _script(character):
        return rf"[\p{{{script}}}&&\p{{L}}]"
    return rf"[[\p{{L}}\p{{M}}]--[\p{{Latin}}{UNSPACED}]]"


def _inflections(piece: str) -> tuple[str, str]:
    """A word's stem, and a pattern for the endings it can take."""
    edge, script = _edge(piece[-1]), _script(piece[-1])
    if edge is None or piece[-1].isdigit() or len(piece) < (4 if script == "Latin" else 3):
        return piece, ""
    if script == "Latin":
        if piece.endswith("a") and not piece.endswith("aa") and len(piece) > 4:
            return piece[:-1], f"(?:a(?:{_LATIN_ENDINGS})?|e|i|u|y|ie|iej|ou|oj|om|os|oje)"
        return piece, f"(?:{_LATIN_ENDINGS})?"
    if len(piece) > 5 and piece.endswith(("ая", "яя", "ыи", "ое", "кии", "нии")):  # An adjective.
        return piece[:-2], "(?:[аеиоуыюя][еиюямх]?|[ое]го|[ое]му|[иы]ми)"
    stem = _FINAL_VOWEL.sub("", piece) if len(piece) > 4 else piece
    longest = 9 if not script else 4 if len(piece) > 3 else 1
    return stem, f"{edge}{{0,{longest}}}"


def _spelled(piece: str, *, umlauts: bool) -> str:
    if IS_UNSPACED.search(piece):
        return r"\s*".join(map(regex.escape, piece))
    escaped = regex.escape(piece)
    return WRITTEN_OUT.sub(r"\g<0>?", escaped) if umlauts else escaped


@lru_cache(maxsize=2**16)
def _form(secret: str, inflected: bool) -> _Form:
    # In a very short word the accent is much of the word: Vietnamese Ý is Italy, y is not.
    plain = normalize(secret).strip()
    keeps_accents = len(plain) <= 3
    # Müller is also Mueller. In a short word in lower case the e matters: poet, pot.
    written_out = plain if IS_UNSPACED.search(plain) else plain.translate(_UMLAUTS)
    umlauts = not keeps_accents and (
        written_out != plain or (len(plain) > 5 and secret[0].isupper())
    )
    text = (accented(secret) if keeps_accents else folded(written_out)).text.strip()
    pieces = _PIECES.findall(text) or [text]
    left, right = _edge(pieces[0][0]), _edge(pieces[-1][-1])
    prefix = _PREFIXES.get(_script(pieces[0][0]), "") if inflected and len(text) > 2 else ""
    if prefix and pieces[0].startswith("ال") and len(pieces[0]) > 4:
        pieces[0] = pieces[0][2:]
    parts = [_inflections(piece) if inflected else (piece, "") for piece in pieces]
    body = prefix
    for stem, ending in parts:
        if body != prefix:  # 1.2.3 is not 123.
            body += _GAP[:-1] + "+" if body[-1].isdigit() and stem[0].isdigit() else _GAP
        body += _spelled(stem, umlauts=umlauts) + ending
    pattern = (f"(?<!{left})" if left else "") + body + (f"(?!{right})" if right else "")
    stems = [
        piece for stem, _ in parts for piece in (WRITTEN_OUT.split(stem) if umlauts else [stem])
    ]
    return _Form(_closed(max(stems, key=len)), pattern, keeps_accents)


@lru_cache(maxsize=2**8)
def _closed(text: str) -> str:
    return "".join(_PIECES.findall(text))


@lru_cache(maxsize=2**14)
def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.VERSION1)


def _is_everyday_word(view: View, secret: str, span: Span) -> bool:
    """Whether a name's spelling is here a common word: may for May, us for US, a for A."""
    word = secret.rstrip(".").lower()
    common = word in listed("homographs") or (len(word) < 4 and word in listed("english"))
    if not common or not secret[0].isupper() or not view.uses_capitals:
        return False
    written, before = view.written[slice(*span)], view.written[: span.start]
    if not written[0].isupper() or (secret.isupper() and not written.isupper()):
        return True
    following = re.match(r" (I\b|[a-z]+)", view.written[span.stop :])
    opens = not re.search(r"\w[ ,]*$", before) and not (len(word) > 1 and written.isupper())
    return opens and following is not None and following[1] not in _SUBJECT_OF


def _is_longer_word(view: View, secret: str, span: Span) -> bool:
    """Whether what passes for an ending makes another word: Paul and Paula, cook and cookie."""
    if span.stop - span.start <= len(secret):
        return False
    words, said = folded(secret).tokens, folded(view.written[slice(*span)]).tokens
    endings = {
        b[len(a) :] for a, b in zip(words, said, strict=False) if b.startswith(a) and a.isascii()
    }
    if not endings - {"", "s", "es", "n"}:
        return False
    return likely_languages(view) == {"en"} or (
        secret[0].isupper() and "a" in endings and not declines_names(view)
    )


def spellings(view: View, secret: str, *, inflected: bool) -> Iterator[Span]:
    form = _form(secret, inflected)
    searched = accented(view.written) if form.keeps_accents else view
    if form.clue in _closed(searched.text):
        for match in _compiled(form.pattern).finditer(searched.text):
            span = searched.original(*match.span())
            if not _is_everyday_word(view, secret, span) and not _is_longer_word(
                view, secret, span
            ):
                yield span


@lru_cache(maxsize=2**14)
def _han_reading(character: str) -> tuple[str, bool]:
    """Its sound, and whether simplified Chinese has it."""
    return anyascii(character), bool(character.encode("gb2312", "ignore"))


@lru_cache(maxsize=2**8)
def in_characters_of(view: View, characters: frozenset[str]) -> View:
    """With traditional characters as a secret's simplified ones, or the reverse.

    Two are taken for a pair if they sound alike and each is missing from the other's character set.
    """
    wanted = {_han_reading(character): character for character in sorted(characters)}
    edits = []
    for han in _HAN.finditer(view.text):
        sound, simplified = _han_reading(han[0])
        if han[0] not in characters and (other := wanted.get((sound, not simplified))):
            simple = han[0] if simplified else other
            common = b"" < simple.encode("big5", "ignore") < _RARE_IN_BIG5
            if not common or simple in _ALSO_TRADITIONAL:
                edits.append((*han.span(), other))
    return view.rewritten(edits)


def respaced(view: View, closed: str) -> Iterator[Span]:
    """Where a word is spelt letter by letter, or a name is hyphenated or parted: Min-jun."""
    for first, last in view.runs(closed):
        inner = range(first + 1, last + 1)
        letters = last - first + 1 == len(closed)
        parts = all(
            view.gap(i) == "-" or (view.gap(i) == " " and view.is_capitalised(i)) for i in inner
        )
        if inner and (letters or parts) and all(len(view.gap(index)) < 4 for index in inner):
            yield view.span(first, last)
