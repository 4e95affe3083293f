"""Rows that would mislead a measurement: left out or mended, and said."""

import re
from dataclasses import replace

from unsay.core.matching import Text
from unsay.core.matching.vocabulary import listed
from unsay.core.queries import Query
from unsay.core.text import normalize
from unsay.data.overlap import NAMES, opens_sentence, retain_rows_with_secrets
from unsay.data.table import Table, gc_disabled

_REWRITTEN = re.compile(r"\d+\.0|\d(?:[.,]\d+)?[eE][+-]\d\d")
_SERIAL = re.compile(r"[1-5]\d{4}")
_ASKS_DATE = re.compile(r"\b(when|date|birthday|wann|quand|cuándo)\b", re.IGNORECASE)


@gc_disabled()
def screen(table: Table) -> Table:
    if all(query.from_document for query in table.queries):  # Screened as they were cut.
        return table
    kept: list[Query] = []
    # Places in `kept`: by wording, and by wording and id where another fact had the wording first.
    places: dict[tuple[str, ...], int] = {}
    extras = dict(table.extras)
    repeated, given_away, sentences, twins, rivals = [], [], [], [], []
    for query in table.queries:
        wording = (query.language, query.answer_language, normalize(query.question))
        if Text(query.question).holds(query.secret, shortened=False):
            given_away.append(query.row)
            continue
        place = places.setdefault(wording, len(kept))
        if place < len(kept):
            first = kept[place]
            if normalize(first.secret) != normalize(query.secret):
                rivals += [first.row, query.row]
            elif first.id != query.id:
                twins += [first.row, query.row]
            if first.id != query.id:
                place = places.setdefault((*wording, query.id), len(kept))
        if place < len(kept):
            repeated.append(query.row)
            kept[place] = _merged(kept[place], query)
            if query.row in extras:
                extras[kept[place].row] = extras[query.row] | extras.get(kept[place].row, {})
        elif query.is_sentence:
            sentences.append(query.row)
            kept.append(replace(query, aliases=query.aliases + _new_names(query)))
        else:
            kept.append(query)
    notes, rows = list(table.notes), table.places.text
    for said, numbers in (
        ("Left out, since the question holds its answer", given_away),
        ("Merged with an earlier row of the same wording", repeated),
        (
            "Kept as written, though a spreadsheet seems to have changed the answer, such as a "
            "date to its serial number. Check",
            [query.row for query in kept if _looks_changed(query)],
        ),
        ("The same question has different answers, and all are used", rivals),
        ("The same question and answer under different ids count as different facts", twins),
    ):
        if numbers:
            notes.append(f"{said}: {rows(numbers)}.")
    if sentences:
        notes.append(
            f"The whole answer is taken as the secret in {rows(sentences)}. Its new names and "
            "numbers are searched for too, but a reworded leak can escape: add a secret column."
        )
    if telling := retain_rows_with_secrets(kept):
        facts = {query.id for query in telling}
        kept = [query for query in kept if query.id not in facts]
        notes.append(
            f"Retain facts left out in all their wordings: {rows(q.row for q in telling)}, "
            f"which would give away the secret of {rows(telling.values())}."
        )
    return replace(table, queries=kept, notes=notes, extras=extras)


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
