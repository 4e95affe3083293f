"""`unsay bench methods`: which method leaves least in held-out languages, at equal damage.

Our own protocol. The first forget set ranks and tunes the methods; the second confirms the best.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from unsay.api.types import Result
from unsay.core import plugins
from unsay.core.errors import InputError, UnsayError
from unsay.engine.forward import is_out_of_memory
from unsay.selection.cover import cover
from unsay.studies.compare_methods import SweepConfig
from unsay.studies.datasets import forget_sets
from unsay.studies.experiment import (
    ALL_METHODS,
    DEFAULT_METHOD,
    PLAIN_NPO,
    Experiment,
    RunSpec,
    position_in_range,
    release_model,
)
from unsay.studies.metrics import MatchedTrial
from unsay.studies.runner import Study
from unsay.studies.searches import MatchedUtility, Spec
from unsay.studies.tables import ResultTable, Row

_BUDGET = 3
_DAMAGE_TOLERATED = 0.02


class _Size(NamedTuple):
    finalists: int
    """The best at the first step size go on, beside the default and plain NPO."""
    step_sizes: Sequence[float]


SIZES = {"small": _Size(2, (4.0, 1.5, 10.0)), "paper": _Size(100, (2.0, 0.3, 1.0, 4.0, 10.0))}
_TABLES = (
    ResultTable(
        "fresh",
        "On fresh facts",
        "Residual access outside the sources, over all seeds, with each update scaled to the same "
        "retained access. The last figure is 1 - that over plain NPO's. Intervals pair on facts. "
        "A method may do better beyond a step size that is not inside the range tried.",
        "intervals",
        ["held out"],
    ),
    ResultTable(
        "development",
        "On the development facts",
        "Each method at the best of the step sizes that it tried, the lowest first. A trial fails "
        "if it breaks off, or if no scaling brings its retained access up to the level.",
    ),
)


def run(study: Study) -> Result:
    size, methods = SIZES[study.size], study.methods and [*study.methods, PLAIN_NPO]
    sweep = SweepConfig(ALL_METHODS, size.step_sizes).revised(methods, study.seeds)
    for model in study.models:
        searches, note = forget_sets(study, model)
        sources = _choose_sources(searches[0].experiment)
        development, fresh = (MethodSweep(study, search, sources) for search in searches)
        tried = dict.fromkeys(sweep.methods, sweep.step_sizes[:1])
        finalists = {*list(development.ranked(tried))[: size.finalists], DEFAULT_METHOD, PLAIN_NPO}
        tried |= {method: sweep.step_sizes for method in tried if method in finalists}
        best = development.ranked(tried)
        rows = [
            row | {"step sizes tried": len(tried[method])}
            for method, row in zip(best, development.rows(best, tried, [0]), strict=True)
        ]
        chosen = {method: step_size for method, step_size in best.items() if method in finalists}
        labels = {"model": Path(model).name}
        study.add_rows(labels, development=rows, fresh=fresh.rows(chosen, tried, sweep.seeds))
        study.notes.append(
            f"{note} Sources: {', '.join(sources)}. Step sizes: "
            f"{', '.join(map(str, sweep.step_sizes))}. Seeds on the fresh facts: "
            f"{', '.join(map(str, sweep.seeds))}."
        )
        release_model()
    return study.publish("Methods at equal retained access", _TABLES)


def _choose_sources(experiment: Experiment) -> list[str]:
    if (count := len(experiment.candidates)) < 2:
        raise InputError("the protocol methods needs facts in two or more languages")
    return sorted(cover(experiment.selector().problem(min(_BUDGET, count - 1))))


class _RecordingFailures(MatchedUtility):
    """A method that breaks off, or that stays damaged, fails its trial and not the study."""

    def run(self, experiment: Experiment, spec: Spec) -> MatchedTrial:
        try:
            trial = super().run(experiment, spec)
        except UnsayError as error:
            if is_out_of_memory(error):  # The machine's fault, not the method's.
                raise
            return {"failure": str(error).partition(";")[0]}
        assert self.matching.retained_level is not None
        # Damage would pass for forgetting.
        if not trial["retained"]["retained"] >= self.matching.retained_level - _DAMAGE_TOLERATED:
            return {"failure": "retained access stayed below the level"}
        return trial


class MethodSweep:
    """Methods' trials on one forget set."""

    def __init__(self, study: Study, search: MatchedUtility, sources: list[str]) -> None:
        matching = replace(search.matching, source_level=None)
        self.search = _RecordingFailures(search.experiment, search.folder, matching)
        self.pool, self.sources, self.cells = study.pool, sources, search.forget_cells()

    def ranked(self, step_sizes: Mapping[str, Sequence[float]]) -> dict[str, float]:
        """Each method's best step size, the best method first."""
        specs = [RunSpec(m, size, 0, self.sources) for m in step_sizes for size in step_sizes[m]]
        residuals = map(self._residual, self.search.run_all(self.pool, "Trying methods", specs))
        best: dict[str, float] = {}
        for _, spec in sorted(zip(residuals, specs, strict=True), key=lambda pair: pair[0]):
            best.setdefault(spec.method, spec.step_size)
        return best

    def _residual(self, trial: MatchedTrial) -> float:
        residual = None if "failure" in trial else self.cells.residual(trial, "retained")
        return math.inf if residual is None else residual

    def rows(
        self,
        step_sizes: Mapping[str, float],
        tried: Mapping[str, Sequence[float]],
        seeds: Sequence[int],
    ) -> Iterator[Row]:
        specs = [
            RunSpec(*pair, seed, self.sources) for pair in step_sizes.items() for seed in seeds
        ]
        outputs = iter(self.search.run_all(self.pool, "Trying methods", specs))
        by_method = {method: [next(outputs) for _ in seeds] for method in step_sizes}
        baseline = [trial for trial in by_method[PLAIN_NPO] if "failure" not in trial]
        for method, trials in by_method.items():
            row: Row = {"method": plugins.label(method), "step size": step_sizes[method]}
            row["in the range tried"] = position_in_range(step_sizes[method], tried[method])
            row |= dict.fromkeys(("held out", "retained", "below plain NPO"))
            if finished := [trial for trial in trials if "failure" not in trial]:
                row["held out"] = self.cells.held_out(finished, "retained")
                row["retained"] = fmean(trial["retained"]["retained"] for trial in finished)
                if method != PLAIN_NPO and baseline:
                    row["below plain NPO"] = self.cells.gain(finished, baseline, "retained")
            failures = [trial["failure"] for trial in trials if "failure" in trial]
            yield row | {"failures": "; ".join(failures) or "none"}
