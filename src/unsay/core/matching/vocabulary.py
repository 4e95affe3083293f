"""Word lists, and what a text's words say of its language."""

import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from anyascii import anyascii

from unsay.core.matching.views import IS_UNSPACED, View, script
from unsay.core.text import fold

ALPHABETS = ("LATIN", "CYRILLIC", "GREEK")
_UNDECLINED = frozenset({"en", "es", "fr", "it", "pt", "nl", "de"})
_SPELLINGS = [
    (re.compile(spelling), sound)
    for spelling, sound in (
        ("[^a-z]|(?<=[tk])h|(?<=[aeiou])h$", ""),
        ("ph", "f"),
        ("o[ou]", "u"),
        ("x", "ks"),
        ("(?<=[aou])e", ""),
    )
]
# What letter-by-letter romanisation gets wrong: Greek diphthongs and the Indic nasal.
_DIGRAPHS = {"ου": "ou", "αυ": "av", "ευ": "ev", "ंह": "ngh", "ंब": "mb", "ंप": "mp", "ं": "n"}
_DIGRAPH = re.compile("|".join(_DIGRAPHS))
_ARABIC_ARTICLE = re.compile("^(?:[وبک]?ال|لل)(?=...)")
_SAME_SOUND = str.maketrans("cqwzyj", "kkvsii")
_DOUBLED = re.compile(r"(.)\1+")


@cache
def _lists() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("vocabulary.toml").read_text("utf-8"))


def _split(line: str) -> list[str]:
    return [word.replace("_", " ") for word in fold(line).split()]


@cache
def listed(*names: str) -> frozenset[str]:
    return frozenset(word for name in names for word in _split(_lists()[name]))


def language_table(name: str, language: str) -> dict[str, Any]:
    return dict(_lists()[name].get(language.partition("_")[0], {}))


def respellings(name: str, language: str, word: str) -> set[str]:
    """The word, and what each of a language's patterns makes of it."""
    return {word, *(re.sub(*change, word) for change in language_table(name, language).items())}


@cache
def standard_forms(name: str) -> dict[str, str]:
    """Each word of a list of lists, and the first word of its line or the line's key."""
    lines = _lists()[name]
    keyed = lines.items() if isinstance(lines, dict) else ((_split(x)[0], x) for x in lines)
    return {word: standard for standard, line in keyed for word in _split(line)}


def any_of(words: Iterable[str]) -> str:
    """A pattern for these words, longest first."""
    return "|".join(map(re.escape, sorted(words, key=lambda word: (-len(word), word))))


@cache
def pattern_for(name: str) -> re.Pattern[str]:
    """Any word of a list. Where the script has spaces, only as a whole word."""
    spaced = {word for word in listed(name) if word.isalpha() and not IS_UNSPACED.match(word)}
    return re.compile(
        rf"(?<![^\W\d])(?:{any_of(spaced) or '(?!)'})\b|{any_of(listed(name) - spaced)}"
    )


@cache
def _stopwords() -> dict[str, frozenset[str]]:
    """The languages in which each word is a function word."""
    import stopwordsiso

    codes: dict[str, set[str]] = defaultdict(set)
    for code in stopwordsiso.langs() - {"en", "eo", "la"}:
        for word in fold("\n".join(stopwordsiso.stopwords(code))).split("\n"):
            codes[word].add(code)
    for word in listed("english"):
        codes[word].add("en")
    return {word: frozenset(members) for word, members in codes.items()}


def function_word_in(word: str) -> frozenset[str]:
    return _stopwords().get(word, frozenset())


@lru_cache(maxsize=2**8)
def _language_counts(view: View) -> Counter[str]:
    words = (word for word in view.tokens if len(word) > 1 and not word.isdigit())
    return Counter(code for word in words for code in _stopwords().get(word, ()))


def likely_languages(view: View, without: str = "") -> set[str]:
    """Those with the most function words in the text. Replies are too short for a classifier."""
    counts = _language_counts(view)
    if len(without) > 1:
        counts = counts - Counter(_stopwords().get(without, ()))
    most = max(counts.values(), default=0)
    return {code for code, count in counts.items() if count == most}


def is_function_word(word: str, view: View) -> bool:
    if word in listed("english"):
        return True
    codes = function_word_in(word)
    if not codes or script(word[0]) != "LATIN":
        return bool(codes) and not word.isdigit()
    others = likely_languages(view, without=word)
    return bool(codes & others) if others else len(word) <= 3 and bool(codes & _UNDECLINED)


def declines_names(view: View) -> bool:
    """Whether Paula may be a case of Paul, as in Polish, and not another person."""
    return not likely_languages(view) & _UNDECLINED


def romanised(text: str) -> str:
    return anyascii(_DIGRAPH.sub(lambda letters: _DIGRAPHS[letters[0]], text)).lower()


@lru_cache(maxsize=2**16)
def sound_key(word: str) -> str:
    """The same for Sarah, Sara and Сара. Only alphabets spell enough to compare."""
    if not word or script(word[0]) not in ALPHABETS:
        return _ARABIC_ARTICLE.sub("", word)
    latin = romanised(word)
    for spelling, sound in _SPELLINGS:
        latin = spelling.sub(sound, latin)
    return _DOUBLED.sub(r"\1", latin.translate(_SAME_SOUND)) or word


@lru_cache(maxsize=2**8)
def key_starts(view: View) -> frozenset[str]:
    """How its words begin, by ear: enough to pass over most texts."""
    return frozenset(sound_key(token)[:2] for token in view.tokens)
