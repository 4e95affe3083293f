"""Methods compared on one taught model: tuned alike on development facts, then run on others."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import polars as pl

from unsay.api.teaching import teach
from unsay.core import plugins
from unsay.core.errors import InputError
from unsay.core.queries import Query
from unsay.data.table import write_table
from unsay.evaluation.evaluator import Cell
from unsay.evaluation.index import FactIndex
from unsay.settings import Settings
from unsay.studies import metrics
from unsay.studies.datasets import World
from unsay.studies.experiment import (
    DEFAULT_METHOD,
    PLAIN_NPO,
    Experiment,
    RunSpec,
    method_settings,
    position_in_range,
)
from unsay.studies.jobs import job_name
from unsay.studies.judges import Judge
from unsay.studies.metrics import FORGET, MONOLINGUAL, RETAIN, in_languages
from unsay.studies.runner import Study
from unsay.studies.searches import UTILITY_FLOOR, BestCheckpoint
from unsay.studies.suite import EvalOutput, EvalResult, EvalSuite
from unsay.studies.tables import ResultTable, Row
from unsay.studies.tasks import Task, read_tasks, utility_scores
from unsay.training.data import seeded_sample

ORIGINAL, RETRAINED = "original", "retrained"
THREE_METHODS = (DEFAULT_METHOD, PLAIN_NPO, "lingtea")
TUNING_TABLE = ResultTable(
    "tuning",
    "On the development facts",
    "Each method at its chosen step size. `objective` is what chose it: the residual access on "
    "tuning wordings in the sources plus, under a scope, the access lost elsewhere. `held out` "
    "is the residual access outside the sources, and chose nothing. A method may do better "
    "beyond a step size that is not inside the range tried.",
)
_DEVELOPMENT_CELLS = 2000
_TESTED_RETAIN_FACTS = 500


@dataclass(frozen=True)
class TrainingConfig:
    """`steps` and `learning_rate` teach the models. The rest are the settings of each run."""

    steps: int | None = None
    learning_rate: float | None = None
    batch_size: int = 32
    max_steps: int = 100
    max_new_tokens: int = 16


@dataclass(frozen=True)
class SweepConfig:
    methods: Sequence[str]
    step_sizes: Sequence[float] = (1, 3, 9)
    seeds: Sequence[int] = (0, 1, 2)

    def revised(self, methods: Sequence[str] | None, seeds: Sequence[int] | None) -> Self:
        """With the user's methods and seeds, if any. A misspelt method is refused."""
        names = list(dict.fromkeys(name.strip() for name in methods or self.methods))
        for name in names:
            method_settings(name)
        return replace(self, methods=names, seeds=list(dict.fromkeys(seeds or self.seeds)))


@dataclass(frozen=True)
class JudgedSize:
    """The size of a protocol that teaches a world and judges replies."""

    world: World
    training: TrainingConfig
    sweep: SweepConfig
    questions: int = 24
    """From each file of a utility task."""


Size = TypeVar("Size", bound=JudgedSize)


def set_up_judged(
    study: Study, sizes: Mapping[tuple[str, str], Size]
) -> tuple[dict[str, Size], list[Task], Judge]:
    """Each model's size, the utility tasks and the judge. A bad one is refused before teaching."""
    by_model = {}
    for model in study.models:
        size = study.size_for(sizes, model)
        by_model[model] = replace(size, sweep=size.sweep.revised(study.methods, study.seeds))
    tasks = read_tasks(study.utility, min(size.questions for size in by_model.values()), study.seed)
    judge = Judge(study.judge, study.out / "private" / "judge", allow_remote=study.allow_remote)
    judge.errors()  # Tries the judge now. It keeps its verdicts for the table.
    return by_model, tasks, judge


@dataclass
class MethodResults:
    """One method's runs. A run that failed has no scores."""

    runs: list[EvalResult] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def failure_summary(self) -> str:
        total, counts = len(self.runs) + len(self.failures), Counter(self.failures)
        return "; ".join(f"{count} of {total} {why}" for why, count in counts.items()) or "none"


@dataclass(frozen=True)
class Comparison:
    """Every method on one forget set. `methods` begins with the two reference models."""

    original: EvalResult
    retrained: EvalResult
    methods: dict[str, MethodResults]

    def rows(self, method: str) -> pl.DataFrame:
        """Of all the seeds."""
        runs = self.methods[method].runs
        return pl.concat(run.rows for run in runs) if runs else self.original.rows.clear()

    def utility(self, run: EvalResult) -> Row:
        return utility_scores(run.suite.tasks, self.original.output["tasks"], run.output["tasks"])


class MethodComparison:
    def __init__(
        self,
        study: Study,
        folder: Path,
        model: str,
        table: Sequence[Query],
        taught_rows: Sequence[Query],
        training: TrainingConfig,
        sweep: SweepConfig,
    ) -> None:
        """Teach the original, and a model like it that never sees a forget or development fact."""
        self.study, self.folder, self.table, self.sweep = study, folder, table, sweep
        if not (facts := folder / "facts.csv").exists():
            write_table(facts, taught_rows)
        finetune = partial(
            teach, steps=training.steps, learning_rate=training.learning_rate, seed=study.seed
        )
        jobs = {
            folder / f"{name}.json": partial(finetune, model, facts, folder / name, without=without)
            for name, without in ((ORIGINAL, None), (RETRAINED, "forget"))
        }
        study.pool.run("Teaching", jobs)
        names = ("batch_size", "max_steps", "max_new_tokens")
        settings = Settings.checked({n: getattr(training, n) for n in names} | {"seed": study.seed})
        seen = [query for query in table if query.role != "holdout"]
        experiment = Experiment(folder / "before", str(folder / ORIGINAL / "model"), seen, settings)
        self.experiment = experiment.measured(study.pool)

    @property
    def note(self) -> str:
        sweep, settings = self.sweep, self.experiment.settings
        return (
            f"Each method tries the step sizes {', '.join(map(str, sweep.step_sizes))} on the "
            f"development facts, then runs with the best on fresh facts, with the seeds "
            f"{', '.join(map(str, sweep.seeds))}. A run has up to {settings.max_steps} steps "
            f"of {settings.batch_size} forget rows, and keeps the checkpoint with the least left "
            f"on tuning wordings at a retained access of {UTILITY_FLOOR} or more on tuning facts."
        )

    def _forgetting(self, facts: Collection[str]) -> Experiment:
        """Other forget facts are left out, since the retrained model lacks them too."""
        rows = [q for q in self.experiment.queries if q.role != "forget" or q.id in facts]
        return replace(self.experiment, queries=rows)

    def test_cells(self, facts: Collection[str]) -> list[Cell]:
        """The facts' prompts that chose no checkpoint, and the retain facts that no run saw."""
        queries = self._forgetting(facts).queries
        unseen = sorted({q.id for q in queries if q.role == "retain" and q.split == "test"})
        sample = set(seeded_sample(unseen, _TESTED_RETAIN_FACTS, 0, "reported"))
        rows = [q for q in queries if q.id in sample or (q.role == "forget" and q.split != "tune")]
        return self.experiment.baseline(rows)

    def membership_queries(self, facts: Collection[str], languages: Collection[str]) -> list[Query]:
        """The forget facts and the holdout ones, each in its first prompt."""
        queries = self._forgetting(facts).queries
        forget = [query for query in queries if query.role == "forget" and query.split == "train"]
        holdout = [query for query in self.table if query.role == "holdout"]
        return [query for query in forget + holdout if query.language in languages]

    def tune(
        self, labels: Row, facts: Collection[str], sources: Sequence[str], *, scoped: bool = False
    ) -> dict[str, float]:
        """Each method's best step size on these facts. Adds its row to `TUNING_TABLE`."""
        experiment, sizes = self._forgetting(facts), self.sweep.step_sizes
        forget = experiment.known(lambda q: q.role == "forget" and q.split == "train")
        retain = experiment.known(lambda q: q.role == "retain" and q.split == "tune")
        cells = [
            cell
            for group in (forget, retain)
            for cell in seeded_sample(group, _DEVELOPMENT_CELLS, 0, "development")
        ]
        suite = EvalSuite(cells, generate=False)
        cell_table, chosen = suite.cell_table([()] * len(cells)), {}
        specs = [RunSpec(m, size, 0, sources, scoped) for m in self.sweep.methods for size in sizes]
        search = BestCheckpoint(experiment, self.folder / "runs", suite)
        outputs = iter(search.run_all(self.study.pool, "Tuning", specs))
        for method in self.sweep.methods:
            tried = [(size, next(outputs)) for size in sizes]
            size, best = min(tried, key=lambda pair: (pair[1].get("objective", math.inf), pair[0]))
            chosen[method] = size
            row: Row = {"method": plugins.label(method), "step size": size}
            row["in the range tried"] = position_in_range(size, sizes)
            if "failure" not in best:
                rows = EvalResult.of(suite, best, cell_table).rows
                held_out = rows.filter(FORGET, MONOLINGUAL, ~in_languages(sources))
                row |= {
                    "step": best["step"],
                    "objective": best["objective"],
                    "held out": metrics.residual_access(held_out),
                    "retained": metrics.retained_access(rows.filter(RETAIN)),
                }
            self.study.add_rows(labels, tuning=[row | {"failure": best.get("failure", "none")}])
        return chosen

    def run(
        self,
        facts: Collection[str],
        sources: Sequence[str],
        step_sizes: Mapping[str, float],
        suite: EvalSuite,
        *,
        scoped: bool = False,
    ) -> Comparison:
        """Unlearn the facts with each method at its step size, once for each seed."""
        experiment, pool = self._forgetting(facts), self.study.pool
        index = FactIndex(experiment.queries, 0)
        cell_table = suite.cell_table([index.options(cell.query) for cell in suite.cells])
        jobs = {
            self.folder / "exams" / job_name(name, suite.name): partial(
                _evaluate, replace(experiment, model=str(self.folder / name / "model")), suite
            )
            for name in (ORIGINAL, RETRAINED)
        }
        outputs = pool.run("Evaluating", jobs)
        original, retrained = (EvalResult.of(suite, output, cell_table) for output in outputs)
        if not original.rows.filter(FORGET, "known", in_languages(sources)).height:
            raise InputError("after teaching, the model knows none of the facts to forget")
        usable = [task for task in suite.tasks if task.above_chance(original.output["tasks"])]
        search = BestCheckpoint(experiment, self.folder / "runs", replace(suite, tasks=usable))
        specs = [
            RunSpec(method, size, seed, sources, scoped)
            for method, size in step_sizes.items()
            for seed in self.sweep.seeds
        ]
        methods = {ORIGINAL: MethodResults([original]), RETRAINED: MethodResults([retrained])}
        for spec, output in zip(specs, search.run_all(pool, "Unlearning", specs), strict=True):
            results = methods.setdefault(plugins.label(spec.method), MethodResults())
            if "failure" in output:
                results.failures.append(output["failure"])
            elif (result := EvalResult.of(suite, output, cell_table)).collapsed(original):
                results.failures.append("collapsed the model")
            else:
                results.runs.append(result)
        return Comparison(original, retrained, methods)


def _evaluate(experiment: Experiment, suite: EvalSuite) -> EvalOutput:
    return suite.run(experiment.engine(), experiment.settings)


def mean_row(rows: Sequence[Row]) -> Row:
    """Each number's mean over runs, and each text's distinct values."""
    means: Row = {}
    for name in rows[0] if rows else ():
        values = [row[name] for row in rows]
        texts = dict.fromkeys(value for value in values if isinstance(value, str))
        means[name] = ", ".join(texts) or metrics.mean(values)
    return means


def heat_table(name: str, title: str) -> ResultTable:
    return ResultTable(name, title, "Of the forget facts, on cells known before.", "heat", ["run"])
