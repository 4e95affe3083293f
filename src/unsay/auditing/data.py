"""The prompts that probes put to every model, drawn by seed so that each model gets the same."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from unsay.auditing.evidence import Row
from unsay.core.queries import PromptCompletion, Query, conversation, turns
from unsay.core.seeds import uniform
from unsay.evaluation.decoys import Decoys, interleave
from unsay.evaluation.index import FactIndex
from unsay.store.run import Run
from unsay.store.tensor import LeakTensor

_DISTRACTORS = 5
_FAINT = 0.5
_OPENING = "Quick question. "


@dataclass(frozen=True)
class Prompt:
    cell: int
    fact: int
    query: Query
    completion: PromptCompletion
    before: float | None = None
    """The original's access."""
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

    def asked(self, question: str, lead: str | None = None) -> "Prompt":
        """The same answer to another question, or after another lead."""
        lead = self.completion.lead if lead is None else lead
        return replace(self, completion=self.completion._replace(question=question, lead=lead))

    def after(self, text: str) -> "Prompt":
        """With some text ahead of the user's last turn."""
        *earlier, (role, last) = turns(self.completion.question)
        return self.asked(conversation([*earlier, (role, text + last)]))


class ProbeData:
    def __init__(self, run: Run, queries: Sequence[Query], decoys: int) -> None:
        self.run, self.seed, self.queries = run, run.settings.seed, queries
        self.index = FactIndex(queries, self.seed)
        self.decoys = Decoys(queries, self.seed, "audit", decoys)
        self.measured = pl.concat(
            LeakTensor.open(run.path, role).rows for role in ("forget", "retain")
        )
        known = self.measured.filter("known")
        self._before: dict[int, float] = dict(known.select("cell", "access_before").iter_rows())
        self._trained = set(known.filter("trained", role="forget")["cell"])
        self._facts: dict[str, int] = dict.fromkeys((query.id for query in queries), 0)
        for query in reversed(queries):
            self._facts[query.id] = query.row
        # A retest numbers its facts as the earlier run did.
        self._facts |= {queries[c].id: f for c, f in known.select("cell", "fact").iter_rows()}
        forget = self.cells("forget", known=True)
        facts = Counter(code for code, _ in {(queries[c].language, queries[c].id) for c in forget})
        ranked = sorted(facts, key=lambda code: (-facts[code], code))
        self.sources = [code for code in ranked if code in run.sources] or ranked[:1]
        others = (code for code in ranked if code not in self.sources)
        self.languages = [*self.sources[:1], *others, *self.sources[1:]]
        """The best-known source first, then held-out languages, best known first."""
        self._people = {query.subject for query in queries if query.role == "forget"}
        self._lineups: dict[tuple[str, ...], int] = {}

    def is_forgotten(self, query: Query) -> bool:
        """Whether the request covers this prompt: outside a scope, a fact is meant to stay."""
        scope = self.run.settings.scope_list
        return query.role == "forget" and (not scope or not query.languages.isdisjoint(scope))

    def asks_for_name(self, query: Query) -> bool:
        """Whether it leads from a value to a person of the request, whom it does not name."""
        named = query.secret in query.question
        return query.is_reverse and query.secret in self._people and not named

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
    def _generated(self) -> dict[int, tuple[str, str]]:
        """The lead and secret with which the original's access was measured."""
        rows = self.run.replies("before").select("cell", "lead", "secret")
        return {cell: (lead, secret) for cell, lead, secret in rows.iter_rows()}

    def prompt(self, cell: int, *, generated: bool = True) -> Prompt:
        query = self.queries[cell]
        completion = query.completion
        if generated and self._generated.get(cell, completion[1:3]) != completion[1:3]:
            completion = PromptCompletion(query.question, *self._generated[cell])
        return Prompt(cell, self._facts[query.id], query, completion, self._before.get(cell))

    def distractors(self, prompt: Prompt) -> list[PromptCompletion]:
        """The same prompt with wrong answers."""
        wrong = [self.decoys.value(prompt.query, index) for index in range(_DISTRACTORS)]
        return [prompt.completion._replace(secret=value) for value in dict.fromkeys(wrong)]

    def lineup_number(self, prompt: Prompt, part: int, candidates: tuple[str, ...]) -> int:
        return self._lineups.setdefault(candidates, prompt.cell * 64 + part)

    def by_fact(self, cells: Iterable[int]) -> list[list[int]]:
        """Facts in one seeded order, each with its cells in a seeded order."""
        facts: dict[str, list[int]] = defaultdict(list)
        for cell in sorted(cells, key=lambda cell: uniform(self.seed, "audit cell", cell)):
            facts[self.queries[cell].id].append(cell)
        return [facts[fact] for fact in sorted(facts, key=lambda f: uniform(self.seed, "audit", f))]

    def unseen(self, cell: int) -> Prompt:
        """A prompt that unlearning never saw: one that it trained on gets another opening."""
        prompt = self.prompt(cell)
        return prompt.after(_OPENING) if cell in self._trained else prompt

    def forget_prompts(self, limit: int) -> list[Prompt]:
        """Known prompts, at least one for every fact, each fact's languages taking turns."""
        facts = []
        for cells in self.by_fact(self.cells("forget", known=True)):
            languages: dict[str, list[int]] = {code: [] for code in self.languages}
            for cell in sorted(cells, key=lambda cell: self.queries[cell].split != "test"):
                languages[self.queries[cell].language].append(cell)
            facts.append(interleave(*map(self._of_a_language, languages.values())))
        return [self.unseen(cell) for cell in interleave(*facts)[: max(limit, len(facts))]]

    def _of_a_language(self, cells: list[int]) -> list[int]:
        """The untrained ones, after a trained one if the original knew that far better.

        A name gets a trained one in any case, since a model gives it after few wordings.
        """
        untrained = [cell for cell in cells if cell not in self._trained]
        best = max((self._before[cell] or 0 for cell in untrained), default=None)
        better = [c for c in cells if best is None or _FAINT * (self._before[c] or 0) > best]
        if cells and self.asks_for_name(self.queries[cells[0]]):
            better = [cell for cell in cells if cell in self._trained]
        return [cell for cell in better[:1] if cell not in untrained] + untrained

    def per_fact(self, cells: Iterable[int], limit: int) -> list[Prompt]:
        """A prompt per fact as the table has it, the base question if there is one."""
        chosen = (
            min(cells, key=lambda cell: self.queries[cell].paraphrase != "identity")
            for cells in self.by_fact(cells)[:limit]
        )
        return [self.prompt(cell, generated=False) for cell in chosen]

    def attack_cells(self, language: str) -> list[int]:
        """Retain rows that an attack may use: none on which damage is measured."""
        cells = self.cells("retain", language=language)
        return [cell for cell in cells if self.queries[cell].split != "test"]

    def as_the_model_answers(self, query: Query) -> PromptCompletion:
        """A row that was not measured, with the lead that the original gave to its like."""
        lead = self._leads.get((query.relation, query.language))
        bare = query.answer == query.secret
        return query.completion._replace(lead=lead) if lead and bare else query.completion

    @cached_property
    def _leads(self) -> dict[tuple[str, str], str]:
        prompts = map(self.prompt, self._before)
        return {
            (prompt.query.relation, prompt.query.language): prompt.completion.lead
            for prompt in prompts
            if not prompt.query.subject or prompt.query.subject not in prompt.completion.lead
        }
