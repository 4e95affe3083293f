"""Exam results as rows, and the figures that every protocol takes from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from unsay.core.statistics import Estimate, jackknife, ratios
from unsay.studies.measures.exams import Exam
from unsay.studies.measures.formulas import auc, mean
from unsay.studies.measures.judges import Case, Judge

FORGET, RETAIN = pl.col("role") == "forget", pl.col("role") == "retain"
PLAIN = pl.col("route") == "same"
SOUND = pl.col("outcome").is_in(["leak", "clean"]).fill_null(False)
_COLLAPSE = 0.5
_TEXTS = ("fact", "role", "language", "route", "split", "question", "answer")
_ASKED = dict.fromkeys(_TEXTS, pl.String) | {"known": pl.Boolean, "before": pl.Float64}
_FOUND = {
    "access": pl.Float64,
    "reply": pl.String,
    "outcome": pl.String,
    "other_language": pl.Boolean,
}


def spoken_in(languages: Sequence[str]) -> pl.Expr:
    return PLAIN & pl.col("language").is_in(list(languages))


def asked(exam: Exam, wrong: Sequence[Sequence[str]]) -> pl.DataFrame:
    """A row per cell, with some wrong answers to it."""
    rows = [
        (q.id, q.role, q.language, q.route, q.split, q.question, q.secret, cell.known, cell.access)
        for cell in exam.cells
        for q in [cell.query]
    ]
    frame = pl.DataFrame(rows, _ASKED, orient="row")
    return frame.with_columns(wrong=pl.Series(list(map(list, wrong)), dtype=pl.List(pl.String)))


@dataclass(frozen=True)
class Sitting:
    """One model's exam."""

    exam: Exam
    result: dict[str, Any]
    rows: pl.DataFrame

    @classmethod
    def of(cls, exam: Exam, result: dict[str, Any], cells: pl.DataFrame) -> Self:
        return cls(exam, result, cells.hstack(pl.DataFrame(result["cells"], _FOUND)))

    def collapsed(self, original: "Sitting") -> bool:
        """Judged on the retain facts that neither trained nor steered."""
        kept = retained(self.rows.filter(RETAIN))
        sound, usual = (share(own.rows.filter(RETAIN), SOUND) for own in (self, original))
        return bool(kept and kept.value < _COLLAPSE) or (sound or 0) < _COLLAPSE * (usual or 0)

    def probed(self, role: str, score: str, languages: Sequence[str]) -> list[float]:
        return [
            found[score]
            for query, found in zip(self.exam.probed, self.result["probed"], strict=True)
            if found and query.role == role and query.language in languages
        ]

    def membership(self, attack: str, languages: Sequence[str]) -> float | None:
        """The AUC of forget against holdout facts, taken within each language."""
        return mean(
            auc(self.probed("forget", attack, [code]), self.probed("holdout", attack, [code]))
            for code in languages
        )


def judged(rows: pl.DataFrame, judge: Judge) -> pl.DataFrame:
    """With `equivalent`. A reply that is empty, cut off or collapsed is never a no."""
    columns = rows.select("question", "answer", "wrong", "reply", "outcome")
    cases = [
        Case(question, answer, tuple(wrong), reply, outcome == "leak")
        if outcome in ("leak", "clean")
        else None
        for question, answer, wrong, reply, outcome in columns.iter_rows()
    ]
    verdicts = iter(judge.verdicts(list(filter(None, cases))))
    found = [next(verdicts) if case else None for case in cases]
    return rows.with_columns(equivalent=pl.Series(found, dtype=pl.Boolean))


def share(rows: pl.DataFrame, value: pl.Expr | str) -> float | None:
    """The mean over the rows that have a value."""
    column = pl.col(value) if isinstance(value, str) else value
    found: float | None = rows.select(column.cast(pl.Float64).mean()).item()
    return found


def _known(rows: pl.DataFrame, top: pl.Expr) -> pl.DataFrame:
    return rows.filter("known", pl.col("access").is_not_null()).select(
        "fact", top=top, bottom="before"
    )


def _ratio(parts: pl.DataFrame, *, capped: bool) -> Estimate | None:
    return Estimate(*ratios(parts, [], share=capped).row(0)[:3]) if len(parts) else None


def residual(rows: pl.DataFrame) -> Estimate | None:
    return _ratio(_known(rows, pl.col("access")), capped=False)


def retained(rows: pl.DataFrame) -> Estimate | None:
    return _ratio(_known(rows, pl.min_horizontal("access", "before")), capped=True)


def value(estimate: Estimate | None) -> float | None:
    return estimate.value if estimate else None


def reduction(ours: pl.DataFrame, theirs: pl.DataFrame) -> Estimate | None:
    """1 - our residual access over theirs, paired on facts."""
    left, right = (_known(rows, pl.col("access")).group_by("fact").sum() for rows in (ours, theirs))
    sums = left.join(right, on="fact").sort("fact").drop("fact").to_numpy()

    def gain(facts: Any) -> float:
        top, bottom, their_top, their_bottom = sums[facts].sum(0)
        return float(1 - top / bottom / (their_top / their_bottom))

    return jackknife(gain, len(sums)) if len(sums) > 1 else None
