"""A pass over a workbook's XML for what calamine does not tell: sizes, number formats and errors.

It comes first, since calamine unpacks whatever it is given and allots a sheet's whole rectangle.
"""

import posixpath
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from xml.parsers import expat

from unsay.core.errors import InputError
from unsay.data.formats.grids import Fault
from unsay.data.limits import MAX_BYTES, MAX_DEPTH, MAX_PACKING, MAX_SHEET_CELLS, within

_BUILT_IN = {
    "1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00", "5": "$#,##0", "6": "$#,##0",
    "7": "$#,##0.00", "8": "$#,##0.00", "9": "0%", "10": "0.00%", "16": "d-mmm", "17": "mmm-yy",
    "37": "#,##0", "38": "#,##0", "39": "#,##0.00", "40": "#,##0.00",
}  # fmt: skip
_SMALL = 2**24
_ERROR = Fault("is an Excel error such as #N/A")
_UNCOMPUTED = Fault("is a formula with no stored result: open and save the workbook")
_Start = Callable[[str, str, dict[str, str]], None]


@dataclass
class Marks:
    """Of one sheet, by row and column counted from 0."""

    formats: dict[tuple[int, int], str] = field(default_factory=dict)
    faults: dict[tuple[int, int], Fault] = field(default_factory=dict)


@lru_cache(maxsize=2**10)
def _column(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,3}", letters):
        raise ValueError("a cell has no valid address")
    return sum((ord(c) - 64) * 26**power for power, c in enumerate(letters.upper()[::-1])) - 1


class WorkbookScan:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._path, self._archive = path, archive
        self._members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        if "xl/workbook.xml" not in self._members:
            raise InputError(
                f"{path} is a zip archive but no xlsx workbook; save it as xlsx or CSV"
            )
        unpacked = sum(member.file_size for member in archive.infolist())
        within(unpacked, MAX_BYTES, f"{path}, unpacked,", "bytes")
        if unpacked > _SMALL:
            within(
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
        own = self._elements("xl/styles.xml", "numFmts")
        patterns = _BUILT_IN | {found["numFmtId"]: found["formatCode"] for found in own}
        self._styles = {
            str(place): patterns[style["numFmtId"]]
            for place, style in enumerate(self._elements("xl/styles.xml", "cellXfs"))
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
            within(len(open_tags) - 1, MAX_DEPTH, self._path, "levels of nesting")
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
        found: list[dict[str, str]] = []
        self._walk(member, lambda up, _, own: found.append(own) if up == under else None, None)
        return found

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

    def marks(self, sheet: str) -> Marks:
        marks, where = Marks(), f"{self._path} sheet {sheet!r}"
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
                within(height * width, MAX_SHEET_CELLS, f"{where}, up to row {row + 1},", "cells")
                if tag == "f" and kind != "str":
                    marks.faults[row, column] = _UNCOMPUTED

        def text(tag: str, data: str) -> None:
            nonlocal letters
            if tag != "v":
                return
            marks.faults.pop((row, column), None)
            if kind == "s":
                # One long string can be named by every cell.
                letters += self._lengths[int(data)]
                within(letters, MAX_BYTES, where, "characters")
            elif kind == "e":
                marks.faults[row, column] = _ERROR
            elif style in self._styles:
                marks.formats[row, column] = self._styles[style]

        self._walk(self._sheets[sheet], start, text)
        return marks
