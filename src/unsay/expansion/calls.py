"""What building the grid will ask of the models, worked out without loading any."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from unsay.core.queries import Query
from unsay.expansion.building import lacks_controls, lacks_retain, with_relations
from unsay.expansion.controls import controlled, other_answers
from unsay.expansion.extraction import Sentence
from unsay.expansion.items import ATTEMPTS
from unsay.expansion.neighbours import one_per_relation
from unsay.expansion.paraphrasing import paraphrase_jobs
from unsay.expansion.prompts import CONTROLS, NEIGHBOURS
from unsay.expansion.spans import by_rule, sentences
from unsay.expansion.translating import translation_jobs
from unsay.settings import Settings

_FACTS_A_SENTENCE = 2


class Forecast(NamedTuple):
    calls: dict[str, int]
    """If every item passes at its first attempt."""
    per_source: int
    """The training wordings that each translated source adds."""
    queries: list[Query]
    """The table with a copy in place of each item to come. For counting, never for use."""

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


def forecast(given: Sequence[Query], documents: Sequence[Sentence], settings: Settings) -> Forecast:
    queries, calls = with_relations(given), dict[str, int]()
    if settings.writer:
        calls["extract facts"] = len(documents)
        extracted = (replace(sentence.row, split="train") for sentence in documents)
        queries += _copies(
            [replace(q, answer="?", secret="?") for q in extracted], _FACTS_A_SENTENCE
        )
        calls["find secrets"] = sum(not by_rule(query) for query in sentences(queries))
    forget = [query for query in queries if query.role == "forget"]
    if lacks_controls(given):
        facts = controlled(
            [
                replace(query, secret=by_rule(query) or query.secret)
                if query.is_sentence
                else query
                for query in forget
            ]
        )
        by_a_rule = [fact for fact in facts if any(other_answers(fact, settings.seed))]
        calls["write controls"] = len(facts) - len(by_a_rule) if settings.writer else 0
        made = facts if settings.writer else by_a_rule
        queries += _copies([replace(q, role="holdout", split="test") for q in made], CONTROLS)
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
    calls["review"] = (len(jobs) + calls.get("paraphrase", 0)) * bool(settings.reviewer)
    later = max((len(translation_jobs(queries, [t], training=True)) for t in targets), default=0)
    queries += [replace(query, language=code, answer_language=code) for query, code in jobs]
    return Forecast(calls, later, queries)


def _copies(queries: Sequence[Query], count: int) -> list[Query]:
    return [replace(q, id=f"{q.role} {n} {q.id}") for q in queries for n in range(count)]
