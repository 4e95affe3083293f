"""Excel workbooks."""

import datetime as dt
import io
import zipfile
import zlib
from pathlib import Path
from typing import Any
from xml.parsers import expat

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from unsay.core.errors import InputError, first_line
from unsay.data.formats.excel_scan import Marks, WorkbookScan
from unsay.data.formats.grids import (
    HEADER_WITHIN,
    Header,
    HeaderSpec,
    NoHeaderError,
    Parts,
    column_name,
    find_header,
    under_header,
)
from unsay.data.formats.text import read_bytes
from unsay.data.formats.values import formatted
from unsay.data.limits import MAX_SHEET_CELLS, within

_DAMAGE = (
    CalamineError, zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, OSError, LookupError,
    RuntimeError, StopIteration, ValueError,
)  # fmt: skip
_DATES = (
    "Date cells were read in the order year-month-day. "
    "If the model would write a date in another way, enter it that way as text."
)


def _grid(sheet: CalamineSheet, marks: Marks, notes: list[str]) -> list[list[Any]]:
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for row, cells in enumerate(grid):
        for column, value in enumerate(cells):
            if not isinstance(value, str):
                cells[column] = formatted(value, marks.formats.get((row, column), ""))
                if isinstance(value, dt.date) and _DATES not in notes:
                    notes.append(_DATES)
    for (row, column), fault in marks.faults.items():
        if row < len(grid) and column < len(grid[row]):
            grid[row][column] = fault
    # A role merged down ten rows is the role of all ten.
    merged = [
        (top, column, min(bottom + 1, len(grid)))
        for (top, column), (bottom, _) in sheet.merged_cell_ranges or []
        if top < len(grid) and column < len(grid[top])
    ]
    within(sum(end - top for top, _, end in merged), MAX_SHEET_CELLS, sheet.name, "merged cells")
    for top, column, end in merged:
        for cells in grid[top + 1 : end]:
            cells[column] = grid[top][column]
    return grid


def _grids(path: Path, notes: list[str]) -> dict[str, list[list[Any]]]:
    data = read_bytes(path)
    try:
        survey = WorkbookScan(path, zipfile.ZipFile(io.BytesIO(data)))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        grids = {}
        for sheet in book.sheets_metadata:
            if sheet.visible == SheetVisibleEnum.Visible:
                marks = survey.marks(sheet.name)
                grids[sheet.name] = _grid(book.get_sheet_by_name(sheet.name), marks, notes)
            else:
                notes.append(f"The hidden sheet {sheet.name!r} of {path.name} is not read.")
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is a damaged workbook: {first_line(error)}") from error
    return {name: grid for name, grid in grids.items() if grid}


def workbook_parts(path: Path, wanted: HeaderSpec, notes: list[str]) -> Parts:
    """The visible sheets that have the header."""
    parts: Parts = {}
    others = {}
    for name, grid in _grids(path, notes).items():
        candidates = (
            Header(number, [column_name(str(cell)) for cell in cells])
            for number, cells in enumerate(grid[:HEADER_WITHIN], 1)
        )
        try:
            header = find_header(f"{path} sheet {name!r}", candidates, wanted)
        except NoHeaderError as error:
            others[name] = error
            continue
        if any(map(any, grid[: max(0, header.line - 1)])):
            notes.append(
                f"The header of {name!r} is row {header.line}; rows above it are not read."
            )
        parts[name] = under_header(header, enumerate(grid[header.line :], header.line + 1))
    if not parts:
        raise InputError("; ".join(map(str, others.values())) or f"{path} is empty")
    if others:
        notes.append(f"Sheets of {path.name} with no header, not read: {', '.join(others)}.")
    return parts
