"""Excel workbooks."""

import datetime as dt
import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.parsers import expat

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from unsay.core.errors import InputError, first_line
from unsay.data.errors import MAX_BYTES, MAX_DEPTH, MAX_PACKING, MAX_SHEET_CELLS, check_limit
from unsay.data.formats.headers import (
    HEADER_WITHIN,
    Header,
    HeaderSpec,
    NoHeaderError,
    Tables,
    Unreadable,
    column_name,
    find_header,
    under_header,
)
from unsay.data.formats.text import read_bytes
from unsay.data.formats.values import formatted

_BUILT_IN = {
    "1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00", "5": "$#,##0", "6": "$#,##0",
    "7": "$#,##0.00", "8": "$#,##0.00", "9": "0%", "10": "0.00%", "16": "d-mmm", "17": "mmm-yy",
    "37": "#,##0", "38": "#,##0", "39": "#,##0.00", "40": "#,##0.00",
}  # fmt: skip
_SMALL = 2**24
_ERROR = Unreadable("is an Excel error such as #N/A")
_UNCOMPUTED = Unreadable("is a formula with no stored result: open and save the workbook")
_Start = Callable[[str, str, dict[str, str]], None]


@dataclass
class SheetMetadata:
    """Of one sheet, by row and column counted from 0."""

    formats: dict[tuple[int, int], str] = field(default_factory=dict)
    unreadable: dict[tuple[int, int], Unreadable] = field(default_factory=dict)


@lru_cache(maxsize=2**10)
def _column(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,3}", letters):
        raise ValueError("a cell has no valid address")
    return sum((ord(c) - 64) * 26**power for power, c in enumerate(letters.upper()[::-1])) - 1


class WorkbookScan:
    """A pass over the XML for what calamine does not tell: sizes, number formats and errors.

    It comes first, since calamine unpacks whatever it is given and allots a sheet's rectangle.
    """

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._path, self._archive = path, archive
        self._members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        if "xl/workbook.xml" not in self._members:
            raise InputError(
                f"{path} is a zip archive but no xlsx workbook; save it as xlsx or CSV"
            )
        unpacked = sum(member.file_size for member in archive.infolist())
        check_limit(unpacked, MAX_BYTES, f"{path}, unpacked,", "bytes")
        if unpacked > _SMALL:
            check_limit(
                unpacked // path.stat().st_size, MAX_PACKING, f"{path}, unpacked,", "times its size"
            )
        targets = {
            link["Id"]: posixpath.normpath(posixpath.join("/xl", link["Target"]))[1:]
            for link in self._elements("xl/_rels/workbook.xml.rels", "Relationships")
        }
        self._sheets = {
            sheet["name"]: targets[next(v for k, v in sheet.items() if k.endswith(":id"))]
            for sheet in self._elements("xl/workbook.xml", "sheets")
        }
        custom = self._elements("xl/styles.xml", "numFmts")
        patterns = _BUILT_IN | {entry["numFmtId"]: entry["formatCode"] for entry in custom}
        self._styles = {
            str(index): patterns[style["numFmtId"]]
            for index, style in enumerate(self._elements("xl/styles.xml", "cellXfs"))
            if style.get("numFmtId") in patterns
        }
        self._lengths = self._string_lengths()

    def _walk(self, member: str, start: _Start, text: Callable[[str, str], None] | None) -> None:
        """Calls `start` with each element's parent, name and attributes."""
        if member.lower() not in self._members:
            return
        parser, open_tags = expat.ParserCreate(), [""]

        def enter(tag: str, attributes: dict[str, str]) -> None:
            open_tags.append(tag.rpartition(":")[2])
            check_limit(len(open_tags) - 1, MAX_DEPTH, self._path, "levels of nesting")
            start(open_tags[-2], open_tags[-1], attributes)

        def declared(*_: object) -> None:
            raise InputError(f"{self._path} declares XML entities, which no spreadsheet writes")

        parser.buffer_text = True
        parser.StartElementHandler, parser.StartDoctypeDeclHandler = enter, declared
        parser.EndElementHandler = lambda _: open_tags.pop()
        if text:
            parser.CharacterDataHandler = lambda data: text(open_tags[-1], data)
        with self._archive.open(self._members[member.lower()]) as file:
            while chunk := file.read(_SMALL):
                parser.Parse(chunk)
        parser.Parse(b"", True)

    def _elements(self, member: str, under: str) -> list[dict[str, str]]:
        elements: list[dict[str, str]] = []
        self._walk(
            member,
            lambda parent, _, attrs: elements.append(attrs) if parent == under else None,
            None,
        )
        return elements

    def _string_lengths(self) -> list[int]:
        lengths: list[int] = []

        def text(tag: str, data: str) -> None:
            if tag == "t":
                lengths[-1] += len(data)

        self._walk(
            "xl/sharedStrings.xml",
            lambda _, tag, __: lengths.append(0) if tag == "si" else None,
            text,
        )
        return lengths

    def metadata(self, sheet: str) -> SheetMetadata:
        """The sheet's number formats and unreadable cells. Raises if it is over a limit."""
        metadata, where = SheetMetadata(), f"{self._path} sheet {sheet!r}"
        row = column = -1
        height = width = letters = 0
        kind = style = ""

        def start(_: str, tag: str, attributes: dict[str, str]) -> None:
            nonlocal row, column, kind, style, height, width
            if tag == "row":
                row, column = int(attributes.get("r", row + 2)) - 1, -1
            elif tag == "c":
                if address := attributes.get("r"):
                    name = address.rstrip("0123456789")
                    row, column = int(address[len(name) :]) - 1, _column(name)
                else:
                    column += 1
                kind, style = attributes.get("t", "n"), attributes.get("s", "")
            elif tag in ("v", "is", "f"):
                height, width = max(height, row + 1), max(width, column + 1)
                check_limit(
                    height * width, MAX_SHEET_CELLS, f"{where}, up to row {row + 1},", "cells"
                )
                if tag == "f" and kind != "str":
                    metadata.unreadable[row, column] = _UNCOMPUTED

        def text(tag: str, data: str) -> None:
            nonlocal letters
            if tag != "v":
                return
            metadata.unreadable.pop((row, column), None)
            if kind == "s":
                # One long string can be named by every cell.
                letters += self._lengths[int(data)]
                check_limit(letters, MAX_BYTES, where, "characters")
            elif kind == "e":
                metadata.unreadable[row, column] = _ERROR
            elif style in self._styles:
                metadata.formats[row, column] = self._styles[style]

        self._walk(self._sheets[sheet], start, text)
        return metadata


_DAMAGE = (
    CalamineError, zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, OSError, LookupError,
    RuntimeError, StopIteration, ValueError,
)  # fmt: skip
_DATES = (
    "Date cells were read in the order year-month-day. "
    "If the model would write a date in another way, enter it that way as text."
)


def _grid(sheet: CalamineSheet, metadata: SheetMetadata, notes: list[str]) -> list[list[Any]]:
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for row, cells in enumerate(grid):
        for column, value in enumerate(cells):
            if not isinstance(value, str):
                cells[column] = formatted(value, metadata.formats.get((row, column), ""))
                if isinstance(value, dt.date) and _DATES not in notes:
                    notes.append(_DATES)
    for (row, column), unreadable in metadata.unreadable.items():
        if row < len(grid) and column < len(grid[row]):
            grid[row][column] = unreadable
    # A role merged down ten rows is the role of all ten.
    merged = [
        (top, column, min(bottom + 1, len(grid)))
        for (top, column), (bottom, _) in sheet.merged_cell_ranges or []
        if top < len(grid) and column < len(grid[top])
    ]
    check_limit(
        sum(end - top for top, _, end in merged), MAX_SHEET_CELLS, sheet.name, "merged cells"
    )
    for top, column, end in merged:
        for cells in grid[top + 1 : end]:
            cells[column] = grid[top][column]
    return grid


def _grids(path: Path, notes: list[str]) -> dict[str, list[list[Any]]]:
    data = read_bytes(path)
    try:
        scan = WorkbookScan(path, zipfile.ZipFile(io.BytesIO(data)))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        grids = {}
        for sheet in book.sheets_metadata:
            if sheet.visible == SheetVisibleEnum.Visible:
                metadata = scan.metadata(sheet.name)
                grids[sheet.name] = _grid(book.get_sheet_by_name(sheet.name), metadata, notes)
            else:
                notes.append(f"The hidden sheet {sheet.name!r} of {path.name} is not read.")
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is a damaged workbook: {first_line(error)}") from error
    return {name: grid for name, grid in grids.items() if grid}


def workbook_tables(path: Path, spec: HeaderSpec, notes: list[str]) -> Tables:
    """The visible sheets that have the header."""
    tables: Tables = {}
    others = {}
    for name, grid in _grids(path, notes).items():
        candidates = (
            Header(number, [column_name(str(cell)) for cell in cells])
            for number, cells in enumerate(grid[:HEADER_WITHIN], 1)
        )
        try:
            header = find_header(f"{path} sheet {name!r}", candidates, spec)
        except NoHeaderError as error:
            others[name] = error
            continue
        if any(map(any, grid[: max(0, header.line - 1)])):
            notes.append(
                f"The header of {name!r} is row {header.line}; rows above it are not read."
            )
        tables[name] = under_header(header, enumerate(grid[header.line :], header.line + 1))
    if not tables:
        raise InputError("; ".join(map(str, others.values())) or f"{path} is empty")
    if others:
        notes.append(f"Sheets of {path.name} with no header, not read: {', '.join(others)}.")
    return tables
