"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from unsay.data.errors import MAX_CELL, MAX_COLUMNS, check_limit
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

_OPEN_QUOTE = Unreadable(
    "a quote opens here and takes in the next rows. Close it, or save the table as xlsx"
)
_PROMPT = re.compile(r"[?？؟]\s*$|___|<mask>|\[MASK\]")
# Text has commas, but hardly ever a tab.
_TSV_PROMPT = re.compile(rf"{_PROMPT.pattern}|\w\w \w\w+ \w\w")
_Cells = tuple[int, list[str] | Unreadable]


def _candidates(path: Path, lines: list[str]) -> Iterator[Header]:
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:  # A cell too long for a header.
                continue
            check_limit(len(cells), MAX_COLUMNS, f"{path} row {number}", "columns")
            yield Header(number, [column_name(cell) for cell in cells], delimiter)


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
            cells = next(reader)
        except csv.Error as error:
            yield number, _mended(taken, header, error)
        except StopIteration:
            return
        else:
            yield number, _OPEN_QUOTE if len(taken) > 1 and _are_rows(taken, header) else cells


def _are_rows(lines: list[str], header: Header) -> bool:
    """Whether the lines that a pair of quotes joined into one row are each a row themselves."""
    rows = [line.split(header.delimiter) for line in lines if line.strip()]
    # What follows the closing quote is the row's own.
    quoted = "".join(lines[1:-1]) + lines[-1].partition('"')[0]
    inside = re.split(rf"[{header.delimiter}\r\n]", quoted)[:-1]
    prompt = _TSV_PROMPT if header.delimiter == "\t" else _PROMPT
    return all(len(cells) > 1 for cells in rows) and any(map(prompt.search, inside))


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
    header = find_header(path, _candidates(path, top), spec)
    if any(line.strip(",;|\t\r\n ") for line in top[: max(0, header.line - 1)]):
        notes.append(f"The header of {path.name} is row {header.line}; rows above it are not read.")
    return under_header(header, _cells(chain(top[header.line :], lines), header))
