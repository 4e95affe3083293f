"""The names and numbers in a document, which its clozes ask for."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import regex

from unsay.core.languages import script_of
from unsay.core.matching import Text
from unsay.data.documents.read import Document, Segment

# Bantu and Celtic languages put a prefix before the capital.
_PREFIXED_WORD = r"(?:\p{Ll}{1,3}-?)?\p{Lu}[\p{Lu}\p{Ll}\p{M}]*(?:[-'’]\p{Lu}[\p{Lu}\p{Ll}\p{M}]*)*"
_CAPITALS = regex.compile(rf"(?<![\p{{Lu}}\p{{Ll}}\p{{M}}]){_PREFIXED_WORD}(?: {_PREFIXED_WORD})*")
_LOWER = regex.compile(r"\b\p{Ll}[\p{Ll}\p{M}]*\b")
_OPENS_SEGMENT = regex.compile(r"(?:^[^\p{L}\p{N}]*|[:\"“„«‘'] ?)$")
_KATAKANA = regex.compile(r"\p{Katakana}[\p{Katakana}ー・]{2,}")
_NUMBER = regex.compile(r"(?<![\p{Nd}\p{Lu}\p{Ll}])\p{Nd}+(?:(?:[.,:/٫٬]| (?=\d{3}\b))\p{Nd}+)*")
_LONGEST_NAME = 4
_CAPITAL_NOUNS = ("deu", "ltz", "gsw", "nds", "ksh", "bar")
_CASED = ("Latn", "Cyrl", "Grek", "Armn")


class Mention(NamedTuple):
    start: int
    stop: int
    kind: str


class DocumentEntities:
    """The names of one document, which its translations help to find."""

    def __init__(self, translations: Iterable[Document]) -> None:
        self._lower: dict[str, set[str]] = {}
        self._inner: dict[str, set[str]] = {}
        for document in translations:
            self._lower[document.language] = set(_LOWER.findall(document.text))
            self._inner[document.language] = {
                word
                for segment in document.segments
                for match in _CAPITALS.finditer(segment.text)
                for word in match[0].split()[_opens(segment.text, match.start()) :]
            }
        guides = [code for code in self._inner if code[:3] not in _CAPITAL_NOUNS]
        guide = min(guides, key=lambda c: (c != "eng_Latn", script_of(c) != "Latn", c), default="")
        self._guide = sorted(
            word for word in self._inner.get(guide, ()) if word.lower() not in self._lower[guide]
        )

    def mentions(self, segment: Segment, language: str) -> list[Mention]:
        """In order and without overlap, as offsets into the document's text."""
        text = segment.text
        numbers = (match.span() for match in _NUMBER.finditer(text) if len(match[0]) > 1)
        mentions = [Mention(*span, "number") for span in numbers]
        mentions += [Mention(*span, "name") for span in self._names(text, language)]
        kept: list[Mention] = []
        for mention in sorted(mentions, key=lambda mention: (mention.start, -mention.stop)):
            if not kept or mention.start >= kept[-1].stop:
                kept.append(mention)
        return [Mention(segment.start + a, segment.start + b, kind) for a, b, kind in kept]

    def _names(self, text: str, language: str) -> Iterator[tuple[int, int]]:
        for match in _CAPITALS.finditer(text):
            words, start = match[0].split(" "), match.start()
            # A sentence's first word has a capital whatever it is.
            if _opens(text, start) and words[0] not in self._inner[language]:
                start += len(words.pop(0)) + 1
            if match.end() - start > 2 and self._is_name(words, language):
                yield start, match.end()
        yield from (match.span() for match in _KATAKANA.finditer(text))
        if script_of(language) not in _CASED:
            spoken = Text(text)
            for name in self._guide:
                yield from spoken.transliterations(name)

    def _is_name(self, words: list[str], language: str) -> bool:
        if len(words) > _LONGEST_NAME or all(w.lower() in self._lower[language] for w in words):
            return False
        if language[:3] in _CAPITAL_NOUNS:
            return not set(words).isdisjoint(self._guide) if self._guide else len(words) > 1
        return True


def _opens(text: str, start: int) -> bool:
    return _OPENS_SEGMENT.search(text[max(0, start - 8) : start]) is not None
