"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from unsay.core.errors import InputError
from unsay.data.formats.csv import split_lines
from unsay.data.formats.grids import Fault, HeaderSpec, Parts, Row, column_name
from unsay.data.limits import MAX_DEPTH, MAX_ROWS, within

_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"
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
        inner = (own.values() if isinstance(own, dict) else own for own in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    return bool(level)


def _row(value: Any) -> dict[str, Any] | Fault:
    return value if isinstance(value, dict) else Fault("is not a JSON object")


def _line(line: str) -> dict[str, Any] | Fault:
    try:
        row = _row(_DECODER.decode(line))
    except ValueError as error:
        return Fault(f"is not valid JSON ({getattr(error, 'msg', error)})")
    except RecursionError:
        return Fault(_TOO_DEEP)
    if line.count("[") + line.count("{") > MAX_DEPTH and _too_deep(row):
        return Fault(_TOO_DEEP)
    return row


def _lines(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line := line.strip().removeprefix("\ufeff"):
            yield number, _line(line)


def _values(path: Path, text: str) -> list[Any]:
    """One value, or several that each spread over lines."""
    values, place = [], 0
    try:
        while start := _NEXT.search(text, place):
            value, place = _DECODER.raw_decode(text, start.start())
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
    within(len(items), MAX_ROWS, path, "rows")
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
        name: dict(enumerate(own)) if isinstance(own, list) else own for name, own in value.items()
    }
    first = next(iter(columns.values()))
    if any(own.keys() != first.keys() for own in columns.values()):
        raise InputError(f"{path}: its columns differ in length")
    return [{name: own[key] for name, own in columns.items()} for key in first]


def _is_column(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and all(map(str.isdigit, value)))


def _document(path: Path, value: Any, wanted: HeaderSpec) -> Parts:
    if isinstance(value, list):
        return {"": _numbered(path, value)}
    if isinstance(value, dict) and wanted.missing(list(value)):
        lists = {
            name: _squad(path, own) if "paragraphs" in own[0] else own
            for name, own in value.items()
            if isinstance(own, list) and own and isinstance(own[0], dict)
        }
        if lists:
            return {name: _numbered(path, own) for name, own in lists.items()}
    elif isinstance(value, dict) and all(map(_is_column, value.values())):
        return {"": _numbered(path, _by_column(path, value))}
    return {"": _numbered(path, [value])}


def json_parts(path: Path, text: str, wanted: HeaderSpec) -> Parts:
    """In JSON Lines a row's number is its line, and in JSON its place in the list."""
    # The content decides, since TOFU names its JSON Lines `.json`.
    stray = path.suffix.lower() != ".json" and not re.match(r"\s*+[\[{]", text)
    if stray or re.match(r"\s*+\{[^\r\n]*\}[ \t]*+[\r\n]\s*+\S", text):
        return {"": _lines(split_lines(path, text))}
    values = _values(path, text)
    return _document(path, values[0] if len(values) == 1 else values, wanted)
