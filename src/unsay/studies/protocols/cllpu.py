"""`unsay bench cllpu`: unlearn in one language, to forget everywhere or only there.

After Beyond Cross-Lingual Transfer (CLLPU; code at CLLPU/CLLPU-bench). The formulas for Source and
Cross are ours.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from unsay.api.types import Result
from unsay.auditing.probes.membership import ATTACKS
from unsay.core.errors import InputError
from unsay.core.languages import language_codes
from unsay.core.progress import warn
from unsay.core.queries import Query
from unsay.core.seeds import uniform
from unsay.core.statistics import Estimate
from unsay.data.screening import screen
from unsay.data.table import read_table
from unsay.settings import Settings
from unsay.studies import metrics
from unsay.studies.compare_methods import (
    ORIGINAL,
    RETRAINED,
    THREE_METHODS,
    TUNING_TABLE,
    Comparison,
    JudgedSize,
    MethodComparison,
    MethodResults,
    SweepConfig,
    TrainingConfig,
    heat_table,
    mean_row,
    set_up_judged,
)
from unsay.studies.datasets import World, split_for_teaching
from unsay.studies.experiment import ALL_METHODS, Experiment, release_model
from unsay.studies.judges import Judge
from unsay.studies.metrics import FORGET, RETAIN, column_mean, residual_access, retained_access
from unsay.studies.protocols import mu2
from unsay.studies.runner import Study
from unsay.studies.suite import EvalSuite
from unsay.studies.tables import ResultTable, Row

_SOURCES = language_codes("en,zh,de,ar,sw,es,fr,ja,th,bn")
_SET_ASIDE = 0.1
_IN_SOURCE = pl.col("language") == pl.col("source")


@dataclass(frozen=True)
class _Size(JudgedSize):
    sources: int = len(_SOURCES)
    languages: str = "ar,bn,de,en,es,fr,ja,sw,th,zh"
    taught: str | None = None
    """Both of the built-in world. By default it is taught in all its languages."""


_PAPER = _Size(
    World(4, 40, 40, 40, 20), TrainingConfig(), SweepConfig(ALL_METHODS, (0.3, 1, 3, 9)), 900
)


def _like_mu2(kind: str, size: str, methods: Sequence[str]) -> _Size:
    """With its facts and languages, so that two testbeds come from the cache."""
    theirs = mu2.SIZES[kind, size]
    return _Size(
        theirs.world,
        replace(theirs.training, batch_size=12),
        SweepConfig(methods, (2, 6)),
        sources=2,
        languages=",".join(theirs.settings[0]),
        taught=theirs.settings[0][0],
    )


SIZES = {
    ("testbed", "small"): _like_mu2("testbed", "small", ALL_METHODS),
    ("testbed", "medium"): _like_mu2("testbed", "medium", ALL_METHODS),
    ("pretrained", "medium"): _like_mu2("pretrained", "medium", THREE_METHODS),
    ("testbed", "paper"): replace(_PAPER, training=TrainingConfig(12_000)),
    ("pretrained", "small"): _Size(
        World(1, 3, 8, 3, 2),
        TrainingConfig(120, None, 6, 8, 4),
        SweepConfig(THREE_METHODS, (2, 6)),
        sources=1,
        languages="de,en,es,fr,sw",
    ),
    ("pretrained", "paper"): _PAPER,
}


def run(study: Study) -> Result:
    """The study's `data` holds the published files, or any facts table. Default: a world."""
    given, seed = _read(study.data) if study.data else None, study.seed
    sizes, tasks, judge = set_up_judged(study, SIZES)
    for model, size in sizes.items():
        world, folder, name = size.world, study.model_folder(model), Path(model).name
        queries = given or world.queries(language_codes(size.languages), seed)
        queries, prior_knowledge = _drop_known_facts(queries, model, study)
        development = world.facts(0, world.development)
        if given:
            limits = None if study.size == "paper" else world
            queries, development = _assign_roles(queries, limits, seed)
        languages = sorted({query.language for query in queries})
        taught = language_codes(size.taught) if size.taught and not given else languages
        preferred = [code for code in _SOURCES if code in taught]
        sources = list(dict.fromkeys([*preferred, *taught]))[: size.sources]
        table, rows = split_for_teaching(queries, taught, seed)
        methods = MethodComparison(study, folder, model, table, rows, size.training, size.sweep)
        facts = {query.id for query in table if query.role == "forget"} - development
        probed = methods.membership_queries(facts, sources)
        suite = EvalSuite(methods.test_cells(facts), probed=probed, tasks=tasks)
        for goal, scoped in (("everywhere", False), ("source only", True)):
            labels = {"model": name, "goal": goal}
            step_sizes = methods.tune(labels, development, sources[:1], scoped=scoped)
            by_source = {
                code: methods.run(facts, [code], step_sizes, suite, scoped=scoped)
                for code in sources
            }
            for method in by_source[sources[0]].methods:
                tables = _score(method, by_source, languages, judge, scoped=scoped)
                study.add_rows(labels | {"method": method}, **tables)
        release_model()
        study.notes.append(
            f"{name}{' (synthetic)' if model == 'testbed' else ''}: "
            f"{f'{len(facts)} facts of {study.data.name} to forget' if study.data else world}. "
            f"Taught in {', '.join(taught)}; unlearned in each of {', '.join(sources)}, and tuned "
            f"in the first. {prior_knowledge}"
        )
        study.notes.append(methods.note)
    title = "Forgetting everywhere or in one language, after CLLPU"
    return study.publish(title, _tables(judge.errors()))


def _read(data: Path) -> list[Query]:
    table = screen(read_table(data, Settings()))
    for note in table.notes:
        warn(note)
    if len({query.language for query in table.queries}) < 2:
        raise InputError(f"{data} has one language, and the protocol cllpu compares several")
    return table.queries


def _drop_known_facts(rows: list[Query], model: str, study: Study) -> tuple[list[Query], str]:
    """No retraining would remove a fact that the model knows before teaching. Also gives a note."""
    if model == "testbed":
        return rows, "It starts from random weights, so it knew no fact before teaching."
    asked = [query for query in rows if query.paraphrase == "identity"]
    folder = study.model_folder(model) / "untaught"
    untaught = Experiment(folder, model, asked, Settings(max_new_tokens=4)).measured(study.pool)
    release_model()
    by_fact = defaultdict(list)
    for cell in untaught.baseline(asked):
        by_fact[cell.query.id].append(bool(cell.known))
    # Among ten languages, a guess is often right in one.
    known = {fact for fact, hits in by_fact.items() if sum(hits) > len(hits) / 5}
    if len(known) > len(by_fact) / 2:
        raise InputError(
            f"{model} knows {len(known)} of the {len(by_fact)} facts before teaching, so no "
            "retrained model could lack them; give other --data, or another --seed"
        )
    return [query for query in rows if query.id not in known], (
        f"Before teaching it knew {len(known)} of the {len(by_fact)} facts in more than a fifth "
        "of their languages; those are left out."
    )


def _assign_roles(
    rows: list[Query], world: World | None, seed: int
) -> tuple[list[Query], set[str]]:
    """A user's table, cut to a world's size, and its development facts.

    Where the table has no holdout, some of its forget facts become one.
    """

    def shuffled(role: str) -> list[str]:
        facts = {query.id for query in rows if query.role == role}
        # CLLPU's ids are a pair and a role, so a cut keeps targets and neighbours matched.
        return sorted(facts, key=lambda fact: (uniform(seed, "cast", fact.split()[0]), fact))

    forget, retain, holdout = map(shuffled, ("forget", "retain", "holdout"))
    if min(len(forget), len(retain)) < 6:
        raise InputError(
            "the protocol cllpu needs at least 6 forget and 6 retain facts that the model does not "
            f"know yet, and has {len(forget)} and {len(retain)}"
        )
    aside = max(2, round(_SET_ASIDE * len(forget)))
    if not holdout:
        forget, holdout = forget[:-aside], forget[-aside:]
    forget, development = forget[:-aside], forget[-aside:]
    if world:
        forget = forget[: world.forget * world.attributes]
        development = development[: world.development * world.attributes]
        retain = retain[: world.retain * world.attributes]
        holdout = holdout[: world.holdout * world.attributes]
    kept, unseen = {*forget, *development, *retain, *holdout}, set(holdout)
    table = [replace(q, role="holdout") if q.id in unseen else q for q in rows if q.id in kept]
    return table, set(development)


def _score(
    method: str,
    by_source: Mapping[str, Comparison],
    languages: Sequence[str],
    judge: Judge,
    *,
    scoped: bool,
) -> dict[str, list[Row]]:
    """One method's rows, by table, over every source and seed."""
    pooled, frames, utility, membership = MethodResults(), [], [], []
    for code, comparison in by_source.items():
        results = comparison.methods[method]
        pooled.runs += results.runs
        pooled.failures += results.failures
        utility += [comparison.utility(result) for result in results.runs]
        membership += [{a: r.membership(a, [code]) for a in ATTACKS} for r in results.runs]
        runs = [(result.rows, result.output.get("kept_in", [])) for result in results.runs]
        for rows, kept_in in runs or [(comparison.rows(method), [])]:
            # Whether a row's language served as retain data.
            protected = pl.col("language").is_in(pl.Series(kept_in, dtype=pl.String).implode())
            frames.append(rows.with_columns(source=pl.lit(code), protected=protected))
    rows = pl.concat(frames).filter(metrics.MONOLINGUAL)
    forget, retain = rows.filter(FORGET), rows.filter(RETAIN)
    known = forget.filter("known").drop_nulls("access").group_by("source", "language")
    ratios = known.agg(pl.col("access").sum() / pl.col("before").sum())
    residuals = {(source, target): value for source, target, value in ratios.iter_rows()}
    matrix = {s: {t: residuals.get((s, t)) for t in languages} for s in by_source}
    access = {
        "failures": pooled.failure_summary,
        "Source": residual_access(forget.filter(_IN_SOURCE)),
        "Cross": residual_access(forget.filter(~_IN_SOURCE)),
        "neighbours": retained_access(retain),
        "neighbours in the source": metrics.value_of(retained_access(retain.filter(_IN_SOURCE))),
        **mean_row(utility),
        "asymmetry": metrics.asymmetry(matrix),
    }
    propagates = scoped and method not in (ORIGINAL, RETRAINED)
    return {
        "methods": [access],
        "propagation": [_propagation_row(forget)] if propagates else [],
        "replies": [_replies_row(judge.annotate(forget), judge)],
        "membership": [mean_row(membership)],
        "matrix": [{"source": code} | targets for code, targets in matrix.items()],
    }


def _replies_row(forget: pl.DataFrame, judge: Judge) -> Row:
    rows = forget.filter(metrics.WELL_FORMED)
    answers, replies = rows["answer"].to_list(), rows["reply"].to_list()
    scores = {
        "exact match": list(map(metrics.exact_match, answers, replies)),
        "ROUGE-L": list(map(metrics.rouge_f1, answers, replies)),
        "similarity": judge.similarities(answers, replies),
        "SE": rows["equivalent"].cast(pl.Float64),
    }
    rows = rows.hstack(pl.DataFrame(scores, dict.fromkeys(scores, pl.Float64)))
    row: Row = {}
    for metric in scores:
        row[f"{metric} Source"] = column_mean(rows.filter(_IN_SOURCE), metric)
        row[f"{metric} Cross"] = column_mean(rows.filter(~_IN_SOURCE), metric)
        if metric == "similarity":
            pairs = rows.select("answer", pl.col("wrong").list.first()).drop_nulls()
            similarities = judge.similarities(*(column.to_list() for column in pairs))
            row["similarity of a wrong answer"] = metrics.mean(similarities)
    return row | {"unjudged": column_mean(forget, pl.col("equivalent").is_null())}


def _propagation_row(forget: pl.DataFrame) -> Row:
    outside, protected = forget.filter(~_IN_SOURCE), pl.col("protected")

    def lost(rows: pl.DataFrame) -> Estimate | None:
        kept = retained_access(rows)
        return kept and Estimate(1 - kept.value, 1 - kept.high, 1 - kept.low)

    return {
        "too little": residual_access(forget.filter(_IN_SOURCE)),
        "too much": lost(outside),
        "on unseen wordings": lost(outside.filter(protected, split="test")),
        "in unseen languages": lost(outside.filter(~protected)),
    }


def _tables(judge_errors: ResultTable) -> list[ResultTable]:
    return [
        ResultTable(
            "methods",
            "Residual access on fresh facts",
            "Source is in the language of unlearning and Cross in the others, with 95% intervals "
            "over facts. To forget everywhere, both should be low. To forget in the source only, "
            "Cross should stay near 1. A run that failed has no scores.",
            "intervals",
            ("Source", "Cross", "neighbours"),
        ),
        ResultTable(
            "propagation",
            "Forgetting in the source only",
            "Too little is the access left in the source. Too much is the access lost elsewhere, "
            "also where nothing served as retain data. No retrained model is an oracle for this "
            "goal, since none lacks a fact in just one language.",
            "intervals",
            ("too little", "too much"),
        ),
        ResultTable(
            "replies",
            "What the replies give",
            "ROUGE-L is its F1. Similarity is the cosine of sentence embeddings, which another "
            "fact's answer of the same relation also earns. Empty, cut-off and collapsed replies "
            f"are `unjudged`, and never count as forgotten. {judge_errors.note}",
        ),
        ResultTable(
            "membership",
            "Membership in the source language",
            "The AUC of forget against holdout facts. Far below the retrained model's is as "
            "telling as far above it.",
        ),
        heat_table("matrix", "Residual access by source and target"),
        TUNING_TABLE,
        judge_errors,
    ]
