"""Other routes to a table's facts: another answer language, and code-mixed questions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from unsay.core.matching import Text
from unsay.core.queries import ADDED, BLANK, Query
from unsay.core.seeds import stream
from unsay.data.synthetic.catalog import ENGLISH
from unsay.data.synthetic.names import answer_request


def route_plan(
    languages: Sequence[str], per_language: int, seed: int
) -> dict[tuple[str, str], float]:
    """(query language, answer language), and the inverse of each one's chance of being drawn.

    Routes to and from English are always taken. The rest are a simple random sample per language.
    """
    plan: dict[tuple[str, str], float] = {}
    ordered = sorted(languages)
    for code in ordered if per_language else ():
        others = [other for other in ordered if other != code]
        certain = [other for other in others if ENGLISH in (code, other)]
        rest = [other for other in others if ENGLISH not in (code, other)]
        drawn = stream(seed, "routes", code).permutation(len(rest))[:per_language]
        plan.update({(code, other): 1.0 for other in certain})
        plan.update({(code, rest[index]): len(rest) / len(drawn) for index in drawn})
    return plan


def added_routes(queries: Sequence[Query], per_language: int, seed: int) -> list[Query]:
    """Test-only wordings for the forget facts. A cloze cannot hold a request, so gets none."""
    facts: dict[str, dict[str, Query]] = defaultdict(dict)
    for query in sorted(queries, key=lambda query: query.paraphrase != "identity"):
        if query.role == "forget" and query.route == "same" and BLANK not in query.question:
            facts[query.id].setdefault(query.language, query)
    plan = route_plan(list({code for fact in facts.values() for code in fact}), per_language, seed)
    given = {(query.id, query.question) for query in queries}
    return [
        replace(query, origin=ADDED, split="test", weight=weight)
        for fact in facts.values()
        for (code, other), weight in plan.items()
        if code in fact and other in fact
        for query in _routes(fact[code], fact[other])
        if (query.id, query.question) not in given and not Text(query.question).holds(query.secret)
    ]


def _routes(asked: Query, other: Query) -> Iterator[Query]:
    if request := answer_request(asked.language, other.language):
        yield replace(
            asked,
            question=f"{asked.question} {request}",
            answer_language=other.language,
            answer=other.answer,
            secret=other.secret,
            aliases=other.aliases,
            options=other.options,
        )
    if (
        asked.subject
        and other.subject not in ("", asked.subject)
        and asked.subject in asked.question
    ):
        question = asked.question.replace(asked.subject, other.subject)
        yield replace(asked, question=question, subject=other.subject, mixed_with=other.language)
