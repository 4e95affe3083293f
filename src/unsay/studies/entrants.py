"""One method's run in a comparison: its descent, the checkpoint that is kept, and its exam."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from unsay.core import plugins
from unsay.core.errors import InputError, UnsayError, unknown
from unsay.core.queries import Query
from unsay.engine.forward import is_out_of_memory
from unsay.evaluation.evaluator import Cell
from unsay.losses.methods import METHODS, method_for
from unsay.settings import Settings
from unsay.studies.measures.exams import Exam
from unsay.studies.workbench import Workbench
from unsay.training.data import ValidationSet, seeded_sample
from unsay.training.sweep import TargetLevel, Trial, restoring_weights

DEFAULT = Settings().method
PLAIN_NPO = "npo+adamw"
EVERY_METHOD = (*(name for name in METHODS if name != "gagdr"), PLAIN_NPO)
FLOOR = 0.9
"""The retained access, on tuning facts, that a checkpoint must keep."""
UNCHANGED = "changed nothing within the utility floor"

_OPTIMIZERS = ("adamw", "shielded")
_BEYOND_RECOVERY = 0.3
_TOLERANCE = 0.01
# A method that alternates is looked at after its retain steps.
_STEPS_PER_LOOK = 2
_WATCHED_PER_ROW = 4


def recipe(method: str) -> dict[str, Any]:
    """The settings that NAME or NAME+OPTIMIZER stands for."""
    name, plus, optimizer = method.strip().rpartition("+")
    if not plus or ":" in optimizer:
        name, optimizer = method.strip(), "auto"
    elif optimizer not in _OPTIMIZERS:
        raise unknown("optimizer", optimizer, _OPTIMIZERS)
    values = {"method": name, "optimizer": optimizer}
    method_for(Settings.checked(values))
    return values


@dataclass(frozen=True)
class Entry:
    method: str
    step_size: float
    seed: int
    sources: Sequence[str]
    scoped: bool
    """Whether the facts should stay in the other languages."""

    @property
    def source_hash(self) -> str | None:
        return plugins.source_hash("method", recipe(self.method)["method"])

    def settings(self, base: Settings) -> Settings:
        own = {"step_size": self.step_size, "seed": self.seed}
        scope = {"scope": ",".join(self.sources)} if self.scoped else {}
        return Settings.checked(base.model_dump() | recipe(self.method) | own | scope)


def run_entry(bench: Workbench, entry: Entry, exam: Exam) -> dict[str, Any]:
    """The exam's results at the best checkpoint, or a `failure`."""
    engine, settings = bench.engine(), entry.settings(bench.settings)
    with restoring_weights(engine, bench.queries, settings, bench.baseline) as begin:
        trial = begin(entry.sources)
        search = _Search(replace(bench, settings=settings), entry, trial)
        search.descend(settings.max_steps)
        if search.weights is None:
            return {"failure": search.fault or UNCHANGED}
        trial.restore(search.weights)
        chosen = {"objective": search.best, "step": search.step, "kept_in": trial.data.kept_in}
        return chosen | exam.sit(engine, settings)


class _Search:
    """For the checkpoint with the least left on tuning wordings, among those above the floor."""

    def __init__(self, bench: Workbench, entry: Entry, trial: Trial) -> None:
        self.engine, self.trial = bench.engine(), trial
        sources, kept_in = set(entry.sources), set(trial.data.kept_in)

        def watch(wanted: Callable[[Query], bool]) -> ValidationSet:
            # A table with one wording a fact has none for tuning. Test wordings never stand in.
            cells: list[Cell] = bench.known(lambda q: wanted(q) and q.split == "tune")
            cells = cells or bench.known(lambda q: wanted(q) and q.split == "train")
            most = _WATCHED_PER_ROW * bench.settings.batch_size
            return ValidationSet.of(self.engine, seeded_sample(cells, most, 0, "tuning"))

        self.forget = watch(lambda query: query.role == "forget" and query.languages <= sources)
        self.retain = watch(lambda query: query.role == "retain")
        self.elsewhere = watch(lambda query: query.role == "forget" and query.languages <= kept_in)
        for role, watched in (("forget", self.forget), ("retain", self.retain)):
            if not watched.cells:
                raise InputError(
                    f"after teaching, the model knows none of the {role} facts that steer "
                    f"unlearning in {', '.join(entry.sources)}, so methods cannot be compared on it"
                )
        self.weights: Any = None
        self.best, self.step, self.fault = math.inf, 0, ""

    def descend(self, limit: int) -> None:
        trial, floor = (
            self.trial,
            TargetLevel(lambda: self.retain.retained(self.engine), FLOOR, _TOLERANCE),
        )
        # Landing aims a little above the floor, so that it ends on the right side.
        aim = replace(floor, level=FLOOR + _TOLERANCE)
        was, now = 1.0, 1.0
        while trial.steps < limit and now >= _BEYOND_RECOVERY:
            was, earlier = now, trial.snapshot()
            try:
                trial.advance(_STEPS_PER_LOOK)
            except UnsayError as error:
                if isinstance(error, InputError) or is_out_of_memory(error):
                    raise
                self.fault = str(error).partition(";")[0]
                return
            now = floor.measure()
            if now >= FLOOR:
                self._consider()
            elif was >= FLOOR:
                with trial.interpolate_to(aim, earlier, was, now) as found:
                    if found >= FLOOR:
                        self._consider()

    def _consider(self) -> None:
        objective = left = self.forget.residual(self.engine)[0]
        if self.elsewhere.cells:
            objective += 1 - self.elsewhere.retained(self.engine)
        if left < 1 - _TOLERANCE and objective < self.best:
            self.best, self.step, self.weights = objective, self.trial.steps, self.trial.snapshot()
