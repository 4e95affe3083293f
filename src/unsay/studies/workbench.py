"""A model and a table on which many recipes are tried. The original is measured once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self

from unsay.core.queries import PromptCompletion, Query, source_candidates
from unsay.engine.engine import Engine
from unsay.engine.loading import fingerprint, load
from unsay.evaluation.evaluator import Cell, Evaluator
from unsay.evaluation.index import FactIndex
from unsay.selection.select import SourceSelector
from unsay.settings import Settings
from unsay.studies.sharing import Workers, name_for

_PART = 512
Key = tuple[str, str, str, str]


@lru_cache(maxsize=1)
def _engine(model: str, device: str, precision: str, system_prompt: str | None) -> Engine:
    how = {"device": device, "precision": precision, "system_prompt": system_prompt}
    return load(model, Settings.checked(how))


def release_model() -> None:
    _engine.cache_clear()


def _key(query: Query) -> Key:
    return query.id, query.language, query.question, query.secret


@dataclass(frozen=True)
class Workbench:
    """Small enough to be sent to a worker, which keeps the model loaded between jobs."""

    folder: Path
    """Holds the original's measurements, which quote the table."""
    model: str
    queries: Sequence[Query]
    settings: Settings
    before: dict[Key, list[Any]] | None = None

    def engine(self) -> Engine:
        settings = self.settings
        return _engine(self.model, settings.device, settings.precision, settings.system_prompt)

    def measured(self, workers: Workers) -> Self:
        """With every row scored under the original model, whatever its role."""
        rows = sorted(self.queries, key=_key)
        parts = [rows[start : start + _PART] for start in range(0, len(rows), _PART)]
        jobs = {
            self.folder / name_for(list(map(_key, part))): partial(self._measure, part)
            for part in parts
        }
        found = (cell for part in workers.finish("Measuring the original", jobs) for cell in part)
        return replace(self, before=dict(zip(map(_key, rows), found, strict=True)))

    def _measure(self, part: Sequence[Query]) -> list[list[Any]]:
        evaluator = Evaluator(
            self.engine(), FactIndex(self.queries, self.settings.seed), self.settings
        )
        return [[c.total, c.length, c.known, *c.completion[1:]] for c in evaluator.baseline(part)]

    def baseline(self, queries: Sequence[Query]) -> list[Cell]:
        """The stored measurements of some rows."""
        assert self.before is not None
        stored = (self.before[_key(query)] for query in queries)
        return [
            Cell(query, PromptCompletion(query.question, *reply), total, length, known)
            for query, (total, length, known, *reply) in zip(queries, stored, strict=True)
        ]

    def known(self, wanted: Callable[[Query], bool]) -> list[Cell]:
        return [cell for cell in self.baseline(list(filter(wanted, self.queries))) if cell.known]

    @cached_property
    def candidates(self) -> list[str]:
        return source_candidates(self.queries)

    def selector(self) -> SourceSelector:
        """As `unsay run` would choose on this table."""
        return SourceSelector.on_table(
            self.engine, fingerprint(self.model), self.queries, self.settings
        )
