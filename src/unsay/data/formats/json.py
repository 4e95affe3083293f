"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from unsay.core.errors import InputError
from unsay.data.errors import MAX_COLUMNS, MAX_DEPTH, MAX_ROWS, check_limit
from unsay.data.formats.headers import Cells, HeaderSpec, Row, Tables, Unreadable, column_name
from unsay.data.formats.text import split_lines

_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"
_TOO_WIDE = Unreadable(f"is over the limit of {MAX_COLUMNS:,} columns")
_NEXT = re.compile(r"[^\s\ufeff]")


def _keyed(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keyed = {column_name(key): value for key, value in pairs}
    if len(keyed) < len(pairs):
        raise ValueError("a key stands twice")
    return keyed


# Numbers stay as written: the answer 1.50 is not 1.5.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_keyed)


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (node.values() if isinstance(node, dict) else node for node in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    return bool(level)


def _row(value: Any) -> Cells | Unreadable:
    if not isinstance(value, dict):
        return Unreadable("is not a JSON object")
    return _TOO_WIDE if len(value) > MAX_COLUMNS else value


def _line(line: str) -> Cells | Unreadable:
    try:
        row = _row(_DECODER.decode(line))
    except ValueError as error:
        return Unreadable(f"is not valid JSON ({getattr(error, 'msg', error)})")
    except RecursionError:
        return Unreadable(_TOO_DEEP)
    if line.count("[") + line.count("{") > MAX_DEPTH and _too_deep(row):
        return Unreadable(_TOO_DEEP)
    return row


def _lines(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line := line.strip().removeprefix("\ufeff"):
            yield number, _line(line)


def _values(path: Path, text: str) -> list[Any]:
    """One value, or several that each spread over lines."""
    values, position = [], 0
    try:
        while start := _NEXT.search(text, position):
            value, position = _DECODER.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise InputError(f"{path} row {error.lineno}: is not valid JSON ({error.msg})") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error})") from None
    except RecursionError:
        raise InputError(f"{path} {_TOO_DEEP}") from None
    if any(isinstance(value, dict | list) and _too_deep(value) for value in values):
        raise InputError(f"{path} {_TOO_DEEP}")
    return values


def _numbered(path: Path, items: list[Any]) -> Iterable[Row]:
    check_limit(len(items), MAX_ROWS, path, "rows")
    return enumerate(map(_row, items), 1)


def _squad(path: Path, articles: list[Any]) -> list[Any]:
    try:
        return [
            asked | {"context": paragraph.get("context")}
            for article in articles
            for paragraph in article["paragraphs"]
            for asked in paragraph["qas"]
        ]
    except (KeyError, TypeError):
        raise InputError(f"{path} is not laid out as SQuAD: data, paragraphs, qas") from None


def _by_column(path: Path, value: dict[str, Any]) -> list[Any]:
    """Rows from an object of lists, or of objects keyed by row number, as data frames write."""
    columns = {
        name: dict(enumerate(column)) if isinstance(column, list) else column
        for name, column in value.items()
    }
    first = next(iter(columns.values()))
    if any(column.keys() != first.keys() for column in columns.values()):
        raise InputError(f"{path}: its columns differ in length")
    return [{name: column[key] for name, column in columns.items()} for key in first]


def _is_column(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and all(map(str.isdigit, value)))


def _document(path: Path, value: Any, spec: HeaderSpec) -> Tables:
    if isinstance(value, list):
        return {"": _numbered(path, value)}
    if not isinstance(value, dict):
        return {"": _numbered(path, [value])}
    lists = {
        name: items
        for name, items in value.items()
        if isinstance(items, list) and items and isinstance(items[0], dict)
    }
    # {"conversations": [...]} can be one chat, or a list of them.
    wraps = len(value) == 1 and any(not spec.missing(list(items[0])) for items in lists.values())
    if lists and (wraps or spec.missing(list(value))):
        return {
            name: _numbered(path, _squad(path, items) if "paragraphs" in items[0] else items)
            for name, items in lists.items()
        }
    columns = [name for name, cell in value.items() if _is_column(cell)]
    if len(columns) == len(value) >= len(spec.required) and not spec.missing(columns):
        return {"": _numbered(path, _by_column(path, value))}
    return {"": _numbered(path, [value])}


def json_tables(path: Path, text: str, spec: HeaderSpec) -> Tables:
    """In JSON Lines a row's number is its line, and in JSON its position in the list."""
    # The content decides, since TOFU names its JSON Lines `.json`.
    stray = path.suffix.lower() != ".json" and not re.match(r"\s*+[\[{]", text)
    if stray or re.match(r"\s*+\{[^\r\n]*\}[ \t]*+[\r\n]\s*+\S", text):
        return {"": _lines(split_lines(path, text))}
    values = _values(path, text)
    return _document(path, values[0] if len(values) == 1 else values, spec)
