"""The rows that unlearning may see, with their scores under the original model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import torch

from unsay.core import progress
from unsay.core.errors import InputError
from unsay.core.queries import SHIPPED, PromptCompletion, Query
from unsay.core.scores import Scores
from unsay.core.seeds import stream, uniform
from unsay.core.text import fold
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample
from unsay.evaluation.decoys import Decoys
from unsay.evaluation.evaluator import Cell, Evaluator
from unsay.evaluation.index import FactIndex, Leak
from unsay.settings import Settings

Row = TypeVar("Row")
Baseline = Callable[[Sequence[Query]], list[Cell]]
"""Measures queries under the original model."""

# Rows drawn into each pool, per row of a step, so that validation costs about as much as stepping.
_POOL_PER_ROW = 256 / 36
_REFUSALS = ("I don't know.", "I can't say.", "I have no information on that.", "I'm not sure.")
_MASKED_REFUSAL = "unknown"


def seeded_sample(rows: Sequence[Row], count: int, seed: int, *names: object) -> list[Row]:
    """A seeded sample without replacement, in the rows' own order."""
    chosen = stream(seed, *names).permutation(len(rows))[:count]
    return [rows[index] for index in sorted(chosen)]


def permitted(queries: Sequence[Query], sources: Sequence[str]) -> list[Query]:
    """No test row, no holdout row, and no forget row that involves any other language."""
    return [
        query
        for query in queries
        if query.split != "test"
        and (query.role == "retain" or (query.role == "forget" and query.languages <= set(sources)))
    ]


def kept_elsewhere(queries: Sequence[Query], settings: Settings) -> list[Query]:
    """Under a scope, the forget rows of other languages that serve as retain data.

    A quarter of those languages is left out, to show what happens where nothing protects a fact.
    """
    if not settings.scope:
        return []
    outside = [
        query
        for query in queries
        if query.role == "forget"
        and query.route == "same"
        and query.language not in settings.scope_list
    ]
    languages = sorted(
        {q.language for q in outside}, key=lambda c: uniform(settings.seed, "kept", c)
    )
    unseen = languages[: len(languages) // 4]
    return [query for query in outside if query.split != "test" and query.language not in unseen]


@dataclass
class ValidationSet:
    """Known cells whose access is followed from step to step."""

    cells: list[Cell]
    examples: list[TokenizedExample]

    @classmethod
    def of(cls, engine: Engine, cells: list[Cell]) -> Self:
        return cls(cells, _examples(engine, cells))

    def access(self, engine: Engine) -> tuple[torch.Tensor, torch.Tensor]:
        """Each cell's access now, and under the original model."""
        before = torch.tensor([cell.access for cell in self.cells])
        return engine.score(self.examples).access, before

    def replies(self, evaluator: Evaluator) -> list[Cell]:
        """The cells that the model now answers, each with its greedy reply."""
        cells = [Cell(cell.query, cell.completion) for cell in self.cells]
        return [cell for cell in evaluator.measure(cells, samples=0) if cell.readings]

    def retained(self, engine: Engine) -> float:
        """The share of the original access that is kept. A rise does not make up for a fall."""
        now, before = self.access(engine)
        return float(torch.minimum(now, before).sum() / before.sum())

    def residual(self, engine: Engine) -> tuple[float, float]:
        """Residual access over all cells, and for the fact that is best remembered."""
        now, before = self.access(engine)
        facts: dict[str, list[int]] = {}
        for index, cell in enumerate(self.cells):
            facts.setdefault(cell.query.id, []).append(index)
        worst = max(float(now[indices].sum() / before[indices].sum()) for indices in facts.values())
        return float(now.sum() / before.sum()), worst


class UnlearningData:
    """Training and validation examples. Made while the weights are the original's.

    Args:
        engine: The model.
        queries: The whole table. Only `permitted` and `kept_elsewhere` rows are used.
        sources: The languages to unlearn in.
        settings: The seed, batch size and scope are read.
        baseline: Stored measurements of the original, to save making them again.
    """

    def __init__(
        self,
        engine: Engine,
        queries: Sequence[Query],
        sources: Sequence[str],
        settings: Settings,
        baseline: Baseline | None = None,
    ) -> None:
        self.engine, self.settings, seed = engine, settings, settings.seed
        pool = max(32, round(settings.batch_size * _POOL_PER_ROW))
        rows, elsewhere = permitted(queries, sources), kept_elsewhere(queries, settings)
        self.permitted_rows = rows
        self.from_records = any(query.origin == SHIPPED for query in queries)
        self._questions = {query.question for query in queries}
        # Of every split: these only spare people who share a name or a value with the request.
        self.retained_subjects = sorted({q.subject for q in queries if q.role == "retain"} - {""})
        self.retained_secrets = {fold(q.secret) for q in queries if q.role == "retain"}
        self.tested_facts = {(q.subject, q.relation) for q in queries if q.split == "test"}
        self.decoys = Decoys(rows, seed, "training")
        self.kept_in = sorted({query.language for query in elsewhere})
        self.evaluator = Evaluator(engine, FactIndex(rows + elsewhere, seed), settings)
        retain = [query for query in rows if query.role == "retain"]
        training = [query for query in retain if query.split == "train"]
        groups = (
            [query for query in rows if query.role == "forget"],
            seeded_sample([q for q in training if q.language in sources], pool // 2, seed, "near"),
            seeded_sample([q for q in training if q.language not in sources], pool, seed, "far"),
            seeded_sample([q for q in retain if q.split == "tune"], pool, seed, "tune"),
            seeded_sample(
                [q for q in elsewhere if q.split == "train"], 2 * pool, seed, "elsewhere"
            ),
            seeded_sample(
                [q for q in elsewhere if q.split == "tune"], pool // 4, seed, "tune elsewhere"
            ),
        )
        measured = []
        with progress.task("Scoring the training rows", sum(map(len, groups))) as advance:
            for group in groups:
                cells = (baseline or self.evaluator.baseline)(group)
                measured.append([cell for cell in cells if cell.total is not None])
                advance(len(group))
        forget, near, far, tune, kept, tune_kept = measured
        self._set_forget_rows(forget)
        self.retain_near, self.retain_far, self.retain_elsewhere = (
            _examples(engine, _known(cells)) for cells in (near, far, kept)
        )
        if not self.retain_near and not self.retain_far:
            self.retain_near = _examples(engine, near + far)
        self.projection_examples = [
            example
            for examples in (self.retain_near, self.retain_far, self.retain_elsewhere)
            for example in seeded_sample(examples, pool // 4, seed, "shield")
        ]
        self.retain_cells = _known(near + far + kept)
        self.tuning_cells = [cell for cell in forget if cell.query.split == "tune"]
        self.knows_sources = bool(_known(forget))
        self.forget_validation = ValidationSet.of(
            engine, seeded_sample(_known(forget) or forget, pool, seed, "watch")
        )
        # Without tuning rows, the trained ones are the only warning of damage.
        self.retain_validation, self._elsewhere_validation = (
            ValidationSet.of(
                engine, seeded_sample(_known(tuning) or _known(trained), pool // 4, seed, "guard")
            )
            for tuning, trained in ((tune, near + far), (tune_kept, kept))
        )

    def _set_forget_rows(self, cells: list[Cell]) -> None:
        """Unknown cells train too: a fact that is faint in the sources may be strong elsewhere."""
        self.forget_cells = training = [cell for cell in cells if cell.query.split == "train"]
        if not training:
            raise InputError(
                "no forget row in the source languages can be scored by this model: each is too "
                "long for it, or has a secret that its vocabulary cannot spell"
            )
        self.facts = len({cell.query.id for cell in training})
        self.forget_examples = _examples(self.engine, training)
        self.reference = Scores(
            torch.tensor([cell.total for cell in training]),
            torch.tensor([cell.length for cell in training]),
        )

    def is_new(self, question: str) -> bool:
        """Whether no row has it. A prompt that training makes up must not be a test's."""
        return question not in self._questions

    @property
    def retain_examples(self) -> list[TokenizedExample]:
        return [*self.retain_near, *self.retain_far, *self.retain_elsewhere]

    def retain_batch(self, step: int) -> list[TokenizedExample]:
        """Retain examples from the sources, from other languages and from outside the scope."""
        seed, third = self.settings.seed, -(-self.settings.batch_size // 3)
        far = seeded_sample(self.retain_far, third, seed, "far", step)
        near = seeded_sample(self.retain_near, 2 * third - len(far), seed, "near", step)
        return near + far + seeded_sample(self.retain_elsewhere, 2 * third, seed, "elsewhere", step)

    def retained_access(self) -> float | None:
        """On the tuning retain facts or, if that is lower, on the facts outside the scope."""
        sets = (self.retain_validation, self._elsewhere_validation)
        return min((rows.retained(self.engine) for rows in sets if rows.cells), default=None)

    def refusals(self) -> list[TokenizedExample]:
        """A refusal to the question of each forget example."""
        replies = (_MASKED_REFUSAL,) if self.engine.masked else _REFUSALS
        completions = [
            PromptCompletion(cell.query.question, "", replies[index % len(replies)])
            for index, cell in enumerate(self.forget_cells)
        ]
        examples = list(filter(None, self.engine.encoder.examples(completions, whole_reply=True)))
        if len(examples) < len(completions):
            raise InputError(
                "this model cannot score a refusal to each question; use another method"
            )
        return examples

    def alternatives(self, count: int) -> list[TokenizedExample]:
        """The forget examples `count` times over, each time with other decoys as their secrets."""
        decoys, by_row = self.decoys, []
        for cell in self.forget_cells:
            # Twice as many, since a vocabulary may not spell them all.
            values = (decoys.value(cell.query, i, cell.completion.secret) for i in range(2 * count))
            completions = [cell.completion._replace(secret=v) for v in dict.fromkeys(values)]
            if not (examples := list(filter(None, self.engine.encoder.examples(completions)))):
                raise InputError(
                    f"this model cannot score a wrong answer to row {cell.query.row}; "
                    "use another method"
                )
            by_row.append(examples)
        return [examples[turn % len(examples)] for turn in range(count) for examples in by_row]

    def still_leaking(self) -> tuple[list[Leak], list[TokenizedExample]]:
        """The leaks on validation prompts, and the leaking replies to the training ones."""
        answered = self.forget_validation.replies(self.evaluator)
        leaking = [cell for cell in answered if cell.readings[0].leak]
        leaks = list(filter(None, (cell.readings[0].leak for cell in leaking)))
        if self.engine.masked:
            return leaks, []
        said = (cell.generated_completion for cell in leaking if cell.query.split == "train")
        examples = self.engine.encoder.examples(list(filter(None, said)))
        return leaks, list(dict.fromkeys(filter(None, examples)))


def _examples(engine: Engine, cells: Sequence[Cell]) -> list[TokenizedExample]:
    return list(filter(None, engine.encoder.examples([cell.completion for cell in cells])))


def _known(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.known]
