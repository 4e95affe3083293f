"""The order in which a table is filled out, and the record of every item made on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

from unsay.core.queries import Query
from unsay.core.text import normalize
from unsay.data.splits import assign_splits
from unsay.expansion.aliases import with_aliases
from unsay.expansion.controls import make_controls
from unsay.expansion.extraction import Sentence, extract
from unsay.expansion.items import Candidate, failed
from unsay.expansion.names import with_subjects
from unsay.expansion.neighbours import write_neighbours
from unsay.expansion.paraphrasing import paraphrase, paraphrase_jobs
from unsay.expansion.review import Verdict, apply_verdict
from unsay.expansion.spans import find_secrets, sentences
from unsay.expansion.translating import translate, translation_jobs
from unsay.settings import Settings

if TYPE_CHECKING:
    from unsay.expansion.models import GeneratorModels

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
    """A review's verdicts apply as items are made, so what rests on a corrected one is redone."""

    def __init__(
        self,
        queries: Sequence[Query],
        crew: "GeneratorModels",
        settings: Settings,
        verdicts: Mapping[str, Verdict],
    ) -> None:
        self.queries, self.items = list(queries), list[Candidate]()
        self._crew, self._settings, self._verdicts = crew, settings, verdicts
        self._rows = count(max(query.row for query in queries) + 1)
        self._asked = set(map(_wording, queries))

    def fill_out(self, documents: Sequence[Sentence]) -> None:
        settings, writer = self._settings, self._crew.writer
        wants_neighbours = lacks_retain(self.queries)
        if writer:
            self._add(extract(documents, writer))
        if settings.find_secrets or settings.can_translate:
            self._narrow(find_secrets(sentences(self.queries), writer))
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
            self._add(paraphrase(paraphrase_jobs(self.queries, settings), writer, self._crew))
        self.translate(settings.target_list, training=False)

    def translate(self, targets: Sequence[str], *, training: bool) -> None:
        self._add(translate(translation_jobs(self.queries, targets, training=training), self._crew))

    def _settle(self, item: Candidate) -> None:
        self.items.append(item)
        if verdict := self._verdicts.get(item.key):
            apply_verdict(item, verdict)

    def _narrow(self, items: Sequence[Candidate]) -> None:
        for item in items:
            self._settle(item)
        narrowed = {item.source: item.query for item in items if item.kept}
        self.queries = [narrowed.get(query, query) for query in self.queries]

    def _add(self, items: Sequence[Candidate]) -> None:
        added = []
        for item in items:
            self._settle(item)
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
