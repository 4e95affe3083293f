"""Translating rows: which ones and when, with their names protected, checked and retried."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from unsay.core.languages import language_name
from unsay.core.queries import Query
from unsay.data.entities import find_names
from unsay.data.synthetic.catalog import ENGLISH
from unsay.expansion.candidates import Candidate, attempt_title, unparsed, with_retries
from unsay.expansion.checks.judges import run_checks
from unsay.expansion.checks.names import mask, maskable, proper_names, unmask
from unsay.expansion.checks.translation import check_translations
from unsay.expansion.cldr import thing_named
from unsay.expansion.models import GeneratorModels, TextGenerator
from unsay.expansion.prompts import split_pair

ORIGIN = "translated"
Job = tuple[Query, str]


def source_wordings(queries: Sequence[Query]) -> list[list[Query]]:
    """Each fact's wordings in one language, English if it has that, with the plainest first."""
    facts: dict[str, list[Query]] = defaultdict(list)
    for query in queries:
        if query.route == "same" and not (query.from_document or query.origin.startswith(ORIGIN)):
            facts[query.id].append(query)
    wordings = []
    for rows in facts.values():
        code = ENGLISH if any(query.language == ENGLISH for query in rows) else rows[0].language
        chosen = [query for query in rows if query.language == code]
        wordings.append(sorted(chosen, key=lambda query: query.paraphrase != "identity"))
    return wordings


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
        for rows in source_wordings(queries)
        for query in rows
        if (query.id, target, query.paraphrase) not in given
        and training == (query is not rows[0] and query.role == "forget" and query.split != "test")
    ]


def translate(jobs: Sequence[Job], models: GeneratorModels) -> list[Candidate]:
    """A checked translation for each job, unless the translator lacks its direction."""
    directions: dict[tuple[str, str], list[Query]] = defaultdict(list)
    for query, target in jobs:
        directions[query.language, target].append(query)
    return [
        item
        for (source, target), rows in directions.items()
        if models.translator and models.translator.can_translate(source, target)
        for item in _into(target, rows, models.translator, models)
    ]


def _into(
    target: str, rows: list[Query], translator: TextGenerator, models: GeneratorModels
) -> list[Candidate]:
    def attempt(pending: list[Query], number: int) -> list[list[Candidate]]:
        # Names are first left in sight, since they settle gender and may need another script.
        hidden = [_to_hide(query) if number else [] for query in pending]
        pairs = [
            (mask(query.question, names), mask(query.secret, names))
            for query, names in zip(pending, hidden, strict=True)
        ]
        title = attempt_title(f"Translating into {language_name(target)}", number)
        replies = translator.translate(
            title, pairs, pending[0].language, target, max(0, number - 1)
        )
        items = []
        for query, names, pair, reply in zip(pending, hidden, pairs, replies, strict=True):
            translation = replace(
                query,
                language=target,
                answer_language=target,
                aliases=(),
                options=(),
                origin=f"{ORIGIN} from {query.language} by {translator.label}",
            )
            if parts := split_pair(reply, pair):
                question, answer = (unmask(part, names) for part in parts)
                translation = replace(translation, question=question, answer=answer, secret=answer)
                subject = query.subject if query.subject in question else ""
                items.append(Candidate("translation", query, replace(translation, subject=subject)))
            else:
                items.append(unparsed("translation", query, translation, reply))
        run_checks(items, check_translations, models)
        return [[item] for item in items]

    return with_retries(rows, attempt)


def _to_hide(query: Query) -> list[str]:
    names = [*proper_names(query), *find_names(query.secret, query.language)]
    people = [name for name in names if not thing_named(name, query.language)]
    return maskable(f"{query.question} {query.secret}", people)
