"""Methods compared on one taught model: tuned alike on development facts, then run on others."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import polars as pl

from unsay.core import plugins
from unsay.core.errors import InputError
from unsay.evaluation.index import FactIndex
from unsay.studies.entrants import FLOOR, Entry, recipe, run_entry
from unsay.studies.measures import tallies
from unsay.studies.measures.exams import Exam
from unsay.studies.measures.formulas import mean
from unsay.studies.measures.tallies import FORGET, PLAIN, RETAIN, Sitting
from unsay.studies.measures.tasks import utility_scores
from unsay.studies.publishing import Sheet
from unsay.studies.sharing import Workers, name_for
from unsay.studies.workbench import Workbench
from unsay.training.data import seeded_sample

ORIGINAL, RETRAINED = "original", "retrained"
_DEVELOPMENT_CELLS = 2000


@dataclass(frozen=True)
class Rules:
    methods: Sequence[str]
    step_sizes: Sequence[float] = (1, 3, 9)
    seeds: Sequence[int] = (0, 1, 2)

    def given(self, methods: Sequence[str] | None, seeds: Sequence[int] | None) -> Self:
        chosen = list(dict.fromkeys(name.strip() for name in methods or self.methods))
        for name in chosen:
            recipe(name)
        return replace(self, methods=chosen, seeds=seeds or self.seeds)

    def described(self, bench: Workbench) -> str:
        return (
            f"Each method tries the step sizes {', '.join(map(str, self.step_sizes))} on the "
            f"development facts, then runs with the best on fresh facts, with the seeds "
            f"{', '.join(map(str, self.seeds))}. A run has up to {bench.settings.max_steps} steps "
            f"of {bench.settings.batch_size} forget rows, and keeps the checkpoint with the least "
            f"left on tuning wordings at a retained access of {FLOOR} or more on tuning facts."
        )


@dataclass
class Standing:
    """One method's runs. A run that failed has no scores."""

    name: str
    sittings: list[Sitting] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def outcome(self) -> str:
        runs = len(self.sittings) + len(self.failures)
        counts = Counter(self.failures).items()
        return "; ".join(f"{count} of {runs} {why}" for why, count in counts) or "none"


@dataclass(frozen=True)
class Round:
    """Every method on one forget set, after the original and the retrained model."""

    standings: dict[str, Standing]
    blank: pl.DataFrame

    def __iter__(self) -> Iterator[Standing]:
        return iter(self.standings.values())

    def reference(self, name: str) -> Sitting:
        return self.standings[name].sittings[0]

    def rows(self, name: str) -> pl.DataFrame:
        """Of all the seeds."""
        return pl.concat([one.rows for one in self.standings[name].sittings] or [self.blank])


@dataclass
class Arena:
    folder: Path
    bench: Workbench
    """The taught model, with all the facts."""
    retrained: str
    rules: Rules
    pool: Workers

    def forgetting(self, facts: Collection[str]) -> Workbench:
        """Other forget facts are left out, since the retrained model lacks them too."""
        rows = [q for q in self.bench.queries if q.role != "forget" or q.id in facts]
        return replace(self.bench, queries=rows)

    def tune(
        self, facts: Collection[str], sources: Sequence[str], *, scoped: bool = False
    ) -> tuple[dict[str, float], list[dict[str, Any]]]:
        """Each method's step size, and its row for `tuning_sheet`."""
        bench, sizes = self.forgetting(facts), self.rules.step_sizes
        roles = (
            bench.known(lambda q: q.role == "forget" and q.split == "train"),
            bench.known(lambda q: q.role == "retain" and q.split == "tune"),
        )
        cells = [
            cell
            for own in roles
            for cell in seeded_sample(own, _DEVELOPMENT_CELLS, 0, "development")
        ]
        exam = Exam(cells, spoken=False)
        asked = tallies.asked(exam, [()] * len(cells))
        entries = [Entry(m, size, 0, sources, scoped) for m in self.rules.methods for size in sizes]
        tried = defaultdict(list)
        for entry, result in zip(entries, self._run("Tuning", bench, entries, exam), strict=True):
            tried[entry.method].append((result.get("objective", math.inf), entry.step_size, result))
        chosen, table = {}, []
        for method, results in tried.items():
            _, chosen[method], best = min(results, key=lambda one: one[:2])
            row: dict[str, Any] = {"method": plugins.label(method), "step size": chosen[method]}
            if "failure" not in best:
                rows, inside = Sitting.of(exam, best, asked).rows, tallies.spoken_in(sources)
                row |= {
                    "step": best["step"],
                    "objective": best["objective"],
                    "held out": tallies.residual(rows.filter(FORGET, PLAIN, ~inside)),
                    "retained": tallies.retained(rows.filter(RETAIN)),
                }
            table.append(row | {"failure": best.get("failure", "none")})
        return chosen, table

    def play(
        self,
        bench: Workbench,
        sources: Sequence[str],
        step_sizes: dict[str, float],
        exam: Exam,
        *,
        scoped: bool = False,
    ) -> Round:
        index = FactIndex(bench.queries, 0)
        asked = tallies.asked(exam, [index.options(cell.query) for cell in exam.cells])
        models = {ORIGINAL: bench, RETRAINED: replace(bench, model=self.retrained)}
        jobs = {
            self.folder / "exams" / name_for(name, exam.name): partial(_sit, own, exam)
            for name, own in models.items()
        }
        standings = {
            name: Standing(name, [Sitting.of(exam, result, asked)])
            for name, result in zip(models, self.pool.finish("Examining", jobs), strict=True)
        }
        original = standings[ORIGINAL].sittings[0]
        if not original.rows.filter(FORGET, "known", tallies.spoken_in(sources)).height:
            raise InputError("after teaching, the model knows none of the facts to forget")
        usable = [task for task in exam.tasks if task.above_chance(original.result["tasks"])]
        entries = [
            Entry(method, size, seed, sources, scoped)
            for method, size in step_sizes.items()
            for seed in self.rules.seeds
        ]
        results = self._run("Unlearning", bench, entries, replace(exam, tasks=usable))
        for entry, result in zip(entries, results, strict=True):
            name = plugins.label(entry.method)
            standing = standings.setdefault(name, Standing(name))
            if "failure" in result:
                standing.failures.append(result["failure"])
            elif (sitting := Sitting.of(exam, result, asked)).collapsed(original):
                standing.failures.append("collapsed the model")
            else:
                standing.sittings.append(sitting)
        return Round(standings, original.rows.clear())

    def _run(
        self, title: str, bench: Workbench, entries: Sequence[Entry], exam: Exam
    ) -> list[dict[str, Any]]:
        facts = sorted({query.id for query in bench.queries if query.role == "forget"})
        shared = name_for(facts, exam.name, bench.settings.max_steps, bench.settings.batch_size)
        jobs = {
            self.folder / "runs" / name_for(shared, asdict(entry), entry.source_hash): partial(
                run_entry, bench, entry, exam
            )
            for entry in entries
        }
        return self.pool.finish(title, jobs)


def _sit(bench: Workbench, exam: Exam) -> dict[str, Any]:
    return exam.sit(bench.engine(), bench.settings)


def averaged(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Each number's mean over runs, and each text's distinct values."""
    found: dict[str, Any] = {}
    for name in rows[0] if rows else ():
        values = [row[name] for row in rows]
        texts = dict.fromkeys(one for one in values if isinstance(one, str))
        found[name] = ", ".join(texts) or mean(values)
    return found


def utility(played: Round, sitting: Sitting) -> dict[str, Any]:
    marks = (one.result["tasks"] for one in (played.reference(ORIGINAL), sitting))
    return utility_scores(sitting.exam.tasks, *marks)


def tuning_sheet(rows: Sequence[dict[str, Any]]) -> Sheet:
    note = (
        "Each method at its chosen step size. `objective` is what chose it: the residual access on "
        "tuning wordings in the sources plus, under a scope, the access lost elsewhere. `held out` "
        "is the residual access outside the sources, and chose nothing."
    )
    return Sheet("tuning", "On the development facts", note, rows)


def heat_sheet(name: str, title: str, rows: Sequence[dict[str, Any]]) -> Sheet:
    """A row's texts become its one label."""
    labelled = [
        {"run": ", ".join(cell for cell in row.values() if isinstance(cell, str))}
        | {column: cell for column, cell in row.items() if not isinstance(cell, str)}
        for row in rows
    ]
    return Sheet(name, title, "Of the forget facts, on cells known before.", labelled, "heat")
