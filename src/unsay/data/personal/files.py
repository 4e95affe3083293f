"""A file of records in any format, read as often as needed and without holding its records."""

import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Literal, TextIO

from unsay.core.errors import InputError, first_line
from unsay.data.discovery import files_in
from unsay.data.errors import RowErrors, RowLocations
from unsay.data.formats.headers import HeaderSpec, Unreadable, column_name
from unsay.data.personal.conversations import is_training_layout, read_conversation
from unsay.data.personal.headers import is_header, name_part
from unsay.data.personal.json_items import ListItems, parse_line
from unsay.data.records import read_tables

Format = Literal["json lines", "json list", "json object", "text", "parquet", "workbook", "csv"]
Position = tuple[str, int]
"""A record's sheet or list, if the file has several, and its row."""
Entry = tuple[str, int, str, Any]
"""Sheet, row, some text that holds all of the record's, and what `record` needs."""

HEAD = 200
_BATCH = 20_000
_HEADER = "a person's name or a conversation"
_SPEC = HeaderSpec(
    (_HEADER,),
    lambda names: {_HEADER} if is_header(names) or is_training_layout(names) else set(),
    advice=". The first row must name the columns",
)


@dataclass(eq=False)
class RecordFile:
    path: Path
    encoding: str | None = None
    """Of CSV and plain text. JSON is always Unicode."""
    notes: list[str] = field(default_factory=list)
    count: int = 0
    """Its records, once it has been read to the end."""
    sheets: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        try:
            with self.path.open("rb") as file:
                self._start = file.read(2**16)
            self._state = self._current_state()
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error

    def _current_state(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        if not self.path.is_file() or self._current_state() != self._state:
            raise InputError(f"{self.path} changed after it was searched; run the command again")

    @cached_property
    def unicode_encoding(self) -> str:
        """One that leaves a byte-order mark in the text, so that a copy keeps it."""
        encoding = json.detect_encoding(self._start).removesuffix("-sig")
        order = "-le" if self._start.startswith(b"\xff") else "-be"
        return encoding + order if encoding in ("utf-16", "utf-32") else encoding

    @cached_property
    def format(self) -> Format:
        if self._start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
            raise InputError(f"{self.path} is an Arrow file; save it as Parquet or JSON Lines")
        if self._start.startswith((b"PK\x03\x04", b"PAR1")):
            return "parquet" if self._start.startswith(b"PAR1") else "workbook"
        text = self._start.decode(self.unicode_encoding, "replace").lstrip("\ufeff \t\r\n")
        suffix = self.path.suffix.lower()
        if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'(?:\[\s*)?\{\s*"', text):
            if not re.match(r"\[|\{\s*[\r\n]", text) and (
                suffix != ".json" or re.match(r".*\}\s*[\r\n]\s*\S", text)
            ):
                return "json lines"
            return "json object" if self._wrapped is not None else "json list"
        names = [
            column_name(cell.strip('"'))
            for cell in re.split(r"[,;\t|\r\n]", text, maxsplit=20)[:20]
        ]
        is_table = re.match(r".*[,;\t|]", text) and any(map(name_part, names))
        return "text" if suffix in (".txt", ".text", ".md") and not is_table else "csv"

    @contextmanager
    def opened(self, encoding: str | None = None) -> Iterator[TextIO]:
        encoding = encoding or self.unicode_encoding
        try:
            with self.path.open(encoding=encoding, newline="") as file:
                yield file
        except UnicodeError:
            raise InputError(f"{self.path} is not {encoding}; save it as UTF-8") from None
        except LookupError as error:
            if type(error) is not LookupError:
                raise
            raise InputError(f"unknown encoding {encoding!r}") from None

    @cached_property
    def _wrapped(self) -> dict[str, Any] | None:
        """The file's only value, if that is an object with the records inside it."""
        with self.opened() as file:
            items = ListItems(self.path, file)
            values = [value for _, _, value in islice(items, 2)]
            lone = len(values) == 1 and "]" not in items.gap and isinstance(values[0], dict)
        if not lone:
            return None
        wrapper: dict[str, Any] = values[0]
        lists = [cell for cell in wrapper.values() if _is_records(cell)]
        if lists and is_training_layout(wrapper):  # One chat, unless its turns are chats.
            return (
                wrapper if is_training_layout(lists[0][0]) and "role" not in lists[0][0] else None
            )
        if not lists and len(wrapper) > 1 and all(map(_is_column, wrapper.values())):
            raise InputError(f"{self.path} is stored by column; save it as a list of records")
        if any(name_part(column_name(key)) and isinstance(v, str) for key, v in wrapper.items()):
            return None if len(lists) != 1 or len(lists[0]) < 2 else wrapper
        keyed = all(isinstance(cell, dict) for cell in wrapper.values())
        return wrapper if lists or keyed or [] in wrapper.values() else None

    @property
    def wrapper(self) -> dict[str, Any]:
        return self._wrapped or {}

    def entries(self, sheets: Collection[str]) -> Iterator[Entry]:
        count = 0
        for count, entry in enumerate(self._entries(), 1):  # noqa: B007
            if entry[0] in sheets:
                yield entry
        self.count = count

    def record(self, entry: Entry) -> Any:
        """A line of JSON is parsed only now, since few are ever looked at."""
        _, number, text, value = entry
        return parse_line(self.path, number, text) if self.format == "json lines" else value

    def _entries(self) -> Iterator[Entry]:
        if self.format == "json lines":
            with self.opened() as file:
                for number, line in enumerate(file, 1):
                    if line.lstrip("\ufeff \t\r\n"):
                        yield "", number, line, None
        elif self.format == "json list":
            with self.opened() as file:
                for number, text, value in ListItems(self.path, file):
                    yield "", number, text, value
        elif self.format == "json object":
            yield from self._wrapped_entries()
        elif self.format == "text":
            with self.opened(self.encoding) as file:
                for number, lines in self.passages(file):
                    if text := "".join(lines).strip().removeprefix("\ufeff"):
                        yield "", number, text, text
        elif self.format == "parquet":
            yield from self._parquet_entries()
        else:
            yield from self._table_entries()

    def _wrapped_entries(self) -> Iterator[Entry]:
        lists = {name: cell for name, cell in self.wrapper.items() if _is_records(cell)}
        objects = all(isinstance(cell, dict) for cell in self.wrapper.values())
        keyed = [{"id": key} | cell for key, cell in self.wrapper.items() if objects]
        for name, records in (lists or {"": keyed}).items():
            for number, record in enumerate(records, 1):
                yield name, number, repr(record), record

    def passages(self, file: TextIO) -> Iterator[tuple[int, list[str]]]:
        """Of plain text: its paragraphs where empty lines part it all through, else its lines."""
        start = self._start.decode(self.unicode_encoding, "replace").strip()
        lines = io.StringIO(start, newline="").readlines()
        numbered = enumerate(file, 1)
        if 12 * sum(line.isspace() for line in lines) < len(lines):
            yield from ((number, [line]) for number, line in numbered)
            return
        for _, group in groupby(numbered, lambda line: line[1].isspace()):
            numbers, paragraph = zip(*group, strict=True)
            yield numbers[0], list(paragraph)

    def _parquet_entries(self) -> Iterator[Entry]:
        import polars as pl

        try:
            frame = pl.scan_parquet(self.path, glob=False)
            for start in range(0, frame.select(pl.len()).collect().item(), _BATCH):
                rows = frame.slice(start, _BATCH).collect().iter_rows(named=True)
                for number, row in enumerate(rows, start + 1):
                    yield "", number, repr(row), row
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise InputError(f"{self.path} is damaged: {first_line(error)}") from error

    def _table_entries(self) -> Iterator[Entry]:
        notes: list[str] = []
        for sheet, rows in read_tables(self.path, self.encoding, notes, _SPEC).items():
            self.sheets.add(sheet)
            self.notes += [note for note in notes if note not in self.notes]
            where = Path(f"{self.path} sheet {sheet!r}") if sheet else self.path
            errors = RowErrors(where, RowLocations())
            for number, cells in rows:
                if isinstance(cells, Unreadable):
                    errors.add(number, cells.cause)
                else:
                    yield sheet, number, " ".join(map(str, cells.values())), cells
            errors.raise_if_any()

    @cached_property
    def heads(self) -> dict[str, list[Any]]:
        """The first records of each sheet or list."""
        several = self.format in ("workbook", "json object")
        sheets = groupby(self._entries() if several else islice(self._entries(), HEAD), _sheet)
        return {sheet: [*map(self.record, islice(group, HEAD))] for sheet, group in sheets}

    def is_training(self, sheet: str) -> bool:
        head = self.heads[sheet]
        turns = (read_conversation(record).turns for record in head)
        return 4 * sum(any(t.speaker != "unspoken" for t in said) for said in turns) >= len(head)


def _sheet(entry: Entry) -> str:
    return entry[0]


def _is_records(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and isinstance(cell[0], dict)


def _is_column(cell: Any) -> bool:
    if isinstance(cell, dict):
        return bool(cell) and all(map(str.isdigit, cell))
    return isinstance(cell, list) and bool(cell)


def open_records(paths: Sequence[Path], encoding: str | None) -> list[RecordFile]:
    """A folder stands for its files. A file that is given twice counts once."""
    listed = [file for path in paths for file in (files_in(path) if path.is_dir() else [path])]
    if not listed:
        raise InputError("give a customer table or a training set with --records")
    distinct = {path.resolve(): path for path in listed}
    return [RecordFile(path, encoding) for path in distinct.values()]
