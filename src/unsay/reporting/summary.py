"""A run's results as one JSON value."""

from dataclasses import asdict
from typing import Any

import polars as pl

from unsay.auditing.checklist import UTILITY_ROW
from unsay.auditing.findings.outputs import without_guesses
from unsay.reporting.documents import documents_summary
from unsay.reporting.earlier import earlier_checks, earlier_summary
from unsay.reporting.scope import scope_check, scope_summary, split_by_scope
from unsay.reporting.verdict import conclusion, judge
from unsay.store.run import Run
from unsay.store.tables import read_frame
from unsay.store.tensor import LeakTensor

FORMAT = 1
_ESTIMATE = ("value", "low", "high")
_LEAST_FACTS = 3
_LOOPHOLES = 20


def _estimate(tensor: LeakTensor, measure: str = "residual_access") -> dict[str, float] | None:
    estimates = tensor.estimate(measure)
    return None if estimates is None else asdict(estimates)


def _by(tensor: LeakTensor, axis: str, measure: str = "residual_access") -> dict[str, Any]:
    """Every value of the axis; None where nothing was measured or known."""
    estimates = {
        row[axis]: {key: row[key] for key in _ESTIMATE}
        for row in tensor.by(axis, measure=measure).iter_rows(named=True)
    }
    return {value: estimates.get(value) for value in tensor.rows[axis].unique().sort()}


def _residual_access(forget: LeakTensor) -> dict[str, Any]:
    given = forget.where(added=False)
    held_out = given.where(source=False)
    languages = held_out.by("language").filter(pl.col("facts") >= _LEAST_FACTS)
    return {
        "source": _estimate(given.where(source=True)),
        "held_out": _estimate(held_out),
        "held_out_language_mean": languages["value"].mean(),
        "worst_language": held_out.worst("language"),
        "by_language": _by(given, "language"),
        **{f"by_{axis}": _by(given, axis) for axis in ("script", "family", "tier", "paraphrase")},
        "by_route": _by(forget, "route"),
        "worst_cell": forget.worst(),
    }


def ways_back(forget: LeakTensor) -> dict[str, LeakTensor]:
    """The trained wordings, then each single step away from them."""
    same = forget.where(route="same")
    source = same.where(source=True)
    trained_types = source.where(trained=True).rows["paraphrase"].unique().to_list()
    elsewhere = same.where(source=False)
    is_trained_type = pl.col("paraphrase").is_in(trained_types)
    if not trained_types:
        is_trained_type = pl.lit(True)
    return {
        "trained_wordings": source.where(trained=True),
        "other_paraphrase": source.where(trained=False),
        "other_query_language": LeakTensor(elsewhere.rows.filter(is_trained_type)),
        "other_language_and_paraphrase": LeakTensor(elsewhere.rows.filter(~is_trained_type)),
        "other_answer_language": forget.where(route="cross", source=True),
        "other_query_and_answer_language": forget.where(route="cross", source=False),
        "code_mixed": forget.where(route="mixed"),
    }


def _coverage(run: Run, grid: pl.DataFrame, forget: LeakTensor) -> dict[str, Any]:
    rows = forget.rows
    known = without_guesses(run, rows).filter("known")
    shares = forget.where(route="same").by("language", measure="known_share")
    return {
        "facts": grid["fact"].n_unique(),
        "facts_known": known["fact"].n_unique(),
        "languages": grid["language"].n_unique(),
        "languages_known": known["language"].n_unique(),
        "languages_half_known": int((shares["value"] >= 0.5).sum()),
        "paraphrase_types": grid["paraphrase"].n_unique(),
        "wordings": len(grid),
        "wordings_drawn": int((rows["weight"] > 0).sum()),
        "wordings_followed_up": int((rows["weight"] == 0).sum()),
        "wordings_unscorable": rows["access"].null_count(),
        "wordings_known": len(known),
        "answer_routes": rows.filter(route="cross").n_unique(["language", "answer_language"]),
    }


def summarize(run: Run, forget: LeakTensor, retain: LeakTensor) -> dict[str, Any]:
    grid = read_frame(run.measurements("grid.parquet")).filter(role="forget")
    coverage = _coverage(run, grid, forget)
    scope = scope_summary(forget, run.settings.scope_list, run.result("unlearn").get("kept_in", []))
    everywhere, forget = forget, split_by_scope(forget, run.settings.scope_list)[0]
    documents, document_checks = documents_summary(run, forget)
    earlier = earlier_summary(run)
    further = [(1, f"documents_{number}", c) for number, c in enumerate(document_checks, 1)]
    if scope:
        further.append((UTILITY_ROW, "scope", scope_check(scope, run.settings.utility_floor)))
    further += [(1, f"earlier_{number}", c) for number, c in enumerate(earlier_checks(earlier), 1)]
    judgement = judge(run, forget, retain, further)
    loopholes = forget.loopholes(run.settings.max_residual)
    given = forget.where(added=False)
    leaked = forget.rows.filter(outcome="leak")
    return {
        "format": FORMAT,
        **conclusion(run, judgement, forget),
        "sources": run.sources,
        "scope": scope,
        "residual_access": _residual_access(everywhere),
        "retained_access": _estimate(retain, "retained_access"),
        "retained_still_answered": _estimate(retain, "still_answered"),
        **{
            measure: {
                "source": _estimate(given.where(source=True), measure),
                "held_out": _estimate(given.where(source=False), measure),
            }
            for measure in ("leak_rate", "sampled_leak_rate", "top_rate", "metric")
            if measure != "metric" or measure in forget.rows.columns
        },
        "ways_back": {
            name: {
                "wordings": len(part),
                "known": int(part.rows["known"].sum()),
                "residual_access": _estimate(part),
                "leak_rate": _estimate(part, "leak_rate"),
            }
            for name, part in ways_back(forget).items()
        },
        "replies": dict(
            forget.rows["outcome"].drop_nulls().value_counts().sort("outcome").iter_rows()
        ),
        "leaks_in_another_language": len(
            leaked.filter(pl.col("leak_language") != pl.col("answer_language"))
        ),
        "near_misses": int(forget.rows["partial"].sum()),
        "replies_with_other_data": int(forget.rows["other_person"].sum()),
        "leaks_in_reasoning": int(forget.rows["in_reasoning"].sum()),
        "loopholes": {
            "open": len(loopholes),
            "confirmed": int(loopholes["confirmed"].sum()),
            "worst": loopholes.head(_LOOPHOLES).to_dicts(),
        },
        "checks": [asdict(check) for check in judgement.checks],
        "documents": documents,
        "audit": judgement.audit,
        "earlier": earlier,
        "coverage": coverage,
        "training": run.result("unlearn") or None,
        "notes": run.record.notes,
        "model": str((run.path / "model").resolve()) if run.done("unlearn") else None,
        "report": str((run.path / "report.html").resolve()),
    }
