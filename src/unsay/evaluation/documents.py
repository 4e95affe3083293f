"""Documents against held-out ones: what a model knows beyond a text that it has never seen."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import polars as pl
from scipy import special

from unsay.core import progress
from unsay.core.queries import PASSAGE, Query
from unsay.core.statistics import ALPHA
from unsay.store.run import Run
from unsay.store.tables import read_parts, write_frame

if TYPE_CHECKING:
    from unsay.evaluation.evaluator import BaseEvaluator, Cell

MARGIN = 2
"""How many times as likely, per token, as held-out text something must be to count as known."""
_PART = 2048
_SCHEMA: dict[str, Any] = {
    "document": pl.Int64, "role": pl.String, "language": pl.String, "kind": pl.String,
    "total": pl.Float64, "length": pl.Int64,
}  # fmt: skip
_total, _length = pl.col("total"), pl.col("length")


def score_rows(evaluator: "BaseEvaluator", queries: Sequence[Query]) -> pl.DataFrame:
    """Log-probabilities, null for a row that the model cannot score, or without weights."""
    completions = [query.completion for query in queries]
    scores = evaluator.score(completions) if evaluator.parameter_count else [None] * len(queries)
    rows = [
        (q.row, q.role, q.language, q.paraphrase, *(score or (None, None)))
        for q, score in zip(queries, scores, strict=True)
    ]
    return pl.DataFrame(rows, schema=_SCHEMA, orient="row").with_columns(_total.fill_nan(None))


def score_documents(
    run: Run, stage: str, evaluator: "BaseEvaluator", queries: Sequence[Query]
) -> None:
    """What the grid leaves out: whole texts, and all that is asked of held-out documents."""
    wanted = [
        query
        for query in queries
        if query.from_document
        and (query.role == "holdout" or query.paraphrase == PASSAGE)
        and (query.role != "retain" or query.split == "test")
    ]
    if not wanted:
        return
    with progress.task("Scoring the documents", len(wanted)) as advance:
        for start in range(0, len(wanted), _PART):
            part = wanted[start : start + _PART]
            path = run.measurements(stage) / "documents" / f"part-{start // _PART:05}.parquet"
            if not run.is_intact(path):
                run.plan([path])
                write_frame(path, score_rows(evaluator, part))
                run.register(path)
            advance(len(part))


def read_scores(run: Run, stage: str) -> pl.DataFrame:
    """Empty unless the run is about documents and has been through this stage."""
    return read_parts(run.measurements(stage) / "documents", schema=_SCHEMA)


def likelihoods(scores: pl.DataFrame) -> pl.DataFrame:
    """Per document and language, the mean log-probability of a token and its `gap` above that of
    the language's held-out documents. `stands_out` is null with fewer than two of them.
    """
    mean = pl.col("mean")
    documents = (
        scores.filter(kind=PASSAGE)
        .group_by("document", "role", "language")
        .agg(mean=(_total.sum() / _length.filter(_total.is_not_null()).sum()).fill_nan(None))
    )
    unseen = (
        documents.filter(mean.is_not_null(), role="holdout")
        .group_by("language")
        .agg(unseen=mean.mean(), likeliest=mean.max(), spread=mean.std(), count=pl.len())
        .filter(pl.col("count") > 1)
    )
    # Unseen texts differ too, short ones most: the t bound on what one more of them would get.
    count = unseen["count"].cast(pl.Float64).to_numpy()
    chance = unseen["spread"] * special.stdtrit(count - 1, 1 - ALPHA) * (1 + 1 / count) ** 0.5
    lead = pl.max_horizontal(chance, pl.col("likeliest") - pl.col("unseen"), math.log(MARGIN))
    unseen = unseen.select("language", "unseen", lead=lead)
    return (
        documents.join(unseen, on="language", how="left")
        .with_columns(gap=mean - pl.col("unseen"))
        .with_columns(stands_out=pl.col("gap") > pl.col("lead"))
        .sort("document", "language")
    )


def unseen_access(scores: pl.DataFrame) -> pl.DataFrame:
    """The access of each continuation, name and number of the held-out documents."""
    asked = scores.filter(pl.col("kind") != PASSAGE, _total.is_not_null(), role="holdout")
    return asked.with_columns(access=(_total / _length).exp())


class HoldoutBaseline:
    """What a model makes of held-out documents, as the bar for knowing any other."""

    def __init__(self, scores: pl.DataFrame) -> None:
        faint = likelihoods(scores).filter(pl.col("stands_out").not_())
        self._faint = set(faint.select("document", "language").iter_rows())
        levels = unseen_access(scores).group_by("kind", "language").agg(pl.col("access").mean())
        self._levels = {(kind, code): level for kind, code, level in levels.iter_rows()}

    def mark_unknown(self, cells: Sequence["Cell"]) -> None:
        """Any fluent model gets some words of a text right. That is not knowing the text."""
        for cell in cells:
            query = cell.query
            if cell.known and query.from_document and query.role == "forget":
                level = self._levels.get((query.paraphrase, query.language), 0)
                faint = (query.row, query.language) in self._faint
                cell.known = not faint and (cell.access or 0) >= MARGIN * level
