"""Rows that would mislead a measurement: left out or mended, and said."""

import re
from dataclasses import replace

from unsay.core.matching import Text
from unsay.core.matching.vocabulary import listed
from unsay.core.queries import Query
from unsay.core.text import normalize
from unsay.data.entities import NAMES
from unsay.data.languages import label_notes
from unsay.data.overlap import opens_sentence, retain_rows_with_secrets
from unsay.data.rows import SUBJECT_SLOT
from unsay.data.table import Table, gc_disabled

SENTENCE_NOTE = "The whole answer is taken as the secret in"
_REWRITTEN = re.compile(r"\d+\.0|\d(?:[.,]\d+)?[eE][+-]\d\d")
_SERIAL = re.compile(r"[1-5]\d{4}")
_ASKS_DATE = re.compile(r"\b(when|date|birthday|wann|quand|cuándo)\b", re.IGNORECASE)


@gc_disabled()
def screen(table: Table) -> Table:
    """The table less the rows that give a secret away or repeat another, with notes."""
    if all(query.from_document for query in table.queries):  # Screened as they were cut.
        return table
    kept: list[Query] = []
    # Indices into `kept`: by wording, and by wording and id where another fact had it first.
    indices: dict[tuple[str, ...], int] = {}
    extras = dict(table.extras)
    repeated, given_away, sentences, duplicated, conflicting = [], [], [], [], []
    for query in table.queries:
        wording = (query.language, query.answer_language, normalize(query.question))
        if Text(query.question).holds(query.secret, shortened=False):
            given_away.append(query.row)
            continue
        index = indices.setdefault(wording, len(kept))
        if index < len(kept):
            first = kept[index]
            if normalize(first.secret) != normalize(query.secret):
                conflicting += [first.row, query.row]
            elif first.id != query.id:
                duplicated += [first.row, query.row]
            if first.id != query.id:
                index = indices.setdefault((*wording, query.id), len(kept))
        if index < len(kept):
            repeated.append(query.row)
            kept[index] = _merged(kept[index], query)
            if query.row in extras:
                extras[kept[index].row] = extras[query.row] | extras.get(kept[index].row, {})
        elif query.is_sentence:
            sentences.append(query.row)
            kept.append(replace(query, aliases=query.aliases + _new_names(query)))
        else:
            kept.append(query)
    notes, rows = list(table.notes), table.locations.describe
    for message, numbers in (
        ("Left out, since the question holds its answer", given_away),
        ("Merged with an earlier row of the same wording", repeated),
        (
            "Kept as written, though a spreadsheet seems to have changed the answer, such as a "
            "date to its serial number. Check",
            [query.row for query in kept if _looks_changed(query)],
        ),
        ("The same question has different answers, and all are used", conflicting),
        (
            "Asked as written, though the question seems to have a slot such as {}. A subject "
            "column would fill it",
            [q.row for q in kept if not q.subject and SUBJECT_SLOT.search(q.question)],
        ),
        ("The same question and answer under different ids count as different facts", duplicated),
    ):
        if numbers:
            notes.append(f"{message}: {rows(numbers)}.")
    if sentences:
        notes.append(
            f"{SENTENCE_NOTE} {rows(sentences)}. Its new names and numbers are searched for too, "
            "but a reworded leak can escape: add a secret column."
        )
    if revealing := retain_rows_with_secrets(kept):
        facts = {query.id for query in revealing}
        kept = [query for query in kept if query.id not in facts]
        notes.append(
            f"Retain facts left out in all their wordings: {rows(q.row for q in revealing)}, "
            f"which would give away the secret of {rows(revealing.values())}."
        )
    notes += label_notes(kept, table.locations)
    left_out = table.left_out_facts + len(_forget_ids(table.queries) - _forget_ids(kept))
    return replace(table, queries=kept, notes=notes, extras=extras, left_out_facts=left_out)


def _forget_ids(queries: list[Query]) -> set[str]:
    return {query.id for query in queries if query.role == "forget"}


def _looks_changed(query: Query) -> bool:
    if _SERIAL.fullmatch(query.secret):
        return _ASKS_DATE.search(query.question) is not None
    return _REWRITTEN.fullmatch(query.secret) is not None


def _merged(first: Query, again: Query) -> Query:
    forms = dict.fromkeys((*first.aliases, again.secret, *again.aliases))
    aliases = tuple(form for form in forms if form != first.secret)
    options = tuple(option for option in first.options or again.options if option not in forms)
    return replace(first, aliases=aliases, options=options)


def _new_names(query: Query) -> tuple[str, ...]:
    """Names and numbers in the answer that the question does not supply."""
    question, names = Text(query.question), []
    for run in NAMES.finditer(query.secret):
        first, _, rest = run[0].partition(" ")
        name = run[0]
        # A sentence's first word has a capital whatever it is.
        if (
            opens_sentence(run)
            and first.isalpha()
            and (not rest or first.lower() in listed("english"))
        ):
            name = rest
        if name and name != "I" and not question.holds(name):
            names.append(name)
    return tuple(names)
