"""Translating rows: which ones and when, with their names protected, checked and retried."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from unsay.core.languages import language_name
from unsay.core.queries import Query
from unsay.data.entities import find_names
from unsay.data.synthetic.catalog import ENGLISH
from unsay.expansion.anchoring import can_translate, parted, translated
from unsay.expansion.checks import check_translations
from unsay.expansion.cldr import thing_named
from unsay.expansion.items import Candidate, retried, unusable
from unsay.expansion.judging import review, translate_back
from unsay.expansion.names import mask, maskable, proper_names, unmask

if TYPE_CHECKING:
    from unsay.expansion.models import GeneratorModels, Writer

ORIGIN = "translated"
Job = tuple[Query, str]


def originals(queries: Sequence[Query]) -> list[list[Query]]:
    """Each fact's wordings in one language, English if it has that, with the plainest first."""
    facts: dict[str, list[Query]] = defaultdict(list)
    for query in queries:
        if query.route == "same" and not (query.from_document or query.origin.startswith(ORIGIN)):
            facts[query.id].append(query)
    found = []
    for rows in facts.values():
        code = ENGLISH if any(query.language == ENGLISH for query in rows) else rows[0].language
        own = [query for query in rows if query.language == code]
        found.append(sorted(own, key=lambda query: query.paraphrase != "identity"))
    return found


def translation_jobs(
    queries: Sequence[Query], targets: Sequence[str], *, training: bool
) -> list[Job]:
    """What every language is tested on or, with `training`, what only a source needs besides.

    Each language gets the plainest wording, so that any of them can become a source.
    """
    given = {(q.id, q.language, q.paraphrase) for q in queries if not q.origin.startswith(ORIGIN)}
    return [
        (query, target)
        for target in targets
        for own in originals(queries)
        for query in own
        if (query.id, target, query.paraphrase) not in given
        and training == (query is not own[0] and query.role == "forget" and query.split != "test")
    ]


def translate(jobs: Sequence[Job], crew: "GeneratorModels") -> list[Candidate]:
    """Nothing comes of a direction that the translator lacks."""
    directions: dict[tuple[str, str], list[Query]] = defaultdict(list)
    for query, target in jobs:
        directions[query.language, target].append(query)
    return [
        item
        for (source, target), rows in directions.items()
        if crew.translator and can_translate(crew.translator, source, target)
        for item in _into(target, rows, crew.translator, crew)
    ]


def _into(
    target: str, rows: list[Query], translator: "Writer", crew: "GeneratorModels"
) -> list[Candidate]:
    def attempt(pending: list[Query], number: int) -> list[list[Candidate]]:
        # Names are first left in sight, since they settle gender and may need another script.
        hidden = [_to_hide(query) if number else [] for query in pending]
        pairs = [
            (mask(query.question, own), mask(query.secret, own))
            for query, own in zip(pending, hidden, strict=True)
        ]
        title = f"Translating into {language_name(target)}" + ", again" * bool(number)
        replies = translated(
            translator, title, pairs, pending[0].language, target, max(0, number - 1)
        )
        items = []
        for query, own, pair, reply in zip(pending, hidden, pairs, replies, strict=True):
            made = replace(
                query,
                language=target,
                answer_language=target,
                aliases=(),
                options=(),
                origin=f"{ORIGIN} from {query.language} by {translator.label}",
            )
            if parts := parted(reply, pair):
                question, answer = (unmask(part, own) for part in parts)
                made = replace(made, question=question, answer=answer, secret=answer)
                subject = query.subject if query.subject in question else ""
                items.append(Candidate("translation", query, replace(made, subject=subject)))
            else:
                items.append(unusable("translation", query, made, reply))
        _check([item for item in items if item.kept], crew)
        return [[item] for item in items]

    return retried(rows, attempt)


def _to_hide(query: Query) -> list[str]:
    found = [*proper_names(query), *find_names(query.secret, query.language)]
    people = [name for name in found if not thing_named(name, query.language)]
    return maskable(f"{query.question} {query.secret}", people)


def _check(items: list[Candidate], crew: "GeneratorModels") -> None:
    found = check_translations([(item.source, item.query) for item in items], crew.meaning)
    for item, checks in zip(items, found, strict=True):
        item.checks |= checks
    translate_back([item for item in items if item.kept], crew)
    review([item for item in items if item.kept], crew.reviewer)
