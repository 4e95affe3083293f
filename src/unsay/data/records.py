"""A file of any format as numbered records of text."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from unsay.core.errors import InputError
from unsay.data.errors import RowErrors, RowLocations
from unsay.data.formats.csv import delimited_rows
from unsay.data.formats.excel import workbook_tables
from unsay.data.formats.headers import Cells, HeaderSpec, Tables, Unreadable
from unsay.data.formats.json import json_tables
from unsay.data.formats.text import read_bytes, read_text

REQUIRED = ("question", "answer")
SUFFIXES = (
    ".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow",
    ".xls", ".xlsb", ".ods",  # To be refused, where passing them over would lose rows.
)  # fmt: skip
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "is an old or password-protected Office file; save it as plain xlsx",
    b"%PDF": "is a PDF file; save the table as xlsx or CSV",
    b"\x1f\x8b": "is compressed; unpack it first",
    b"version https://git-lfs": "is only a Git LFS pointer; fetch the file with `git lfs pull`",
}


def read_tables(path: Path, encoding: str | None, notes: list[str], spec: HeaderSpec) -> Tables:
    """The tables in a file, found by the header `spec`. Its content tells the format."""
    start = read_bytes(path, 32)
    for mark, cause in _UNSUPPORTED.items():
        if start.startswith(mark):
            raise InputError(f"{path} {cause}")
    if start.startswith(b"PK\x03\x04"):
        return workbook_tables(path, spec, notes)
    if start.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        from unsay.data.formats.arrow import frame_rows  # Polars is slow to import.

        return {"": frame_rows(path, spec)}
    text = read_text(path, encoding, notes)
    if not text or text.isspace():
        raise InputError(f"{path} is empty")
    named_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    if named_json or re.match(r'\s*+(?:\[\s*+)?\{\s*+"', text):
        return json_tables(path, text, spec)
    return {"": delimited_rows(path, text, spec, notes)}


def read_records(
    path: Path, encoding: str | None, notes: list[str], required: Sequence[str] = REQUIRED
) -> Iterator[tuple[int, Cells]]:
    """Read a file that holds one table, in any format.

    Args:
        path: The file.
        encoding: Its text encoding, or None to detect it.
        notes: Receives what was assumed.
        required: The columns that every row must have.

    Yields:
        Each row's number, and its cells under normalised column names. Bad rows are refused
        together, once the good ones have been given.
    """
    spec = HeaderSpec(required)
    tables = read_tables(path, encoding, notes, spec)
    if len(tables) > 1:
        raise InputError(f"{path} holds several such tables ({', '.join(tables)}); keep one")
    errors = RowErrors(path, RowLocations())
    for number, cells in next(iter(tables.values())):
        if isinstance(cells, Unreadable):
            errors.add(number, cells.cause)
        elif broken := [name for name, cell in cells.items() if isinstance(cell, Unreadable)]:
            errors.add(number, f"{broken[0]} {cells[broken[0]].cause}")
        elif not all(name in cells for name in required):
            errors.add(number, f"has no {spec.missing(list(cells))}")
        else:
            yield number, cells
    errors.raise_if_any()
