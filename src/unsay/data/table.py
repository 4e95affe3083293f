"""The facts table: reading it into queries, and writing queries as one."""

import csv
import gc
import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from unsay.core.errors import InputError
from unsay.core.files import write_text
from unsay.core.matching import leaks
from unsay.core.queries import Query
from unsay.data.columns import COLUMNS
from unsay.data.documents.queries import document_queries
from unsay.data.documents.read import holds_documents
from unsay.data.errors import RowErrors, RowLocations
from unsay.data.formats.headers import Cells
from unsay.data.reader import TableReader
from unsay.settings import Settings


@dataclass
class Table:
    """A request's queries, and the notes for the user on how they were read."""

    queries: list[Query]
    notes: list[str]
    extras: dict[int, Cells] = field(default_factory=dict)
    """By `Query.row`, a benchmark's own fields, such as TOFU's `perturbed_answer`."""
    locations: RowLocations = field(default_factory=RowLocations)
    left_out_facts: int = 0
    """Forget facts of which screening left out every row. Nothing is done or shown for them."""
    details: dict[str, Any] = field(default_factory=dict)
    """What the run's record says about how it was made."""


@contextmanager
def gc_disabled() -> Iterator[None]:
    """Rows form no cycles, and searching millions of them for some takes longer than reading."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@gc_disabled()
def read_table(path: Path, settings: Settings) -> Table:
    """Read a request, as it is written.

    Args:
        path: A facts table, documents, or a folder of either.
        settings: Those of reading tables and documents.

    Returns:
        The queries, not yet screened or split.
    """
    if not (settings.files or settings.columns) and holds_documents(path):
        notes: list[str] = []
        return Table(document_queries(path, settings, notes), notes)
    try:
        reader = TableReader(path, settings)
        _check_roles_agree(reader.queries, reader.errors, reader.locations)
        reader.finish()
    except InputError as error:
        if not ((settings.files or settings.columns) and holds_documents(path)):
            raise
        raise InputError(
            f"{path} seems to hold documents, but --files and --columns are for tables. Choose "
            f"among documents with --document-languages or --forget-documents. As a table: {error}"
        ) from None
    if rows := _several_answers(reader.queries, reader.generated_ids):
        reader.notes.append(
            "Rows with one id count as one fact, yet these have different answers in one language. "
            f"If they are different facts, give each its own id: {reader.locations.describe(rows)}."
        )
    queries = _join_repeated_facts(reader.queries, reader.generated_ids)
    return Table(queries, reader.notes, reader.extras, reader.locations)


def _wording(query: Query) -> tuple[str, str, str]:
    return query.language, query.question.casefold(), query.secret


def _check_roles_agree(queries: list[Query], errors: RowErrors, locations: RowLocations) -> None:
    roles = Counter(query.role for query in queries)
    if len(roles) < 2:
        return
    # Of two rows that clash, one is outside the commonest role, so only those need an index.
    commonest = max(roles, key=roles.__getitem__)
    others = [query for query in reversed(queries) if query.role != commonest]
    causes: dict[int, str] = {}
    for same, key in (("id", attrgetter("id")), ("question and answer", _wording)):
        index = {key(query): query for query in others}
        for query in queries:
            if (other := index.get(key(query), query)).role != query.role:
                early, late = sorted((query, other), key=attrgetter("row"))
                where = locations.describe([early.row])
                cause = f"is {late.role}, but {where} with the same {same} is {early.role}"
                causes.setdefault(late.row, cause)
    for row, cause in causes.items():
        errors.add(row, cause)


def _several_answers(queries: list[Query], generated_ids: set[str]) -> list[int]:
    """Rows whose answer is no form of the first that their id has in that language."""
    firsts: dict[tuple[str, str], Query] = {}
    rows = []
    for query in queries:
        if query.id not in generated_ids:
            first = firsts.setdefault((query.id, query.answer_language), query)
            if first.secret != query.secret and not any(
                leaks(a.answer, b.secret, b.aliases) for a, b in ((first, query), (query, first))
            ):
                rows += [first.row, query.row]
    return rows


def _join_repeated_facts(queries: list[Query], generated_ids: set[str]) -> list[Query]:
    """A fact with no id that repeats an earlier one is that one, and must not count twice."""
    if not generated_ids:
        return queries
    first: dict[tuple[str, str, str], str] = {}
    same: dict[str, str] = {}
    for query in queries:
        twin = first.setdefault((query.language, query.question, query.answer), query.id)
        # One wording decides, the English if any: a poor translation can make two facts alike.
        deciding = query.id not in same or query.language == "eng_Latn"
        if query.id in generated_ids and query.paraphrase == "identity" and deciding:
            same[query.id] = twin
    return [
        query if same.get(query.id, query.id) == query.id else replace(query, id=same[query.id])
        for query in queries
    ]


def _cell(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    plain = not any("|" in item or item.startswith("[") for item in value)
    return "|".join(value) if plain else json.dumps(value, ensure_ascii=False)


def write_table(path: Path, queries: Iterable[Query]) -> None:
    """Write queries to `path`: as JSON Lines if its name says so, else as CSV."""
    rows = ({name: getattr(query, name) for name in COLUMNS} for query in queries)
    text = io.StringIO()
    if path.suffix.lower() == ".jsonl":
        text.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    else:
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(COLUMNS)
        writer.writerows(map(_cell, row.values()) for row in rows)
    write_text(path, text.getvalue())
