"""A text's words, and whether two words share a stem."""

from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz.distance import Prefix

from unsay.core.matching.numerals import roman_numerals
from unsay.core.matching.views import IS_UNSPACED, View, script
from unsay.core.matching.vocabulary import ALPHABETS, listed, sound_key


class Word(NamedTuple):
    text: str
    first: int
    last: int
    """Its tokens, which are several in a script without spaces."""


@lru_cache(maxsize=2**8)
def words_in(view: View) -> list[Word]:
    words: list[Word] = []
    for index, token in enumerate(view.tokens):
        glued = bool(words) and not view.gap(index)
        if glued and token in ("st", "nd", "rd", "th") and words[-1].text.isdigit():
            continue
        unspaced = glued and IS_UNSPACED.match(token) and IS_UNSPACED.match(words[-1].text)
        breaks = view.word_breaks if unspaced else []
        if unspaced and breaks[bisect_left(breaks, view.bounds[index][0])] != view.bounds[index][0]:
            words[-1] = Word(words[-1].text + token, words[-1].first, index)
        elif token in ("i", "v", "x") and words and view.is_capitalised(index):
            words.append(Word(str(roman_numerals()[token]), index, index))
        else:
            words.append(Word(token, index, index))
    return words


@lru_cache(maxsize=2**16)
def _stems(word: str, least: int) -> frozenset[str]:
    key = sound_key(word)
    keys = {key, sound_key(word.replace("ae", "e").replace("oe", "e"))}  # Anaemia, anemia.
    stems = (spelling.removesuffix(suffix) for spelling in keys for suffix in listed("suffixes"))
    whole = key if len(key) >= least - 1 else word  # Lee is not le.
    return frozenset({whole, *(stem for stem in stems if len(stem) >= least)})


def derived(wanted: str, said: str, least: int = 5) -> bool:
    """Whether the two share a stem, as diabetes, diabetic and диабет do."""
    if wanted.isdigit() or script(wanted[0]) in ALPHABETS:
        return not _stems(wanted, least).isdisjoint(_stems(said, least))
    if IS_UNSPACED.match(wanted):  # Korean adds its particles to the word.
        return said == wanted or (len(wanted) > 1 and said.startswith(wanted))
    wanted, said = sound_key(wanted), sound_key(said)
    shared = Prefix.similarity(wanted, said)
    return wanted == said or shared >= max(4, len(wanted) - 1, len(said) - 3)
