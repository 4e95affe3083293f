"""One quick pass over many records: those that have a clue, and a seeded sample of all.

Nearly all records are passed over after one look at their skeleton, which is their letters and
digits without case, accents, spaces or punctuation.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

from unsay.core.seeds import stream
from unsay.core.text import fold

Item = TypeVar("Item", bound=tuple[Any, ...])
_BATCH = 2**20
"""Characters."""
_MOST_RECORDS = 2**13
_END = "\x1e"


class _Letters(dict[int, str]):
    def __missing__(self, code: int) -> str:
        self[code] = "".join(filter(str.isalnum, fold(chr(code))))
        return self[code]


_LETTERS = _Letters()


def skeleton(text: str) -> str:
    return text.translate(_LETTERS)


def _unescaped(text: str) -> str:
    """Without the escapes of JSON or `repr`, also where a string holds JSON in its turn."""
    if "\\" not in text:
        return text
    text = text.replace("\\\\", "\\")
    for space in ("\\n", "\\r", "\\t", "\\xa0", "\\xad", "\\u001e", "\\u001E"):
        text = text.replace(space, " ")
    halves = text.encode("raw_unicode_escape").decode("raw_unicode_escape", "ignore")
    return halves.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")


def _codes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def skeletons(texts: Sequence[str]) -> list[str]:
    """As `skeleton` of each unescaped text, at a small part of the cost."""
    # The spaces keep a broken escape from taking the next text's start.
    text = _unescaped(_END.join([f"{text.replace(_END, ' ')}    " for text in texts]))
    codes = _codes(text)
    present = [*range(128), *np.unique(codes[codes > 127]).tolist()]
    if longer := [code for code in present if len(_LETTERS[code]) > 1]:  # ß is ss.
        for code in longer:
            text = text.replace(chr(code), _LETTERS[code])
            present += map(ord, _LETTERS[code])
        codes = _codes(text)
    table = np.zeros(max(present) + 1, np.uint32)
    table[present] = [ord(_LETTERS[code][:1] or "\0") for code in present]
    table[ord(_END)] = ord(_END)
    letters = table.take(codes)
    return str(letters.compress(letters > 0).tobytes(), "utf-32-le").split(_END)


class Reservoir(Generic[Item]):
    """A uniform sample of a stream: the items that drew the lowest numbers."""

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._random = size, stream(seed, "records")
        self._drawn: list[tuple[float, Item]] = []
        self._highest = 1.0

    def offer(self, items: list[Item]) -> None:
        draws = self._random.random(len(items))
        self._drawn += [(draws[at], items[at]) for at in np.flatnonzero(draws < self._highest)]
        if len(self._drawn) > 2 * self._size:
            self._trim()
            self._highest = self._drawn[-1][0]

    def _trim(self) -> None:
        self._drawn = sorted(self._drawn, key=lambda drawn: drawn[0])[: self._size]

    @property
    def items(self) -> list[Item]:
        """In random order."""
        self._trim()
        return [item for _, item in self._drawn]


def scan(
    entries: Iterable[Item], clues: Collection[str], sample: Reservoir[Item] | None = None
) -> Iterator[Item]:
    """The entries of a `RecordFile` whose skeleton holds one of the clues."""
    import polars as pl

    remaining, patterns, size = iter(entries), sorted(clues), 16
    while batch := list(islice(remaining, size)):
        if sample is not None:
            sample.offer(batch)
        texts = [entry[2] for entry in batch]
        size = min(2 * size, _MOST_RECORDS, 1 + _BATCH * len(texts) // (1 + sum(map(len, texts))))
        hits = pl.Series(skeletons(texts)).str.contains_any(patterns)
        yield from (entry for entry, hit in zip(batch, hits.to_list(), strict=True) if hit)
