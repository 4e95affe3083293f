"""Telling a sentence's wording from its values, by the sentences that other people are given."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

import regex
from icu4py.breakers import WordBreaker
from rapidfuzz.distance import Postfix, Prefix

from unsay.core.matching import Span
from unsay.data.personal.names import IS_UNSPACED
from unsay.data.personal.values import typed_values

SLOT = "\ue003"
"""Where a name or a value stood."""
Tokens = tuple[str, ...]
_TOKEN = regex.compile(
    r"[\p{L}\p{M}\d]+(?:[-'’./:,]\d+|[-'’][\p{L}\p{M}]+)*(?:[+%]|-(?=[.,;]|$))?|\S"
)
# A short word before a full stop is taken for an abbreviation.
_SENTENCE_END = regex.compile(
    r"(?:(?<=\w{4}\.|[.@]\w{2,3}\.) +(?=[\p{Lu}\p{Lo}\ue003])|(?<=[!?]) +|(?<=[\n。！？])\s*)(?=\S)"
)
_DIVERSE = 5


def sentence_starts(text: str) -> list[int]:
    return sorted({0, *(match.end() for match in _SENTENCE_END.finditer(text))})


def sentences(text: str) -> list[str]:
    starts = sentence_starts(text)
    return [text[a:b].strip() for a, b in zip(starts, [*starts[1:], None], strict=True)]


def token_spans(text: str) -> Iterator[Span]:
    """Words and marks. A telephone number or a date is one token."""
    for (start, stop), _ in typed_values(text):
        text = text[:start] + "x" * (stop - start) + text[stop:]
    for match in _TOKEN.finditer(text):
        start = match.start()
        for word in WordBreaker(match[0], "en") if IS_UNSPACED.search(match[0]) else [match[0]]:
            yield Span(start, start := start + len(word))


def likeness(first: Tokens, second: Tokens) -> int:
    """How many tokens they open and close with alike."""
    return Prefix.similarity(first, second) + Postfix.similarity(first, second)


def _frame(tokens: Tokens, others: list[Tokens]) -> tuple[int, list[Tokens]]:
    """How many first tokens are wording, and the rest of the sentences that have those too.

    A longer frame wins unless far fewer people have it, as they do a value's first word.
    """
    shared = [Prefix.similarity(tokens, other) for other in others]
    support = {size: sum(length >= size for length in shared) for size in sorted({0, *shared})}
    sizes = [size for size, count in support.items() if count > 1 or len(others) < 4 or not size]
    best = max(sizes, key=lambda size: (size + 1) ** 2 * support[size])
    return best, [o[best:] for o, length in zip(others, shared, strict=True) if length >= best]


def differing(tokens: Tokens, others: list[Tokens], may_be_bare: bool) -> Iterator[range]:
    """The runs of tokens that are no wording.

    Args:
        tokens: Of one person's sentence.
        others: Of other people's, none of them the same.
        may_be_bare: Whether the whole sentence can be a value.
    """
    head, others = _frame(tokens, others)
    tail, others = _frame(tokens[head:][::-1], [other[::-1] for other in others])
    middle, distinct = range(head, len(tokens) - tail), len({*others})
    framing = sum(token.isalpha() for token in (*tokens[:head], *tokens[middle.stop :]))
    # Two courtesies can share a word, and a bot has only so many of them.
    is_diverse = distinct >= max(2, min(_DIVERSE, len(others) // 2))
    if framing * distinct < 2 and not (may_be_bare and is_diverse):
        return
    counts = Counter(token for other in others for token in {*other})

    def is_wording(index: int) -> bool:
        token = tokens[index]
        usual = distinct > 1 and counts[token] >= 0.9 * len(others) and len(token) > 1
        numbered = index > 0 and tokens[index - 1].isdigit()  # 12 rue Hugo
        common = usual and token.isalpha() and not token[0].isupper() and not numbered
        return common or token in (SLOT, ";")

    for wording, run in groupby(middle, is_wording):
        if not wording:
            indices = list(run)
            yield range(indices[0], indices[-1] + 1)
