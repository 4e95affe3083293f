"""A person's name: its words, its other spellings, and how close another name is to it."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache

import regex
from anyascii import anyascii

from unsay.core.text import fold
from unsay.data.personal.scanning import skeleton

UNSPACED = r"\p{Han}\p{Hira}\p{Kana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
IS_UNSPACED = regex.compile(f"[{UNSPACED}]")
WORD = regex.compile(rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+", regex.VERSION1)
# Model-written.
HONORIFICS = ("先生", "女士", "小姐", "太太", "さん", "様", "さま", "氏", "씨", "님", "고객님")
PARTICLES = frozenset("van von der den de del da das dos di du la le bin ibn al el y o d".split())  # noqa: SIM905
TITLES = frozenset(
    fold("""mr mrs ms miss mx dr prof sir herr herrn frau dipl ing med mme mlle monsieur madame sr
    sra srta señor señora senhor senhora doña dona sig signor signora dott ssa dhr mevr meneer
    mevrouw pan pani pana sayın господин господина госпожа госпожи السيد السيدة श्री श्रीमती jr phd
    md customer client patient kunde kundin cliente""").split()
)
_WRITTEN_OUT = re.compile("(?<=[aou])e(?=.)|(?<=a)a")
_VOWELS = "aeiouyаеиоуыьэюяіαεηιουω"
_ENDING = regex.compile(
    rf"[a-z]{{0,4}}|[{_VOWELS}]{{0,2}}[мхσν]?|[ое](?:го|му|ви)|\p{{Lo}}?[\p{{M}}\p{{Lo}}]{{0,3}}"
)
_FUSES_PREFIXES = regex.compile(r"[وبلפובלמהשכ]")


class Kinship(IntEnum):
    """The closest comes first."""

    SAME_NAME = 0
    SAME_INITIAL = 1
    FAMILY_NAME = 2
    GIVEN_NAME = 3


@lru_cache(maxsize=2**16)
def word_key(word: str) -> str:
    """The same for Müller, MUELLER and Muller."""
    return _WRITTEN_OUT.sub("", fold(word).replace("æ", "ae"))


@lru_cache(maxsize=2**16)
def _stems(key: str) -> tuple[str, ...]:
    """With the vowels that cases drop: Pavel is Pavla, and Virtanen is Virtasen."""
    bare = key.removesuffix("σ").removesuffix("nen").rstrip(_VOWELS)
    fleeting = key[:-2] + key[-1] if key[-2:-1] in ("e", "е", "о") else key
    return tuple(stem for stem in dict.fromkeys((bare, key, fleeting)) if len(stem) > 2)


def inflects(key: str, word: str) -> bool:
    """Whether a word's key is a name's with a case ending, or a preposition fused to it."""
    if word[1:] == key and _FUSES_PREFIXES.match(word):
        return True
    return any(word.startswith(stem) and _ENDING.fullmatch(word, len(stem)) for stem in _stems(key))


def _spellings(word: str) -> set[str]:
    """As skeletons."""
    key = word_key(word)
    vowels = (vowel.end() for vowel in re.finditer("[aou]", key))
    written_out = word.lower().translate(
        str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa"})
    )
    return {*map(skeleton, (key, word, written_out, *(f"{key[:at]}e{key[at:]}" for at in vowels)))}


@dataclass(frozen=True)
class Name:
    text: str
    words: tuple[str, ...]
    """Without titles and particles. The family name is last, but first in an unspaced script."""

    @classmethod
    def parse(cls, text: str) -> "Name":
        text = " ".join(text.split())
        if IS_UNSPACED.search(text):
            bare = re.sub(rf"(?<=..)(?:{'|'.join(HONORIFICS)})$", "", text)
            return cls(text, tuple(regex.findall(r"[\p{L}\p{M}]+", bare.replace("・", " "))))
        family, comma, given = text.partition(",")
        if comma and not {*WORD.findall(fold(given))} <= TITLES:
            text = f"{given.strip()} {family.strip()}"
        words = WORD.findall(text)
        for dropped, kept in ((TITLES, 0), (PARTICLES, 1)):
            rest = words[:kept] + [word for word in words[kept:] if fold(word) not in dropped]
            words = rest if len(rest) > 1 else words
        return cls(text, tuple(words))

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(map(word_key, self.words))

    @cached_property
    def is_unspaced(self) -> bool:
        return IS_UNSPACED.search(self.text) is not None

    @cached_property
    def key(self) -> str:
        """Equal for one name in any order."""
        return "".join(self.keys) if self.is_unspaced else " ".join(sorted(self.keys))

    @cached_property
    def stem_key(self) -> str:
        """Equal for one name in any case, in the alphabets whose languages all decline names."""
        declined = regex.search(r"[\p{Cyrillic}\p{Greek}]", self.text)
        return (
            regex.sub(rf"(?<=\w{{3}})[{_VOWELS}]+[мσν]?\b", "", self.key) if declined else self.key
        )

    @cached_property
    def closed_forms(self) -> tuple[str, ...]:
        """Of an unspaced name: family name first, and last."""
        family = self.family_names[0]
        closed = "".join(self.words)
        return (closed, closed.removeprefix(family) + family)[: 1 + (len(self.words) > 1)]

    @cached_property
    def family_names(self) -> tuple[str, ...]:
        """Of an unspaced name, which may not show where its family name ends."""
        first = self.words[0]
        if len(self.words) > 1:
            return (first,)
        return (first[:2],) if len(first) > 3 else (first[:1], first[:2])[: max(1, len(first) - 1)]

    @cached_property
    def romanised(self) -> "Name | None":
        latin = re.sub("(?<=[a-z])(?=[A-Z])", " ", re.sub("['`]", "", anyascii(self.text)))
        if regex.search(r"\p{Latin}", self.text) or len(words := latin.split()) < 2:
            return None
        joined = self.is_unspaced and len(words) == 3  # Wang Xiao Ming is written Wang Xiaoming.
        return Name.parse(f"{words[0]} {words[1]}{words[2].lower()}" if joined else latin)

    def fits(self, other: "Name") -> bool:
        """Whether both can be one person's, given that one may lack a word or have an initial."""
        if self.is_unspaced or other.is_unspaced:
            both = self.is_unspaced and other.is_unspaced
            return both and not {*self.closed_forms}.isdisjoint(other.closed_forms)
        if self.key == other.key:
            return True
        short, long = sorted((self, other), key=lambda name: len(name.keys))
        unused, whole = list(long.keys), 0
        for key in sorted(short.keys, key=len, reverse=True):
            initials = (word for word in unused if key == word[0] or word == key[0])
            if (word := key if key in unused else next(initials, None)) is None:
                return False
            unused.remove(word)
            whole += word == key and len(key) > 1
        # Hans-Jürgen Müller is neither Hans nor Jürgen Müller.
        compound = regex.match(r"[^ ]+-", long.text) and len(long.keys) > len(short.keys)
        return len(short.keys) > 1 and whole > 0 and long.keys[0] not in unused and not compound

    @property
    def is_abbreviated(self) -> bool:
        return not self.is_unspaced and min(len(self.keys[0]), len(self.keys[-1])) < 2

    def kinship(self, other: "Name") -> Kinship | None:
        if self.fits(other):
            return Kinship.SAME_NAME
        if self.is_unspaced or other.is_unspaced:
            if self.key in other.key or other.key in self.key:
                return Kinship.SAME_INITIAL
            same = other.is_unspaced and self.family_names[0] == other.family_names[0]
            return Kinship.FAMILY_NAME if self.is_unspaced and same else None
        ours, theirs = (
            {(_stems(k) or (k,))[0] for k in n.keys[1:] or n.keys} for n in (self, other)
        )
        if ours & theirs or self.keys[-1] == other.keys[0]:
            same = self.keys[0][0] == other.keys[0][0]
            return Kinship.SAME_INITIAL if same else Kinship.FAMILY_NAME
        return Kinship.GIVEN_NAME if self.keys[0] == other.keys[0] else None

    def whole_clues(self) -> set[str]:
        """The skeleton of a text that has the whole name has one of these."""
        if self.is_unspaced:
            return {*map(skeleton, self.closed_forms)}
        if not regex.search(r"\p{Latin}", self.text):  # Every word may have an ending.
            return {skeleton((_stems(self.keys[-1]) or self.keys[-1:])[0])}
        first, last = _spellings(self.words[0]), _spellings(self.words[-1])
        pairs = {clue for a in first for b in last for clue in (a + b, b + a)}
        return pairs | {skeleton(self.text)}

    def kin_clues(self) -> set[str]:
        """Further clues, for the names of namesakes."""
        return {skeleton(self.family_names[0])} if self.is_unspaced else set()

    def clues(self) -> set[str]:
        """As `whole_clues`, for a text that has any form of the name."""
        clues = self.whole_clues() | (self.romanised.whole_clues() if self.romanised else set())
        if self.is_unspaced:
            return clues | {skeleton(a + b) for a in self.family_names for b in HONORIFICS}
        for word in self.words:
            for spelling in _spellings(word):
                stem = min(_stems(spelling), key=len, default=spelling)
                if len(stem) > 3 or (len(stem) > 2 and not stem.isascii()):
                    clues |= {*_stems(spelling)}
                elif len(spelling) > 3:
                    clues.add(spelling)
                elif len(spelling) > 1:  # Too short to search for alone.
                    beside = {*TITLES, *self.keys, self.keys[0][0]} - {spelling}
                    clues |= {skeleton(other) + spelling for other in beside}
        return clues - {""}
