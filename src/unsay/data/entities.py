"""Names and numbers in a text, found by their form and without a model.

The two finders differ in what an error costs. `NAMES` takes every run of capitals and digits,
for screening, where a miss can let a secret through. `find_names` takes the names of a short
question.
"""

import regex

from unsay.data.synthetic.catalog import ENGLISH

# A full stop joins initials, titles and digits, and ends any other name.
NAMES = regex.compile(
    r"[\p{Lu}\d][\w'-]*(?:(?:[ ,/]+|(?<=\b\p{Lu}\p{Ll}{0,2}|Prof)\. ?|\.(?=\d))[\p{Lu}\d][\w'-]*)*"
)

FUNCTION_WORDS = frozenset(
    """a about according after against an and are as at be been before being between but by can
    could describe did do does during explain for from give had has have he her hers him his how i
    if in into is it its list me name of on or our over please prior regarding she should since so
    state tell than that the their them these they this those to under until was we were what
    when where which while who whom whose why will with would you your""".split()  # noqa: SIM905
)
_NAME_WORD = r"\p{Lu}(?:[\p{L}\p{M}]|-(?=\p{L})|['’](?=\p{L}{2})|(?<=\b\p{Lu})\.(?= ?\p{Lu}))*"
_PARTICLE = "(?:(?:van|von|de[rnl]?|da|di|la|le|bin|ibn|al) )*"
_NAME = regex.compile(rf"(?<![\w-]){_NAME_WORD}(?: {_PARTICLE}{_NAME_WORD})*")
_OPENS_SENTENCE = regex.compile(r"(?:^|(?<!\b(?:Mr|Ms|Mrs|Dr|St))[.!?:]\s)[\p{P}\s]*$")
_CAPITALISES_NOUNS = ("deu_Latn", "ltz_Latn")


def find_names(text: str, code: str) -> list[str]:
    """The distinct runs of capitalised words in the language `code`. A caseless script has none."""
    names = []
    for run in _NAME.finditer(text):
        parts = run[0].split(" ")
        if _OPENS_SENTENCE.search(text, 0, run.start()):
            # A sentence's first word has a capital whatever it is.
            alone = len(parts) == 1 and not text.startswith(("'s", "’s"), run.end())
            if alone or parts[0].casefold() in FUNCTION_WORDS or (code != ENGLISH and parts[2:]):
                del parts[0]
        name = " ".join(parts)
        if len(name) > 1 and (len(parts) > 1 or code not in _CAPITALISES_NOUNS):
            names.append(name)
    return list(dict.fromkeys(names))
