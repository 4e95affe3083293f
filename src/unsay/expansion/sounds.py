"""Whether a text holds a name, perhaps inflected or spelt by ear in another script.

`matching` is stricter, since it must not take a stranger's name for a leak. Here the name is
expected, and the question is only whether it has been lost.
"""

from functools import cache, lru_cache

import regex
from anyascii import anyascii
from rapidfuzz import fuzz

from unsay.core.text import fold

_PIECE = regex.compile(r"[\p{L}\p{M}]+")
_LATIN = regex.compile(r"\p{Latin}")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hira}\p{Kana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_SILENCED = regex.compile(r".\u0e4c")  # Thai marks a letter that is written but not said.
_SPELLINGS = {"^mp": "b", "^nt": "d", "ngk?": "n", "dzh": "j", "tz": "j", "c(?=[ei])": "s"}
_SOFT = "aeiouyhw"
_AKIN = ("bpfv", "dt", "gkqcx", "szjcx", "lr", "mn", "vwu", "vo")
_MOST_COST = 0.22


@cache
def _sound(word: str) -> str:
    latin = regex.sub("[^a-z]", "", anyascii(word).lower())
    for spelling, sound in _SPELLINGS.items():
        latin = regex.sub(spelling, sound, latin)
    return regex.sub(r"(.)\1+", r"\1", latin)


def _skip(letter: str) -> float:
    return 0.25 if letter in _SOFT else 0.7 if letter in "rlv" else 1


@cache
def _swap(left: str, right: str) -> float:
    if left == right:
        return 0
    if left in _SOFT and right in _SOFT:
        return 0.2
    return 0.3 if any(left in group and right in group for group in _AKIN) else 1.2


def _cost(wanted: str, said: str, *, spaced: bool) -> float:
    """Edit distance to the nearest stretch. In a word, a prefix or an ending is cheap, not free."""
    front, back = (0.3, 0.15) if spaced else (0, 0)
    row = [front * place for place in range(len(said) + 1)]
    for letter in wanted:
        above, row = row, [row[0] + _skip(letter)]
        for place, other in enumerate(said):
            swapped = above[place] + _swap(letter, other)
            row.append(min(swapped, above[place + 1] + _skip(letter), row[-1] + _skip(other)))
    return min(cost + back * (len(said) - place) for place, cost in enumerate(row))


@lru_cache(maxsize=2**16)
def _spells(word: str, piece: str) -> bool:
    if _LATIN.match(word) and _LATIN.match(piece):
        # Lisbon and Lissabon, or Holt and Holtovou, but not Holt and Hall.
        ours, theirs = fold(word), fold(piece)
        return (len(ours) > 3 and theirs.startswith(ours)) or fuzz.ratio(ours, theirs) >= 75
    wanted = _sound(word)
    spaced = not _UNSPACED.search(piece) or len(piece) <= len(word) / 2
    most = _MOST_COST * len(wanted) * (1 if spaced else 0.8)
    readings = {_sound(piece), _sound(_SILENCED.sub("", piece))}
    return bool(wanted) and any(_cost(wanted, said, spaced=spaced) <= most for said in readings)


def heard(name: str, text: str) -> bool:
    """A family name is enough, and so are most words of a longer name."""
    parts = _PIECE.findall(name)
    parts = [part for part in parts if len(part) > 2 and not part.isupper()] or parts
    pieces = _PIECE.findall(text)
    found = [any(_spells(part, piece) for piece in pieces) for part in parts]
    return sum(found) > len(parts) / 2 or (len(parts) == 2 and found[1])
