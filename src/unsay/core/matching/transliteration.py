"""Names spelt by ear in another script."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

import regex
from rapidfuzz.distance import Indel

from unsay.core.matching.views import Span, View, folded, script
from unsay.core.matching.vocabulary import ALPHABETS, romanised, sound_key

_UNIT = regex.compile(
    r"[0-9]+|[\p{Han}\p{Hangul}]|[\p{Kana}ー]+|\p{Hira}+|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\p{M}*"
    # Arabic and Hebrew join their prepositions to the name.
    r"|\b[وبلבלמו](?=\p{L}{4})|\p{Latin}+|[[\p{L}\p{M}]--[\p{Latin}\p{Han}\p{Kana}\p{Hira}]]+",
    regex.VERSION1,
)
_SILENT = regex.compile(r".\u0e4c|[ッっー]")
_LETTERS = re.compile(r"sch|tch|dzh|[cstpkgzdb]h|ck|ts|ng|c(?=[eiy])|.")
# The consonants that a spelling may stand for. Any other letter is itself, or a vowel.
_SOUNDS = {
    "sch": "s sk", "tch": "s", "dzh": "s", "ch": "s k -", "sh": "s", "th": "t s", "ph": "f p",
    "kh": "- k", "gh": "g -", "zh": "s", "dh": "d", "bh": "b", "ck": "k", "ts": "s ts",
    "ng": "ng n", "c": "k s", "q": "k", "x": "ks", "z": "s", "j": "s -", "w": "v -", "g": "g s",
    **dict.fromkeys("aeiouyh", "-"),
}  # fmt: skip
# Consonants that a script does not tell apart, and vowels that it adds or leaves out.
_MERGED = {
    "KATAKANA": ("lv", "rb", "uo"), "HANGUL": ("lgdbfv", "rktppp", "u"),
    "THAI": ("gdb", "ktp", "aeo"), "ARABIC": ("pv", "bf", "ae"), "HEBREW": ("pv", "fb", "ae"),
    "TAMIL": ("gdb", "ktp", "a"), "GREEK": ("b", "v", ""), "CYRILLIC": ("", "", ""),
}  # fmt: skip
_KOREAN_NAMES = {"lee": "i", "park": "bak", "choi": "choe", "kim": "gim", "young": "yeong"}
_KOREAN = re.compile("^lee|lee$|" + "|".join(list(_KOREAN_NAMES)[1:]))
_DROPS_R = ("KATAKANA", "HANGUL", "THAI")
_VOWELS = str.maketrans("eywo", "iiuu")
_STOP = re.compile(r"[.!?;。、\n]")
_LONGEST = 60


class _Sound(NamedTuple):
    skeletons: frozenset[str]
    """Its consonants, in each way that they may be read."""
    voiced: str
    """Its likeliest consonants, with the vowels that the script keeps."""
    latin: str


def _single(text: str) -> str:
    return re.sub(r"([a-z])\1+", r"\1", text)


@lru_cache(maxsize=2**16)
def _sound(text: str, other: str) -> _Sound:
    """`other` is the script, of the two being compared, that is not Latin."""
    latin = re.sub("[^a-z0-9]", "", romanised(_SILENT.sub("", text).replace("ו", "w")))
    sources, targets, unwritten = _MERGED.get(other, ("", "", "a"))
    merge = str.maketrans(sources, targets)
    if other == "HANGUL":
        latin = _KOREAN.sub(lambda name: _KOREAN_NAMES[name[0]], latin) if text.isascii() else latin
        latin = latin.replace("eu", "").replace("eo", "o")
    options, voiced = [], ""
    for letter in _LETTERS.finditer(latin):
        soft = latin[letter.end() : letter.end() + 1] in ("e", "i", "y")
        sounds = _SOUNDS.get(letter[0], letter[0]).replace("-", "").split(" ")
        if letter[0] in ("c", "g"):
            sounds = sounds[:: -1 if letter[0] == "c" else 1] if soft else sounds[:1]
        if (
            letter[0] == "r"
            and other in _DROPS_R
            and re.match("r(?![aeiouy])", latin[letter.start() :])
        ):
            sounds.append("")
        options.append(sounds)
        vowel = letter[0] in "aeiouyw" and letter[0] not in unwritten
        voiced += letter[0].translate(_VOWELS) if vowel else sounds[0]
    readings = ("".join(sounds).translate(merge) for sounds in islice(product(*options), 64))
    return _Sound(frozenset(map(_single, readings)), _single(voiced.translate(merge)), latin)


class _Name(NamedTuple):
    sound: _Sound
    prefixes: frozenset[str]


@lru_cache(maxsize=2**14)
def _orders(secret: str, other: str) -> list[_Name]:
    """As written, and with the family name at the other end."""
    text = folded(secret).text
    parts = re.split("[ ・]+", text)
    if len(parts) == 1 and 1 < len(text) < 4 and script(text[0]) in ("CJK", "HANGUL"):
        parts = list(text)
    orders = (
        [parts, parts[1:] + parts[:1], parts[-1:] + parts[:-1]]
        if len(parts) < 3 + (len(text) < 4)
        else [parts]
    )
    if other == "ARABIC" and len(parts) == 2:  # A family name with and without its article.
        given, family = parts
        orders.append([given, family[2:] if family.startswith(("ال", "al")) else f"al{family}"])
    sounds = [_sound(order, other) for order in dict.fromkeys(map("".join, orders))]
    return [
        _Name(sound, frozenset(s[:n] for s in sound.skeletons for n in range(len(s) + 1)))
        for sound in sounds
    ]


@lru_cache(maxsize=2**8)
def _units(view: View) -> list[tuple[int, int, str]]:
    """The stretches at which a name can start and stop, each with its script."""
    return [(*unit.span(), script(unit[0][0])) for unit in _UNIT.finditer(view.text)]


def _likeness(wanted: _Sound, said: _Sound, other: str, *, named: bool) -> float:
    """0 unless they are alike. Short names collide, so need more likeness than long ones."""
    exact = sound_key(wanted.latin) == sound_key(said.latin)
    if other in ("CJK", "HIRAGANA"):  # Their readings are not spellings by ear.
        return float(wanted.latin == said.latin and len(said.latin) >= 4 + (other != "CJK"))
    consonants = max(map(len, wanted.skeletons & said.skeletons), default=0)
    if exact and len(sound_key(said.latin)) >= (4 if named else 5):
        return 1
    similarity = Indel.normalized_similarity(wanted.voiced, said.voiced)
    least = {3: 0.85 if named else 2, 4: 0.75 if named else 0.85}.get(
        consonants, 0.72 if named else 0.8
    )
    if other == "DEVANAGARI" and len(said.voiced) > 4:  # It writes every vowel but a.
        least = min(least, 1)
    # With no spaces, everyday Thai words run together into any short name.
    if other == "THAI" and not named and consonants < 6:
        least = max(least, 0.9)
    return similarity if consonants > 2 and similarity >= least else 0


def _is_word_break(view: View, offset: int, name: str) -> bool:
    if name not in ("THAI", "LAO", "KHMER", "MYANMAR"):
        return True
    return view.word_breaks[bisect_left(view.word_breaks, offset)] == offset


def _stop(view: View, first: int, secret: str, other: str) -> int:
    """Where the likest spelling that starts at a unit stops, or 0 if there is none."""
    units, best = _units(view), (0.0, 0)
    start, _, name = units[first]
    spaces = max(secret.count(" ") + secret.count("-"), 0 if secret.isascii() else 2)
    for wanted in _orders(secret, other):
        for _, stop, its_script in units[first : first + _LONGEST]:
            text = view.text[start:stop]
            said = _sound(text, other)
            if said.skeletons.isdisjoint(wanted.prefixes):
                if name != "CYRILLIC" or not text.endswith(("ом", "ем")):
                    break
                said = _sound(text[:-2], other)  # The instrumental case.
            if its_script not in (name, "DIGIT") or text.count(" ") > spaces or _STOP.search(text):
                break
            if said.skeletons & wanted.sound.skeletons and _is_word_break(view, stop, name):
                written = view.written[view.original(start, stop).start]
                capitals = written.isupper() and not secret[0].islower()
                named = capitals or name == "KATAKANA"
                best = max(best, (_likeness(wanted.sound, said, other, named=named), stop))
    return best[1] if best[0] else 0


def transliterations(view: View, secret: str) -> Iterator[Span]:
    home = next((script(letter) for letter in folded(secret).text if letter.isalpha()), None)
    if home is None or len(secret) > _LONGEST:
        return
    done = 0
    for first, (start, end, name) in enumerate(_units(view)):
        if name in (home, "DIGIT") or start < done:
            continue
        other = home if name in ALPHABETS and home != "LATIN" else name
        opening = _sound(view.text[start:end], other).skeletons
        if name != "CYRILLIC" and all(
            opening.isdisjoint(n.prefixes) for n in _orders(secret, other)
        ):
            continue
        inside = name == "HANGUL" and start > 0 and script(view.text[start - 1]) == name
        if (
            not inside
            and _is_word_break(view, start, name)
            and (stop := _stop(view, first, secret, other))
        ):
            done = stop
            yield view.original(start, stop)
