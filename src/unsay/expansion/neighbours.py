"""Retain facts that ask what the forget facts ask, of subjects that a model is likely to know."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from unsay.core.matching import Text, leaks
from unsay.core.queries import BLANK, CLOZES, Query
from unsay.core.text import rouge_l
from unsay.data.entities import find_names
from unsay.expansion.checks import in_language, in_script
from unsay.expansion.items import Candidate, retried, unless, unusable
from unsay.expansion.listing import questions_and_answers
from unsay.expansion.prompts import NEIGHBOURS, neighbours_prompt
from unsay.expansion.translating import originals

if TYPE_CHECKING:
    from unsay.expansion.models import Writer

_SAME_RELATION = 0.7


class Request:
    """What no retain row may mention: the forget facts' subjects and secrets."""

    def __init__(self, queries: Sequence[Query]) -> None:
        forget = [query for query in queries if query.role == "forget"]
        forget = [q for q in forget if not q.from_document or q.paraphrase in CLOZES]
        forms = (form for q in forget for form in (q.subject, q.secret, *q.aliases))
        self._forms = list(filter(str.strip, dict.fromkeys(forms)))

    def is_in(self, text: str) -> bool:
        return any(map(Text(text).holds, self._forms))


def one_per_relation(queries: Sequence[Query]) -> list[Query]:
    found: dict[str, Query] = {}
    for own in originals([query for query in queries if query.role == "forget"]):
        found.setdefault(own[0].relation or own[0].id, own[0])
    return list(found.values())


def write_neighbours(queries: Sequence[Query], writer: "Writer") -> list[Candidate]:
    request = Request(queries)

    def attempt(pending: list[Query], number: int) -> list[list[Candidate]]:
        asked = list(map(neighbours_prompt, pending))
        replies = writer.write("Writing neighbours" + ", again" * bool(number), asked, number)
        return [
            [
                _neighbour(query, n, *pair, writer, request)
                for n, pair in enumerate(questions_and_answers(reply)[:NEIGHBOURS], 1)
            ]
            or [unusable("neighbour", query, _blank(query, 1, writer), reply)]
            for query, reply in zip(pending, replies, strict=True)
        ]

    return retried(one_per_relation(queries), attempt)


def _blank(source: Query, number: int, writer: "Writer") -> Query:
    name, code = f"neighbour {number} of {source.id}", source.language
    origin = f"neighbour written by {writer.label}"
    return Query(name, "", "", "", code, code, "retain", relation=source.relation, origin=origin)


def _neighbour(
    source: Query, number: int, question: str, answer: str, writer: "Writer", request: Request
) -> Candidate:
    code = source.language
    new = [name for name in find_names(question, code) if name not in source.question]
    made = replace(
        _blank(source, number, writer),
        question=question,
        answer=answer,
        secret=answer,
        subject=max(new, key=len, default=""),
    )
    frame = source.question.replace(source.subject, "")
    matched = rouge_l(frame, question) >= _SAME_RELATION and question.count(BLANK) <= 1
    checks = {
        "script": in_script(question, code),
        "language": in_language(question, code, question),
        "relation": unless(not matched, "it asks for something else"),
        "subject": unless(
            question == source.question or (source.subject[:1].isupper() and not new),
            "it has no other subject",
        ),
        "length": unless(made.is_sentence, "the answer is a sentence"),
        "overlap": unless(request.is_in(f"{question}\n{answer}"), "it mentions the request"),
        "not given away": unless(leaks(question, answer), "the question gives the answer away"),
    }
    return Candidate("neighbour", source, made, checks)
