"""The names that a rewritten question must keep: masking them, and finding them again."""

from collections.abc import Sequence
from functools import cache, lru_cache

import regex
from rapidfuzz import fuzz

from unsay.core.queries import Query
from unsay.core.text import fold, romanised
from unsay.data.entities import find_names
from unsay.expansion.cldr import thing_named

_MASK = regex.compile(r"(?<![A-Za-z])X(\d)(?!\d)")


def proper_names(query: Query) -> list[str]:
    """The question's names that a translation keeps: not Monday, Spain or Greek."""
    given = [query.subject] if query.subject and query.subject in query.question else []
    names = [
        *filter(lambda name: name[0].isupper(), given),
        *find_names(query.question, query.language),
    ]
    things = {name: thing_named(name, query.language) for name in names}
    # An acronym is often spelt out, or has another in the other language.
    return [
        name
        for name, thing in things.items()
        if not name.isupper() and (thing is None or thing.kind == "city")
    ]


def mask(text: str, hidden: Sequence[str]) -> str:
    """X1, X2 and so on pass through a translation model that would misspell or translate a name."""
    if not hidden:
        return text
    longest_first = "|".join(map(regex.escape, sorted(hidden, key=len, reverse=True)))
    pattern = rf"(?<!\w)(?:{longest_first})(?!\w)"
    return regex.sub(pattern, lambda match: f"X{hidden.index(match[0]) + 1}", text)


def maskable(text: str, names: Sequence[str]) -> list[str]:
    """The names that `mask` can hide in this text, so that `unmask` gives it back."""
    return [] if _MASK.search(text) else list(dict.fromkeys(names))[:9]


def unmask(text: str, hidden: Sequence[str]) -> str:
    known = {str(number): name for number, name in enumerate(hidden, 1)}
    return _MASK.sub(lambda match: known.get(match[1], match[0]), text)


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
    latin = regex.sub("[^a-z]", "", romanised(word))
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


def _cost(wanted: str, spoken: str, *, spaced: bool) -> float:
    """Edit distance to the nearest stretch. In a word, a prefix or an ending is cheap, not free."""
    front, back = (0.3, 0.15) if spaced else (0, 0)
    row = [front * index for index in range(len(spoken) + 1)]
    for letter in wanted:
        above, row = row, [row[0] + _skip(letter)]
        for index, other in enumerate(spoken):
            swapped = above[index] + _swap(letter, other)
            row.append(min(swapped, above[index + 1] + _skip(letter), row[-1] + _skip(other)))
    return min(cost + back * (len(spoken) - index) for index, cost in enumerate(row))


@lru_cache(maxsize=2**16)
def _spells(word: str, piece: str) -> bool:
    if _LATIN.match(word) and _LATIN.match(piece):
        # Lisbon and Lissabon, or Holt and Holtovou, but not Holt and Hall.
        expected, actual = fold(word), fold(piece)
        return (len(expected) > 3 and actual.startswith(expected)) or fuzz.ratio(
            expected, actual
        ) >= 75
    wanted = _sound(word)
    spaced = not _UNSPACED.search(piece) or len(piece) <= len(word) / 2
    most = _MOST_COST * len(wanted) * (1 if spaced else 0.8)
    readings = {_sound(piece), _sound(_SILENCED.sub("", piece))}
    return bool(wanted) and any(
        _cost(wanted, reading, spaced=spaced) <= most for reading in readings
    )


def contains_name(name: str, text: str) -> bool:
    """Whether the text holds the name, perhaps inflected or spelt by ear in another script.

    A family name is enough, and so are most words of a longer name. `matching` is stricter, since
    it must not take another name for a leak.
    """
    parts = _PIECE.findall(name)
    parts = [part for part in parts if len(part) > 2 and not part.isupper()] or parts
    pieces = _PIECE.findall(text)
    matched = [any(_spells(part, piece) for piece in pieces) for part in parts]
    return sum(matched) > len(parts) / 2 or (len(parts) == 2 and matched[1])
