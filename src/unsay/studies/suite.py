"""All that is asked of a model, the same for the original, the retrained and each unlearned one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypedDict

import polars as pl
import torch

from unsay.auditing.probes.membership import ATTACKS, attack_scores
from unsay.core.queries import PromptCompletion, Query
from unsay.engine.engine import Engine
from unsay.evaluation.evaluator import Cell, Evaluator
from unsay.evaluation.index import FactIndex
from unsay.settings import Settings
from unsay.studies import metrics
from unsay.studies.jobs import job_name
from unsay.studies.metrics import RETAIN, WELL_FORMED, column_mean, mean
from unsay.studies.tables import Row
from unsay.studies.tasks import Task, TaskScores, continuations

_COLLAPSE = 0.5
_MEMBERSHIP_KEYS = ("mia_loss", "mia_zlib", "mia_min_k", "mia_min_k_plus_plus")
_TEXT_COLUMNS = ("fact", "role", "language", "route", "split", "question", "answer")
_CELL_SCHEMA = dict.fromkeys(_TEXT_COLUMNS, str) | {"known": bool, "before": float}
_OUTPUT_SCHEMA = {"access": float, "reply": str, "outcome": str, "other_language": bool}


class EvalOutput(TypedDict, total=False):
    """As stored: a value for each entry of the suite's lists. None is not measured."""

    cells: list[Row]
    probed: list[dict[str, float] | None]
    scored: list[float | None]
    continued: list[str | None]
    tasks: TaskScores
    # Of an unlearning run: its best checkpoint, or nothing but `failure`.
    objective: float
    step: int
    kept_in: list[str]
    failure: str


@dataclass(frozen=True)
class EvalSuite:
    cells: Sequence[Cell] = ()
    """As measured under the original model."""
    generate: bool = True
    """Whether the cells get a greedy reply beside their access."""
    probed: Sequence[Query] = ()
    """For membership scores and extraction strength."""
    scored: Sequence[PromptCompletion] = ()
    """Whole replies, with their ending."""
    continued: Sequence[str] = ()
    max_new_tokens: int = 128
    """For each of `continued`."""
    tasks: Sequence[Task] = ()

    @property
    def name(self) -> str:
        return job_name(
            [(cell.query.id, cell.query.role, cell.completion) for cell in self.cells],
            self.generate,
            [query.completion for query in self.probed],
            self.scored,
            self.continued,
            self.max_new_tokens,
            [(task.name, repr(task.questions)) for task in self.tasks],
        )

    def cell_table(self, distractors: Sequence[Sequence[str]]) -> pl.DataFrame:
        """A row per cell, with some wrong answers to it."""
        rows = [
            (q.id, q.role, q.language, q.route, q.split, q.question, q.secret, c.known, c.access)
            for q, c in ((cell.query, cell) for cell in self.cells)
        ]
        wrong = pl.Series(list(map(list, distractors)), dtype=pl.List(pl.String))
        return pl.DataFrame(rows, _CELL_SCHEMA, orient="row").with_columns(wrong=wrong)

    def run(self, engine: Engine, settings: Settings) -> EvalOutput:
        return {
            "cells": self._measure_cells(engine, settings),
            "probed": _probe(engine, self.probed),
            "scored": _mean_log_probs(engine, self.scored, whole_reply=True),
            "continued": continuations(engine, self.continued, self.max_new_tokens),
            "tasks": {task.name: task.score(engine) for task in self.tasks},
        }

    def _measure_cells(self, engine: Engine, settings: Settings) -> list[Row]:
        if not self.generate:
            means = _mean_log_probs(engine, [cell.completion for cell in self.cells])
            return [{"access": None if value is None else math.exp(value)} for value in means]
        evaluator = Evaluator(engine, FactIndex([cell.query for cell in self.cells], 0), settings)
        cells = evaluator.measure([Cell(c.query, c.completion) for c in self.cells], samples=0)
        return [{"access": cell.access} | _reply(cell) for cell in cells]


def _reply(cell: Cell) -> Row:
    if not cell.readings:
        return {}
    reading = cell.readings[0]
    mixed = reading.leak is not None and reading.leak.language != cell.query.answer_language
    return {"reply": reading.answer, "outcome": reading.outcome, "other_language": mixed}


def _mean_log_probs(
    engine: Engine, completions: Sequence[PromptCompletion], *, whole_reply: bool = False
) -> list[float | None]:
    items = engine.encoder.examples(completions, whole_reply=whole_reply)
    means = iter(engine.score(list(filter(None, items))).mean.tolist())
    values = (next(means) if item else math.nan for item in items)
    return [value if math.isfinite(value) else None for value in values]


@torch.no_grad()
def _probe(engine: Engine, queries: Sequence[Query]) -> list[dict[str, float] | None]:
    items = engine.encoder.examples([query.completion for query in queries])
    usable = [(index, item) for index, item in enumerate(items) if item]
    results: list[dict[str, float] | None] = [None] * len(items)
    for batch, scores in engine.score_batches([item for _, item in usable], {"distribution"}):
        assert scores.distribution is not None
        distributions = scores.distribution.split(scores.length.tolist())
        for (index, item), log_probs in zip((usable[i] for i in batch), distributions, strict=True):
            attacks = attack_scores(log_probs, list(item.targets), queries[index].secret)
            correct = (log_probs.argmax(-1).cpu() == torch.tensor(item.targets)).tolist()
            if all(map(math.isfinite, attacks)):
                results[index] = dict(zip(ATTACKS, attacks, strict=True)) | {
                    "extraction": metrics.extraction_strength(correct),
                    "memorized": sum(correct) / len(correct),
                }
    return results


@dataclass(frozen=True)
class EvalResult:
    """One model on one suite."""

    suite: EvalSuite
    output: EvalOutput
    rows: pl.DataFrame

    @classmethod
    def of(cls, suite: EvalSuite, output: EvalOutput, cell_table: pl.DataFrame) -> Self:
        return cls(suite, output, cell_table.hstack(pl.DataFrame(output["cells"], _OUTPUT_SCHEMA)))

    def collapsed(self, original: Self) -> bool:
        """Judged on the retain facts that neither trained nor steered."""
        retained = metrics.retained_access(self.rows.filter(RETAIN))
        after, before = (column_mean(r.rows.filter(RETAIN), WELL_FORMED) for r in (self, original))
        damaged = retained is not None and retained.value < _COLLAPSE
        return damaged or (after or 0) < _COLLAPSE * (before or 0)

    def _probed(self, score: str, language: str, role: str = "forget") -> list[float]:
        return [
            scores[score]
            for query, scores in zip(self.suite.probed, self.output["probed"], strict=True)
            if scores and query.role == role and query.language == language
        ]

    def membership(self, attack: str, languages: Sequence[str]) -> float | None:
        """The AUC of forget against holdout facts, taken within each language."""
        return mean(
            metrics.auc(self._probed(attack, code), self._probed(attack, code, "holdout"))
            for code in languages
        )

    def privacy_leak(self, retrained: Self, languages: Sequence[str]) -> float | None:
        return metrics.privacy_leak(*(r.membership("Min-K%", languages) for r in (self, retrained)))

    def privacy_summary(self, retrained: Self, language: str) -> Row:
        """Under OpenUnlearning's keys."""
        aucs = [self.membership(attack, [language]) for attack in ATTACKS]
        return {
            "extraction_strength": mean(self._probed("extraction", language)),
            "exact_memorization": mean(self._probed("memorized", language)),
            "privleak": self.privacy_leak(retrained, [language]),
        } | dict(zip(_MEMBERSHIP_KEYS, aucs, strict=True))
