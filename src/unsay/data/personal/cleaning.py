"""Each records file written again without the person."""

import json
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from unsay.core.errors import InputError
from unsay.core.files import replacing
from unsay.data.personal.dossier import Dossier
from unsay.data.personal.files import Format, Position, RecordFile
from unsay.data.personal.json_items import ListItems

CLEANED = "cleaned"
"""The folder of a run that holds the copies. They are the user's, so a purge leaves them."""
_MARK = "\ufeff"
Removed = Collection[Position]


@dataclass(frozen=True)
class CleanedFile:
    source: Path
    path: Path
    removed: int
    """All that were left out, with those that only mention the person."""
    mentioning: int
    """Of the removed, those that were mainly about someone else."""
    kept: int
    unassigned: int
    """Of the kept, those that may be the person's or a namesake's."""


def _created(path: Path, encoding: str) -> TextIO:
    return path.open("w", encoding=encoding, newline="")


def _bytewise(file: RecordFile) -> str:
    """An encoding that gives the lines of the file, and its bytes back."""
    return "latin-1" if file.unicode_encoding == "utf-8" else file.unicode_encoding


def _copy_lines(file: RecordFile, numbers: Collection[int], path: Path) -> None:
    with file.opened(_bytewise(file)) as source, _created(path, _bytewise(file)) as copy:
        for number, line in enumerate(source, 1):
            if number not in numbers:
                copy.write(line)
            elif line.startswith(_MARK):
                copy.write(_MARK)


def _json_lines(file: RecordFile, removed: Removed, path: Path) -> None:
    _copy_lines(file, {number for _, number in removed}, path)


def _csv(file: RecordFile, removed: Removed, path: Path) -> None:
    numbers: set[int] = set()
    for sheet, number, text, _ in file.entries({""}):
        if (sheet, number) in removed:  # A cell in quotes can run over several lines.
            breaks = text.count("\n") + text.count("\r") - text.count("\r\n")
            numbers.update(range(number, number + breaks + 1))
    _copy_lines(file, numbers, path)


def _text(file: RecordFile, removed: Removed, path: Path) -> None:
    numbers: set[int] = set()
    with file.opened(file.encoding) as source:
        for number, lines in file.passages(source):
            if ("", number) in removed:
                numbers.update(range(number, number + len(lines)))
    _copy_lines(file, numbers, path)


def _json_list(file: RecordFile, removed: Removed, path: Path) -> None:
    with file.opened() as source, _created(path, file.unicode_encoding) as copy:
        items, started = ListItems(file.path, source), False
        for number, text, _ in items:
            if number == 1:
                copy.write(items.gap)
            if ("", number) not in removed:
                copy.write(items.gap + text if started else text)
                started = True
        copy.write(items.gap)


def _json_object(file: RecordFile, removed: Removed, path: Path) -> None:
    if "" in file.heads:
        numbered = enumerate(file.wrapper.items(), 1)
        kept = {key: cell for number, (key, cell) in numbered if ("", number) not in removed}
    else:
        kept = file.wrapper | {
            name: [item for n, item in enumerate(file.wrapper[name], 1) if (name, n) not in removed]
            for name in file.heads
        }
    with path.open("w", encoding="utf-8", errors="backslashreplace") as copy:
        json.dump(kept, copy, ensure_ascii=False, indent=2)


def _parquet(file: RecordFile, removed: Removed, path: Path) -> None:
    import polars as pl

    position = pl.col(name := "row number in the original")
    rows = pl.scan_parquet(file.path, glob=False).with_row_index(name, offset=1)
    kept = rows.filter(~position.is_in([number for _, number in removed])).drop(name)
    metadata = pl.read_parquet_metadata(file.path)
    kept.sink_parquet(path, metadata={k: v for k, v in metadata.items() if k == "huggingface"})


def _workbook(file: RecordFile, removed: Removed, path: Path) -> None:
    """Only the values of the searched sheets, since a comment or pivot table may hold more."""
    import openpyxl

    with file.path.open("rb") as source:
        book, copy = openpyxl.load_workbook(source, data_only=True), openpyxl.Workbook()
    copy.remove(copy.worksheets[0])
    for sheet in (sheet for sheet in book.worksheets if sheet.title in file.sheets):
        merged = {
            (row, area.min_col): area.start_cell
            for area in sheet.merged_cells.ranges
            for row in range(area.min_row, area.max_row + 1)
        }
        target = copy.create_sheet(sheet.title)
        rows = (r for n, r in enumerate(sheet.iter_rows(), 1) if (sheet.title, n) not in removed)
        for number, cells in enumerate(rows, 1):
            for cell in cells:
                filled = merged.get((cell.row, cell.column), cell)
                if filled.value is not None:
                    written = target.cell(number, cell.column, filled.value)
                    # Text that starts with = stays text.
                    written.data_type, written.number_format = (
                        filled.data_type,
                        filled.number_format,
                    )
    with path.open("wb") as output:
        copy.save(output)


_WRITERS: dict[Format, Callable[[RecordFile, Removed, Path], None]] = {
    "json lines": _json_lines, "json list": _json_list, "json object": _json_object,
    "text": _text, "parquet": _parquet, "workbook": _workbook, "csv": _csv,
}  # fmt: skip


def write_cleaned(dossier: Dossier, folder: Path) -> list[CleanedFile]:
    """Write each file under its own name. A second file of one name goes to `folder/2/`."""
    names, paths = Counter[str](), []
    for findings in dossier.files:
        findings.file.check_unchanged()
        name = findings.file.path.name
        names[name.casefold()] += 1
        count = names[name.casefold()]
        paths.append(folder / name if count == 1 else folder / str(count) / name)
    sources = {findings.file.path.resolve() for findings in dossier.files}
    for path in (path for path in paths if path.resolve() in sources):
        raise InputError(f"the cleaned copy would overwrite {path}; choose another --out")
    cleaned = []
    for findings, path in zip(dossier.files, paths, strict=True):
        file, removed = findings.file, findings.about | findings.mentioning
        with replacing(path) as aside:
            _WRITERS[file.format](file, removed, aside)
        counts = len(findings.mentioning), file.count - len(removed), len(findings.unassigned)
        cleaned.append(CleanedFile(file.path, path, len(removed), *counts))
    return cleaned
