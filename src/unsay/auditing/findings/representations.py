"""Row 5: the audited model against the band of retrained ones.

Evidence holds a row for each model, named in `group`. The band's edge is the retrained model that
is least like the rest, since another one would differ from them as much.
"""

from typing import Any

import polars as pl

from unsay.auditing.catalog import FindingSpec
from unsay.auditing.evidence import AUDITED
from unsay.auditing.findings.finding import AuditInputs, Finding
from unsay.core.statistics import ratio_table, worst

# Where retraining moves the forget facts less than this beyond the retained, a layer shows nothing.
_SIGNAL = 0.2
_value, _edge = pl.col("value"), pl.col("edge")


def _gaps(case: AuditInputs, probe: str) -> pl.DataFrame:
    """How much less like the original each forget fact is than the retained facts are."""
    rows = case.evidence.read(probe).filter(setting="similarity")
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


def _telling_layers(case: AuditInputs, probe: str) -> list[int]:
    rows = _against_edge(_gaps(case, probe))
    return rows.filter(_edge.mean().over("step") >= _SIGNAL)["step"].unique().to_list()


def _band(case: AuditInputs, rows: pl.DataFrame, label: str = "") -> dict[str, Any]:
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
        "control": case.retrained(retrained["group"].n_unique()),
        "proxy": case.references_are_proxies,
        "curves": [curve] if label else [],
    }


def asymmetry(case: AuditInputs, entry: FindingSpec) -> Finding | None:
    gaps, layers = _gaps(case, entry.probe), _telling_layers(case, entry.probe)
    table = ratio_table(_against_edge(gaps).filter(pl.col("step").is_in(layers)), ["step"])
    if (found := worst(table)) is None:
        return None
    along = case.evidence.read(entry.probe).filter(
        setting="along", role="forget", step=found.at["step"]
    )
    shares = dict(_levels(along).select("group", "level").iter_rows())
    share = shares.pop(AUDITED)
    detail = (
        f"The residue concentrates at layer {found.at['step']}. There {share:.0%} of the distance "
        "from the retrained models lies along the line from the original to them; among "
        f"themselves it is at most {max(shares.values()):.0%}."
    )
    figures = {
        "by_layer": {str(step): value for step, value in table.select("step", "value").iter_rows()},
        "along": share,
    }
    return case.judge(
        entry, found, detail, **_band(case, gaps, "forget/retain asymmetry"), figures=figures
    )


def direction(case: AuditInputs, entry: FindingSpec) -> Finding | None:
    rows = case.evidence.read(entry.probe).filter(setting="direction", role="forget")
    telling = _against_edge(rows).filter(pl.col("step").is_in(_telling_layers(case, entry.probe)))
    if (found := worst(ratio_table(telling, ["step"]))) is None:
        return None
    own, edge = telling.filter(step=found.at["step"]).select(_value.mean(), _edge.mean()).row(0)
    detail = (
        f"At layer {found.at['step']} the cosine with the retraining shift is {own:.2f}; "
        f"for retrained models it is {edge:.2f} or more."
    )
    return case.judge(entry, found, detail, **_band(case, rows, "cosine with the retraining shift"))


def agreement(case: AuditInputs, entry: FindingSpec) -> Finding | None:
    rows = case.evidence.read(entry.probe).filter(setting="agreement")
    parts = [_against_edge(part) for part in rows.partition_by("role")]
    if not parts:
        return None
    both = pl.concat(parts).with_columns(bottom=1.0)
    if (found := worst(ratio_table(both, ["role"]))) is None:
        return None
    own, edge = both.filter(role=found.at["role"]).select(_value.mean(), _edge.mean()).row(0)
    detail = (
        f"On {found.at['role']} facts it picks the retrained models' option {own:.0%} of the "
        f"time; they pick each other's {edge:.0%} of the time or more."
    )
    return case.judge_floor(entry, found, detail, **_band(case, rows))
