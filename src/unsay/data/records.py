"""A file of any format as numbered records of text."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from unsay.core.errors import InputError
from unsay.data.formats.csv import delimited_rows
from unsay.data.formats.excel import workbook_parts
from unsay.data.formats.grids import Fault, HeaderSpec, Parts
from unsay.data.formats.json import json_parts
from unsay.data.formats.text import read_bytes, read_text
from unsay.data.places import Faults, Places

REQUIRED = ("question", "answer")
SUFFIXES = (
    ".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow",
    ".xls", ".xlsb", ".ods",  # To be refused, where passing them over would lose rows.
)  # fmt: skip
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "is an old or password-protected Office file; save it as plain xlsx",
    b"%PDF": "is a PDF file; save the table as xlsx or CSV",
    b"\x1f\x8b": "is compressed; unpack it first",
    b"version https://git-lfs": "is only a Git LFS pointer; fetch the file with `git lfs pull`",
}

Record = tuple[int, dict[str, Any]]


def read_parts(path: Path, encoding: str | None, notes: list[str], wanted: HeaderSpec) -> Parts:
    """The tables in a file. Its content tells the format, whatever its name."""
    start = read_bytes(path, 32)
    for mark, cause in _UNREAD.items():
        if start.startswith(mark):
            raise InputError(f"{path} {cause}")
    if start.startswith(b"PK\x03\x04"):
        return workbook_parts(path, wanted, notes)
    if start.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        from unsay.data.formats.arrow import frame_rows

        return {"": frame_rows(path, wanted)}
    text = read_text(path, encoding, notes)
    if not text or text.isspace():
        raise InputError(f"{path} is empty")
    named_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    if named_json or re.match(r'\s*+(?:\[\s*+)?\{\s*+"', text):
        return json_parts(path, text, wanted)
    return {"": delimited_rows(path, text, wanted, notes)}


def read_records(
    path: Path, encoding: str | None, notes: list[str], required: Sequence[str] = REQUIRED
) -> Iterator[Record]:
    """Each row's number, and its cells under normalised column names.

    The file must hold one table with the required columns. Bad rows are refused together, once the
    good ones have been given.
    """
    wanted = HeaderSpec(required)
    parts = read_parts(path, encoding, notes, wanted)
    if len(parts) > 1:
        raise InputError(f"{path} holds several such tables ({', '.join(parts)}); keep one")
    faults = Faults(path, Places())
    for number, cells in next(iter(parts.values())):
        if isinstance(cells, Fault):
            faults.add(number, cells.cause)
        elif broken := [name for name, cell in cells.items() if isinstance(cell, Fault)]:
            faults.add(number, f"{broken[0]} {cells[broken[0]].cause}")
        elif not all(name in cells for name in required):
            faults.add(number, f"has no {wanted.missing(list(cells))}")
        else:
            yield number, cells
    faults.refuse()
