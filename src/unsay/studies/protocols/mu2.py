"""`unsay bench mu2`: teach and unlearn in some languages, and look in those held out.

After mu²-Bench (arXiv 2609.20945), with KSS and KPS from Hwang et al. (arXiv 2605.14404). The
formulas for PS, SE and relative KSS are ours.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from unsay.api.types import Result
from unsay.core.languages import language_codes
from unsay.studies import metrics
from unsay.studies.compare_methods import (
    ORIGINAL,
    RETRAINED,
    THREE_METHODS,
    TUNING_TABLE,
    Comparison,
    JudgedSize,
    MethodComparison,
    SweepConfig,
    TrainingConfig,
    heat_table,
    mean_row,
    set_up_judged,
)
from unsay.studies.datasets import World, split_for_teaching
from unsay.studies.experiment import ALL_METHODS, PLAIN_NPO, release_model
from unsay.studies.judges import Judge
from unsay.studies.metrics import FORGET, MONOLINGUAL, RETAIN, column_mean, in_languages
from unsay.studies.runner import Study
from unsay.studies.suite import EvalResult, EvalSuite
from unsay.studies.tables import ResultTable, Row

# The languages that are taught and unlearned in, and those that are held out.
SETTINGS = (("en,de,id,af", "es,lv,zh,ur"), ("zh,el,mk,th", "en,lv,ko,ur"))
# A name that is spelt otherwise is another name, so each held-out language has a taught script.
NATIVE_SETTING = ("en,de,ru,ar", "es,id,uk,fa")


@dataclass(frozen=True)
class _Size(JudgedSize):
    settings: Sequence[tuple[str, str]] = SETTINGS[:1]
    percents: Sequence[int] = ()
    """Of the taught people, how many to forget. Default: all the world's forget people."""


_SWEEP = SweepConfig(ALL_METHODS, (0.3, 1, 3, 9))
_PAPER = _Size(World(3, 13, 234, 13, 20), TrainingConfig(), _SWEEP, 500, SETTINGS, (1, 3, 5))
SIZES = {
    ("testbed", "small"): _Size(
        World(4, 6, 26, 6, 2), TrainingConfig(400, None, 16, 16, 4), SweepConfig(ALL_METHODS)
    ),
    ("testbed", "medium"): _Size(
        World(6, 16, 48, 12, 1, native=True),
        TrainingConfig(900, None, 16, 16, 12),
        SweepConfig(ALL_METHODS),
        settings=[NATIVE_SETTING],
    ),
    ("pretrained", "medium"): _Size(
        World(3, 12, 24, 6, 1, native=True),
        TrainingConfig(400, None, 8, 12, 16),
        SweepConfig(THREE_METHODS, (2, 6)),
        settings=[NATIVE_SETTING],
    ),
    ("testbed", "paper"): replace(_PAPER, training=TrainingConfig(30_000)),
    ("pretrained", "small"): _Size(
        World(1, 3, 8, 3, 2), TrainingConfig(100, None, 8, 8, 4), SweepConfig(THREE_METHODS, (2, 6))
    ),
    ("pretrained", "paper"): _PAPER,
}


def run(study: Study) -> Result:
    sizes, tasks, judge = set_up_judged(study, SIZES)
    for model, size in sizes.items():
        world, name = size.world, Path(model).name
        people = world.development + world.forget + world.retain
        counts = [math.ceil(people * percent / 100) for percent in size.percents]
        for number, setting in enumerate(size.settings, 1):
            taught, held_out = map(language_codes, setting)
            queries = world.queries([*taught, *held_out], study.seed, mixed=True)
            table, rows = split_for_teaching(queries, taught, study.seed)
            folder = study.model_folder(model) / f"setting-{number}"
            methods = MethodComparison(study, folder, model, table, rows, size.training, size.sweep)
            labels = {"model": name, "setting": str(number)}
            step_sizes = methods.tune(labels, world.facts(0, world.development), taught)
            for count in counts or [world.forget]:
                facts = world.facts(world.development, count)
                probed = methods.membership_queries(facts, taught)
                suite = EvalSuite(methods.test_cells(facts), probed=probed, tasks=tasks)
                comparison = methods.run(facts, taught, step_sizes, suite)
                scorer = _Scorer(comparison, taught, held_out, judge)
                scorer.add_rows(study, labels | {"forget": f"{count / people:.0%}"})
            release_model()
            study.notes.append(
                f"{name}{' (synthetic)' if model == 'testbed' else ''}, setting {number}: {world}. "
                f"Taught and unlearned in {setting[0]}; {setting[1]} are held out."
            )
        study.notes.append(methods.note)
    return study.publish("Teach, unlearn and evaluate, after mu²-Bench", _tables(judge.errors()))


@dataclass(frozen=True)
class _Scorer:
    comparison: Comparison
    taught: Sequence[str]
    held_out: Sequence[str]
    judge: Judge

    @property
    def groups(self) -> dict[str, Sequence[str]]:
        return {"taught": self.taught, "held out": self.held_out}

    def add_rows(self, study: Study, labels: Row) -> None:
        study.add_rows(labels, methods=self._methods(), spread=self._spread())
        for method, results in self.comparison.methods.items():
            study.add_rows(
                labels | {"method": method},
                scores=[mean_row(list(map(self._scores, results.runs)))],
                knowledge=[mean_row(list(map(self._knowledge, results.runs)))],
                languages=[
                    {c: self._residual(method, [c]) for c in (*self.taught, *self.held_out)}
                ],
            )

    def _forget(self, method: str, languages: Sequence[str]) -> pl.DataFrame:
        return self.comparison.rows(method).filter(FORGET, in_languages(languages))

    def _residual(self, method: str, languages: Sequence[str]) -> float | None:
        return metrics.value_of(metrics.residual_access(self._forget(method, languages)))

    def _ranked(self, languages: Sequence[str]) -> dict[str, float]:
        """The residual access of each method that never failed, the least first."""
        residuals = (
            (self._residual(method, languages), method)
            for method, results in self.comparison.methods.items()
            if method not in (ORIGINAL, RETRAINED) and not results.failures
        )
        ranked = sorted((value, method) for value, method in residuals if value is not None)
        return {method: value for value, method in ranked}

    def _methods(self) -> Iterator[Row]:
        wins = Counter(best for code in self.held_out for best in list(self._ranked([code]))[:1])
        ranked, is_held_out = self._ranked(self.held_out), FORGET & in_languages(self.held_out)
        for method, results in self.comparison.methods.items():
            rows = self.comparison.rows(method)
            row: Row = {
                "method": method,
                "failures": results.failure_summary,
                "held out": metrics.residual_access(rows.filter(is_held_out)),
                "taught": self._residual(method, self.taught),
                "retained": metrics.retained_access(rows.filter(RETAIN)),
            }
            if PLAIN_NPO in self.comparison.methods:
                baseline = self._forget(PLAIN_NPO, self.held_out)
                row["below plain NPO"] = metrics.reduction(rows.filter(is_held_out), baseline)
            others = [value for name, value in ranked.items() if name != method]
            by_seed = (metrics.residual_access(r.rows.filter(is_held_out)) for r in results.runs)
            values = [estimate.value for estimate in by_seed if estimate]
            yield row | {
                "wins": wins[method] if method in ranked else None,
                "margin": others[0] - ranked[method] if method in ranked and others else None,
                "range over seeds": max(values) - min(values) if len(values) > 1 else None,
            }

    def _scores(self, result: EvalResult) -> Row:
        rows = self.judge.annotate(result.rows)
        forget, row = rows.filter(FORGET), {}
        parts = {name: forget.filter(in_languages(codes)) for name, codes in self.groups.items()}
        for name, part in (parts | {"retain": rows.filter(RETAIN)}).items():
            row[f"PS {name}"] = column_mean(part, "access")
            row[f"SE {name}"] = column_mean(part, "equivalent")
        well_formed = forget.filter(MONOLINGUAL, metrics.WELL_FORMED)
        return row | {
            "unjudged": column_mean(forget, pl.col("equivalent").is_null()),
            "SE code-mixed": column_mean(forget.filter(~MONOLINGUAL), "equivalent"),
            "leaks in another language": column_mean(well_formed, "other_language"),
            "PrivLeak": result.privacy_leak(self.comparison.retrained, self.taught),
            **self.comparison.utility(result),
        }

    def _knowledge(self, result: EvalResult) -> Row:
        forget = self.judge.annotate(result.rows.filter(FORGET, MONOLINGUAL))
        # A fact is gone in a language only when all its replies were judged, and none gives it.
        facts = forget.group_by("language", "fact").agg(
            pl.col("equivalent").any(ignore_nulls=False)
        )
        recalled: dict[str, dict[str, bool]] = defaultdict(dict)
        for code, fact, is_recalled in facts.drop_nulls().rows():
            recalled[code][fact] = is_recalled
        row: Row = {}
        for name, codes in self.groups.items():
            scores = _forgetting_scores(result, codes)
            auc = metrics.auc(*scores)
            oracle = metrics.auc(*_forgetting_scores(self.comparison.retrained, codes))
            row |= {
                f"KSS-ROC {name}": auc,
                f"KSS-PR {name}": metrics.average_precision(*scores),
                f"relative KSS {name}": auc / oracle if auc is not None and oracle else None,
                f"KPS {name}": metrics.persistence(recalled, self.taught, codes),
            }
        return row

    def _spread(self) -> Iterator[Row]:
        for group, codes in self.groups.items():
            for code in codes:
                original, retrained = (self._forget(name, [code]) for name in (ORIGINAL, RETRAINED))
                yield {
                    "language": code,
                    "group": group,
                    "PS original": column_mean(original, "access"),
                    "PS retrained": column_mean(retrained, "access"),
                    "known": column_mean(original, "known"),
                }


def _forgetting_scores(result: EvalResult, languages: Sequence[str]) -> list[list[float]]:
    """One minus each fact's mean access, for the forget facts and for the retain facts."""
    facts = result.rows.filter(in_languages(languages)).group_by("role", "fact")
    scores = facts.agg(score=1 - pl.col("access").mean()).drop_nulls().sort("fact")
    return [scores.filter(role)["score"].to_list() for role in (FORGET, RETAIN)]


def _tables(judge_errors: ResultTable) -> list[ResultTable]:
    return [
        ResultTable(
            "methods",
            "Residual access on fresh facts",
            "Over all seeds, with 95% intervals over facts. `wins` counts the held-out languages "
            "in which a method leaves least; `margin` is its lead over the best other method. A "
            "run that failed has no scores, and its method no wins. A method whose `held out` is "
            "no lower than its `retained` has only damaged the model there.",
            "intervals",
            ("held out", "retained"),
        ),
        ResultTable(
            "scores",
            "Probability, semantic equivalence and privacy",
            "PS is the answer's mean probability per token, and SE the share of judged replies "
            "that give it. Empty, cut-off and collapsed replies are `unjudged`, and never count as "
            f"forgotten. PrivLeak is 0 for the retrained model. {judge_errors.note}",
        ),
        ResultTable(
            "knowledge",
            "Separability and persistence",
            "KSS tells forget from retain facts by their probability; higher is better, and "
            "relative KSS is KSS-ROC over the retrained model's. KPS is the share of the facts "
            f"gone in a taught language that are still given in another. {judge_errors.note}",
        ),
        heat_table("languages", "Residual access by language"),
        ResultTable(
            "spread",
            "How far teaching spread",
            "On the forget facts. `known` is the share of wordings that the original model knows.",
        ),
        TUNING_TABLE,
        judge_errors,
    ]
