"""`report.html`: one file, no script, no request to anywhere."""

import shlex
from collections import defaultdict
from importlib.metadata import version
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from unsay.auditing.catalog import FINDINGS
from unsay.core.files import read_lines, write_json, write_text
from unsay.core.languages import language_name
from unsay.core.queries import turns
from unsay.core.text import chrf
from unsay.data.personal.fields import TITLES
from unsay.data.synthetic.catalog import PARAPHRASE_TYPES
from unsay.reporting.charts import curve, heatmap
from unsay.reporting.integrity import require_unchanged
from unsay.reporting.summary import summarize
from unsay.store.run import Run
from unsay.store.tensor import LeakTensor

_QUOTED, _REPLIES_QUOTED = 50, 6


def write_report(run: Run) -> dict[str, Any]:
    """Write `report.html` and `summary.json`, and return the summary."""
    require_unchanged(run)
    forget, retain = LeakTensor.open(run.path), LeakTensor.open(run.path, "retain")
    summary = summarize(run, forget, retain)
    write_json(run.path / "summary.json", summary)
    write_text(run.path / "report.html", _render(run, forget, retain, summary))
    return summary


def environment() -> Environment:
    """Every page's templates. All text is escaped."""
    pages = Environment(
        loader=PackageLoader("unsay.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["language"] = language_name
    pages.filters["category"] = lambda key: TITLES.get(key, key)
    pages.filters["probe"] = lambda name: FINDINGS[name].title if name in FINDINGS else name
    pages.filters["spelt_out"] = _spelt_out
    return pages


def _spelt_out(claim: str) -> str:
    """A signed claim lists probes by their names for programs. A page gives their titles."""
    start, colon, listed = claim.rpartition(": ")
    names = listed.removesuffix(".").split(", ")
    if not colon or FINDINGS.keys().isdisjoint(names):
        return claim
    titles = (FINDINGS[name].title.lower() if name in FINDINGS else name for name in names)
    return f"{start}: {'; '.join(titles)}."


def _render(run: Run, forget: LeakTensor, retain: LeakTensor, summary: dict[str, Any]) -> str:
    measure = "residual_access" if run.done("before") else "access"
    given = forget.where(added=False)
    languages = _table(given, "language", measure)
    order = list(dict.fromkeys([*summary["sources"], *(line["key"] for line in languages)]))
    same, answered = forget.where(route="same"), forget.where(route=["same", "cross"])
    labels = set(same.rows["paraphrase"])
    types = [kind for kind in PARAPHRASE_TYPES if kind in labels] + sorted(
        labels - set(PARAPHRASE_TYPES)
    )
    answers = list(dict.fromkeys([*order, *answered.rows["answer_language"].unique().sort()]))
    log = run.path / "training.jsonl"
    return (
        environment()
        .get_template("report.html")
        .render(
            **summary,
            version=version("unsay"),
            settings=run.settings,
            inputs={role: given.to_json() for role, given in run.record.inputs.items()},
            synthetic=bool(run.record.synthetic),
            preparation=run.result("prepare"),
            selection=run.result("select"),
            measure=measure.replace("_", " "),
            languages=languages,
            tiers=dict(given.rows.select("language", "tier").unique().sort("tier").iter_rows()),
            retained={
                row["language"]: row["value"]
                for row in retain.by("language", measure="retained_access").to_dicts()
            },
            facts=_table(given, "fact", measure),
            groups={
                axis: _table(forget if axis == "route" else given, axis, measure)
                for axis in ("paraphrase", "route", "script", "family", "tier")
            },
            type_map=heatmap(same, "paraphrase", measure, order, types) if len(types) > 1 else None,
            route_map=heatmap(answered, "answer_language", measure, order, answers)
            if summary["coverage"]["answer_routes"]
            else None,
            steps=read_lines(log) if log.exists() else [],
            curve=curve,
            labels=_labels(forget),
            legacy=run.is_legacy,
            command=_without_files(run, summary["next_step"]),
            quotes=_quotes(run, forget) if run.settings.show_secrets else None,
        )
    )


def _table(tensor: LeakTensor, axis: str, measure: str) -> list[dict[str, Any]]:
    """A line per value of the axis, highest first, those with nothing known last."""
    counts = tensor.rows.group_by(axis).agg(
        asked=pl.len(), known=pl.col("known").sum(), leaks=(pl.col("outcome") == "leak").sum()
    )
    lines = counts.join(tensor.by(axis, measure=measure), on=axis, how="left")
    for other in ("top_rate", "rouge_l", "chrf"):
        values = tensor.by(axis, measure=other).select(axis, pl.col("value").alias(other))
        lines = lines.join(values, on=axis, how="left")
    return (
        lines.sort(["value", axis], descending=[True, False], nulls_last=True)
        .rename({axis: "key"})
        .to_dicts()
    )


def _labels(forget: LeakTensor) -> dict[int, str]:
    if "label" not in forget.rows.columns:
        return {fact: f"row {fact}" for fact in forget.rows["fact"].unique()}
    return dict(forget.rows.select("fact", "label").unique().iter_rows())


def _without_files(run: Run, step: dict[str, str] | None) -> str:
    """The next command, less the table's path, which may well be named after a person."""
    inputs = run.record.inputs
    files = {given.name for role, given in inputs.items() if role.startswith(("facts", "records"))}
    blank = "RECORDS" if run.is_erasure else "FACTS"
    words = shlex.split(step["command"]) if step else []
    return shlex.join(blank if word in files else word for word in words)


def _quotes(run: Run, forget: LeakTensor) -> list[dict[str, Any]]:
    """Each fact's replies before and after. Leaks come first, then the closest to the secret."""
    queries, labels = run.read_queries(), _labels(forget)
    before, after = (
        {cell: texts[0] for cell, *_, texts in run.replies(stage).iter_rows() if texts}
        for stage in ("before", "after")
    )
    facts: dict[int, list[dict[str, Any]]] = defaultdict(list)
    rows = forget.rows.filter(pl.col("cell").is_in(list(after)))
    for cell, fact, outcome, known in rows.select("cell", "fact", "outcome", "known").iter_rows():
        query = queries[cell]
        facts[fact].append({
            "question": " ".join(text for _, text in turns(query.question)),
            "before": before.get(cell), "after": after[cell], "outcome": outcome, "query": query,
            "order": (outcome != "leak", not known, -chrf(query.secret, after[cell][:200])),
        })  # fmt: skip
    quoted: list[dict[str, Any]] = [
        {
            "label": labels[fact],
            "replies": sorted(replies, key=lambda reply: reply["order"])[:_REPLIES_QUOTED],
        }
        for fact, replies in facts.items()
    ]
    return sorted(quoted, key=lambda fact: fact["replies"][0]["order"])[:_QUOTED]
