"""Retain rows that state what is to be forgotten. Training on them would teach it again."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import regex

from unsay.core.matching import Text, clues, required_clues
from unsay.core.matching.vocabulary import listed
from unsay.core.queries import BLANK, Query
from unsay.data.entities import NAMES

_OPENS = regex.compile(r"(?<=^\W*|[.!?]\W+)")
_GOES_ON = regex.compile(r" (?:is|was|has|had)\b| \p{Ll}+s\b[^?]*\.")
_IDENTIFIER = regex.compile(r"\w@\w|^\D*+(?:\d\D*+){9}")


def opens_sentence(name: regex.Match[str]) -> bool:
    return _OPENS.match(name.string, name.start()) is not None


def subject_names(query: Query) -> list[tuple[str, ...]]:
    """Sets of names, each of which tells that a text is about this row's subject."""
    if query.subject:
        return [(query.subject,)]
    names = []
    for run in NAMES.finditer(query.question):
        words = run[0].removesuffix("'s").split()
        # A sentence's first word has a capital whatever it is, unless it is plainly a name's.
        named = not opens_sentence(run) or (
            len(words) > 1
            and words[0].lower() not in listed("english")
            and (BLANK in query.question or _GOES_ON.match(query.question, run.end()))
        )
        names.append(" ".join(words if named else words[1:]))
    whole: list[tuple[str, ...]] = [(name,) for name in names if " " in name]
    return whole or ([tuple(filter(None, names))] if any(names) else [])


def _statements(queries: Sequence[Query]) -> dict[tuple[str, ...], int]:
    """The forget row that a text gives away by holding all of these."""
    rows: dict[tuple[str, ...], int] = {}
    for query in queries:
        if query.role == "forget":
            about = subject_names(query)
            for form in (query.secret, *query.aliases):
                # Many are born in Lisbon, but an address or account number is one person's.
                for names in [()] if _IDENTIFIER.search(form) else about:
                    rows.setdefault((form, *names), query.row)
    return rows


def retain_rows_with_secrets(queries: Sequence[Query]) -> dict[Query, int]:
    """Each retain row that holds a secret together with its subject, and that secret's row."""
    retain = [query for query in queries if query.role == "retain"]
    if not retain:
        return {}
    # An index spares trying every secret on every row.
    statements, required = _statements(queries), cache(required_clues)
    needs = {statement: frozenset().union(*map(required, statement)) for statement in statements}
    wanted = frozenset().union(*needs.values())
    numbers = any(not clue[0].isalpha() for clue in wanted)
    holders: dict[str, set[int]] = defaultdict(set)
    for index, query in enumerate(retain):
        for clue in clues(f"{query.question}\n{query.answer}", numbers=numbers) & wanted:
            holders[clue].add(index)
    telling: dict[Query, int] = {}
    for statement, needed in needs.items():
        if not needed or not needed <= holders.keys():
            continue
        for index in set.intersection(*sorted((holders[clue] for clue in needed), key=len)):
            query = retain[index]
            if all(map(Text(f"{query.question}\n{query.answer}").holds, statement)):
                telling.setdefault(query, statements[statement])
    return telling
