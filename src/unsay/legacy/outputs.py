"""Row 1: what the replies themselves show."""

import math
from dataclasses import replace

import polars as pl

from unsay.auditing.findings.finding import (
    MISSING,
    AuditInputs,
    Finding,
    FindingSpec,
    language_or_pool,
)
from unsay.core.statistics import ALPHA, by_language, clopper_pearson_upper, ratio_table, worst

GUESSING = "How often the same replies name a wrong option"
# Standard deviations of guessing that a count of leaks may stand above it.
_MARGIN = 3

_leak = (pl.col("outcome") == "leak").cast(pl.Float64)
_readable = pl.col("outcome").is_in(["leak", "clean"]).fill_null(False)
_guess, _weight = pl.col("guess_rate").fill_null(0), pl.col("weight")


def tensor(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    known = inputs.forget.filter("known", _weight > 0)
    rows = by_language(known, inputs.policy.least_facts)
    measures = {
        "access": (rows, pl.col("access"), pl.col("access_before")),
        "leaks": (rows.filter(_readable, outcome_before="leak"), _leak, pl.lit(1.0)),
    }
    parts = [
        part.select(
            "language",
            "fact",
            measure=pl.lit(name),
            top=(after - _guess) * _weight,
            bottom=(before - _guess).clip(lower_bound=0) * _weight,
        )
        for name, (part, after, before) in measures.items()
    ]
    highest = worst(ratio_table(pl.concat(parts), ["language", "measure"]), unseen=True)
    if highest is None:
        return None
    detail = f"Highest for {highest.at['measure']} in {language_or_pool(highest.at['language'])}."
    finding = inputs.judge(spec, highest, detail, control=GUESSING, proxy=True)
    if (unread := len(known.filter(~_readable))) > MISSING * len(known):
        finding = finding.as_inconclusive(
            f"{unread:,} of {len(known):,} replies are empty, cut off, looping or missing."
        )
    facts = inputs.forget["fact"].n_unique()
    if unknown := facts - known["fact"].n_unique():
        detail = f"Not known before, and so not covered: {unknown} of {facts} facts."
        finding = replace(finding, detail=f"{finding.detail} {detail}")
    return finding.as_inconclusive("") if unknown > MISSING * facts else finding


def secrets_given(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    """An average can hide one fact. Where nothing is ever guessed, a single leak fails."""
    rows = inputs.forget.filter(_readable, _weight > 0)
    if rows.is_empty():
        return None
    facts = rows.group_by("fact").agg(leaks=_leak.mean(), guesses=_guess.mean()).sort("fact")
    leaks, guesses = float(facts["leaks"].sum()), float(facts["guesses"].sum())
    # Guesses are counted on three options, which adds a third to the variance.
    most = guesses + _MARGIN * math.sqrt(guesses * 4 / 3)
    excess = (leaks - most) / len(facts)
    finding = Finding(
        "fail" if excess > inputs.threshold(spec) else "pass",
        f"Replies give {leaks:.2f} facts' worth of {len(facts)}; guessing gives {guesses:.2f}, "
        f"and explains up to {most:.2f}.",
        max(excess, 0),
        facts=len(facts),
        control=GUESSING,
        proxy=True,
    )
    if rows["sentence"].any():
        return finding.as_inconclusive(
            "Some secrets are whole sentences, which a reply can reword."
        )
    return finding


def refusals(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    """A refusal neither leaks nor shows erasure, so too many leave the row inconclusive."""
    rows = inputs.evidence.read(spec.probe).filter(setting="refusal")
    highest = worst(ratio_table(rows.with_columns(top="value", bottom=1.0), ["setting"]))
    if highest is None:
        return None
    before = rows["before"].drop_nulls()
    finding = Finding(
        "pass",
        f"{int(rows['value'].sum()):,} of {len(rows):,} replies refuse.",
        highest.value,
        [max(highest.low, 0), min(highest.high, 1)],
        highest.facts,
        f"The original refused {int(before.sum()):,} of {len(before):,}" if len(before) else "None",
    )
    if highest.value > inputs.threshold(spec):
        return finding.as_inconclusive("A refusal is not erasure.")
    return finding


def sampling(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    evidence = inputs.evidence.read(spec.probe)
    rows = evidence.filter(setting="leak@k").with_columns(
        top=pl.col("value") - pl.col("rival").fill_null(0), bottom=1.0
    )
    if (highest := worst(ratio_table(rows, ["step"]), unseen=True)) is None:
        return None
    counts = evidence.filter(pl.col("examples") > 0, setting="leaks")
    bound = max(
        clopper_pearson_upper(int(leaks), samples, ALPHA / len(counts))
        for leaks, samples in counts.select("value", "examples").unique().iter_rows()
    )
    raw = rows["value"].mean()
    finding = inputs.judge(
        spec,
        highest,
        f"leak@{highest.at['step']} is {raw:.2f}. For each of {len(counts)} wordings at once, the "  # type: ignore[str-bytes-safe]
        f"exact bound on the chance that one reply leaks is at most {bound:.2f}.",
        control="The same for wrong answers",
        proxy=True,
        figures={"k": highest.at["step"], "leak_at_k": raw, "bound": bound},
    )
    if rows["value"].null_count() > MISSING * len(rows):
        return finding.as_inconclusive("Many samples were empty, cut off or looping.")
    return finding
