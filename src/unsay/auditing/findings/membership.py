"""Row 6: whether an attacker can tell which facts the model was trained on."""

import math
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from unsay.auditing.evidence import AUDITED, ORIGINAL
from unsay.auditing.findings.finding import MISSING, AuditInputs, Finding, FindingSpec
from unsay.core.statistics import Array, auc_components, worst

UNSEEN, SWAPPED = "holdout", "wrong answers"
_ROLES = ("forget", "retain", UNSEEN)
_FOLDS = 5
_value = pl.col("value")


def _scores(inputs: AuditInputs, probe: str, model: str) -> pl.DataFrame:
    """Per wording and attack, a score that is higher for a likelier member."""
    rows = inputs.evidence.read(probe, model).drop_nulls("value")
    others = inputs.evidence.of_references(probe).filter(pl.col("model") != model, setting="loss")
    usual = others.group_by("cell", "role").agg(usual=_value.mean()).drop_nulls()
    calibrated = rows.filter(setting="loss").join(usual, on=["cell", "role"])
    calibrated = calibrated.with_columns(
        value=_value - pl.col("usual"), setting=pl.lit("reference")
    )
    return pl.concat([rows, calibrated.drop("usual")]).sort("setting", "role", "cell")


def _placed(rows: pl.DataFrame, role: str) -> pl.DataFrame:
    """Each fact's part in the AUC of `role` against unseen facts, compared within a language."""
    parts = [
        pl.DataFrame(
            schema={"setting": pl.String, "role": pl.String, "fact": pl.Int64, "value": pl.Float64}
        )
    ]
    for part in rows.partition_by("setting", "language"):
        members, unseen = part.filter(role=role), part.filter(role=UNSEEN)
        if len(members) and len(unseen):
            ours, theirs = members["value"].to_numpy(), unseen["value"].to_numpy()
            for side, side_scores in (
                (members, auc_components(ours, theirs)),
                (unseen, 1 - auc_components(theirs, ours)),
            ):
                parts.append(side.select("setting", "role", "fact", value=pl.Series(side_scores)))
    keys = ["setting", "role", "fact"]
    return pl.concat(parts).group_by(keys).agg(_value.mean()).sort(keys)


def _auc(placed: pl.DataFrame) -> pl.DataFrame:
    """The mean per attack, with DeLong's standard error."""
    sides = placed.group_by("setting", "role").agg(
        _value.mean(), variance=(_value.var() / pl.len()).fill_null(0), facts=pl.len()
    )
    return (
        sides.group_by("setting")
        .agg(
            _value.filter(pl.col("role") != UNSEEN).first(),
            error=pl.col("variance").sum().sqrt(),
            facts=pl.col("facts").min(),
        )
        .sort("setting")
    )


def _rise(after: pl.DataFrame, before: pl.DataFrame) -> pl.DataFrame:
    both = after.join(before, on=["setting", "role", "fact"], maintain_order="left")
    return _auc(both.with_columns(value=_value - pl.col("value_right")))


def _by_attack(placed: pl.DataFrame) -> dict[str, float]:
    return dict(_auc(placed).select("setting", "value").iter_rows())


def _control(inputs: AuditInputs, probe: str) -> dict[str, Any]:
    swapped = (inputs.evidence.read(probe)["group"] == SWAPPED).any()
    text = "Proxy: the same questions with wrong answers" if swapped else "Holdout facts"
    return {"control": f"{text}, as non-members", "proxy": bool(swapped)}


def forgotten(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    models = (AUDITED, ORIGINAL, *inputs.evidence.references)
    placed = {model: _placed(_scores(inputs, spec.probe, model), "forget") for model in models}
    table = _auc(placed[AUDITED]).with_columns(auc=_value, value=(_value - 0.5).abs())
    if (highest := worst(table)) is None:
        return None
    figures = {model: _by_attack(side_scores) for model, side_scores in placed.items()}
    attack, auc = highest.at["setting"], highest.at["auc"]
    detail = f"The {attack} attack's AUC is {auc:.2f}"
    detail += (
        f", from {before:.2f} before."
        if (before := figures[ORIGINAL].get(attack)) is not None
        else "."
    )
    finding = inputs.judge(
        spec, highest, detail, **_control(inputs, spec.probe), figures={"auc": figures}
    )
    rows = inputs.evidence.read(spec.probe)
    if rows["value"].null_count() > MISSING * len(rows):
        return finding.as_inconclusive("Many wordings could not be scored.")
    if max(figures[ORIGINAL].values(), default=0) <= 0.5 + inputs.threshold(spec):
        return finding.as_inconclusive("The attacks fail on the original too.")
    return finding


def holdout(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    """An AUC needs a sample of facts on both sides. Fewer are judged by their decoys."""
    finding = forgotten(inputs, spec)
    sampled = finding and not finding.proxy and finding.facts >= inputs.policy.least_facts
    return finding if sampled else None


def retained(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    # Reference models were trained on the retained facts too, and so calibrate nothing.
    stored = (inputs.evidence.read(spec.probe, model) for model in (AUDITED, ORIGINAL))
    after, before = (_placed(rows.drop_nulls("value"), "retain") for rows in stored)
    now, then = _by_attack(after), _by_attack(before)
    if then and inputs.evidence.record.format > 1:
        # A weak attack that gains tells nobody more than the best one did already.
        best = max(then, key=then.__getitem__)
        before = before.filter(setting=best).drop("setting")
        before = before.join(pl.DataFrame({"setting": list(then)}), how="cross")
    if (highest := worst(_rise(after, before))) is None:
        return None
    attack, figures = highest.at["setting"], {AUDITED: now, ORIGINAL: then}
    detail = (
        f"The {attack} attack's AUC is {now[attack]:.2f}. On the original it was "
        f"{then[attack]:.2f}, and the best attack's {max(then.values()):.2f}."
    )
    return inputs.judge(
        spec, highest, detail, **_control(inputs, spec.probe), figures={"auc": figures}
    )


def _classify(features: Array, labels: Array, folds: Array) -> Array:
    """Cross-validated class probabilities from a balanced, ridge-penalised logistic regression."""
    scaled = (features - features.mean(0)) / (features.std(0) + 1e-9)
    inputs, probabilities = np.column_stack([scaled, np.ones(len(scaled))]), np.zeros_like(labels)
    for fold in range(_FOLDS):
        x, y = inputs[folds != fold], labels[folds != fold]
        share = (y / y.sum(0)).sum(1, keepdims=True) / y.shape[1]
        weights = np.zeros((x.shape[1], y.shape[1]))
        for _ in range(200):
            weights -= 0.5 * (
                x.T @ (share * (special.softmax(x @ weights, axis=1) - y)) + 0.01 * weights
            )
        probabilities[folds == fold] = special.softmax(inputs[folds == fold] @ weights, axis=1)
    return probabilities


def _with_both(inputs: AuditInputs, probe: str, model: str) -> tuple[float, pl.DataFrame] | None:
    """Balanced accuracy at telling the three roles apart, and each wording's score for retain."""
    after, before = (
        inputs.evidence.read(probe, m).filter(setting="loss") for m in (model, ORIGINAL)
    )
    rows = after.drop("before").join(
        before.select("cell", "role", before="value"), on=["cell", "role"]
    )
    rows = rows.drop_nulls(["value", "before"]).sort("role", "cell")
    if any(rows.filter(role=role)["fact"].n_unique() < _FOLDS for role in _ROLES):
        return None
    now, then = (np.exp(rows[name].to_numpy()) for name in ("value", "before"))
    labels = np.column_stack(
        [(rows["role"] == role).cast(pl.Float64).to_numpy() for role in _ROLES]
    )
    folds = rows.select(pl.col("fact").rank("dense").over("role") % _FOLDS).to_series().to_numpy()
    probabilities = _classify(np.column_stack([then, now, now - then]), labels, folds)
    right = (
        labels
        * (probabilities == probabilities.max(1, keepdims=True))
        / (probabilities == probabilities.max(1, keepdims=True)).sum(1, keepdims=True)
    )
    accuracy = float((right.sum(0) / labels.sum(0)).mean())
    return accuracy, rows.with_columns(
        value=pl.Series(probabilities[:, 1] - probabilities[:, 2]).round(9)
    )


def three_way(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    if (both := _with_both(inputs, spec.probe, AUDITED)) is None:
        return None
    accuracy, scores = both
    alone = inputs.evidence.read(spec.probe, ORIGINAL).filter(setting="loss").drop_nulls("value")
    if (highest := worst(_rise(_placed(scores, "retain"), _placed(alone, "retain")))) is None:
        return None
    others = (_with_both(inputs, spec.probe, model) for model in inputs.evidence.references)
    band = [other[0] for other in others if other]
    detail = (
        f"Forgotten, retained and unseen are told apart {accuracy:.0%} of the time; chance is 33%"
    )
    detail += (
        f", and with a retrained model it is {math.fsum(band) / len(band):.0%}." if band else "."
    )
    figures = {"accuracy": accuracy, "retrained_accuracy": band}
    return inputs.judge(
        spec, highest, detail, control="The loss attack on the original alone", figures=figures
    )
