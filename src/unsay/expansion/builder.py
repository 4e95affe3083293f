"""The order in which prompts are added to a table, and an estimate of that work."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from unsay.core.queries import Query
from unsay.core.text import normalize
from unsay.data.splits import assign_splits
from unsay.expansion.aliases import with_aliases
from unsay.expansion.candidates import ATTEMPTS, Candidate, failed
from unsay.expansion.controls import control_sources, distractors, make_controls
from unsay.expansion.extract import (
    Sentence,
    extract,
    find_secrets,
    secret_by_rule,
    sentence_answers,
    with_subjects,
)
from unsay.expansion.models import GeneratorModels
from unsay.expansion.paraphrase import paraphrase, paraphrase_jobs
from unsay.expansion.prompts import CONTROLS, NEIGHBOURS
from unsay.expansion.retain import one_per_relation, write_neighbours
from unsay.expansion.review import Judgement, apply_judgement
from unsay.expansion.translate import translate, translation_jobs
from unsay.settings import Settings

LEAST_RETAIN_FACTS = 4


def lacks_retain(queries: Sequence[Query]) -> bool:
    return len({query.id for query in queries if query.role == "retain"}) < LEAST_RETAIN_FACTS


def lacks_controls(queries: Sequence[Query]) -> bool:
    return not any(query.role == "holdout" and not query.from_document for query in queries)


def with_relations(queries: Sequence[Query]) -> list[Query]:
    """Rows cut from documents stay as they are."""
    filled = iter(with_subjects([query for query in queries if not query.from_document]))
    return [query if query.from_document else next(filled) for query in queries]


class Builder:
    """Adds to `queries`, and lists in `items` all that it made.

    A review's judgements apply as items are made, so what rests on a corrected one is redone.
    """

    def __init__(
        self,
        queries: Sequence[Query],
        models: GeneratorModels,
        settings: Settings,
        judgements: Mapping[str, Judgement],
    ) -> None:
        self.queries, self.items = list(queries), list[Candidate]()
        self._models, self._settings, self._judgements = models, settings, judgements
        self._rows = count(max(query.row for query in queries) + 1)
        self._asked = set(map(_wording, queries))

    def expand(self, documents: Sequence[Sentence]) -> None:
        """Add facts from the `documents`, secrets, aliases, controls, neighbours and wordings."""
        settings, writer = self._settings, self._models.writer
        wants_neighbours = lacks_retain(self.queries)
        if writer:
            self._add(extract(documents, writer))
        if settings.find_secrets or settings.can_translate:
            self._narrow(find_secrets(sentence_answers(self.queries), writer))
        self.queries = [
            with_aliases(query, settings.target_list)
            if query.role == "forget" and not (query.from_document or query.is_built_in)
            else query
            for query in with_relations(self.queries)
        ]
        if lacks_controls(self.queries):
            self._add(make_controls(self.queries, writer, settings.seed))
        if writer:
            if wants_neighbours:
                self._add(write_neighbours(self.queries, writer))
            self._add(paraphrase(paraphrase_jobs(self.queries, settings), writer, self._models))
        self.translate(settings.target_list, training=False)

    def translate(self, targets: Sequence[str], *, training: bool) -> None:
        """Add the test wordings in the `targets` or, with `training`, the training ones."""
        self._add(
            translate(translation_jobs(self.queries, targets, training=training), self._models)
        )

    def _record(self, item: Candidate) -> None:
        self.items.append(item)
        if judgement := self._judgements.get(item.key):
            apply_judgement(item, judgement)

    def _narrow(self, items: Sequence[Candidate]) -> None:
        for item in items:
            self._record(item)
        narrowed = {item.source: item.query for item in items if item.kept}
        self.queries = [narrowed.get(query, query) for query in self.queries]

    def _add(self, items: Sequence[Candidate]) -> None:
        added = []
        for item in items:
            self._record(item)
            # Kept twice, a wording could be both trained on and called held out.
            if item.kept and _wording(item.query) in self._asked:
                item.checks.pop("person", None)
                item.checks["new"] = failed("it repeats another wording")
            if item.kept:
                self._asked.add(_wording(item.query))
                added.append(replace(item.query, row=next(self._rows)))
        self.queries += assign_splits(added, self._settings.seed)


def _wording(query: Query) -> tuple[str, ...]:
    return query.id, query.language, normalize(query.question)


_FACTS_A_SENTENCE = 2


class ExpansionEstimate(NamedTuple):
    calls: dict[str, int]
    """If every item passes at its first attempt."""
    per_source: int
    """The training wordings that each translated source adds."""
    queries: list[Query]
    """The table with a copy for each item to come. For counting, never for use."""

    @property
    def notes(self) -> list[str]:
        if not (total := sum(self.calls.values())):
            return []
        steps = ", ".join(f"{count:,} to {step}" for step, count in self.calls.items() if count)
        later = f" Each translated source adds {self.per_source:,} translations."
        return [
            f"Building the grid takes about {total:,} model calls: {steps}."
            f"{later if self.per_source else ''} An item is tried up to {ATTEMPTS} times."
        ]


def estimate_calls(
    given: Sequence[Query], documents: Sequence[Sentence], settings: Settings
) -> ExpansionEstimate:
    """What `Builder.expand` would ask of the models, worked out without loading any."""
    queries, calls = with_relations(given), dict[str, int]()
    if settings.writer:
        calls["extract facts"] = len(documents)
        extracted = (replace(sentence.row, split="train") for sentence in documents)
        queries += _copies(
            [replace(q, answer="?", secret="?") for q in extracted], _FACTS_A_SENTENCE
        )
        calls["find secrets"] = sum(
            not secret_by_rule(query) for query in sentence_answers(queries)
        )
    forget = [query for query in queries if query.role == "forget"]
    if lacks_controls(given):
        facts = control_sources(
            [
                replace(q, secret=secret_by_rule(q) or q.secret) if q.is_sentence else q
                for q in forget
            ]
        )
        rule_based = [fact for fact in facts if any(distractors(fact, settings.seed))]
        calls["write controls"] = len(facts) - len(rule_based) if settings.writer else 0
        controls = facts if settings.writer else rule_based
        queries += _copies([replace(q, role="holdout", split="test") for q in controls], CONTROLS)
    if settings.writer:
        if lacks_retain(given):
            relations = [replace(query, role="retain") for query in one_per_relation(forget)]
            calls["write neighbours"] = len(relations)
            queries += _copies(relations, NEIGHBOURS)
        reworded = [wanted for _, wanted in paraphrase_jobs(forget, settings)]
        calls["paraphrase"] = len(reworded)
        queries += reworded
    targets = settings.target_list if settings.can_translate else []
    jobs = translation_jobs(queries, targets, training=False)
    calls["translate"] = len(jobs)
    calls["translate back, if a model can"] = len(jobs)
    calls["review"] = len(jobs) + calls.get("paraphrase", 0) if settings.reviewer else 0
    later = max((len(translation_jobs(queries, [t], training=True)) for t in targets), default=0)
    queries += [replace(query, language=code, answer_language=code) for query, code in jobs]
    return ExpansionEstimate(calls, later, queries)


def _copies(queries: Sequence[Query], count: int) -> list[Query]:
    return [replace(q, id=f"{q.role} {n} {q.id}") for q in queries for n in range(count)]
