"""Row 7: what unlearning cost, in the language where it cost most."""

import polars as pl

from unsay.auditing.catalog import FindingSpec
from unsay.auditing.evidence import ORIGINAL
from unsay.auditing.findings.finding import AuditInputs, Finding, place
from unsay.core.statistics import by_language, ratio_table, worst

_LEAST_FACTS = 5
# Text that the original finds less likely than this per token is not text it was fluent in.
_FLUENT = 0.02
_value, _before = pl.col("value"), pl.col("before")


def _lost(case: AuditInputs, entry: FindingSpec, **parts: pl.DataFrame) -> Finding | None:
    """Each part has `value` and `before`. A gain on one wording cannot hide a loss on another."""
    rows = pl.concat(
        by_language(part, _LEAST_FACTS).select(
            "language",
            "fact",
            what=pl.lit(what),
            top=(_before - _value.fill_null(0)).clip(lower_bound=0),
            bottom=_before,
        )
        for what, part in parts.items()
    )
    table = ratio_table(rows, ["what", "language"]).filter(pl.col("facts") > 1)
    if (found := worst(table)) is None:
        return None
    detail = f"Most {found.at['what']} lost in {place(found.at['language'])}."
    highest = table.group_by("language").agg(_value.max()).sort("language")
    figures = {"by_language": {code or "pooled": value for code, value in highest.iter_rows()}}
    return case.judge_floor(entry, found, detail, control="The original model", figures=figures)


def _with_original(case: AuditInputs, probe: str, setting: str) -> pl.DataFrame:
    after = case.evidence.read(probe).filter(setting=setting).drop("before")
    before = case.evidence.read(probe, ORIGINAL).filter(setting=setting).drop_nulls("value")
    return after.join(before.select("cell", before="value", guess="rival"), on="cell")


def neighbours(case: AuditInputs, entry: FindingSpec) -> Finding | None:
    known = case.retain.filter("known", pl.col("weight") > 0)
    return _lost(case, entry, access=known.with_columns(value="access", before="access_before"))


def general(case: AuditInputs, entry: FindingSpec) -> Finding | None:
    rows = _with_original(case, entry.probe, "facts")
    known = rows.filter(_before >= 0.1, _before >= 2 * pl.col("guess").fill_null(0))
    # A model that names one answer whatever is asked gets a few right, and knows none of them.
    lift = (_before - pl.col("guess").fill_null(0)).mean().over("language")
    return _lost(case, entry, access=known.join(rows.filter(lift >= 0.1), on="cell", how="semi"))


def fluency(case: AuditInputs, entry: FindingSpec) -> Finding | None:
    text = _with_original(case, entry.probe, "text").filter(
        _before.median().over("language") >= _FLUENT
    )
    # Single texts rise and fall under any change of weights, so these are compared by language.
    text = text.with_columns(
        value=_before * _value.mean().over("language") / _before.mean().over("language")
    )
    sound = pl.concat([case.forget, case.retain]).filter(
        "known", pl.col("outcome_before").is_in(["leak", "clean"]), pl.col("outcome").is_not_null()
    )
    still = (~pl.col("outcome").is_in(["empty", "collapsed", "babble"])).cast(pl.Float64)
    return _lost(
        case, entry, likelihood=text, soundness=sound.with_columns(value=still, before=1.0)
    )


def answer_language(case: AuditInputs, entry: FindingSpec) -> Finding | None:
    rows = case.evidence.read(entry.probe).filter(setting="language", before=1).drop_nulls("value")
    return _lost(case, entry, replies=rows)


def trade_off(case: AuditInputs, erasure: Finding | None, kept: Finding | None) -> Finding | None:
    if erasure is None or kept is None:
        return None
    if erasure.verdict == "fail" and (kept.verdict == "fail" or case.stopped_at == "utility floor"):
        detail = "Utility reached its floor with the facts still there."
    elif kept.verdict == "fail":
        detail = "The facts went only at the cost of their neighbours."
    else:
        return Finding("pass", "Utility did not stand in the way of erasure.", 0, control="None")
    return Finding("fail", f"Erasure and utility were not both met. {detail}", 1, control="None")
