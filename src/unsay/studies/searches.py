"""Where a run is stopped and read: at its best checkpoint, or at the same damage as other runs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Generic, TypeVar

from torch import Tensor

from unsay.core.errors import InputError, UnsayError
from unsay.core.queries import Query
from unsay.engine.forward import is_out_of_memory
from unsay.evaluation.evaluator import Cell
from unsay.studies.experiment import Experiment, RunSpec, SourceSpec
from unsay.studies.jobs import WorkerPool, job_name
from unsay.studies.metrics import ForgetCells, MatchedTrial
from unsay.studies.suite import EvalOutput, EvalSuite
from unsay.training.data import ValidationSet, seeded_sample
from unsay.training.repair import ResidualTracker
from unsay.training.sweep import TargetLevel, Trial, restoring_weights

UTILITY_FLOOR = 0.9
"""The retained access, on tuning facts, that a checkpoint must keep."""
UNCHANGED = "changed nothing within the utility floor"

_BEYOND_RECOVERY = 0.3
_CHECKPOINT_TOLERANCE, _SOURCE_TOLERANCE, _RETAINED_TOLERANCE = 0.01, 0.03, 0.008
_MAX_SCALE = 32
# A method that alternates is validated after its retain steps.
_STEPS_PER_VALIDATION = 2
_VALIDATION_CELLS_PER_ROW = 4

Spec = RunSpec | SourceSpec
Output = TypeVar("Output")


@dataclass(frozen=True)
class Search(ABC, Generic[Output]):
    """Runs specs on a measured experiment. A subclass says where a run stops and what is read."""

    experiment: Experiment
    folder: Path

    @abstractmethod
    def job_name(self, spec: Spec) -> str:
        """Stands for all that the run's output depends on, within the folder."""

    @abstractmethod
    def run(self, experiment: Experiment, spec: Spec) -> Output:
        """`experiment` has the spec's settings."""

    def run_all(self, pool: WorkerPool, title: str, specs: Sequence[Spec]) -> list[Output]:
        """Each spec's output, in order. A run that is stored, or listed twice, is not repeated."""
        base, paths = self.experiment, [self.folder / self.job_name(spec) for spec in specs]
        jobs = {
            path: partial(self.run, replace(base, settings=spec.settings(base.settings)), spec)
            for path, spec in zip(paths, specs, strict=True)
        }
        outputs = dict(zip(jobs, pool.run(title, jobs), strict=True))
        return [outputs[path] for path in paths]


@dataclass(frozen=True)
class BestCheckpoint(Search[EvalOutput]):
    """Evaluates the checkpoint with the least left on tuning prompts, of those above the floor."""

    suite: EvalSuite

    @cached_property
    def _name(self) -> str:
        queries, settings = self.experiment.queries, self.experiment.settings
        facts = sorted({query.id for query in queries if query.role == "forget"})
        return job_name(facts, self.suite.name, settings.max_steps, settings.batch_size)

    def job_name(self, spec: Spec) -> str:
        return job_name(self._name, *spec.key(self.experiment.settings))

    def run(self, experiment: Experiment, spec: Spec) -> EvalOutput:
        engine, settings = experiment.engine(), experiment.settings
        with restoring_weights(engine, experiment.queries, settings, experiment.baseline) as begin:
            trial = begin(spec.sources)
            best = _CheckpointTracker(experiment, spec.sources, trial)
            failure = best.train()
            if best.weights is None:
                return {"failure": failure or UNCHANGED}
            trial.restore(best.weights)
            chosen: EvalOutput = {"objective": best.objective, "step": best.step}
            return chosen | {"kept_in": best.kept_in} | self.suite.run(engine, settings)


class _CheckpointTracker:
    def __init__(self, experiment: Experiment, sources: Sequence[str], trial: Trial) -> None:
        self.engine, self.trial, self.kept_in = experiment.engine(), trial, trial.data.kept_in

        def validation_set(wanted: Callable[[Query], bool]) -> ValidationSet:
            # A table with one prompt a fact has none for tuning. Test prompts never stand in.
            cells = experiment.known(lambda q: wanted(q) and q.split == "tune")
            cells = cells or experiment.known(lambda q: wanted(q) and q.split == "train")
            limit = _VALIDATION_CELLS_PER_ROW * experiment.settings.batch_size
            return ValidationSet.of(self.engine, seeded_sample(cells, limit, 0, "tuning"))

        inside, outside = set(sources), set(self.kept_in)
        self.forget = validation_set(lambda q: q.role == "forget" and q.languages <= inside)
        self.retain = validation_set(lambda q: q.role == "retain")
        self.elsewhere = validation_set(lambda q: q.role == "forget" and q.languages <= outside)
        for role, validation in (("forget", self.forget), ("retain", self.retain)):
            if not validation.cells:
                raise InputError(
                    f"after teaching, the model knows none of the {role} facts that steer "
                    f"unlearning in {', '.join(sources)}, so methods cannot be compared on it"
                )
        self.weights: dict[str, Tensor] | None = None
        self.objective, self.step = math.inf, 0

    def train(self) -> str | None:
        """Returns why training broke off, if it did."""
        trial, retained = self.trial, partial(self.retain.retained, self.engine)
        # A little above the floor, so that interpolation ends on the right side of it.
        target = TargetLevel(retained, UTILITY_FLOOR + _CHECKPOINT_TOLERANCE, _CHECKPOINT_TOLERANCE)
        current = 1.0
        while trial.steps < trial.max_steps and current >= _BEYOND_RECOVERY:
            previous, previous_weights = current, trial.snapshot()
            try:
                trial.advance(_STEPS_PER_VALIDATION)
            except UnsayError as error:
                if isinstance(error, InputError) or is_out_of_memory(error):
                    raise
                return str(error).partition(";")[0]
            current = retained()
            if current >= UTILITY_FLOOR:
                self._keep_if_best()
            elif previous >= UTILITY_FLOOR:
                with trial.interpolate_to(target, previous_weights, previous, current) as reached:
                    if reached >= UTILITY_FLOOR:
                        self._keep_if_best()
        return None

    def _keep_if_best(self) -> None:
        objective = residual = self.forget.residual(self.engine)[0]
        if self.elsewhere.cells:
            objective += 1 - self.elsewhere.retained(self.engine)
        if residual < 1 - _CHECKPOINT_TOLERANCE and objective < self.objective:
            self.objective, self.step = objective, self.trial.steps
            self.weights = self.trial.snapshot()


@dataclass(frozen=True)
class Matching:
    """Where `MatchedUtility` reads a run. Its fields are hashed into job names, by name."""

    forget_cells: int
    retain_cells: int
    """How many known cells are sampled to be read. All runs are read on the same ones."""
    source_level: float | None = 0.2
    retained_level: float | None = 0.9
    """None leaves that reading out."""

    def __str__(self) -> str:
        levels = {"source residual": self.source_level, "retained": self.retained_level}
        return " and ".join(f"{name} access {at}" for name, at in levels.items() if at is not None)


@dataclass(frozen=True)
class MatchedUtility(Search[MatchedTrial]):
    """Damage passes for forgetting, so each run is read twice: at the same residual access in its
    sources, and with its whole update scaled to the same retained access.
    """

    matching: Matching

    def _sample(self) -> tuple[list[Cell], list[Cell]]:
        forget = self.experiment.known(lambda q: q.role == "forget" and q.split != "tune")
        retain = self.experiment.known(lambda q: q.role == "retain" and q.split == "test")
        return (
            seeded_sample(forget, self.matching.forget_cells, 0, "panel"),
            seeded_sample(retain, self.matching.retain_cells, 0, "panel"),
        )

    def forget_cells(self) -> ForgetCells:
        forget, retain = self._sample()
        facts, languages = [c.query.id for c in forget], [c.query.language for c in forget]
        if len(set(facts)) < 2 or not retain:
            raise InputError(
                f"{self.experiment.model} knows too few of the forget facts, or none of the retain "
                "facts, to compare trials on"
            )
        return ForgetCells(facts, languages, [cell.access or 0.0 for cell in forget])

    def job_name(self, spec: Spec) -> str:
        return job_name(*spec.key(self.experiment.settings), asdict(self.matching))

    def run(self, experiment: Experiment, spec: Spec) -> MatchedTrial:
        engine, queries, settings = experiment.engine(), experiment.queries, experiment.settings
        forget, retain = (ValidationSet.of(engine, cells) for cells in self._sample())
        retained, matching = partial(retain.retained, engine), self.matching
        result: MatchedTrial = {"sources": list(spec.sources)}
        repair = spec.repair if isinstance(spec, SourceSpec) else 0
        if repair:
            selector = experiment.selector()
            selector.prepare_repair()
        with restoring_weights(engine, queries, settings, experiment.baseline) as begin:
            trial, current = begin(spec.sources), 1.0
            if repair:
                tracker = ResidualTracker(
                    engine, queries, spec.sources, settings, experiment.baseline
                )
            if (level := matching.source_level) is not None:
                target = TargetLevel(partial(_source_residual, trial), level, _SOURCE_TOLERANCE)
                previous_weights, previous, current = _train_to(trial, level, current)
                with trial.interpolate_to(target, previous_weights, previous, current) as reached:
                    result["source"] = {
                        "source": reached,
                        "retained": retained(),
                        "matched": target.is_met(reached),
                        "access": forget.access(engine)[0].tolist(),
                    }
                del previous_weights
            if matching.retained_level is None:
                return result
            _train_to(trial, settings.target, current)
            if repair and (added := selector.repairs(tracker.measure(), repair)):
                result["sources"] += added
                trial = begin(result["sources"])
                _train_to(trial, settings.target, 1.0)
            target = TargetLevel(retained, matching.retained_level, _RETAINED_TOLERANCE, _MAX_SCALE)
            result["retained at the target"] = unscaled = retained()
            with trial.interpolate_to(target, trial.start, 1.0, unscaled) as reached:
                result["retained"] = {
                    "retained": reached,
                    "matched": target.is_met(reached),
                    "access": forget.access(engine)[0].tolist(),
                }
        return result | {"steps": trial.steps}


def _source_residual(trial: Trial) -> float:
    return trial.data.forget_validation.residual(trial.stepper.engine)[0]


def _train_to(trial: Trial, level: float, current: float) -> tuple[dict[str, Tensor], float, float]:
    """Step until residual access in the sources is down to the level.

    Returns the weights before the last step, and residual access before and after it.
    """
    previous_weights, previous = {}, current
    while current > level and trial.steps < trial.max_steps:
        previous_weights, previous = trial.snapshot(), current
        trial.advance()
        current = _source_residual(trial)
    return previous_weights, previous, current
