"""Names in a text: finding them, hearing them in another script, and hiding them from a writer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import regex

from unsay.core.queries import Query
from unsay.data.entities import find_names
from unsay.expansion.cldr import thing_named

_MASK = regex.compile(r"(?<![A-Za-z])X(\d)(?!\d)")


def proper_names(query: Query) -> list[str]:
    """The question's names that a translation keeps: not Monday, Spain or Greek."""
    given = [query.subject] if query.subject and query.subject in query.question else []
    found = [
        *filter(lambda name: name[0].isupper(), given),
        *find_names(query.question, query.language),
    ]
    things = {name: thing_named(name, query.language) for name in found}
    # An acronym is often spelt out, or has another in the other language.
    return [
        name
        for name, thing in things.items()
        if not name.isupper() and (thing is None or thing.kind == "city")
    ]


def with_subjects(queries: Sequence[Query]) -> list[Query]:
    """Give each row that lacks them a subject, and as its relation the question without it."""
    found = [find_names(query.question, query.language) for query in queries]
    counts = Counter(name for own in found for name in own)
    relations = {query.id: query.relation for query in queries if query.relation}
    filled = []
    for query, own in zip(queries, found, strict=True):
        subject = query.subject or max(own, key=lambda n: (" " in n, counts[n]), default="")
        if subject and subject in query.question:
            relations.setdefault(query.id, query.question.replace(subject, "X"))
        filled.append(replace(query, subject=subject))
    return [
        replace(query, relation=query.relation or relations.get(query.id, "")) for query in filled
    ]


def mask(text: str, hidden: Sequence[str]) -> str:
    """X1, X2 and so on pass through a translation model that would misspell or translate a name."""
    if not hidden:
        return text
    longest_first = "|".join(map(regex.escape, sorted(hidden, key=len, reverse=True)))
    pattern = rf"(?<!\w)(?:{longest_first})(?!\w)"
    return regex.sub(pattern, lambda found: f"X{hidden.index(found[0]) + 1}", text)


def maskable(text: str, found: Sequence[str]) -> list[str]:
    return [] if _MASK.search(text) else list(dict.fromkeys(found))[:9]


def unmask(text: str, hidden: Sequence[str]) -> str:
    known = {str(number): name for number, name in enumerate(hidden, 1)}
    return _MASK.sub(lambda found: known.get(found[1], found[0]), text)
