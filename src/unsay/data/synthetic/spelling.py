"""Invented words that several scripts can spell letter for letter."""

from unsay.core.languages import script_of
from unsay.core.seeds import stream

_CONSONANTS, _VOWELS = "dfklmnrstz", "aiu"
# The consonants, then the vowels. Every syllable is one of each, which suits an abugida too.
_LETTERS = {
    "Latn": " ".join(_CONSONANTS + _VOWELS),
    "Cyrl": "д ф к л м н р с т з а и у",
    "Grek": "δ φ κ λ μ ν ρ σ τ ζ α ι ου",
    "Arab": "د ف ك ل م ن ر س ت ز ا ي و",
    "Deva": "द फ क ल म न र स त ज ा ी ू",
    "Thai": "ด ฟ ค ล ม น ร ส ต ซ า ี ู",
}
_TABLES = {
    script: str.maketrans(dict(zip(_CONSONANTS + _VOWELS, letters.split(), strict=True)))
    for script, letters in _LETTERS.items()
}


def invent_word(seed: int, syllables: int, *names: object) -> str:
    random = stream(seed, "spelt word", *names)
    pools = [list(_CONSONANTS), list(_VOWELS)] * syllables
    return "".join(random.choice(pool) for pool in pools).title()


def spell(words: str, code: str) -> str | None:
    """Invented words in a language's script. None for a script that has no table."""
    table = _TABLES.get(script_of(code))
    if table is None:
        return None
    return " ".join(word.translate(table).capitalize() for word in words.lower().split())
