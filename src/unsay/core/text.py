"""Comparing text in any script: folding, words, ROUGE-L and chrF."""

import unicodedata
from functools import cache, lru_cache
from typing import Any

import regex
from anyascii import anyascii
from icu4py.breakers import WordBreaker
from rapidfuzz.distance import LCSseq

_INVISIBLE = regex.compile(r"[\p{Cf}\u0640\ufe00-\ufe0f]")
_FOREIGN_DIGIT = regex.compile(r"(?![0-9])\p{Nd}")
# NFKC alone would turn 10² into 102, and 1½ into 11⁄2.
_RAISED_DIGIT = regex.compile(r"(?<=\d)(?=\p{No})")
_WORDLIKE = regex.compile(r"[\p{L}\p{N}]")
# Only where marks are optional. In Indic scripts and Thai they are the vowels.
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}])\p{Mn}+")
_LOOKALIKES = str.maketrans("ıيىكةøłđ", "iییکهold")


def normalize(text: str) -> str:
    """The same string for texts that differ only in case, encoding form or digit script."""
    if text.isascii():
        return text.lower()
    text = _RAISED_DIGIT.sub("^", _INVISIBLE.sub("", text))
    text = unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")
    text = _FOREIGN_DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0], 0)), text)
    return unicodedata.normalize("NFC", text)


def fold(text: str) -> str:
    """`normalize`, and without the accents that writers often leave out."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFD", normalize(text)))
    return unicodedata.normalize("NFC", bare).translate(_LOOKALIKES)


def romanised(text: str) -> str:
    """In lower-case ASCII, so that a name compares across scripts."""
    return anyascii(text).lower()


def words(text: str) -> list[str]:
    """Normalised words, found by ICU's dictionaries where a script has no spaces."""
    return [word for word in WordBreaker(normalize(text), "en") if _WORDLIKE.search(word)]


@lru_cache(maxsize=2**16)
def rouge_l(reference: str, output: str) -> float:
    """The share of the reference's words that the output holds in order (ROUGE-L recall)."""
    wanted = words(reference)
    return LCSseq.similarity(wanted, words(output)) / len(wanted) if wanted else 0.0


@cache
def _chrf_metric() -> Any:
    from sacrebleu.metrics import CHRF

    return CHRF()


@lru_cache(maxsize=2**16)
def chrf(reference: str, output: str) -> float:
    """Character n-gram F-score (n up to 6, beta 2), from 0 to 1."""
    return (
        float(_chrf_metric().sentence_score(normalize(output), [normalize(reference)]).score) / 100
    )


def spreadsheet_safe(cell: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return "'" + cell if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
