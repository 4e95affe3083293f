"""Finding the header among rows of cells, and naming the cells below it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from unsay.core.errors import InputError
from unsay.data.errors import MAX_COLUMNS, check_limit

HEADER_WITHIN = 100


class Unreadable(NamedTuple):
    """Why a row or a cell cannot be read. It replaces them, so that reading goes on."""

    cause: str


Cells = dict[str, Any]
"""A row by its headers, which the user chose."""
Row = tuple[int, Cells | Unreadable]
Tables = dict[str, Iterable[Row]]
"""The tables in a file, by the name of their sheet or list. A lone one may have no name."""


@lru_cache(maxsize=2**12)
def column_name(header: str) -> str:
    """A header as it is compared: in lower case, with _ for spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", re.sub("[\ufeff\u200b]", "", header).strip().casefold())


@dataclass(frozen=True)
class HeaderSpec:
    """What makes a row the header."""

    required: Sequence[str]
    meanings: Callable[[list[str]], set[str]] = set
    """The columns that these names stand for."""
    numbered: bool = False
    """There is no header, and columns go by number."""
    advice: str = ""

    def score(self, names: list[str]) -> tuple[int, int, int]:
        """Required columns that the names stand for, those named exactly, and distinct names."""
        meant = self.meanings(names)
        recognised = sum(name in meant for name in self.required)
        bare = {name.strip("_*:") for name in names}
        return recognised, sum(name in bare for name in self.required), len(set(names) - {""})

    def missing(self, names: list[str]) -> str:
        """The required columns that the names lack, for a message. Empty if none."""
        meant = self.meanings(names)
        return " or ".join(repr(name) for name in self.required if name not in meant)


class Header(NamedTuple):
    line: int
    names: list[str]
    delimiter: str = ""


class NoHeaderError(InputError):
    pass


def find_header(where: object, candidates: Iterable[Header], spec: HeaderSpec) -> Header:
    """The likeliest of the first rows, since titles may stand above the header."""
    best, best_score = Header(0, []), (0, 0, 0)
    for header in candidates:
        check_limit(len(header.names), MAX_COLUMNS, f"{where} row {header.line}", "columns")
        if spec.numbered:
            numbers = [str(number + 1) for number in range(len(header.names))]
            header = Header(0, numbers, header.delimiter)
        if header.line > best.line and best_score[1] == len(spec.required):
            break
        score = spec.score(header.names)
        # Among whole headers on different lines, the first has data below it.
        settled = header.line > best.line and best_score[0] == len(spec.required)
        if score[:2] > best_score[:2] if settled else score > best_score:
            best, best_score = header, score
    if missing := spec.missing(best.names):
        shown = ", ".join(filter(None, best.names))[:200]
        raise NoHeaderError(
            f"{where} has no column {missing}; its header has: {shown}{spec.advice}"
        )
    for name in spec.meanings(best.names) - {""}:
        if best.names.count(name) > 1:
            raise InputError(f"{where} row {best.line}: the column {name!r} stands twice")
    return best


def _distinct(names: list[str]) -> list[str]:
    seen: set[str] = set()
    distinct = []
    for position, name in enumerate(names, 1):
        distinct.append(name if name and name not in seen else f"{name}#{position}")
        seen.add(name)
    return distinct


def _widths(names: list[str], delimiter: str) -> tuple[int, int]:
    """The position of the last named column, and of the last that may hold text."""
    named = max(position for position, name in enumerate(names, 1) if name)
    # Unnamed columns at the end would hide the second half of an unquoted 85,000.
    return named, len(names) if delimiter in ("", "\t") else named


def under_header(
    header: Header, rows: Iterable[tuple[int, list[Any] | Unreadable]]
) -> Iterator[Row]:
    """Rows by column name, less blank ones and repeats of the header."""
    names, known = _distinct(header.names), set(header.names)
    width, allowed = _widths(header.names, header.delimiter)
    short = max(map(len, known)) + 8
    for number, cells in rows:
        if isinstance(cells, Unreadable):
            yield number, cells
            continue
        first = next((cell for cell in cells if not isinstance(cell, str) or cell.strip()), None)
        if first is None:
            continue
        if header.line and len(first) < short and column_name(str(first)) in known:
            again = [column_name(str(cell)) for cell in cells]
            if {*again, ""} == {*known, ""}:
                # Files joined end to end need not order their columns alike.
                names = _distinct(again)
                width, allowed = _widths(again, header.delimiter)
                continue
        if len(cells) > allowed and any(cell.strip() for cell in cells[width:]):
            cause = (
                f"has {len(cells)} cells under {width} named columns, so put quotes round text "
                f"with {header.delimiter!r}, or name every column"
            )
            yield number, Unreadable(cause)
        else:
            yield number, dict(zip(names, cells + [""] * (len(names) - len(cells)), strict=False))
