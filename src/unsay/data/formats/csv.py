"""CSV and TSV."""

import csv
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from unsay.data.errors import MAX_CELL
from unsay.data.formats.headers import (
    HEADER_WITHIN,
    Header,
    HeaderSpec,
    Row,
    Unreadable,
    column_name,
    find_header,
    under_header,
)
from unsay.data.formats.text import split_lines

_Cells = tuple[int, list[str] | Unreadable]


def _candidates(lines: list[str]) -> Iterator[Header]:
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            cells = csv.reader([line[:MAX_CELL]], delimiter=delimiter, skipinitialspace=True)
            yield Header(number, [column_name(cell) for cell in next(cells, [])], delimiter)


def _cells(lines: Iterator[str], header: Header) -> Iterator[_Cells]:
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    reader = csv.reader(take(), delimiter=header.delimiter, skipinitialspace=True, strict=True)
    while True:
        number = header.line + reader.line_num + 1
        taken.clear()
        try:
            yield number, next(reader)
        except csv.Error as error:
            yield number, _mended(taken, header, error)
        except StopIteration:
            return


def _mended(lines: list[str], header: Header, error: csv.Error) -> list[str] | Unreadable:
    """A row whose quotes break the rules, where it can be read in only one way."""
    if "field limit" in str(error):
        return Unreadable(
            f"a cell is over the limit of {MAX_CELL:,} characters, or its quotes are open"
        )
    if len(lines) == 1:
        cells = lines[0].rstrip("\r\n").split(header.delimiter)
        loose = next(csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True))
        # Spaces after a closing quote only line the columns up.
        if all(f'"{cell.rstrip()}"' in lines[0] or cell in cells for cell in loose):
            return loose
        # Many programs write TSV with no quoting, so that a quote is just a character.
        if header.delimiter == "\t" and len(cells) == len(header.names):
            return cells
    return Unreadable(f"{error}, so check its quotes")


def delimited_rows(path: Path, text: str, spec: HeaderSpec, notes: list[str]) -> Iterator[Row]:
    """The rows of `text` below its header, which also settles the delimiter."""
    lines = split_lines(path, text)
    top = list(islice(lines, HEADER_WITHIN))
    header = find_header(path, _candidates(top), spec)
    if any(line.strip(",;|\t\r\n ") for line in top[: max(0, header.line - 1)]):
        notes.append(f"The header of {path.name} is row {header.line}; rows above it are not read.")
    return under_header(header, _cells(chain(top[header.line :], lines), header))
