"""Refusing input: the limits on its size, and messages that name its rows."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from unsay.core.errors import InputError

# Each limit lies well above real use, and is checked before the work.
MAX_BYTES = 2**30
"""Of a file, a folder, an unpacked workbook, or the text that a table expands to."""
MAX_FILES = 10_000
MAX_ROWS = 10_000_000
MAX_COLUMNS = 16_384
MAX_ROW = 10_000_000
MAX_CELL = 100_000
MAX_DEPTH = 64
MAX_SHEET_CELLS = 50_000_000
MAX_PACKING = 200
MAX_ERRORS = 1_000
_SHOWN = 5


def check_limit(size: int, limit: int, what: object, unit: str) -> None:
    """Raise "WHAT is over the limit of LIMIT UNIT" if `size` is."""
    if size > limit:
        raise InputError(f"{what} is over the limit of {limit:,} {unit}")


def abridged(names: Iterable[str], shown: int = _SHOWN) -> str:
    """The first `shown` distinct names, joined by commas, and a count of the rest."""
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:shown]) + _more(len(distinct), shown)


def _ranges(numbers: Sequence[int]) -> str:
    parts = []
    for _, consecutive in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in consecutive]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > _SHOWN else run
    return f"{'rows' if len(numbers) > 1 else 'row'} {', '.join(parts)}"


def _more(count: int, shown: int) -> str:
    return f" and {count - shown} more" if count > shown else ""


def rows_text(numbers: Sequence[int]) -> str:
    """Row numbers of a single file, as in "rows 2, 3"."""
    return RowLocations().describe(numbers)


@dataclass
class RowLocations:
    """Rows are numbered on from one file to the next, so that a number names one row."""

    starts: list[int] = field(default_factory=list)
    """Per file, the number before its first line."""
    names: list[str] = field(default_factory=list)
    written_in: dict[int, int] = field(default_factory=dict)
    """A fact is known by its row, so a row's further facts get numbers past the file's end."""

    def describe(self, numbers: Iterable[int], shown: int = _SHOWN) -> str:
        """The first `shown` rows for a message, each with its file if there are several."""
        rows = sorted({self.written_in.get(number, number) for number in numbers})
        if len(self.names) < 2:
            return _ranges(rows[:shown]) + _more(len(rows), shown)
        files = groupby(rows[:shown], lambda row: bisect_left(self.starts, row) - 1)
        named = (
            f"{self.names[file]} {_ranges([row - self.starts[file] for row in in_file])}"
            for file, in_file in files
        )
        return ", ".join(named) + _more(len(rows), shown)


class RowErrors:
    """Bad rows, gathered so that one refusal names them all."""

    def __init__(self, path: Path, locations: RowLocations) -> None:
        self._path, self._locations, self._count = path, locations, 0
        self._rows: dict[str, list[int]] = defaultdict(list)

    def add(self, row: int, cause: str) -> None:
        self._rows[cause].append(row)
        self._count += 1
        if self._count == MAX_ERRORS:
            self.raise_if_any(f"; stopped after {MAX_ERRORS:,} faults")

    def raise_if_any(self, ending: str = "") -> None:
        """Raise one `InputError` that names each cause and its rows, followed by `ending`."""
        if self._rows:
            causes = sorted(self._rows.items(), key=lambda item: item[1][0])
            messages = (
                f"{self._locations.describe(rows, MAX_ERRORS)}: {cause}" for cause, rows in causes
            )
            raise InputError(f"{self._path} {'; '.join(messages)}{ending}")
