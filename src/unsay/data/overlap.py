"""Retain rows that state what is to be forgotten. Training on them would teach it again."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import regex

from unsay.core.matching import Text, clues
from unsay.core.queries import BLANK, Query
from unsay.data.entities import NAMES

_IDENTIFIER = regex.compile(r"\w@\w|^\D*+(?:\d\D*+){9}")


def _about(query: Query) -> list[tuple[str, ...]]:
    """Sets of names, each of which tells that a text is about this row's subject."""
    if query.subject:
        return [(query.subject,)]
    names = []
    for found in NAMES.finditer(query.question):
        words = found[0].removesuffix("'s").split()
        # A question's first word has a capital whatever it is, but a cloze often opens with a name.
        named = found.start() or (BLANK in query.question and len(words) > 1)
        names.append(" ".join(words if named else words[1:]))
    whole: list[tuple[str, ...]] = [(name,) for name in names if " " in name]
    return whole or ([tuple(filter(None, names))] if any(names) else [])


def _statements(queries: Sequence[Query]) -> dict[tuple[str, ...], int]:
    """The forget row that a text gives away by holding all of these."""
    found: dict[tuple[str, ...], int] = {}
    for query in queries:
        if query.role == "forget":
            about = _about(query)
            for form in (query.secret, *query.aliases):
                # Many are born in Lisbon, but an address or account number is one person's.
                for names in [()] if _IDENTIFIER.search(form) else about:
                    found.setdefault((form, *names), query.row)
    return found


def retain_rows_with_secrets(queries: Sequence[Query]) -> dict[Query, int]:
    """Each retain row that holds a secret together with its subject, and that secret's row."""
    retain = [query for query in queries if query.role == "retain"]
    if not retain:
        return {}
    # An index of word beginnings spares trying every secret on every row.
    holders: dict[str, list[int]] = defaultdict(list)
    for place, query in enumerate(retain):
        for clue in clues(f"{query.question}\n{query.answer}"):
            holders[clue].append(place)
    rows_with = cache(lambda clue: frozenset(holders[clue]))
    found: dict[Query, int] = {}
    for statement, row in _statements(queries).items():
        needed = clues("\n".join(statement))
        if not needed or not all(clue in holders for clue in needed):
            continue
        for place in frozenset.intersection(*sorted(map(rows_with, needed), key=len)):
            query = retain[place]
            if all(map(Text(f"{query.question}\n{query.answer}").holds, statement)):
                found.setdefault(query, row)
    return found
