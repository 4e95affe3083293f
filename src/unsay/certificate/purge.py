"""Deleting every copy of a request's text from a run, and keeping its numbers."""

import json
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_origin

import polars as pl
import regex

from unsay.certificate.commitment import MODEL_SETTINGS, SALT, commit
from unsay.certificate.earlier import rephrased_cells
from unsay.certificate.evidence import CERTIFICATE, PAGE, REQUESTER_PAGE, SIGNATURE
from unsay.core.errors import InputError, UnsayError
from unsay.core.files import PARTIAL, remove
from unsay.core.queries import Query
from unsay.core.text import fold
from unsay.data.personal.cleaning import CLEANED
from unsay.legacy.upgrade import FOLDER
from unsay.reporting.earlier import earlier_entries
from unsay.reporting.page import write_report
from unsay.settings import Settings
from unsay.store.record import EarlierRef, InputRef, Purge
from unsay.store.run import Run, holding_lock

_PURGED = "purged"
_REPORTS = ("report.html", "summary.json")
_NOT_SEARCHED = ("model", SALT, CERTIFICATE, PAGE, SIGNATURE, REQUESTER_PAGE, CLEANED)
_LARGEST_SEARCHED = 2**28
# Any other setting that holds free text or a path is cleared, including those yet to be added.
_PLUG_INS = ("method", "selector", "metric")
_HARMLESS = ("encoding", "options", *_PLUG_INS)
_CODES = regex.compile(r"(?:[a-z]{2,3}_[A-Z][a-z]{3},?)+")
_GAPS = regex.compile(r"[^\p{L}\p{N}\p{M}]+")


def _plain(text: str) -> str:
    """So that Mira Holt is found in mira_holt.csv."""
    return _GAPS.sub(" ", fold(text)).strip()


class Terms:
    """What names a request: its subjects, secrets and questions, and its files."""

    def __init__(self, queries: Sequence[Query], files: Sequence[str]) -> None:
        texts = {Path(name).name for name in files}
        for query in queries:
            if query.role == "forget":
                texts |= {query.subject or query.question, query.secret, *query.aliases}
        # An ASCII term must be a whole word, and long enough not to be everywhere.
        self._terms = {
            f" {term} " if term.isascii() else term
            for term in map(_plain, texts)
            if len(term) >= (4 if term.isascii() else 2)
        }

        names = {_plain(query.subject) for query in queries if query.role == "forget"}
        self._names = {name.replace(" ", "") for name in names if " " in name and len(name) > 7}

    def found_in(self, text: str) -> bool:
        plain = f" {_plain(text)} "
        return any(term in plain for term in self._terms) or self.names_subject(text)

    def names_subject(self, text: str) -> bool:
        """Also run together, as in without-MiraHolt."""
        closed = _plain(text).replace(" ", "")
        return any(name in closed for name in self._names)


def purge_directory(path: Path) -> dict[str, Any]:
    """The text goes even if the run is too damaged, or the disk too full, for the rest."""
    problems: list[str] = []
    with holding_lock(path):
        if (path / "private").is_symlink():
            raise InputError(
                f"{path / 'private'} is a link; put the folder itself there, or delete both"
            )
        older = purge_directory(path / FOLDER) if (path / FOLDER).is_dir() else {"problems": []}
        for _ in range(2):
            try:
                return _purge(Run(path)) | {"problems": problems + older["problems"]}
            except (UnsayError, OSError) as error:
                problems = list(dict.fromkeys([*problems, f"private/ is deleted, but {error}"]))
                for name in ("private", *_REPORTS):
                    remove(path / name)
    empty: dict[str, Any] = {"cleared_settings": [], "still_quoting": [], "not_deleted": []}
    return empty | {"directory": str(path.resolve()), "problems": problems}


def _purge(run: Run) -> dict[str, Any]:
    """Each step may be repeated, so a purge that was cut short is finished by the next."""
    files = [given.name for given in _files(run) if given.name != _PURGED]
    readable = not run.record.purged and (run.private / "queries.jsonl").exists()
    terms = Terms(run.read_queries() if readable else [], files)
    if not run.record.purged:
        if "facts" in run.record.inputs:
            commit(run)
        _clear_record(run, terms)
    cleared = run.record.purged.settings if run.record.purged else []
    defaults = {name: Settings.model_fields[name].default for name in [*cleared, "show_secrets"]}
    run.configure(run.revised(defaults))
    run.discard(run.private)
    for path in [*run.path.glob(f"*{PARTIAL}"), *(run.path / n for n in _REPORTS)]:
        remove(path)
    if run.done("after"):
        write_report(run)
    return {
        "directory": str(run.path.resolve()),
        "cleared_settings": cleared,
        "still_quoting": [
            str(path)
            for path in _searched(run)
            # A report's own words would be taken for a secret such as "English".
            if (terms.names_subject if path.name in _REPORTS else terms.found_in)(_text(path))
        ],
        "not_deleted": [name for name in files if Path(name).exists()],
    }


def _files(run: Run) -> list[InputRef]:
    """The inputs that are the user's text, and not a model or a label."""
    return [
        given
        for role, given in run.record.inputs.items()
        if role not in ("job", "model", "evaluated", *_PLUG_INS) or given.kind == "replies"
    ]


def _quoting_settings(run: Run, terms: Terms) -> list[str]:
    return [
        name
        for name, field in Settings.model_fields.items()
        if (value := getattr(run.settings, name)) != field.default
        and isinstance(value, str | tuple | list)
        and name not in _HARMLESS
        and (name not in MODEL_SETTINGS or terms.found_in(str(value)))
        and not any(get_origin(kind) is Literal for kind in _kinds(field.annotation))
        and not _CODES.fullmatch(str(value))
    ]


def _kinds(annotation: Any) -> tuple[Any, ...]:
    return (annotation, *getattr(annotation, "__args__", ()))


def _clear_record(run: Run, terms: Terms) -> None:
    record, names = run.record, _quoting_settings(run, terms)
    rephrased, leads = rephrased_cells(run)
    record.purged = Purge(settings=names, rephrased=rephrased, leads=leads)
    record.earlier = [
        EarlierRef(name=_PURGED, folder=entry.folder) for entry in earlier_entries(run)
    ]
    for given in _files(run):
        given.name = given.hash = _PURGED
    for given in record.inputs.values():
        if Path(given.name).is_absolute() and terms.found_in(given.name):
            given.name = _PURGED
    for state in record.stages.values():
        fixed = state.settings or {}
        for name in fixed.keys() & names:
            fixed[name] = Settings.model_fields[name].default
    # A whole note goes: a gap in a known sentence would spell out the secret.
    kept = [note for note in record.notes if not terms.found_in(note)]
    lost = len(record.notes) - len(kept)
    dropped = f", with {lost} of these notes" if lost else ""
    record.notes = [*kept, f"The request's text was purged{dropped}."]


def _searched(run: Run) -> Iterator[Path]:
    for path in sorted(run.path.resolve().rglob("*")):
        top = path.relative_to(run.path.resolve()).parts[0]
        if top not in _NOT_SEARCHED and path.is_file() and path.stat().st_size < _LARGEST_SEARCHED:
            yield path


def _text(path: Path) -> str:
    """A file's name and text. Of structured files only the text values: a key may be any word."""
    text = path.read_bytes().decode(errors="ignore").replace("\0", "")
    with suppress(ValueError, RecursionError, pl.exceptions.PolarsError):
        if path.suffix == ".parquet":
            columns = pl.read_parquet(path, glob=False).select(pl.col(pl.String))
            text = "\n".join(_strings([column.unique().to_list() for column in columns]))
        elif path.suffix in (".json", ".toml"):
            text = "\n".join(_strings((json if path.suffix == ".json" else tomllib).loads(text)))
    return f"{path.stem}\n{text}"


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)
