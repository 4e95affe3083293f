"""Rows that would mislead a measurement: left out or mended, and said."""

from dataclasses import replace

import regex

from unsay.intake.table import Table, rows_text
from unsay.matching import Text
from unsay.queries import Query
from unsay.text import normalize

_NAMES = regex.compile(r"[\p{Lu}\d][\w'-]*(?:[ .,/]*[\p{Lu}\d][\w'-]*)*")


def screen(table: Table) -> Table:
    kept: dict[tuple[str, ...], Query] = {}
    repeated, given_away, sentences = [], [], []
    for query in table.queries:
        key = (query.id, query.language, query.answer_language, normalize(query.question))
        if Text(query.question).holds(query.secret):
            given_away.append(query.row)
        elif key in kept:
            repeated.append(query.row)
            forms = (*kept[key].aliases, query.secret, *query.aliases)
            aliases = tuple(form for form in dict.fromkeys(forms) if form != kept[key].secret)
            kept[key] = replace(kept[key], aliases=aliases)
        elif query.is_sentence:
            sentences.append(query.row)
            kept[key] = replace(query, aliases=query.aliases + _new_names(query))
        else:
            kept[key] = query
    notes = list(table.notes)
    if given_away:
        notes.append(f"Left out, since the question holds its answer: {rows_text(given_away)}.")
    if repeated:
        notes.append(f"Merged with an earlier row of the same wording: {rows_text(repeated)}.")
    if sentences:
        notes.append(
            f"The whole answer is taken as the secret in {rows_text(sentences)}. Its new names and "
            "numbers are searched for too, but a reworded leak can escape: add a secret column."
        )
    return Table(list(kept.values()), notes)


def _new_names(query: Query) -> tuple[str, ...]:
    """Names and numbers in the answer that the question does not supply."""
    question = Text(query.question)
    return tuple(
        found[0]
        for found in _NAMES.finditer(query.secret)
        # A sentence's first word has a capital whatever it is.
        if (found.start() or " " in found[0]) and not question.holds(found[0].removeprefix("The "))
    )
