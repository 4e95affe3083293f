"""The files and sheets of an input, and what their names say of language and role."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from unsay.core.errors import InputError
from unsay.core.files import file_hash
from unsay.core.queries import Role
from unsay.data.errors import MAX_BYTES, MAX_FILES, abridged, check_limit
from unsay.data.formats.headers import HeaderSpec, Row
from unsay.data.languages import name_words, named_language
from unsay.data.records import SUFFIXES, read_tables
from unsay.data.rows import ROLES
from unsay.settings import Settings
from unsay.store.record import InputRef

# Left by editors, archivers and file managers; opening a workbook must not change the input.
_SYSTEM_FILES = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")


def files_in(folder: Path) -> list[Path]:
    """Every file at any depth, in a fixed order, less hidden and lock files."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith(_SYSTEM_FILES) for part in path.relative_to(folder).parts)
    )


def file_input(path: Path) -> InputRef:
    """The absolute path and the hash by which a run remembers a file or folder."""
    try:
        if path.is_dir():
            # Names count too, since they can give a file's language and role.
            listing = (f"{file_hash(f)} {f.relative_to(path).as_posix()}\0" for f in files_in(path))
            digest = hashlib.sha256("".join(listing).encode(errors="surrogateescape")).hexdigest()
        else:
            digest = file_hash(path)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error
    return InputRef(name=str(path.resolve()), hash=digest)


# What describes a saved Hugging Face dataset, and MUSE's in-context examples.
_NO_FACTS = re.compile(r"(dataset_dict|dataset_infos?|state|.*_qa_icl)\.json|cache-.*\.arrow")
_SHARD = re.compile(r"(data)?-\d{5}-of-\d{5}.*")
_TOFU_RETAIN = re.compile(r"\b(real authors|world facts)\b")
NAMES_SHOWN = 8
_NEGATION = re.compile(r"\b(no|not|non|never|dont|don t)\b")


@dataclass
class Source:
    """One table of the input: a file, a sheet, or a list in a JSON file."""

    name: str
    rows: Iterable[Row]
    words: list[str]
    """Of its name."""
    family: str = ""
    """Its name less the language: shared by translations of one file."""
    language: str = ""
    translated: bool = False
    """Whether its family has another language. If not, `it` or `hr` may be a department."""

    @property
    def role(self) -> Role | None:
        if _NEGATION.search(self.family):
            return None
        if _TOFU_RETAIN.search(" ".join(self.words)):
            return "retain"
        roles = {ROLES.get(word.rstrip("0123456789")) for word in self.words} - {None}
        return roles.pop() if len(roles) == 1 else None


def _chosen(names: list[str], patterns: str, flag: str, where: Path) -> list[str]:
    chosen = set()
    for pattern in (part.strip().casefold() for part in patterns.split(",") if part.strip()):
        matches = {n for n in names if n.casefold() == pattern or fnmatch(n.casefold(), pattern)}
        if not matches:
            shown = abridged(names, NAMES_SHOWN)
            raise InputError(f"{flag} {pattern!r} matches nothing in {where}, which has: {shown}")
        chosen |= matches
    return [name for name in names if name in chosen]


def _files(folder: Path, patterns: str | None, notes: list[str]) -> list[str]:
    names = [file.relative_to(folder).as_posix() for file in files_in(folder)]
    if patterns:
        tables = _chosen(names, patterns, "--files", folder)
        tables = [name for name in tables if name.lower().endswith(SUFFIXES)] or tables
    else:
        # Of MUSE, only knowmem has questions.
        root = "knowmem/" if (folder / "knowmem").is_dir() else ""
        tables = [n for n in names if n.startswith(root) and n.lower().endswith(SUFFIXES)]
        if others := sorted({*names} - {*tables}):
            notes.append(f"Files not read: {abridged(others, NAMES_SHOWN)}.")
    tables = [name for name in tables if not _NO_FACTS.fullmatch(Path(name).name)]
    if not tables:
        raise InputError(f"{folder} holds no CSV, xlsx, JSON or Parquet file")
    check_limit(len(tables), MAX_FILES, folder, "files")
    check_limit(sum((folder / name).stat().st_size for name in tables), MAX_BYTES, folder, "bytes")
    return tables


def _readings(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each way to take a name as a family and a language, the likelier first."""
    for size in (2, 1):
        for start in reversed(range(len(words) - size + 1)):
            if code := named_language(words[start : start + size]):
                yield " ".join(words[:start] + words[start + size :]), code
    yield " ".join(words), ""


def _name_languages(sources: list[Source]) -> None:
    """Of several words that could be a language, it is the one that varies between files."""
    readings = [list(_readings(source.words)) for source in sources]
    families = defaultdict(set)
    for family, code in (reading for options in readings for reading in options):
        families[family].add(code)
    for source, options in zip(sources, readings, strict=True):
        source.family, source.language = max(options, key=lambda reading: len(families[reading[0]]))
        source.translated = len(families[source.family]) > 1


def _in_file(
    file: Path, name: str, settings: Settings, spec: HeaderSpec, notes: list[str]
) -> Iterator[Source]:
    tables = read_tables(file, settings.encoding, notes, spec)
    words = name_words(_SHARD.sub("", name.removesuffix(file.suffix)))
    sheets = list(tables)
    if settings.sheet and all(sheets):
        sheets = _chosen(sheets, settings.sheet, "--sheet", file)
    for sheet in sheets:
        if len(tables) == 1:
            yield Source(name, tables[sheet], words)
        else:
            yield Source(f"{name}[{sheet}]", tables[sheet], words + name_words(sheet))


def find_sources(
    path: Path, settings: Settings, spec: HeaderSpec, notes: list[str]
) -> list[Source]:
    """The tables in a file or folder that have the header `spec`. Adds to `notes`."""
    if path.is_dir():
        sources: list[Source] = []
        for name in _files(path, settings.files, notes):
            sources += _in_file(path / name, name, settings, spec, notes)
    else:
        sources = list(_in_file(path, path.name, settings, spec, notes))
        if len(sources) > 1:
            # In "delete.xlsx", the sheet "keep" has one role, not two.
            for source in sources:
                del source.words[: len(name_words(path.stem))]
    if path.is_dir() and len(sources) == 1:
        sources[0].words[:0] = name_words(path.resolve().name)
    _name_languages(sources)
    return sources
