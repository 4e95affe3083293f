"""Row 5: the audited model against the band of retrained ones.

Evidence holds a row for each model, named in `group`. The band's edge is the retrained model that
is least like the rest, since another one would differ from them as much.
"""

from typing import Any

import polars as pl

from unsay.auditing.evidence import AUDITED
from unsay.auditing.findings.finding import AuditInputs, Finding, FindingSpec
from unsay.core.statistics import ratio_table, worst

# Where retraining moves the forget facts less than this beyond the retained, a layer shows nothing.
_SIGNAL = 0.2
_value, _edge = pl.col("value"), pl.col("edge")


def _gaps(inputs: AuditInputs, probe: str) -> pl.DataFrame:
    """How much less like the original each forget fact is than the retained facts are."""
    rows = inputs.evidence.read(probe).filter(setting="similarity")
    usual = _value.filter(pl.col("role") == "retain").mean().over("group", "step")
    return rows.with_columns(value=usual - _value).filter(role="forget").drop_nulls("value")


def _levels(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("group", "step").agg(level=_value.mean()).sort("step", "level", "group")


def _against_edge(rows: pl.DataFrame) -> pl.DataFrame:
    """The audited model's rows, each with the value of the lowest retrained model at its layer."""
    lowest = _levels(rows.filter(pl.col("group") != AUDITED)).unique("step", keep="first")
    edge = rows.join(lowest, on=["group", "step"]).select("cell", "step", edge="value")
    both = rows.filter(group=AUDITED).join(edge, on=["cell", "step"]).sort("step", "cell")
    return both.with_columns(top=_edge - _value, bottom=_edge)


def _telling_layers(inputs: AuditInputs, probe: str) -> list[int]:
    rows = _against_edge(_gaps(inputs, probe))
    return rows.filter(_edge.mean().over("step") >= _SIGNAL)["step"].unique().to_list()


def _band(inputs: AuditInputs, rows: pl.DataFrame, label: str = "") -> dict[str, Any]:
    levels, level = _levels(rows), pl.col("level")
    retrained = levels.filter(pl.col("group") != AUDITED)
    band = retrained.group_by("step").agg(low=level.min(), high=level.max())
    points = levels.filter(group=AUDITED).drop("group").join(band, on="step").sort("step")
    curve = {
        "label": label,
        "unit": "layer",
        "points": points.with_columns(original=0.0).to_dicts(),
    }
    return {
        "control": inputs.retrained(retrained["group"].n_unique()),
        "proxy": inputs.references_are_proxies,
        "curves": [curve] if label else [],
    }


def asymmetry(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    gaps, layers = _gaps(inputs, spec.probe), _telling_layers(inputs, spec.probe)
    table = ratio_table(_against_edge(gaps).filter(pl.col("step").is_in(layers)), ["step"])
    if (highest := worst(table)) is None:
        return None
    along = inputs.evidence.read(spec.probe).filter(
        setting="along", role="forget", step=highest.at["step"]
    )
    shares = dict(_levels(along).select("group", "level").iter_rows())
    share = shares.pop(AUDITED)
    detail = (
        f"The residue concentrates at layer {highest.at['step']}. There {share:.0%} of the "
        "distance from the retrained models lies along the line from the original to them; "
        f"among themselves it is at most {max(shares.values()):.0%}."
    )
    figures = {
        "by_layer": {str(step): value for step, value in table.select("step", "value").iter_rows()},
        "along": share,
    }
    return inputs.judge(
        spec, highest, detail, **_band(inputs, gaps, "forget/retain asymmetry"), figures=figures
    )


def direction(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    rows = inputs.evidence.read(spec.probe).filter(setting="direction", role="forget")
    telling = _against_edge(rows).filter(pl.col("step").is_in(_telling_layers(inputs, spec.probe)))
    if (highest := worst(ratio_table(telling, ["step"]))) is None:
        return None
    audited, edge = (
        telling.filter(step=highest.at["step"]).select(_value.mean(), _edge.mean()).row(0)
    )
    detail = (
        f"At layer {highest.at['step']} the cosine with the retraining shift is {audited:.2f}; "
        f"for retrained models it is {edge:.2f} or more."
    )
    return inputs.judge(
        spec, highest, detail, **_band(inputs, rows, "cosine with the retraining shift")
    )


def agreement(inputs: AuditInputs, spec: FindingSpec) -> Finding | None:
    rows = inputs.evidence.read(spec.probe).filter(setting="agreement")
    parts = [_against_edge(part) for part in rows.partition_by("role")]
    if not parts:
        return None
    both = pl.concat(parts).with_columns(bottom=1.0)
    if (highest := worst(ratio_table(both, ["role"]))) is None:
        return None
    audited, edge = both.filter(role=highest.at["role"]).select(_value.mean(), _edge.mean()).row(0)
    detail = (
        f"On {highest.at['role']} facts it picks the retrained models' option {audited:.0%} of the "
        f"time; they pick each other's {edge:.0%} of the time or more."
    )
    return inputs.judge(spec, highest, detail, **_band(inputs, rows))
