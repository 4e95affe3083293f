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
from unsay.data.prompt_layouts import prompt_layout

PLAIN = (".txt", ".text", ".md")
JSON = (".json", ".jsonl", ".ndjson")
_LONGEST_GAP = 10_000
_FIELDS = ("text", "id", "language", "role")
_KEYS = {"lang": "language", "doc_id": "id", "document_id": "id"}


@dataclass(frozen=True)
class RawDocument:
    """A document as its file gives it. What the file leaves unsaid is empty."""

    text: str
    location: str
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
    keys = {key.decode() for key in re.findall(rb'(?<!\\)"\s*(\w+)\s*"\s*:', head.lower())}
    if suffix in PLAIN:
        lines = head.lower().splitlines()[:20]
        cells = ({cell.strip(b'" ') for cell in re.split(rb"[,;\t|]", line)} for line in lines)
        is_table = any({b"question", b"answer"} <= names for names in cells)
        is_json = re.match(rb'\{.*"question"\s*:', head, re.IGNORECASE)
        return not (is_table or is_json or (head.startswith(b"{") and _has_layout(keys)))
    if suffix in JSON:
        is_table = not keys.isdisjoint(("question", "answer", "answers")) or _has_layout(keys)
        return bool(re.match(rb'\[\s*"', head)) or ("text" in keys and not is_table)
    return b"<LCTL_TEXT" in head


def _has_layout(keys: set[str]) -> bool:
    """Alpaca is often stored with a `text`, and a chat turn can have one."""
    layout = prompt_layout(keys)
    return layout is not None and (
        "answer" in layout.columns or bool(keys & {"output", "response"})
    )


def read_raw_documents(path: Path, encoding: str | None, notes: list[str]) -> Iterable[RawDocument]:
    """The documents in a file, whose suffix tells its format. Adds to `notes`."""
    if path.suffix.lower() in PLAIN:
        return [RawDocument(read_text(path, encoding, notes), str(path))]
    if path.suffix.lower() in JSON:
        return _json(path, read_text(path, encoding, notes))
    return _ltf(path, read_text(path, encoding, notes))


def join_lines(pieces: Iterable[str]) -> tuple[str, list[tuple[int, int]]]:
    """A text with each piece on its own line, and the pieces' spans."""
    lines, spans, start = list(pieces), [], 0
    for line in lines:
        spans.append((start, start + len(line)))
        start += len(line) + 1
    return "\n".join(lines), spans


def _json(path: Path, text: str) -> Iterator[RawDocument]:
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
    for number, (location, value) in enumerate(values, 1):
        yield _raw_document({"text": value} if isinstance(value, str) else value, location, number)


def _raw_document(value: Any, location: str, number: int) -> RawDocument:
    if not isinstance(value, dict):
        raise InputError(f"{location} is neither a text nor an object with the key 'text'")
    given = {key.strip().casefold(): cell for key, cell in value.items()}
    given = {name: given[key] for key, name in _KEYS.items() if key in given} | given
    if "text" not in given:
        raise InputError(f"{location} has no key 'text'")
    for name in _FIELDS:
        if not isinstance(given.get(name), str | None):
            raise InputError(f"{location}: {name} must be text")
    text, *labels = (given.get(name) or "" for name in _FIELDS)
    name, language, role = map(str.strip, labels)
    return RawDocument(text, location, number, name, language, role)


def _parsed(text: str, location: str) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{location} is not valid JSON: {error}") from None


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


def _ltf(path: Path, text: str) -> Iterator[RawDocument]:
    root = _xml(path, text)
    for number, document in enumerate(root.iter("DOC"), 1):
        location = f"{path} document {number}"
        language = document.get("lang") or root.get("lang") or ""
        segments = [(segment, _segment_text(segment, location)) for segment in document.iter("SEG")]
        laid_out, spans = _laid_out(segments, "\n", 0, location)
        # A translation is named for its original, with its language added.
        name = document.get("id", "").removesuffix(f".{language}")
        yield RawDocument(laid_out, location, number, name, language, spans=spans)


def _segment_text(segment: Element, location: str) -> str:
    if original := segment.findtext("ORIGINAL_TEXT"):
        return original
    tokens = [(token, token.text or "") for token in segment.iter("TOKEN")]
    return _laid_out(tokens, " ", _start(segment, 0, location), location)[0].lstrip()


def _laid_out(
    pieces: Iterable[tuple[Element, str]], filler: str, origin: int, location: str
) -> tuple[str, list[tuple[int, int]]]:
    """Each piece at its `start_char`, so that the file's offsets hold in the text."""
    parts, spans, stop = list[str](), [], origin
    for element, text in pieces:
        start = _start(element, stop + bool(parts), location)
        if not 0 <= start - stop <= _LONGEST_GAP:
            raise InputError(
                f"{location}: {element.tag} {element.get('id', '')} has start_char {start}, "
                f"but the text before it ends at {stop}"
            )
        parts += [filler * (start - stop), text]
        stop = start + len(text)
        spans.append((start, stop))
    return "".join(parts), spans


def _start(element: Element, default: int, location: str) -> int:
    try:
        return int(element.get("start_char", default))
    except ValueError:
        raise InputError(f"{location}: a start_char of {element.tag} is not a number") from None
