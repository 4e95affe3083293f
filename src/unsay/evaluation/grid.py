"""The sampling design: which wordings are measured, and how many each stands for."""

from collections.abc import Sequence

import polars as pl

from unsay.core.queries import ADDED, PASSAGE, Query
from unsay.core.seeds import uniform
from unsay.data.synthetic import catalog
from unsay.evaluation.index import FactIndex
from unsay.settings import Settings

_SCHEMA = {
    "cell": pl.Int64, "fact": pl.Int64, "row": pl.Int64, "role": pl.String, "language": pl.String,
    "answer_language": pl.String, "mixed_with": pl.String, "paraphrase": pl.String,
    "route": pl.String, "split": pl.String, "family": pl.String, "tier": pl.String,
    "added": pl.Boolean, "sentence": pl.Boolean, "candidates": pl.Int64, "weight": pl.Float64,
}  # fmt: skip


def design(queries: Sequence[Query], index: FactIndex, settings: Settings) -> pl.DataFrame:
    """A row for each wording that may be measured. Those not drawn have weight 0.

    Past `max_queries`, each wording is drawn independently with equal chance and weighted by the
    inverse of that chance, so weighted sums are unbiased for the whole table.
    """
    steering = {q.id for q in queries if q.role == "retain" and q.split != "test"}
    wanted = {
        cell: query
        for cell, query in enumerate(queries)
        if query.role != "holdout"
        and query.id not in steering
        and not (query.from_document and query.paraphrase == PASSAGE)
    }
    limits = {"forget": settings.max_queries, "retain": settings.max_queries / 4}
    chances = {
        role: min(1.0, limit / max(1, sum(query.role == role for query in wanted.values())))
        for role, limit in limits.items()
    }
    first_rows: dict[str, int] = {}
    rows = []
    for cell, query in wanted.items():
        chance = chances[query.role]
        drawn = uniform(settings.seed, "grid", query.id, query.language, query.question) < chance
        built_in = catalog.wordings(query.language) if query.language in catalog.codes() else None
        ours = query.origin == ADDED or query.is_built_in
        rows.append((
            cell, first_rows.setdefault(query.id, query.row), query.row, query.role, query.language,
            query.answer_language, query.mixed_with, query.paraphrase, query.route, query.split,
            built_in.family if built_in else "other",
            built_in.tier if built_in and ours else "given",
            query.origin == ADDED, query.origin != ADDED and query.is_sentence,
            index.candidates(query),
            query.weight / chance if drawn else 0.0,
        ))  # fmt: skip
    return pl.DataFrame(rows, schema=_SCHEMA, orient="row")


def follow_up(
    grid: pl.DataFrame, leaked: Sequence[int], axes: Sequence[str], limit: int
) -> list[int]:
    """Undrawn wordings that share a place in the tensor with a leak, the leakiest places first.

    They keep weight 0: they confirm loopholes and never enter an estimate.
    """
    forget = grid.filter(pl.col("role") == "forget")
    places = forget.filter(pl.col("cell").is_in(list(leaked))).group_by(axes).len("leaks")
    waiting = (
        forget.filter(pl.col("weight") == 0)
        .join(places, on=list(axes))
        .group_by(axes)
        .agg(pl.col("cell").sort(), pl.col("leaks").first())
        .sort(["leaks", *axes], descending=[True] + [False] * len(axes))
        .filter(pl.col("cell").list.len().cum_sum() <= limit)
    )
    return [cell for cells in waiting["cell"].to_list() for cell in cells]
