"""Text aligned across languages by position: the FLORES, SIB-200 and NTREX layouts."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from unsay.core.errors import InputError
from unsay.core.languages import language_code, letters_of, script_of
from unsay.data.formats.text import read_text

_TAG = re.compile(r"[a-z]{2,3}([-_]([A-Z][a-z]{3}|[A-Z]{2}))?")
_LINE_SUFFIXES = (".txt", ".dev", ".devtest")
_SUBFOLDERS = (".", "NTREX-128", "dev", "devtest")
_SIB_SPLITS = ("dev.tsv", "test.tsv", "train.tsv")
_SHARED_SCRIPTS = ("Latn", "Arab", "Cyrl", "Deva")


def read_parallel(path: Path) -> dict[str, list[str]] | None:
    """Each language's sentences, aligned by position. None if `path` has no such layout."""
    if not path.is_dir():
        return None
    texts = _sib(path) or aligned_lines(aligned_files(path), None, [])
    if not texts:
        return None
    # A sentence that one language lacks would shift or blank its partners.
    whole = [row for row in zip(*texts.values(), strict=True) if all(row)]
    if not whole:
        raise InputError(f"{path} has no sentence that is given in all its languages")
    return {code: list(lines) for code, lines in zip(texts, zip(*whole, strict=True), strict=True)}


def tag_code(tag: str) -> str | None:
    """The language that a part of a file's name stands for, if it has the form of a tag."""
    try:
        return language_code(tag) if _TAG.fullmatch(tag) else None
    except InputError:
        return None


def aligned_files(path: Path) -> dict[Path, str]:
    """Files of one sentence a line, each with the language tag that ends its name."""
    for folder in (path / name for name in _SUBFOLDERS if (path / name).is_dir()):
        named = {
            file: file.stem.rpartition(".")[2]
            for file in sorted(folder.iterdir())
            if file.suffix in _LINE_SUFFIXES and not file.name.startswith(".")
        }
        tagged = {file: tag for file, tag in named.items() if tag_code(tag)}
        if len(tagged) > 1:
            return tagged
    return {}


def aligned_lines(
    files: dict[Path, str], encoding: str | None, notes: list[str]
) -> dict[str, list[str]]:
    """Lines by language code, from files and their tags. Raises if their lengths differ."""
    texts = {file: read_lines(file, encoding, notes) for file in files}
    # Blank lines at the end are an editor's, unless other files have sentences there.
    lengths = Counter(len("\n".join(lines).rstrip("\n").split("\n")) for lines in texts.values())
    usual = max(lengths, key=lambda length: (lengths[length], length), default=0)
    for file, lines in texts.items():
        if len(lines) < usual or any(lines[usual:]):
            raise InputError(
                f"{file} has {len(lines)} lines where the other files have {usual}, "
                "so they are not aligned"
            )
    return _main_varieties(((files[f], f, lines[:usual]) for f, lines in texts.items()), notes)


def read_lines(file: Path, encoding: str | None, notes: list[str]) -> list[str]:
    # Not `splitlines`, which also cuts at U+2028 and would shift the alignment.
    return [line.strip() for line in io.StringIO(read_text(file, encoding, notes), newline=None)]


def _main_varieties(
    texts: Iterable[tuple[str, Path, list[str]]], notes: list[str]
) -> dict[str, list[str]]:
    """Of several varieties of a language (`eng`, `eng-IN`), the one with the plainest name."""
    varieties: dict[str, list[tuple[str, Path, list[str]]]] = defaultdict(list)
    for tag, file, lines in texts:
        varieties[_as_written(tag, lines)].append((tag, file, lines))
    for code, group in varieties.items():
        group.sort(
            key=lambda text: (text[0][:3] != code[:3], len(text[0]), len(text[1].name), text[0])
        )
    if spare := [file.name for group in varieties.values() for _, file, _ in group[1:]]:
        notes.append(f"Not read, as a second text in one language: {', '.join(spare)}.")
    return {code: group[0][2] for code, group in sorted(varieties.items())}


def _as_written(tag: str, lines: Sequence[str]) -> str:
    """A bare tag implies its usual script, but NTREX writes Shilha in Arabic letters."""
    code, sample = language_code(tag), " ".join(lines[:20])[:2000]
    if len(tag) > 3 or _share(script_of(code), sample) > 0.1:
        return code
    script = max(_SHARED_SCRIPTS, key=lambda script: _share(script, sample))
    return f"{code[:3]}_{script}" if _share(script, sample) > 0.5 else code


def _share(script: str, text: str) -> float:
    return len(letters_of(script).findall(text)) / max(1, sum(map(str.isalpha, text)))


def _sib(path: Path) -> dict[str, list[str]]:
    """A folder per language, its rows joined on `index_id`."""
    tables = {
        folder: {key: text for file in files for key, text in _sib_rows(file).items()}
        for folder in sorted(path.iterdir())
        if tag_code(folder.name)
        and (files := [folder / name for name in _SIB_SPLITS if (folder / name).is_file()])
    }
    keys = sorted({key for rows in tables.values() for key in rows}, key=lambda k: (len(k), k))
    return _main_varieties(
        ((f.name, f, [rows.get(key, "") for key in keys]) for f, rows in tables.items()), []
    )


def _sib_rows(file: Path) -> dict[str, str]:
    text = io.StringIO(read_text(file, None, []), newline="")
    reader = csv.DictReader(text, delimiter="\t", restval="", strict=True)
    try:
        if not {"index_id", "text"} <= set(reader.fieldnames or ()):
            raise InputError(f"{file} needs the tab-separated columns index_id and text")
        return {row["index_id"].strip(): row["text"].strip() for row in reader}
    except csv.Error as error:
        raise InputError(f"{file} row {reader.line_num + 1}: {error}; check its quotes") from None
