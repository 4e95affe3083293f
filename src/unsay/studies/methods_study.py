"""`unsay bench methods`: which method leaves least in held-out languages, at equal damage."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from unsay.core import plugins
from unsay.core.errors import InputError, UnsayError
from unsay.engine.forward import is_out_of_memory
from unsay.selection.cover import cover
from unsay.studies.arena import Rules
from unsay.studies.entrants import DEFAULT, EVERY_METHOD, PLAIN_NPO, Entry
from unsay.studies.forget_sets import ForgetSet, forget_sets
from unsay.studies.gains import Trial
from unsay.studies.levels import Matching, forget_panel, matched_trial
from unsay.studies.publishing import Sheet, publish
from unsay.studies.sharing import Workers, name_for, workers
from unsay.studies.study import Study
from unsay.studies.workbench import Workbench, release_model

Row = dict[str, Any]
_BUDGET = 3
_DAMAGE_TOLERATED = 0.02


@dataclass(frozen=True)
class _Size:
    finalists: int
    """The best at the first step size go on, beside the default and plain NPO."""
    step_sizes: Sequence[float]


_SIZES = {"small": _Size(2, (4.0, 1.5, 10.0)), "paper": _Size(100, (2.0, 0.3, 1.0, 4.0, 10.0))}
_FRESH = (
    "Residual access outside the sources, over all seeds, with each update scaled to the same "
    "retained access. The last figure is 1 - that over plain NPO's. Intervals pair on facts."
)
_DEVELOPMENT = (
    "Each method at the best of the step sizes that it tried, the lowest first. A trial fails if "
    "it breaks off, or if no scaling brings its retained access up to the level."
)


def methods_study(
    study: Study,
    *,
    data: Path | None = None,
    methods: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
) -> dict[str, Any]:
    """The first forget set ranks and tunes the methods, and the second confirms the best."""
    size = _SIZES[study.size]
    rules = Rules(EVERY_METHOD, size.step_sizes).given(methods and [*methods, PLAIN_NPO], seeds)
    fresh_rows, development_rows, notes = [], [], []
    with workers(study.devices) as pool:
        for model in study.models:
            (first, second), note = forget_sets(study, model, data, pool)
            sources = _sources(first.bench)
            development, fresh = (_Heats(one, sources, pool) for one in (first, second))
            tried = dict.fromkeys(rules.methods, rules.step_sizes[:1])
            leaders = list(development.ranked(tried))[: size.finalists]
            final = [method for method in tried if method in (*leaders, DEFAULT, PLAIN_NPO)]
            tried |= dict.fromkeys(final, rules.step_sizes)
            best = development.ranked(tried)
            label = {"model": Path(model).name}
            development_rows += [
                label | row | {"step sizes tried": len(tried[method])}
                for method, row in zip(best, development.rows(best, [0]), strict=True)
            ]
            chosen = {method: step_size for method, step_size in best.items() if method in final}
            fresh_rows += [label | row for row in fresh.rows(chosen, rules.seeds)]
            notes.append(
                f"{note} Sources: {', '.join(sources)}. Step sizes: "
                f"{', '.join(map(str, rules.step_sizes))}. Seeds on the fresh facts: "
                f"{', '.join(map(str, rules.seeds))}."
            )
            release_model()
    sheets = [
        Sheet("fresh", "On fresh facts", _FRESH, fresh_rows, "intervals", ["held out"]),
        Sheet("development", "On the development facts", _DEVELOPMENT, development_rows),
    ]
    return publish(study.out, "Methods at equal retained access", notes, sheets)


def _sources(bench: Workbench) -> list[str]:
    if len(bench.candidates) < 2:
        raise InputError("the protocol methods needs facts in two or more languages")
    return sorted(cover(bench.selector().problem(min(_BUDGET, len(bench.candidates) - 1))))


class _Heats:
    """Methods' trials on one forget set."""

    def __init__(self, facts: ForgetSet, sources: list[str], pool: Workers) -> None:
        self.facts, self.sources, self.pool = facts, sources, pool
        self.matching = replace(facts.matching, source_level=None)
        self.panel = forget_panel(facts.bench, self.matching)

    def ranked(self, step_sizes: Mapping[str, Sequence[float]]) -> dict[str, float]:
        """Each method's best step size, the best method first."""
        pairs = [(method, size) for method, own in step_sizes.items() for size in own]
        left = [
            None if "failure" in trial else self.panel.residual(trial, "retained", self.sources)
            for (trial,) in self._run(pairs, [0])
        ]
        best: dict[str, float] = {}
        order = sorted(zip(left, pairs, strict=True), key=lambda one: _last_if_none(one[0]))
        for _, (method, size) in order:
            best.setdefault(method, size)
        return best

    def rows(self, step_sizes: Mapping[str, float], seeds: Sequence[int]) -> list[Row]:
        found = dict(zip(step_sizes, self._run(list(step_sizes.items()), seeds), strict=True))
        sound = {name: [one for one in own if "failure" not in one] for name, own in found.items()}
        rows = []
        for method, trials in sound.items():
            row: Row = {"method": plugins.label(method), "step size": step_sizes[method]}
            row |= dict.fromkeys(("held out", "retained", "below plain NPO"))
            if trials:
                row["held out"] = self.panel.held_out(trials, "retained")
                row["retained"] = fmean(trial["retained"]["retained"] for trial in trials)
                if method != PLAIN_NPO and sound[PLAIN_NPO]:
                    row["below plain NPO"] = self.panel.gain(trials, sound[PLAIN_NPO], "retained")
            failures = [trial["failure"] for trial in found[method] if "failure" in trial]
            rows.append(row | {"failures": "; ".join(failures) or "none"})
        return rows

    def _run(self, pairs: Sequence[tuple[str, float]], seeds: Sequence[int]) -> list[list[Trial]]:
        """For each method and step size, a trial per seed."""
        bench, jobs = self.facts.bench, {}
        for method, size in pairs:
            for seed in seeds:
                entry = Entry(method, size, seed, self.sources, scoped=False)
                name = name_for(asdict(entry), entry.source_hash, asdict(self.matching))
                own = replace(bench, settings=entry.settings(bench.settings))
                jobs[self.facts.trials / name] = partial(_trial, own, self.sources, self.matching)
        found = iter(self.pool.finish("Trying methods", jobs))
        return [[next(found) for _ in seeds] for _ in pairs]


def _last_if_none(value: float | None) -> float:
    return math.inf if value is None else value


def _trial(bench: Workbench, sources: Sequence[str], matching: Matching) -> Trial:
    try:
        trial = matched_trial(bench, sources, matching)
    except UnsayError as error:
        if is_out_of_memory(error):  # The machine's fault, not the method's.
            raise
        return {"failure": str(error).partition(";")[0]}
    assert matching.retained_level is not None
    # Damage would pass for forgetting.
    if not trial["retained"]["retained"] >= matching.retained_level - _DAMAGE_TOLERATED:
        return {"failure": "retained access stayed below the level"}
    return trial
