"""The words from which each language builds its numbers, from ICU's spell-out rules."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Generic, Literal, NamedTuple, TypeVar, cast

import regex
from icu4py.messageformat import MessageFormat

from unsay.core.matching.vocabulary import language_table, respellings
from unsay.core.text import fold

Entry = TypeVar("Entry")
Kind = Literal["number", "ordinal", "scale", "bound scale", "oh", "repeat", "point", "and"]

LANGUAGES = {
    "LATIN": "en de fr es pt it nl pl cs sk sl hr ro hu fi et lv lt sv da nb is tr az id ms vi fil "
    "sw ca af sq cy ga",
    "CYRILLIC": "ru uk bg sr mk be kk ky", "GREEK": "el", "ARMENIAN": "hy", "GEORGIAN": "ka",
    "ARABIC": "ar fa", "HEBREW": "he", "DEVANAGARI": "hi ne", "GUJARATI": "gu", "TAMIL": "ta",
    "ETHIOPIC": "am", "CJK": "zh zh_Hant ja", "HANGUL": "ko", "THAI": "th", "LAO": "lo",
    "KHMER": "km", "MYANMAR": "my",
}  # fmt: skip
_CARDINALS = ("numbering", "cardinal-masculine", "cardinal-feminine")
_ORDINALS = ("ordinal", "ordinal-masculine")
_MORE_RULES = {
    "de": ("ordinal-n", "ordinal-r"),
    "ko": ("cardinal-native", "cardinal-native-attributive"),
    "zh": ("cardinal-financial",),
    **dict.fromkeys(("uk", "pl"), ("ordinal-neuter", "ordinal-masculine-genitive")),
    "ru": ("ordinal-neuter", "ordinal-masculine-genitive", "cardinal-masculine-genitive"),
}
_SCALES = (100, 1000, 10**4, 10**5, 10**6, 10**7, 10**8, 10**9)
_NOT_LETTERS = regex.compile(r"[^\p{L}\p{M}\p{N}\n]")


class Term(NamedTuple):
    kind: Kind
    value: int = 0


class Lexicon(Generic[Entry]):
    """Entries by their spelling without spaces, since writers space and hyphenate as they like."""

    def __init__(self, entries: dict[str, Entry]) -> None:
        self.entries = entries
        self.prefixes = {word[:stop] for word in entries for stop in range(1, len(word) + 1)}

    def at(self, closed: str, start: int) -> list[tuple[int, Entry]]:
        """The entries that start at an offset, each with its stop, longest first."""
        matches, stop = [], start + 1
        while stop <= len(closed) and (piece := closed[start:stop]) in self.prefixes:
            if piece in self.entries:
                matches.append((stop, self.entries[piece]))
            stop += 1
        return matches[::-1]


def closed_forms(texts: Iterable[str]) -> list[str]:
    return _NOT_LETTERS.sub("", fold("\n".join(texts))).split("\n")


def _spelt(language: str, rules: str, numbers: Iterable[int]) -> dict[int, str]:
    """Where a language lacks the rules, ICU answers with its plain cardinals."""
    formatter, wanted = MessageFormat(f"{{n,spellout,%spellout-{rules}}}", language), list(numbers)
    return dict(zip(wanted, closed_forms(formatter.format({"n": n}) for n in wanted), strict=True))


def _is_compound(spelt: dict[int, str], scale: int) -> bool:
    """Whether a scale is said with two smaller ones, as ten thousand is in English."""
    word = spelt[5 * scale]
    return any(
        word.startswith(spelt[5 * tens])
        and spelt[times * scale // tens].endswith(word.removeprefix(spelt[5 * tens]))
        for tens in (10, 100, 1000)
        if tens < scale
        for times in (1, 5)
    )


def _large(spelt: dict[int, str], small: dict[str, Term]) -> Iterator[tuple[str, Term]]:
    """A scale's word is what is left of a round number without its multiplier."""
    for scale in _SCALES:
        if _is_compound(spelt, scale):
            continue
        for times in range(1, 10):
            word = spelt[times * scale]
            heads = (head for head, term in small.items() if term == Term("number", times))
            stems = [word.removeprefix(head) for head in heads if word.startswith(head)]
            if stem := min(stems, key=len, default=""):
                yield stem, Term("bound scale", scale)
            else:
                yield word, Term("scale" if times == 1 else "number", times * scale)
    for rest in (5, 80):  # Spanish ciento, and Italian cent before ottanta.
        if (stem := spelt[100 + rest].removesuffix(spelt[rest])) != spelt[100 + rest]:
            yield stem, Term("scale" if len(stem) <= len(spelt[100]) + 2 else "bound scale", 100)


def _terms(language: str) -> dict[str, Term]:
    terms: dict[str, Term] = {}
    for rules in (*_CARDINALS, *_ORDINALS, *_MORE_RULES.get(language, ())):
        kind: Kind = "ordinal" if rules.startswith("ordinal") else "number"
        for number, word in _spelt(language, rules, range(100)).items():
            terms.setdefault(word, Term(kind, number))
    small = {word: term for word, term in terms.items() if term.value < 10}
    rounded = [times * scale for scale in (10, *_SCALES) for times in range(1, 10)]
    spellings = (_spelt(language, rules, [*rounded, 5, 105, 180]) for rules in _CARDINALS)
    for word, term in (entry for spelt in spellings for entry in _large(spelt, small)):
        earlier = terms.setdefault(word, term)
        if (earlier.kind, term.kind, earlier.value) == ("bound scale", "scale", term.value):
            terms[word] = term
    for name, values in language_table("number_words", language).items():
        for word, value in zip(closed_forms(values), values.values(), strict=True):
            terms[word] = Term(cast(Kind, name), value)
    variants = {
        variant: term
        for word, term in terms.items()
        for variant in respellings("number_spellings", language, word)
    }
    return {w: term for w, term in (variants | terms).items() if w and not regex.search(r"\d", w)}


@cache
def number_words(script: str) -> Lexicon[dict[str, Term]]:
    """For each word of a script, what it means in each language that has it."""
    entries: dict[str, dict[str, Term]] = defaultdict(dict)
    for language in LANGUAGES.get(script, "").split():
        for word, term in _terms(language).items():
            entries[word][language] = term
    return Lexicon(dict(entries))
