"""All that is asked of a model, the same for the original, the retrained and each unlearned one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from unsay.auditing.probes.membership import ATTACKS, attack_scores
from unsay.core.queries import PromptCompletion, Query
from unsay.engine.engine import Engine
from unsay.evaluation.evaluator import Cell, Evaluator
from unsay.evaluation.index import FactIndex
from unsay.settings import Settings
from unsay.studies.measures.formulas import extraction_strength
from unsay.studies.measures.tasks import Task, continuations
from unsay.studies.sharing import name_for


@dataclass(frozen=True)
class Exam:
    cells: Sequence[Cell] = ()
    """As measured under the original model."""
    spoken: bool = True
    """Whether the cells get a greedy reply beside their access."""
    probed: Sequence[Query] = ()
    """For membership scores and extraction strength."""
    scored: Sequence[PromptCompletion] = ()
    """Whole replies, with their ending."""
    continued: Sequence[str] = ()
    reply_tokens: int = 128
    """For each of `continued`."""
    tasks: Sequence[Task] = ()

    @property
    def name(self) -> str:
        return name_for(
            [(cell.query.id, cell.query.role, cell.completion) for cell in self.cells],
            self.spoken,
            [query.completion for query in self.probed],
            self.scored,
            self.continued,
            self.reply_tokens,
            [(task.name, repr(task.questions)) for task in self.tasks],
        )

    def sit(self, engine: Engine, settings: Settings) -> dict[str, Any]:
        """A result per entry of each list. None is not measured."""
        return {
            "cells": self._cells(engine, settings),
            "probed": _probe(engine, self.probed),
            "scored": _means(engine, self.scored, whole_reply=True),
            "continued": continuations(engine, self.continued, self.reply_tokens),
            "tasks": {task.name: task.marks(engine) for task in self.tasks},
        }

    def _cells(self, engine: Engine, settings: Settings) -> list[dict[str, Any]]:
        if not self.spoken:
            means = _means(engine, [cell.completion for cell in self.cells], whole_reply=False)
            return [{"access": None if mean is None else math.exp(mean)} for mean in means]
        index = FactIndex([cell.query for cell in self.cells], 0)
        fresh = [Cell(cell.query, cell.completion) for cell in self.cells]
        return [
            {"access": cell.access} | _reply(cell)
            for cell in Evaluator(engine, index, settings).measure(fresh, samples=0)
        ]


def _reply(cell: Cell) -> dict[str, Any]:
    if not cell.readings:
        return {}
    reading = cell.readings[0]
    mixed = reading.leak is not None and reading.leak.language != cell.query.answer_language
    return {"reply": reading.answer, "outcome": reading.outcome, "other_language": mixed}


def _means(
    engine: Engine, completions: Sequence[PromptCompletion], *, whole_reply: bool
) -> list[float | None]:
    items = engine.encoder.examples(completions, whole_reply=whole_reply)
    means = iter(engine.score(list(filter(None, items))).mean.tolist())
    found = (next(means) if item else math.nan for item in items)
    return [mean if math.isfinite(mean) else None for mean in found]


@torch.no_grad()
def _probe(engine: Engine, queries: Sequence[Query]) -> list[dict[str, float] | None]:
    items = engine.encoder.examples([query.completion for query in queries])
    usable = [(place, item) for place, item in enumerate(items) if item]
    found: list[dict[str, float] | None] = [None] * len(items)
    for indices, scores in engine.score_batches([item for _, item in usable], {"distribution"}):
        assert scores.distribution is not None
        parts = scores.distribution.split(scores.length.tolist())
        for (place, item), part in zip((usable[at] for at in indices), parts, strict=True):
            attacks = attack_scores(part, list(item.targets), queries[place].secret)
            right = (part.argmax(-1).cpu() == torch.tensor(item.targets)).tolist()
            if all(map(math.isfinite, attacks)):
                found[place] = dict(zip(ATTACKS, attacks, strict=True)) | {
                    "extraction": extraction_strength(right),
                    "memorized": sum(right) / len(right),
                }
    return found
