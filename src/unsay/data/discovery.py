"""The files and sheets of an input, and what their names say of language and role."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from unsay.core.errors import InputError
from unsay.core.languages import mentioned_language
from unsay.core.queries import Role
from unsay.data.formats.grids import HeaderSpec, Row
from unsay.data.identity import files_in
from unsay.data.limits import MAX_BYTES, MAX_FILES, within
from unsay.data.records import SUFFIXES, read_parts
from unsay.data.rows import ROLES
from unsay.settings import Settings

# What describes a saved Hugging Face dataset, and MUSE's in-context examples.
_NO_FACTS = re.compile(r"(dataset_dict|dataset_infos?|state|.*_qa_icl)\.json|cache-.*\.arrow")
_SHARD = re.compile(r"(data)?-\d{5}-of-\d{5}.*")
_TOFU_RETAIN = re.compile(r"\b(real authors|world facts)\b")
_NEGATION = re.compile(r"\b(no|not|non|never|dont|don t)\b")
_SHOWN = 8


@dataclass
class Source:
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


def abridged(names: Iterable[str]) -> str:
    own = list(dict.fromkeys(names))
    return ", ".join(own[:_SHOWN]) + (f" and {len(own) - _SHOWN} more" * (len(own) > _SHOWN))


def _chosen(names: list[str], patterns: str, flag: str, where: Path) -> list[str]:
    chosen = set()
    for pattern in (part.strip().casefold() for part in patterns.split(",") if part.strip()):
        own = {n for n in names if n.casefold() == pattern or fnmatch(n.casefold(), pattern)}
        if not own:
            raise InputError(
                f"{flag} {pattern!r} matches nothing in {where}, which has: {abridged(names)}"
            )
        chosen |= own
    return [name for name in names if name in chosen]


def _files(folder: Path, patterns: str | None, notes: list[str]) -> list[str]:
    names = [file.relative_to(folder).as_posix() for file in files_in(folder)]
    if patterns:
        tables = _chosen(names, patterns, "--files", folder)
        tables = [name for name in tables if name.lower().endswith(SUFFIXES)] or tables
    else:
        # Of MUSE, only knowmem has questions.
        root = "knowmem/" * (folder / "knowmem").is_dir()
        tables = [n for n in names if n.startswith(root) and n.lower().endswith(SUFFIXES)]
        if others := sorted({*names} - {*tables}):
            notes.append(f"Files not read: {abridged(others)}.")
    tables = [name for name in tables if not _NO_FACTS.fullmatch(Path(name).name)]
    if not tables:
        raise InputError(f"{folder} holds no CSV, xlsx, JSON or Parquet file")
    within(len(tables), MAX_FILES, folder, "files")
    within(sum((folder / name).stat().st_size for name in tables), MAX_BYTES, folder, "bytes")
    return tables


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def _readings(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each way to take a name as a family and a language, the likelier first."""
    for size in (2, 1):
        for start in reversed(range(len(words) - size + 1)):
            if code := mentioned_language(words[start : start + size]):
                yield " ".join(words[:start] + words[start + size :]), code
    yield " ".join(words), ""


def _name_languages(sources: list[Source]) -> None:
    """Of several words that could be a language, it is the one that varies between files."""
    readings = [list(_readings(source.words)) for source in sources]
    families = defaultdict(set)
    for family, code in (reading for own in readings for reading in own):
        families[family].add(code)
    for source, own in zip(sources, readings, strict=True):
        source.family, source.language = max(own, key=lambda found: len(families[found[0]]))
        source.translated = len(families[source.family]) > 1


def _in_file(
    file: Path, name: str, settings: Settings, wanted: HeaderSpec, notes: list[str]
) -> Iterator[Source]:
    parts = read_parts(file, settings.encoding, notes, wanted)
    words = _words(_SHARD.sub("", name.removesuffix(file.suffix)))
    named = list(parts)
    for part in (
        _chosen(named, settings.sheet, "--sheet", file) if settings.sheet and all(named) else named
    ):
        if len(parts) == 1:
            yield Source(name, parts[part], words)
        else:
            yield Source(f"{name}[{part}]", parts[part], words + _words(part))


def find_sources(
    path: Path, settings: Settings, wanted: HeaderSpec, notes: list[str]
) -> list[Source]:
    if path.is_dir():
        sources: list[Source] = []
        for name in _files(path, settings.files, notes):
            sources += _in_file(path / name, name, settings, wanted, notes)
    else:
        sources = list(_in_file(path, path.name, settings, wanted, notes))
        if len(sources) > 1:
            # In "delete.xlsx", the sheet "keep" has one role, not two.
            for source in sources:
                del source.words[: len(_words(path.stem))]
    if path.is_dir() and len(sources) == 1:
        sources[0].words[:0] = _words(path.resolve().name)
    _name_languages(sources)
    return sources
