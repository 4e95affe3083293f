"""A model and a table on which many runs are tried, and what sets one run apart from another."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self

from unsay.core import plugins
from unsay.core.errors import unknown
from unsay.core.queries import PromptCompletion, Query, source_candidates
from unsay.engine.engine import Engine
from unsay.engine.loading import fingerprint, load
from unsay.evaluation.evaluator import Cell, Evaluator
from unsay.evaluation.index import FactIndex
from unsay.losses.methods import METHODS, method_for
from unsay.selection.select import SourceSelector
from unsay.settings import Settings
from unsay.settings.training import FORMER_METHOD
from unsay.studies.jobs import WorkerPool, job_name

DEFAULT_METHOD = Settings().method
PLAIN_NPO = "npo+adamw"
ALL_METHODS = (*(name for name in METHODS if name != "gagdr"), PLAIN_NPO)
ROWS_PER_JOB = 512
_PUBLISHED_NPO = "beta=0.1"
_OPTIMIZERS = ("adamw", "shielded")
# A stored trial whose name holds no method was made with this one, whatever the default is now.
_IMPLIED_METHOD = FORMER_METHOD
MATCHABLE: dict[str, Any] = {"method": FORMER_METHOD}
"""Source sets are compared by scaling an update, which would take the default off its levels."""

QueryKey = tuple[str, str, str, str]


@lru_cache(maxsize=1)
def _load(model: str, device: str, precision: str, system_prompt: str | None) -> Engine:
    values = {"device": device, "precision": precision, "system_prompt": system_prompt}
    return load(model, Settings.checked(values))


def release_model() -> None:
    _load.cache_clear()


def _key(query: Query) -> QueryKey:
    return query.id, query.language, query.question, query.secret


@dataclass(frozen=True)
class Experiment:
    """Small enough to be sent to a worker, which keeps the model loaded between jobs."""

    folder: Path
    """Holds the original model's measurements, which quote the table."""
    model: str
    queries: Sequence[Query]
    settings: Settings
    before: dict[QueryKey, list[Any]] | None = None

    def engine(self) -> Engine:
        settings = self.settings
        return _load(self.model, settings.device, settings.precision, settings.system_prompt)

    def measured(self, pool: WorkerPool) -> Self:
        """With every row scored under the original model, whatever its role."""
        rows = sorted(self.queries, key=_key)
        parts = [rows[start : start + ROWS_PER_JOB] for start in range(0, len(rows), ROWS_PER_JOB)]
        jobs = {
            self.folder / job_name(list(map(_key, part))): partial(self._measure, part)
            for part in parts
        }
        cells = (cell for part in pool.run("Measuring the original", jobs) for cell in part)
        return replace(self, before=dict(zip(map(_key, rows), cells, strict=True)))

    def _measure(self, part: Sequence[Query]) -> list[list[Any]]:
        index = FactIndex(self.queries, self.settings.seed)
        cells = Evaluator(self.engine(), index, self.settings).baseline(part)
        return [[cell.total, cell.length, cell.known, *cell.completion[1:]] for cell in cells]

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
        model = fingerprint(self.model)
        return SourceSelector.on_table(self.engine, model, self.queries, self.settings)


def method_settings(method: str) -> dict[str, str]:
    """The settings that NAME or NAME+OPTIMIZER stands for. An unknown name is refused."""
    name, plus, optimizer = method.strip().rpartition("+")
    if not plus or ":" in optimizer:
        name, optimizer = method.strip(), "auto"
    elif optimizer not in _OPTIMIZERS:
        raise unknown("optimizer", optimizer, _OPTIMIZERS)
    values = {"method": name, "optimizer": optimizer}
    if method.strip() == PLAIN_NPO:
        values["options"] = _PUBLISHED_NPO
    method_for(Settings.checked(values))
    return values


def position_in_range(best: float, tried: Sequence[float]) -> str:
    """A best step size at an end of those tried may not be the method's best."""
    if len(set(tried)) == 1:
        return "the only one"
    return {min(tried): "the smallest", max(tried): "the largest"}.get(best, "inside")


@dataclass(frozen=True)
class RunSpec:
    """A run in a comparison of methods. Its fields are hashed into job names, by name."""

    method: str
    step_size: float
    seed: int
    sources: Sequence[str]
    scoped: bool = False
    """Whether the facts should stay in the other languages."""

    def key(self, base: Settings) -> tuple[Any, ...]:
        values = method_settings(self.method)
        key = asdict(self), plugins.source_hash("method", values["method"])
        return (*key, values["options"]) if "options" in values else key

    def settings(self, base: Settings) -> Settings:
        values = method_settings(self.method) | {"step_size": self.step_size, "seed": self.seed}
        return base.revised(values | ({"scope": ",".join(self.sources)} if self.scoped else {}))


@dataclass(frozen=True)
class SourceSpec:
    """A run in a comparison of source sets, with the experiment's own method."""

    sources: Sequence[str]
    seed: int
    repair: int = 0
    """Languages to add once the first sources are down to the target."""

    def key(self, base: Settings) -> tuple[Any, ...]:
        changed = base.model_dump(exclude_defaults=True, exclude={"device", "method"})
        if base.method != _IMPLIED_METHOD:
            changed["method"] = base.method
        return self.sources, self.seed, self.repair, changed

    def settings(self, base: Settings) -> Settings:
        return base.revised({"seed": self.seed})
