"""One quick pass over many records: those that have a clue, and a seeded sample of all.

Nearly all records are passed over after one look at their skeleton, which is their letters and
digits without case, accents, spaces or punctuation.
"""

import re
import string
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

from unsay.core.seeds import stream
from unsay.core.text import fold

Item = TypeVar("Item", bound=tuple[Any, ...])
_BATCH = 4096
_FOREIGN = re.compile(r"[^\x00-\x7f]+")
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_MARKS = bytes(code for code in range(128) if not chr(code).isalnum())
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-f]{2})|[nrt])")


class _Letters(dict[int, str]):
    def __missing__(self, code: int) -> str:
        self[code] = "".join(filter(str.isalnum, fold(chr(code))))
        return self[code]


_LETTERS = _Letters()


def _fold_run(run: re.Match[str]) -> str:
    return run[0].translate(_LETTERS)


def _skeleton_bytes(text: str) -> bytes:
    if not text.isascii():
        text = _FOREIGN.sub(_fold_run, text)
    return text.encode().translate(_LOWER, _MARKS)


def skeleton(text: str) -> str:
    return _skeleton_bytes(text).decode()


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2]
    return chr(int(code, 16)) if code else " "


def _plain(text: str, value: Any) -> str:
    """Without the escapes of JSON, and of JSON inside a string, as in a tool's arguments."""
    if "\\u" in text:
        text = repr(value)
    return _ESCAPE.sub(_unescaped, text) if "\\" in text else text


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

    remaining, patterns = iter(entries), sorted(clues)
    while batch := list(islice(remaining, _BATCH)):
        if sample is not None:
            sample.offer(batch)
        if patterns:
            texts = pl.Series([_skeleton_bytes(_plain(entry[2], entry[3])) for entry in batch])
            hits = texts.cast(pl.String).str.contains_any(patterns)
            yield from (batch[at] for at in hits.arg_true())
