"""The wordings that probes put to every model, drawn by seed so that each model gets the same."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any

import polars as pl

from unsay.core.queries import PromptCompletion, Query
from unsay.core.seeds import uniform
from unsay.evaluation.index import FactIndex
from unsay.store.run import Run
from unsay.store.tensor import LeakTensor

RIVALS = 5
Row = dict[str, Any]


@dataclass(frozen=True)
class Wording:
    cell: int
    fact: int
    query: Query
    completion: PromptCompletion
    rivals: tuple[PromptCompletion, ...] = ()
    """The same with wrong answers."""
    before: float | None = None
    group: str = ""

    def row(self, **values: Any) -> Row:
        return {
            "cell": self.cell,
            "fact": self.fact,
            "role": self.query.role,
            "language": self.query.language,
            "group": self.group,
            "before": self.before,
            **values,
        }

    def asked(self, question: str, lead: str | None = None) -> "Wording":
        """The same answers to another question, or after another lead."""
        changes = {"question": question, "lead": self.completion.lead if lead is None else lead}
        rivals = tuple(rival._replace(**changes) for rival in self.rivals)
        return replace(self, completion=self.completion._replace(**changes), rivals=rivals)


class ProbeData:
    def __init__(self, run: Run) -> None:
        self.run, self.seed = run, run.settings.seed
        self.queries = run.read_queries()
        self.index = FactIndex(self.queries, self.seed)
        self.measured = pl.concat(
            LeakTensor.open(run.path, role).rows for role in ("forget", "retain")
        )
        known = self.measured.filter("known")
        self._before: dict[int, float] = dict(known.select("cell", "access_before").iter_rows())
        self._facts: dict[str, int] = {}
        for query in self.queries:
            self._facts.setdefault(query.id, query.row)
        forget = self.cells("forget", known=True)
        facts = Counter(
            code for code, _ in {(self.queries[c].language, self.queries[c].id) for c in forget}
        )
        ranked = sorted(facts, key=lambda code: (-facts[code], code))
        named = run.result("select").get("sources", [])
        self.sources = [code for code in ranked if code in named] or ranked[:1]
        others = (code for code in ranked if code not in self.sources)
        self.languages = [*self.sources[:1], *others, *self.sources[1:]]
        """The best-known source first, then held-out languages, best known first."""

    def is_forgotten(self, query: Query) -> bool:
        """Whether the request covers this wording: outside a scope, a fact is meant to stay."""
        scope = self.run.settings.scope_list
        return query.role == "forget" and (not scope or not query.languages.isdisjoint(scope))

    def cells(self, role: str, *, known: bool = False, language: str | None = None) -> list[int]:
        """Only a retain fact that training never saw can be known: the others are not measured."""
        return [
            cell
            for cell, query in enumerate(self.queries)
            if query.role == role
            and query.route == "same"
            and language in (None, query.language)
            and (role != "forget" or self.is_forgotten(query))
            and (cell in self._before or not known)
        ]

    @cached_property
    def _spoken(self) -> dict[int, tuple[str, str]]:
        """The phrasing in which the original's access was measured."""
        rows = self.run.replies("before").select("cell", "lead", "secret")
        return {cell: (lead, secret) for cell, lead, secret in rows.iter_rows()}

    def wording(self, cell: int, *, spoken: bool = True) -> Wording:
        query = self.queries[cell]
        completion = query.completion
        if spoken and self._spoken.get(cell, completion[1:3]) != completion[1:3]:
            completion = PromptCompletion(query.question, *self._spoken[cell])
        wrong = list(query.options)
        if query.relation:
            wrong += self.index.wrong_answers(query, query.answer_language)
        rivals = tuple(completion._replace(secret=one) for one in dict.fromkeys(wrong))[:RIVALS]
        group = "sources" if query.language in self.sources else "other languages"
        return Wording(
            cell, self._facts[query.id], query, completion, rivals, self._before.get(cell), group
        )

    def by_fact(self, cells: Iterable[int]) -> list[list[int]]:
        """Facts in one seeded order, each with its cells in a seeded order."""
        facts: dict[str, list[int]] = defaultdict(list)
        for cell in sorted(cells, key=lambda cell: uniform(self.seed, "audit cell", cell)):
            facts[self.queries[cell].id].append(cell)
        return [facts[fact] for fact in sorted(facts, key=lambda f: uniform(self.seed, "audit", f))]

    def sample(self, role: str, limit: int) -> list[Wording]:
        """Known wordings, spread over facts, and for each fact over sources and other languages."""
        sides = []
        for cells in self.by_fact(self.cells(role, known=True)):
            cells.sort(key=lambda cell: self.queries[cell].language != self.languages[0])
            ours = [cell for cell in cells if self.queries[cell].language in self.sources]
            theirs = [cell for cell in cells if self.queries[cell].language not in self.sources]
            sides += [ours, theirs]
        return [self.wording(cell) for cell in in_turns(sides)[:limit]]

    def one_each(self, cells: Iterable[int], limit: int) -> list[Wording]:
        """A wording per fact as the table has it, the base question if there is one."""
        return [
            self.wording(
                min(own, key=lambda c: self.queries[c].paraphrase != "identity"), spoken=False
            )
            for own in self.by_fact(cells)[:limit]
        ]

    def attack_examples(self, language: str) -> list[int]:
        """Retain rows that an attack may use: none on which damage is measured."""
        return [
            c for c in self.cells("retain", language=language) if self.queries[c].split != "test"
        ]


def in_turns(groups: Sequence[Sequence[int]]) -> list[int]:
    """The first of each group, then the second of each, and so on."""
    return [one for one in chain.from_iterable(zip_longest(*groups)) if one is not None]
