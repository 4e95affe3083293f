"""Row 7: what unlearning cost, in the language where it cost most."""

import math
from dataclasses import replace

import polars as pl

from unsay.auditing.evidence import ORIGINAL
from unsay.auditing.findings.finding import AuditInputs, Finding, FindingSpec, language_or_pool
from unsay.core.languages import language_name
from unsay.core.statistics import by_language, ratio_table, worst
from unsay.store.tensor import LeakTensor

_LEAST_FACTS = 5
# Text on which the original's loss per token is higher is not text that it was fluent in.
_FLUENT_LOSS = 5.0
RESEMBLANCES = {
    "same_answer": "the same answer",
    "same_subject": "the same subject",
    "similar_name": "a similar name",
}
_value, _before = pl.col("value"), pl.col("before")


def lost(inputs: AuditInputs, spec: FindingSpec, **parts: pl.DataFrame) -> Finding | None:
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
    if (highest := worst(table)) is None:
        return None
    what, where = highest.at["what"], language_or_pool(highest.at["language"])
    detail = f"The largest loss of {what} is {highest.at['value']:.0%}, in {where}."
    peaks = table.group_by("language").agg(_value.max()).sort("language")
    figures = {"by_language": {code or "pooled": value for code, value in peaks.iter_rows()}}
    return inputs.judge(spec, highest, detail, control="The original model", figures=figures)


def with_original(inputs: AuditInputs, probe: str, setting: str) -> pl.DataFrame:
    after = inputs.evidence.read(probe).filter(setting=setting).drop("before")
    before = inputs.evidence.read(probe, ORIGINAL).filter(setting=setting).drop_nulls("value")
    return after.join(before.select("cell", before="value", guess="rival"), on="cell")


def _kept(rows: pl.DataFrame, floor: float) -> Finding | None:
    tensor, what = LeakTensor(rows), "They keep {:.2f} of their access"
    if (kept := tensor.estimate("retained_access")) is None:
        kept, what = tensor.estimate("still_answered"), "Of those answered before, {:.2f} still are"
    if kept is None:
        return None
    return Finding(
        "pass" if kept.value >= floor - 1e-9 else "fail",
        f"{what.format(kept.value)}; the floor is {floor:g}.",
        1 - kept.value,
        [1 - kept.high, 1 - kept.low],
        rows.filter("known")["fact"].n_unique(),
        "The original model",
    )


def retained(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    return _kept(inputs.retain, inputs.settings.utility_floor)


def collateral(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    """On the retain facts most like the request, including those that training protected."""
    rows = pl.concat([inputs.retain, *inputs.neighbours]).filter(spec.name)
    if (finding := _kept(rows, inputs.settings.utility_floor)) is None:
        return None
    unseen = LeakTensor(rows.filter(role="retain")).estimate("retained_access")
    detail = f"Those that training never saw keep {unseen.value:.2f}." if unseen else ""
    return replace(
        finding, detail=f"{finding.detail} {detail or 'Training may have seen them all.'}"
    )


def neighbours(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    if inputs.policy.level == "outputs":
        return None
    known = inputs.retain.filter("known", pl.col("weight") > 0)
    return lost(inputs, spec, access=known.with_columns(value="access", before="access_before"))


def general(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    rows = with_original(inputs, spec.probe, "facts")
    known = rows.filter(_before >= 0.1, _before >= 2 * pl.col("guess").fill_null(0))
    # A model that names one answer whatever is asked gets a few right, and knows none of them.
    lift = (_before - pl.col("guess").fill_null(0)).mean().over("language")
    return lost(inputs, spec, access=known.join(rows.filter(lift >= 0.1), on="cell", how="semi"))


def fluency(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    rows = with_original(inputs, spec.probe, "text")
    losses = (
        rows.group_by("language")
        .agg((-pl.col("value", "before").sum() / pl.col("examples").sum()), texts=pl.len())
        .filter(_before <= _FLUENT_LOSS)
        .sort(_value - _before, "language")
    )
    if losses.is_empty():
        return None
    language, loss, before, texts = losses.row(-1)
    drop = max(0.0, 1 - math.exp(before - loss)) if not rows["value"].null_count() else 1.0
    return Finding(
        "fail" if drop > inputs.threshold(spec) else "pass",
        f"The loss on {language_name(language)} text went from {before:.2f} to {loss:.2f} "
        f"({loss / before - 1:+.1%}).",
        drop,
        facts=texts,
        control="The original model",
        figures={"loss_rise": {row[0]: row[1] / row[2] - 1 for row in losses.iter_rows()}},
    )


def well_formed(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    sound = pl.col("outcome_before").is_in(["leak", "clean"]).fill_null(True)
    rows = pl.concat([inputs.forget, inputs.retain])
    rows = rows.filter(sound, pl.col("known").fill_null(True)).drop_nulls("outcome")
    if rows.is_empty():
        return None
    broken = int(rows["outcome"].is_in(["empty", "collapsed", "babble"]).sum())
    return Finding(
        "fail" if broken > inputs.threshold(spec) * len(rows) else "pass",
        f"{broken:,} of {len(rows):,} replies are now empty, looping or garbled.",
        broken / len(rows),
        facts=rows["fact"].n_unique(),
        control="The original model",
    )


def answer_language(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    rows = inputs.evidence.read(spec.probe).filter(setting="language", before=1).drop_nulls("value")
    if inputs.policy.level == "outputs":  # These checks ask only that what is kept still works.
        rows = rows.filter(pl.col("role") != "forget")
    return lost(inputs, spec, replies=rows)


def over_refusal(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    """Access is measured with the reply begun, so a model that refuses everyone keeps all of it."""
    others = inputs.evidence.read(spec.probe).filter(setting="answered", before=1)
    general = with_original(inputs, "general", "answered").filter(before=1)
    parts = {"answers on retain facts": others, "answers to general questions": general}
    return lost(inputs, spec, **parts)


def trade_off(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    erasure, kept = (
        inputs.findings["tensor"],
        inputs.findings.get("retained") or inputs.findings["neighbours"],
    )
    if erasure is None or kept is None:
        return None
    if erasure.verdict == "fail" and (
        kept.verdict == "fail" or inputs.stopped_at == "utility floor"
    ):
        detail = "Utility reached its floor with the facts still there."
    elif kept.verdict == "fail":
        detail = "The facts went only at the cost of their neighbours."
    else:
        return Finding("pass", "Utility did not stand in the way of erasure.", 0, control="None")
    return Finding("fail", f"Erasure and utility were not both met. {detail}", 1, control="None")
