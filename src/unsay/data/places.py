"""Saying which rows are meant, when they may come from several files."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from unsay.core.errors import InputError
from unsay.data.limits import MAX_FAULTS

_SHOWN = 5


def _listed(numbers: Sequence[int]) -> str:
    parts = []
    for _, places in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in places]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > _SHOWN else run
    return f"row{'s' * (len(numbers) > 1)} {', '.join(parts)}"


def _more(count: int, shown: int) -> str:
    return f" and {count - shown} more" if count > shown else ""


def rows_text(numbers: Sequence[int]) -> str:
    return Places().text(numbers)


@dataclass
class Places:
    """Rows are numbered on from one file to the next, so that a number names one row."""

    starts: list[int] = field(default_factory=list)
    """Per file, the number before its first line."""
    names: list[str] = field(default_factory=list)

    def text(self, numbers: Iterable[int], shown: int = _SHOWN) -> str:
        rows = sorted(set(numbers))
        if len(self.names) < 2:
            return _listed(rows[:shown]) + _more(len(rows), shown)
        files = groupby(rows[:shown], lambda row: bisect_left(self.starts, row) - 1)
        named = (
            f"{self.names[file]} {_listed([row - self.starts[file] for row in own])}"
            for file, own in files
        )
        return ", ".join(named) + _more(len(rows), shown)


class Faults:
    """Bad rows, gathered so that one refusal names them all."""

    def __init__(self, path: Path, places: Places) -> None:
        self._path, self._places, self._count = path, places, 0
        self._rows: dict[str, list[int]] = defaultdict(list)

    def add(self, row: int, cause: str) -> None:
        self._rows[cause].append(row)
        self._count += 1
        if self._count == MAX_FAULTS:
            self.refuse(f"; stopped after {MAX_FAULTS:,} faults")

    def refuse(self, ending: str = "") -> None:
        """Raise if there is any."""
        if self._rows:
            causes = sorted(self._rows.items(), key=lambda item: item[1][0])
            said = (f"{self._places.text(rows, MAX_FAULTS)}: {cause}" for cause, rows in causes)
            raise InputError(f"{self._path} {'; '.join(said)}{ending}")
