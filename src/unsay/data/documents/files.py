"""One file as documents: plain text, JSON, JSON Lines or LORELEI's LTF XML."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from unsay.core.errors import InputError
from unsay.data.formats.text import read_bytes, read_text

PLAIN = (".txt", ".text", ".md")
JSON = (".json", ".jsonl", ".ndjson")
_LONGEST_GAP = 10_000
_KEYS = {"lang": "language", "doc_id": "id", "document_id": "id"}


@dataclass(frozen=True)
class Entry:
    """A document as its file gives it. What the file leaves unsaid is empty."""

    text: str
    place: str
    """File and row, for messages."""
    number: int = 0
    """Its position in a file that can hold several."""
    id: str = ""
    language: str = ""
    role: str = ""
    spans: Sequence[tuple[int, int]] = ()
    """Where its segments start and stop."""


def is_document_file(path: Path) -> bool:
    """Whether the file starts like documents, and not like a table of questions."""
    suffix = path.suffix.lower()
    if suffix not in (*PLAIN, *JSON, ".xml", ".ltf"):
        return False
    # Dropping the zero bytes and the mark lets one pattern see UTF-16 too.
    head = read_bytes(path, 2**20).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if suffix in PLAIN:
        lines = head.lower().splitlines()[:20]
        cells = ({cell.strip(b'" ') for cell in re.split(rb"[,;\t|]", line)} for line in lines)
        is_table = any({b"question", b"answer"} <= names for names in cells)
        return not is_table and not re.match(rb'\{.*"question"\s*:', head, re.IGNORECASE)
    if suffix in JSON:
        keys = set(re.findall(rb'(?<!\\)"\s*(\w+)\s*"\s*:', head.lower()))
        is_table = not keys.isdisjoint((b"question", b"answer", b"answers"))
        return bool(re.match(rb'\[\s*"', head)) or (b"text" in keys and not is_table)
    return b"<LCTL_TEXT" in head


def read_entries(path: Path, encoding: str | None, notes: list[str]) -> Iterable[Entry]:
    if path.suffix.lower() in PLAIN:
        return [Entry(read_text(path, encoding, notes), str(path))]
    if path.suffix.lower() in JSON:
        return _json(path, read_text(path, encoding, notes))
    return _ltf(path, read_text(path, encoding, notes))


def joined(pieces: Iterable[str]) -> tuple[str, list[tuple[int, int]]]:
    """A text with each piece on its own line, and the pieces' spans."""
    lines, spans, start = list(pieces), [], 0
    for line in lines:
        spans.append((start, start + len(line)))
        start += len(line) + 1
    return "\n".join(lines), spans


def _json(path: Path, text: str) -> Iterator[Entry]:
    if text.lstrip().startswith("["):
        values = [(f"{path} item {n}", v) for n, v in enumerate(_parsed(text, str(path)), 1)]
    elif re.match(r"\s*\{\s*\n", text):
        values = [(str(path), _parsed(text, str(path)))]
    else:
        values = [
            (f"{path} row {row}", _parsed(line.strip().removeprefix("\ufeff"), f"{path} row {row}"))
            for row, line in enumerate(io.StringIO(text, newline=None), 1)
            if line.strip()
        ]
    for number, (place, value) in enumerate(values, 1):
        if not isinstance(value, str | dict):
            raise InputError(f"{place} is neither a text nor an object with the key 'text'")
        fields = _fields({"text": value} if isinstance(value, str) else value, place)
        name, language, role = (fields[key].strip() for key in ("id", "language", "role"))
        yield Entry(fields["text"], place, number, name, language, role)


def _parsed(text: str, place: str) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not valid JSON: {error}") from None


def _fields(value: dict[str, Any], place: str) -> dict[str, str]:
    given = {key.strip().casefold(): cell for key, cell in value.items()}
    given = {name: given[key] for key, name in _KEYS.items() if key in given} | given
    if "text" not in given:
        raise InputError(f"{place} has no key 'text'")
    fields = {name: given.get(name) for name in ("text", "id", "language", "role")}
    for name, cell in fields.items():
        if not isinstance(cell, str | None):
            raise InputError(f"{place}: {name} must be text")
    return {name: cell or "" for name, cell in fields.items()}


def _xml(path: Path, text: str) -> Element:
    """Expat fetches nothing by itself, and no entity is let through to be expanded."""

    def refuse(name: str, *_: object) -> None:
        raise InputError(
            f"{path} row {parser.CurrentLineNumber}: the entity {name!r} is refused; "
            "write its text in its place"
        )

    tree, parser = TreeBuilder(), expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = tree.start, tree.end
    parser.CharacterDataHandler = tree.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(text.lstrip().encode(), True)
    except expat.ExpatError as error:
        raise InputError(f"{path} is not well-formed XML: {error}") from None
    return tree.close()


def _ltf(path: Path, text: str) -> Iterator[Entry]:
    root = _xml(path, text)
    for number, document in enumerate(root.iter("DOC"), 1):
        place = f"{path} document {number}"
        language = document.get("lang") or root.get("lang") or ""
        segments = [(segment, _segment_text(segment, place)) for segment in document.iter("SEG")]
        laid_out, spans = _laid_out(segments, "\n", 0, place)
        # A translation is named for its original, with its language added.
        name = document.get("id", "").removesuffix(f".{language}")
        yield Entry(laid_out, place, number, name, language, spans=spans)


def _segment_text(segment: Element, place: str) -> str:
    if original := segment.findtext("ORIGINAL_TEXT"):
        return original
    tokens = [(token, token.text or "") for token in segment.iter("TOKEN")]
    return _laid_out(tokens, " ", _start(segment, 0, place), place)[0].lstrip()


def _laid_out(
    pieces: Iterable[tuple[Element, str]], filler: str, origin: int, place: str
) -> tuple[str, list[tuple[int, int]]]:
    """Each piece at its `start_char`, so that the file's offsets hold in the text."""
    parts, spans, stop = list[str](), [], origin
    for element, text in pieces:
        start = _start(element, stop + bool(parts), place)
        if not 0 <= start - stop <= _LONGEST_GAP:
            raise InputError(
                f"{place}: {element.tag} {element.get('id', '')} has start_char {start}, "
                f"but the text before it ends at {stop}"
            )
        parts += [filler * (start - stop), text]
        stop = start + len(text)
        spans.append((start, stop))
    return "".join(parts), spans


def _start(element: Element, default: int, place: str) -> int:
    try:
        return int(element.get("start_char", default))
    except ValueError:
        raise InputError(f"{place}: a start_char of {element.tag} is not a number") from None
