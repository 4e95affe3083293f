"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from unsay.data.formats.grids import (
    HEADER_WITHIN,
    Fault,
    Header,
    HeaderSpec,
    Row,
    column_name,
    find_header,
    under_header,
)
from unsay.data.limits import MAX_CELL, MAX_ROW, MAX_ROWS, within

_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_Cells = tuple[int, list[str] | Fault]


def split_lines(path: Path, text: str) -> Iterator[str]:
    within(max(text.count("\n"), text.count("\r")), MAX_ROWS, path, "rows")
    for number, found in enumerate(_LINE.finditer(text), 1):
        if len(line := found[0]) > MAX_ROW:
            within(len(line), MAX_ROW, f"{path} row {number}", "characters")
        yield line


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


def _mended(lines: list[str], header: Header, error: csv.Error) -> list[str] | Fault:
    """A row whose quotes break the rules, where it can be read in only one way."""
    if "field limit" in str(error):
        return Fault(f"a cell is over the limit of {MAX_CELL:,} characters, or its quotes are open")
    if len(lines) == 1:
        cells = lines[0].rstrip("\r\n").split(header.delimiter)
        loose = next(csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True))
        # Spaces after a closing quote only line the columns up.
        if all(f'"{cell.rstrip()}"' in lines[0] or cell in cells for cell in loose):
            return loose
        # Many programs write TSV with no quoting, so that a quote is just a character.
        if header.delimiter == "\t" and len(cells) == len(header.names):
            return cells
    return Fault(f"{error}, so check its quotes")


def delimited_rows(path: Path, text: str, wanted: HeaderSpec, notes: list[str]) -> Iterator[Row]:
    lines = split_lines(path, text)
    top = list(islice(lines, HEADER_WITHIN))
    header = find_header(path, _candidates(top), wanted)
    if any(line.strip(",;|\t\r\n ") for line in top[: max(0, header.line - 1)]):
        notes.append(f"The header of {path.name} is row {header.line}; rows above it are not read.")
    return under_header(header, _cells(chain(top[header.line :], lines), header))
