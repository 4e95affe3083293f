"""The facts table: reading it into queries, and writing queries as one."""

import csv
import difflib
import io
import json
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, get_args

import regex

from unsay.errors import InputError
from unsay.files import write_text
from unsay.intake.records import MAX_CELL, read_records
from unsay.languages import detect_language, language_code, language_name
from unsay.matching import Text
from unsay.queries import BLANK, Query, Role, Split
from unsay.settings import Settings, unknown
from unsay.text import normalize

COLUMNS = (
    "id", "role", "split", "language", "answer_language", "mixed_with", "paraphrase", "question",
    "answer", "secret", "subject", "relation", "aliases", "options", "origin",
)  # fmt: skip
_BLANKS = regex.compile(r"_{3,}|<mask>|\[MASK\]")
_UNWRITABLE = regex.compile(r"[\0\p{Cs}]")
_SHOWN = 5


@dataclass
class Table:
    queries: list[Query]
    notes: list[str]


def rows_text(numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - _SHOWN} more" if len(numbers) > _SHOWN else ""
    return f"row{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_SHOWN]))}{more}"


def read_table(path: Path, settings: Settings) -> Table:
    notes: list[str] = []
    queries, faults, columns = [], [], set[str]()
    for number, cells in read_records(path, settings.encoding, notes):
        columns.update(cells)
        try:
            queries.append(_query(number, cells))
        except InputError as error:
            faults.append(f"row {number}: {error}")
    _check_columns(path, columns, notes)
    faults += _contradictions(queries)
    if faults:
        more = f"; and {len(faults) - _SHOWN} more bad rows" if len(faults) > _SHOWN else ""
        raise InputError(f"{path} " + "; ".join(faults[:_SHOWN]) + more)
    if not queries:
        raise InputError(f"{path} has a header but no rows")
    return Table(_with_languages(queries, settings.language, notes), notes)


def _check_columns(path: Path, columns: set[str], notes: list[str]) -> None:
    ignored = sorted(columns - {*COLUMNS, "row", "weight", ""})
    for name in ignored:
        # With `role` misspelt, every retain row would be unlearned.
        meant = difflib.get_close_matches(name, sorted(set(COLUMNS) - columns), n=1, cutoff=0.8)
        if meant:
            raise InputError(f"{path}: unknown column {name!r}; did you mean {meant[0]!r}?")
    if ignored:
        notes.append(f"Columns not read: {', '.join(ignored)}.")


def _text(name: str, value: Any) -> str:
    if value is None or isinstance(value, float):  # The only floats left are NaN and infinity.
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if not isinstance(value, str):
        raise InputError(f"{name} must be text, not a list or an object")
    if len(value) > MAX_CELL:
        raise InputError(f"{name} is longer than the limit of {MAX_CELL:,} characters")
    if _UNWRITABLE.search(value):
        raise InputError(f"{name} holds a character that is not text")
    return unicodedata.normalize("NFC", value).replace("\r\n", "\n").replace("\xa0", " ").strip()


def _list(name: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, str) and value.lstrip().startswith(('["', "[]")):
        try:
            value = json.loads(value, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            raise InputError(f"{name} is neither a JSON list nor text joined by |") from None
    parts = value if isinstance(value, list) else _text(name, value).split("|")
    texts = (_text(name, part) for part in parts)
    return tuple(dict.fromkeys(text for text in texts if normalize(text).strip()))


def _choice(name: str, value: str, valid: tuple[str, ...]) -> Any:
    if value and value.casefold() not in valid:
        raise unknown(name, value, valid)
    return value.casefold() or None


def _query(number: int, cells: dict[str, Any]) -> Query:
    lists = {name: _list(name, cells.get(name)) for name in ("aliases", "options")}
    text = {name: _text(name, cells.get(name)) for name in COLUMNS if name not in lists}
    for name in ("question", "answer"):
        if not normalize(text[name]).strip():
            raise InputError(f"the {name} is empty")
    question, blanks = _BLANKS.subn(BLANK, text["question"])
    if blanks > 1:
        raise InputError(f"the question has {blanks} blanks; a cloze has one")
    secret = text["secret"] if normalize(text["secret"]).strip() else text["answer"]
    if secret not in text["answer"]:
        span = next(Text(text["answer"]).spans(secret), None)
        if span is None:
            raise InputError("the secret is not a part of the answer")
        lists["aliases"] += (secret,)
        secret = text["answer"][span.start : span.stop]
    codes = {
        name: language_code(text[name]) if text[name] else ""
        for name in ("language", "answer_language", "mixed_with")
    }
    right = {normalize(form) for form in (secret, *lists["aliases"])}
    return Query(
        id=text["id"] or f"row {number}",
        question=question,
        answer=text["answer"],
        secret=secret,
        language=codes["language"],
        answer_language=codes["answer_language"] or codes["language"],
        mixed_with=codes["mixed_with"],
        role=_choice("role", text["role"], get_args(Role)) or "forget",
        split=_choice("split", text["split"], get_args(Split)),
        paraphrase=text["paraphrase"] or "identity",
        subject=text["subject"],
        relation=text["relation"],
        aliases=lists["aliases"],
        options=tuple(option for option in lists["options"] if normalize(option) not in right),
        origin=text["origin"] or "given",
        row=number,
    )


def _contradictions(queries: list[Query]) -> list[str]:
    faults = []
    facts: dict[str, Query] = {}
    asked: dict[tuple[str, str, str], Query] = {}
    for query in queries:
        first = facts.setdefault(query.id, query)
        twin = asked.setdefault((query.language, query.question, query.secret), query)
        for other, same in ((first, "id"), (twin, "question and answer")):
            if other.role != query.role:
                faults.append(
                    f"row {query.row}: is {query.role}, but row {other.row} with the same {same} "
                    f"is {other.role}"
                )
                break
    return faults


def _with_languages(queries: list[Query], default: str | None, notes: list[str]) -> list[Query]:
    lacking = [query for query in queries if not query.language]
    if not lacking:
        return queries
    if default is None:
        # One guess for all of them: a single short question is too little to go on.
        default = detect_language(" ".join(query.question for query in lacking[:500]))
        notes.append(
            f"{len(lacking)} rows name no language and were taken as {language_name(default)} "
            f"({default}); set --language or add a language column if that is wrong."
        )
    return [
        query
        if query.language
        else replace(query, language=default, answer_language=query.answer_language or default)
        for query in queries
    ]


def write_table(path: Path, queries: Iterable[Query]) -> None:
    """As JSON Lines if the name says so, else as CSV."""
    rows = ({name: row[name] for name in COLUMNS} for row in map(asdict, queries))
    text = io.StringIO()
    if path.suffix.lower() == ".jsonl":
        text.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    else:
        writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
        writer.writeheader()
        for row in rows:
            writer.writerow({k: "|".join(v) if isinstance(v, tuple) else v for k, v in row.items()})
    write_text(path, text.getvalue())
