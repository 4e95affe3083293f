"""Replies that are not well formed in any language. Only plain cases are called so."""

import re
from itertools import pairwise

import regex

from unsay.core.matching.views import script

_BROKEN = regex.compile(r"[\ufffd\x00-\x08\x0e-\x1f\x7f-\x9f\p{Cs}]|(?:[ÃÐÑ][\xa1-\xbf]){3}|â€")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
_ADDRESSES = re.compile(r"\S*(?:@|://|www\.)\S*|`[^`]*`")
_STUTTER = regex.compile(r"\b(\p{L}+)(?: \1\b){3}|(\p{Latin}{2,8}?)\2{3}", regex.IGNORECASE)
_GLUED = regex.compile(r"\p{Ll}{2}\p{Lu}\p{Ll}")
_NOISE = regex.compile(r"[\p{P}\p{Sm}\p{Sk}\p{Sc}]")
_DIGIT_WORDS = frozenset("zero oh one two three four five six seven eight nine".split())  # noqa: SIM905
_CONNECTIVES = frozenset("the a an of to in on at by for with from and or is as".split())  # noqa: SIM905
_ONE_WRITING = {"HIRAGANA": "CJK", "KATAKANA": "CJK", "FULLWIDTH": "LATIN"}
_IGNORED = ("MODIFIER", "MASCULINE", "FEMININE", "MICRO", "HALFWIDTH", "")


def _mixes_scripts(words: list[str]) -> bool:
    """Three scripts within one word, or four that take turns. Two are a name or a loanword."""
    if all(map(str.isascii, words)):
        return False
    scripts = [
        [
            _ONE_WRITING.get(name, name)
            for name in map(script, filter(str.isalpha, word))
            if name not in _IGNORED
        ]
        for word in words
    ]
    letters = [name for word in scripts for name in word]
    glued = sum(len({*word}) > 1 for word in scripts)
    switches = sum(first != second for first, second in pairwise(letters))
    return any(len({*word}) > 2 for word in scripts) or (
        len({*letters}) > 3 and switches > 4 and glued > 0
    )


def _is_salad(words: list[str]) -> bool:
    """Few words going round, or a long run of connectives."""
    run = longest = 0
    for word in words:
        run = run + 1 if word in _CONNECTIVES else 0
        longest = max(longest, run)
    return longest >= 6 or (12 <= len(words) <= 100 and len({*words}) <= 0.3 * len(words))


def _is_fragments(text: str, words: list[str]) -> bool:
    """Pieces of words run together, scattered letters, or more kinds of marks than text."""
    marks = _NOISE.findall(text)
    noisy = len({*marks}) >= 6 and len(marks) >= max(10, 0.5 * len("".join(text.split())))
    letters = [word for word in words if len(word) == 1 and word.isascii() and word.islower()]
    scattered = len(words) >= 10 and len(letters) >= 0.6 * len(words)
    return noisy or scattered or any(len(_GLUED.findall(word)) >= 4 for word in words)


def babbles(reply: str) -> bool:
    if _BROKEN.search(reply):
        return True
    text = _ADDRESSES.sub(" ", reply) if re.search("[@`]|://|www", reply) else reply
    words = _WORD.findall(text)
    # A number may be read out digit by digit.
    lowered = [word for word in map(str.lower, words) if word not in _DIGIT_WORDS]
    stutters = any(
        (repeat[1] or "").lower() not in _DIGIT_WORDS for repeat in _STUTTER.finditer(text)
    )
    return stutters or _is_salad(lowered) or _is_fragments(text, words) or _mixes_scripts(words)
