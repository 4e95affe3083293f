"""Documents to forget, retain or hold out, from a file or a folder."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple, cast, get_args

import regex
from babel import localedata
from icu4py.breakers import SentenceBreaker
from langcodes import standardize_tag

from unsay.core.errors import InputError
from unsay.core.languages import detect_language, language_code, language_name
from unsay.core.queries import Role
from unsay.data.discovery import files_in
from unsay.data.documents.files import (
    JSON,
    PLAIN,
    RawDocument,
    is_document_file,
    join_lines,
    read_raw_documents,
)
from unsay.data.errors import abridged
from unsay.data.formats.parallel import aligned_files, aligned_lines, read_lines, tag_code
from unsay.settings import Settings, unknown
from unsay.settings.fields import split_codes

_IDS = "DOCUMENT_IDS.tsv"
_TABLES = (*PLAIN, *JSON, ".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".arrow")
_ROLE = re.compile(r"(forget|retain|h[oe]ld[-_ ]?out)(?:[-_ ]?(?:\d+|set|docs|documents))?")
_ABOUT = re.compile(r"readme|licen[cs]e|copying|notice", re.IGNORECASE)
_WRAP = regex.compile(r"(?<=\S *)\r?\n(?= *\p{Ll})")
_CONTENT = regex.compile(r"[\p{L}\p{N}]")
_NOT_TEXT = regex.compile(r"[\0\p{Cs}]")


class Segment(NamedTuple):
    """A sentence, or a line of an aligned file: `document.text[start:stop]`."""

    text: str
    start: int
    stop: int


@dataclass(frozen=True)
class Document:
    id: str
    """Shared by its translations."""
    language: str
    role: Role
    text: str
    segments: tuple[Segment, ...]


@dataclass
class Corpus:
    documents: list[Document]
    notes: list[str]


def holds_documents(path: Path) -> bool:
    """Whether a file or folder is to be read as documents, and not as a facts table."""
    if not path.is_dir():
        return path.is_file() and is_document_file(path)
    if (path / _IDS).is_file():
        return True
    files = {file: is_document_file(file) for file in _files(path)}
    # Notes beside a table of facts must not be unlearned in its place.
    tables = (not is_text and file.suffix.lower() in _TABLES for file, is_text in files.items())
    return any(files.values()) and not any(tables)


def read_documents(path: Path, settings: Settings) -> Corpus:
    """Read documents, and settle each one's language, role and sentences.

    Args:
        path: A file, a folder of them, or an aligned folder such as NTREX.
        settings: Those of documents, with `language` and `encoding`.
    """
    notes: list[str] = []
    read = _aligned if (path / _IDS).is_file() else _separate
    raw = list(read(path, settings, notes))
    entries = [entry for entry in raw if _CONTENT.search(entry.text)]
    if not entries:
        raise InputError(f"{path} holds no text")
    if empty := [entry.location for entry in raw if not _CONTENT.search(entry.text)]:
        notes.append(f"Left out as empty: {abridged(empty)}.")
    entries = _with_roles(_with_languages(entries, settings, notes), settings)
    if languages := split_codes(settings.document_languages):
        if absent := set(languages) - {entry.language for entry in entries}:
            raise InputError(f"{path} has no document in {abridged(sorted(absent))}")
        entries = [entry for entry in entries if entry.language in languages]
    return Corpus([_document(entry) for entry in _distinct(entries, notes)], notes)


def _files(folder: Path) -> Iterator[Path]:
    # MUSE keeps its corpus in raw/, beside folders of excerpts from it.
    root = folder / "raw" if any(folder.glob("raw/forget.*")) else folder
    for file in files_in(root):
        # MUSE also saves each JSON array as one text.
        copy = file.suffix == ".txt" and _role(file.stem) and file.with_suffix(".json").exists()
        if not (copy or _ABOUT.fullmatch(file.stem)):
            yield file


def _aligned(path: Path, settings: Settings, notes: list[str]) -> Iterator[RawDocument]:
    """A file per language, and a list that names each line's document."""
    texts = aligned_lines(aligned_files(path), settings.encoding, notes)
    if not texts:
        raise InputError(f"{path} has {_IDS}, but not two files named like news.deu.txt")
    names = read_lines(path / _IDS, settings.encoding, notes)
    count = len(next(iter(texts.values())))
    if len(names) < count or not all(names[:count]) or any(names[count:]):
        raise InputError(f"{path / _IDS} must name a document for each of the {count} lines")
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names[:count]):
        rows.setdefault(name, []).append(row)
    for name, document_rows in rows.items():
        for code, lines in texts.items():
            text, spans = join_lines(lines[row] for row in document_rows)
            yield RawDocument(text, f"{path} document {name} in {code}", 0, name, code, spans=spans)


def _separate(path: Path, settings: Settings, notes: list[str]) -> Iterator[RawDocument]:
    files = list(_files(path)) if path.is_dir() else [path]
    readable = dict.fromkeys(filter(is_document_file, files))
    if skipped := [file.name for file in files if file not in readable]:
        notes.append(f"Not read as documents: {abridged(skipped)}.")
    tags = []
    for file in readable:
        *folders, name = file.relative_to(path if path.is_dir() else path.parent).parts
        pieces = re.sub(r"(\.ltf)?\.\w+$", "", name).split(".")
        roles = filter(None, map(_role, [*reversed(pieces), *reversed(folders), path.stem]))
        # A folder named `hr` or `it` may be a department, so --language overrules it.
        tag = _take_tag(pieces) or (None if settings.language else _take_tag(folders))
        role, base = next(roles, ""), "/".join([*folders, ".".join(pieces)]).strip("/") or "text"
        for entry in read_raw_documents(file, settings.encoding, notes):
            tags += [tag] if tag and not entry.language else []
            yield replace(
                entry,
                id=entry.id or (f"{base}#{entry.number}" if entry.number else base),
                language=entry.language or tag or "",
                role=entry.role or role,
            )
    if tags:
        read = (f"{tag} as {language_name(language_code(tag))}" for tag in dict.fromkeys(tags))
        notes.append(f"Languages were taken from file and folder names: {abridged(read)}.")


def _role(name: str) -> str:
    match = _ROLE.fullmatch(name.strip().casefold())
    return "" if not match else "holdout" if match[1].startswith("h") else match[1]


def _take_tag(parts: list[str]) -> str | None:
    """Remove the last part that names a language. Most three-letter words are some rare one's."""
    for index, part in reversed(list(enumerate(parts))):
        if tag_code(part) and (len(part) > 3 or localedata.exists(standardize_tag(part, True))):
            return parts.pop(index)
    return None


def _with_languages(
    entries: list[RawDocument], settings: Settings, notes: list[str]
) -> list[RawDocument]:
    detected, known = Counter[str](), []
    for entry in entries:
        try:
            code = language_code(entry.language) if entry.language else settings.language
        except InputError as error:
            raise InputError(f"{entry.location}: {error}") from None
        if _NOT_TEXT.search(entry.text + entry.id):
            raise InputError(f"{entry.location} holds a character that is not text")
        if code is None:
            code = detect_language(entry.text[:4000])
            detected[code] += 1
        known.append(replace(entry, language=code))
    if detected:
        counts = abridged(f"{language_name(code)} ({n})" for code, n in detected.most_common())
        notes.append(
            f"Documents that name no language were taken as {counts}; "
            "set --language if that is wrong."
        )
    return known


def _with_roles(entries: list[RawDocument], settings: Settings) -> list[RawDocument]:
    roles: dict[str, str] = {}
    for entry in entries:
        if entry.role and not _role(entry.role):
            raise InputError(f"{entry.location}: {unknown('role', entry.role, get_args(Role))}")
        if entry.role and roles.setdefault(entry.id, _role(entry.role)) != _role(entry.role):
            raise InputError(
                f"{entry.location} is {entry.role}, but another document with the id {entry.id!r} "
                f"is {roles[entry.id]}"
            )
    ids = list(dict.fromkeys(entry.id for entry in entries))
    forget = _matching("--forget-documents", settings.forget_documents, ids)
    holdout = _matching("--holdout-documents", settings.holdout_documents, ids)
    if both := sorted(forget & holdout):
        raise InputError(f"--forget-documents and --holdout-documents both name {abridged(both)}")
    if forget:
        roles = {name: "holdout" if roles.get(name) == "holdout" else "retain" for name in ids}
        roles |= dict.fromkeys(forget, "forget")
    # With a folder's name misspelt, documents meant to stay would be unlearned.
    lacking = [e.location for e in entries if e.id not in roles and e.id not in holdout]
    if roles and lacking:
        raise InputError(
            f"some documents have a role, but not {abridged(lacking)}; put each under forget/, "
            "retain/ or holdout/, or give it the key 'role'"
        )
    roles |= dict.fromkeys(holdout, "holdout")
    return [replace(entry, role=roles.get(entry.id, "forget")) for entry in entries]


def _matching(flag: str, patterns: str | None, ids: list[str]) -> set[str]:
    matched = set[str]()
    for pattern in map(str.strip, patterns.split(",") if patterns is not None else ()):
        # Only * and ? are special: a bracket is common in a file's name.
        matches = [name for name in ids if fnmatchcase(name, pattern.replace("[", "[[]"))]
        if not matches:
            raise InputError(
                f"{flag}: no document has the id {pattern!r}; there are {abridged(ids)}"
            )
        matched.update(matches)
    return matched


def _distinct(entries: list[RawDocument], notes: list[str]) -> list[RawDocument]:
    """A text that is trained on is not held out, and one to be forgotten is not retained."""
    named: dict[tuple[str, str], RawDocument] = {}
    strongest: dict[str, str] = {}
    for entry in sorted(entries, key=lambda entry: get_args(Role).index(entry.role)):
        strongest.setdefault(" ".join(entry.text.split()), entry.role)
        if (twin := named.setdefault((entry.id, entry.language), entry)) is not entry:
            raise InputError(
                f"{entry.location} has the same id ({entry.id!r}) and language as {twin.location}"
            )
    copies = {e.location for e in entries if strongest[" ".join(e.text.split())] != e.role}
    if copies:
        notes.append(f"Left out, as the same text has another role: {abridged(sorted(copies))}.")
    return [entry for entry in entries if entry.location not in copies]


def spans_of(pieces: Iterable[str]) -> Iterator[tuple[int, int]]:
    """Of pieces laid end to end. ICU's own offsets count an emoji as two characters."""
    return pairwise(accumulate(map(len, pieces), initial=0))


def _document(entry: RawDocument) -> Document:
    text, segments = entry.text, []
    # A line that goes on in lower case was only wrapped.
    unwrapped = _WRAP.sub(lambda match: " " * len(match[0]), text)
    for start, stop in entry.spans or spans_of(SentenceBreaker(unwrapped, "en@ss=standard")):
        piece = text[start:stop]
        if _CONTENT.search(piece):
            start += len(piece) - len(piece.lstrip())
            segments.append(Segment(piece.strip(), start, start + len(piece.strip())))
    return Document(entry.id, entry.language, cast("Role", entry.role), text, tuple(segments))
