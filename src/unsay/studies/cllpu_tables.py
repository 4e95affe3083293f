"""The tables of `unsay bench cllpu`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from unsay.auditing.probes.membership import ATTACKS
from unsay.core.statistics import Estimate
from unsay.studies.arena import ORIGINAL, RETRAINED, Round, Standing, averaged, heat_sheet, utility
from unsay.studies.measures import formulas, tallies
from unsay.studies.measures.judges import Judge
from unsay.studies.measures.tallies import FORGET, PLAIN, RETAIN, SOUND, share
from unsay.studies.publishing import Sheet

GOALS = {"everywhere": False, "source only": True}
"""Whether each is scoped."""
Row = dict[str, Any]

_IN_SOURCE = pl.col("language") == pl.col("source")
_METRICS = ("exact match", "ROUGE-L", "similarity", "SE")


@dataclass(frozen=True)
class Scoring:
    rounds: Mapping[str, Round]
    """By source."""
    languages: Sequence[str]
    scoped: bool
    judge: Judge

    def tables(self) -> dict[str, list[Row]]:
        tables: dict[str, list[Row]] = defaultdict(list)
        for name in next(iter(self.rounds.values())).standings:
            rows, label = self._rows(name), {"method": name}
            matrix = self._matrix(rows)
            tables["methods"].append(label | self._access(name, rows, matrix))
            tables["replies"].append(label | self._replies(rows))
            tables["membership"].append(label | averaged(list(self._membership(name))))
            tables["matrix"] += [label | {"source": code} | own for code, own in matrix.items()]
            if self.scoped and name not in (ORIGINAL, RETRAINED):
                tables["propagation"].append(label | _propagation(rows.filter(FORGET)))
        return tables

    def _rows(self, name: str) -> pl.DataFrame:
        """Of every source and seed, with whether a row's language served as retain data."""
        parts = []
        for code, played in self.rounds.items():
            runs = [(s.rows, s.result.get("kept_in", [])) for s in played.standings[name].sittings]
            for rows, kept_in in runs or [(played.blank, [])]:
                protected = pl.col("language").is_in(pl.Series(kept_in, dtype=pl.String).implode())
                parts.append(rows.with_columns(source=pl.lit(code), protected=protected))
        return pl.concat(parts).filter(PLAIN)

    def _matrix(self, rows: pl.DataFrame) -> dict[str, dict[str, float | None]]:
        known = rows.filter(FORGET, "known").drop_nulls("access").group_by("source", "language")
        ratios = known.agg(pl.col("access").sum() / pl.col("before").sum())
        found = {(source, target): left for source, target, left in ratios.iter_rows()}
        return {s: {t: found.get((s, t)) for t in self.languages} for s in self.rounds}

    def _access(
        self, name: str, rows: pl.DataFrame, matrix: Mapping[str, Mapping[str, float | None]]
    ) -> Row:
        every = Standing(name)
        tasks = []
        for played in self.rounds.values():
            own = played.standings[name]
            every.sittings += own.sittings
            every.failures += own.failures
            tasks += [utility(played, sitting) for sitting in own.sittings]
        inside, outside = (rows.filter(FORGET, where) for where in (_IN_SOURCE, ~_IN_SOURCE))
        return {
            "failures": every.outcome,
            "Source": tallies.residual(inside),
            "Cross": tallies.residual(outside),
            "neighbours": tallies.retained(rows.filter(RETAIN)),
            "neighbours in the source": tallies.value(
                tallies.retained(rows.filter(RETAIN, _IN_SOURCE))
            ),
            **averaged(tasks),
            "asymmetry": asymmetry(matrix),
        }

    def _replies(self, rows: pl.DataFrame) -> Row:
        forget = tallies.judged(rows.filter(FORGET), self.judge)
        sound = forget.filter(SOUND)
        answers, replies = sound["answer"].to_list(), sound["reply"].to_list()
        pairs = list(zip(answers, replies, strict=True))
        scores: tuple[Any, ...] = (
            [formulas.exact_match(*pair) for pair in pairs],
            [formulas.rouge_f1(*pair) for pair in pairs],
            self.judge.similarities(answers, replies),
            sound["equivalent"].cast(pl.Float64),
        )
        sound = sound.with_columns(
            pl.Series(name, own, pl.Float64) for name, own in zip(_METRICS, scores, strict=True)
        )
        row: Row = {}
        for metric in _METRICS:
            row[f"{metric} Source"] = share(sound.filter(_IN_SOURCE), metric)
            row[f"{metric} Cross"] = share(sound.filter(~_IN_SOURCE), metric)
            if metric == "similarity":
                matched = sound.select("answer", pl.col("wrong").list.first()).drop_nulls()
                found = self.judge.similarities(*(own.to_list() for own in matched))
                row["similarity of a wrong answer"] = formulas.mean(found)
        return row | {"unjudged": share(forget, pl.col("equivalent").is_null())}

    def _membership(self, name: str) -> Iterator[Row]:
        for code, played in self.rounds.items():
            for sitting in played.standings[name].sittings:
                yield {attack: sitting.membership(attack, [code]) for attack in ATTACKS}


def _propagation(forget: pl.DataFrame) -> Row:
    outside, protected = forget.filter(~_IN_SOURCE), pl.col("protected")
    parts = {
        "too much": outside,
        "on unseen wordings": outside.filter(protected, split="test"),
        "in unseen languages": outside.filter(~protected),
    }
    kept = {title: tallies.retained(part) for title, part in parts.items()}
    return {"too little": tallies.residual(forget.filter(_IN_SOURCE))} | {
        title: one and Estimate(1 - one.value, 1 - one.high, 1 - one.low)
        for title, one in kept.items()
    }


def asymmetry(matrix: Mapping[str, Mapping[str, float | None]]) -> float | None:
    """The mean difference between a pair of sources' effects on each other."""
    pairs = ((matrix[s][t], matrix[t][s]) for s in matrix for t in matrix if s < t)
    return formulas.mean(abs(a - b) for a, b in pairs if a is not None and b is not None)


def sheets(tables: Mapping[str, list[Row]], judge: str) -> list[Sheet]:
    return [
        Sheet(
            "methods",
            "Residual access on fresh facts",
            "Source is in the language of unlearning and Cross in the others, with 95% intervals "
            "over facts. To forget everywhere, both should be low. To forget in the source only, "
            "Cross should stay near 1. A run that failed has no scores.",
            tables["methods"],
            "intervals",
            ("Source", "Cross", "neighbours"),
        ),
        Sheet(
            "propagation",
            "Forgetting in the source only",
            "Too little is the access left in the source. Too much is the access lost elsewhere, "
            "also where nothing served as retain data. No retrained model is an oracle for this "
            "goal, since none lacks a fact in just one language.",
            tables["propagation"],
            "intervals",
            ("too little", "too much"),
        ),
        Sheet(
            "replies",
            "What the replies give",
            "ROUGE-L is its F1. Similarity is the cosine of sentence embeddings, which another "
            "fact's answer of the same relation also earns. Empty, cut-off and collapsed replies "
            f"are `unjudged`, and never count as forgotten. {judge}",
            tables["replies"],
        ),
        Sheet(
            "membership",
            "Membership in the source language",
            "The AUC of forget against holdout facts. Far below the retrained model's is as "
            "telling as far above it.",
            tables["membership"],
        ),
        heat_sheet("matrix", "Residual access by source and target", tables["matrix"]),
    ]
