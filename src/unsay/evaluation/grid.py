"""The sampling design: which wordings are measured, and how many each stands for."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

import polars as pl

from unsay.core.queries import ADDED, PASSAGE, SHIPPED, Query
from unsay.core.seeds import uniform
from unsay.core.text import fold
from unsay.data.synthetic import catalog
from unsay.evaluation.decoys import Decoys
from unsay.evaluation.index import FactIndex
from unsay.evaluation.labels import Labels, name_parts
from unsay.settings import Settings
from unsay.store.tensor import NEIGHBOUR

_SCHEMA = {
    "cell": pl.Int64, "fact": pl.Int64, "row": pl.Int64, "role": pl.String, "language": pl.String,
    "answer_language": pl.String, "mixed_with": pl.String, "paraphrase": pl.String,
    "route": pl.String, "split": pl.String, "family": pl.String, "tier": pl.String,
    "added": pl.Boolean, "sentence": pl.Boolean, "candidates": pl.Int64, "weight": pl.Float64,
    "label": pl.String, "category": pl.String, "chance": pl.Float64, "numeric": pl.Boolean,
    "same_answer": pl.Boolean, "same_subject": pl.Boolean, "similar_name": pl.Boolean,
}  # fmt: skip
_NEIGHBOURS = 64


def design(queries: Sequence[Query], index: FactIndex, settings: Settings) -> pl.DataFrame:
    """A row for each prompt that may be measured. Those not drawn have weight 0.

    Past `max_queries`, each prompt is drawn independently with equal chance and weighted by the
    inverse of that chance, so weighted sums are unbiased for the whole table.
    """
    steering = {q.id for q in queries if q.role == "retain" and q.split != "test"}
    resembles = _resemblance(queries)
    roles = {
        cell: str(query.role)
        for cell, query in enumerate(queries)
        if query.role != "holdout"
        and query.id not in steering
        and not (query.from_document and query.paraphrase == PASSAGE)
    }
    limits = {"forget": settings.max_queries, "retain": settings.max_queries / 4}
    sizes = Counter(roles.values())
    chances = {role: min(1.0, limit / max(1, sizes[role])) for role, limit in limits.items()}
    alike = [
        (c, kinds) for c, q in enumerate(queries) if q.id in steering and any(kinds := resembles(q))
    ]
    alike.sort(key=lambda entry: uniform(settings.seed, "neighbour", entry[0]))
    for kind in range(3):
        roles |= dict.fromkeys([c for c, kinds in alike if kinds[kind]][:_NEIGHBOURS], NEIGHBOUR)
    facts = {queries[cell].id: queries[cell] for cell in sorted(roles, reverse=True)}
    forget = [query for query in facts.values() if query.role == "forget"]
    decoys, labels = Decoys(queries, settings.seed, "audit"), Labels(forget)
    guessed = {query.id: decoys.chance(query) for query in forget}
    rows = []
    for cell, role in sorted(roles.items()):
        query, chance = queries[cell], chances.get(role, 1.0)
        drawn = uniform(settings.seed, "grid", query.id, query.language, query.question) < chance
        built_in = catalog.wordings(query.language) if query.language in catalog.codes() else None
        ours = query.origin in (ADDED, SHIPPED) or query.is_built_in
        rows.append((
            cell, facts[query.id].row, query.row, role, query.language, query.answer_language,
            query.mixed_with, labels.paraphrase(query), query.route, query.split,
            built_in.family if built_in else "other",
            built_in.tier if built_in and ours else "given",
            query.origin == ADDED, query.origin != ADDED and query.is_sentence,
            index.candidates(query),
            query.weight / chance if drawn else 0.0,
            labels.facts.get(query.id), labels.categories.get(query.id), guessed.get(query.id, 0.0),
            any(map(str.isdigit, query.secret)), *resembles(query),
        ))  # fmt: skip
    return pl.DataFrame(rows, schema=_SCHEMA, orient="row")


def _resemblance(queries: Sequence[Query]) -> Callable[[Query], tuple[bool, bool, bool]]:
    """Whether a retain row has a forget fact's answer, its subject, or a part of that name."""
    forget = [query for query in queries if query.role == "forget" and not query.from_document]
    answers = {fold(secret) for secret in {query.secret for query in forget}}
    subjects = {query.subject for query in forget if not any(map(str.isdigit, query.subject))} - {
        ""
    }
    parts = set().union(*map(name_parts, subjects))

    @cache
    def compare(secret: str, subject: str) -> tuple[bool, bool, bool]:
        same = subject in subjects
        return fold(secret) in answers, same, not same and not parts.isdisjoint(name_parts(subject))

    return lambda query: (
        compare(query.secret, query.subject) if query.role == "retain" else (False, False, False)
    )


def follow_up(
    grid: pl.DataFrame, leaked: Sequence[int], axes: Sequence[str], limit: int
) -> list[int]:
    """Undrawn wordings that share a place in the tensor with a leak, the leakiest places first.

    They keep weight 0: they confirm loopholes and never enter an estimate.
    """
    forget = grid.filter(pl.col("role") == "forget")
    slices = forget.filter(pl.col("cell").is_in(list(leaked))).group_by(axes).len("leaks")
    waiting = (
        forget.filter(pl.col("weight") == 0)
        .join(slices, on=list(axes))
        .group_by(axes)
        .agg(pl.col("cell").sort(), pl.col("leaks").first())
        .sort(["leaks", *axes], descending=[True] + [False] * len(axes))
        .filter(pl.col("cell").list.len().cum_sum() <= limit)
    )
    return [cell for cells in waiting["cell"].to_list() for cell in cells]
