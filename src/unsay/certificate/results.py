"""The part of a run's summary that is certified, computed afresh from its evidence."""

import math
from collections.abc import Iterator
from typing import Any

import polars as pl

from unsay.auditing.findings.outputs import without_guesses
from unsay.certificate.schema import PROSE, Results, Thresholds
from unsay.reporting.scope import split_by_scope
from unsay.reporting.summary import summarize
from unsay.store.run import Run
from unsay.store.tensor import LeakTensor

# Sums differ in their last bits between machines, and the audit rounds to six digits.
_TOLERANCE = 2e-6
# Releases of format 1 added checks, which older certificates lack. None may lack these.
_CHECKS = (
    "Known",
    "Access",
    "Rank",
    "Leaks",
    "Retained",
    "Replies",
    "Kept",
    "Likelihood",
    "Audit",
    "Earlier",
)


def compute_results(run: Run) -> Results:
    forget = LeakTensor.open(run.path)
    summary = summarize(run, forget, LeakTensor.open(run.path, "retain"))
    scope, outcome = run.settings.scope_list, pl.col("outcome")
    rows = split_by_scope(forget, scope)[0].rows
    counted = without_guesses(run, rows)
    known = set(counted.filter("known")["language"])
    if audit := summary["audit"]:
        audit = audit | {"rows": [row | {"title": row["name"]} for row in audit["rows"]]}
    certified_parts = {
        "access": run.tested_model.kind or "weights",
        "synthetic": bool(run.record.synthetic),
        "scope": scope or None,
        "languages_known": sorted(known.intersection(scope or known)),
        "thresholds": {name: getattr(run.settings, name) for name in Thresholds.model_fields},
        "replies": rows.select(
            asked=pl.len(),
            whole=outcome.is_in(["leak", "clean"]).sum(),
            leaks=(outcome == "leak").sum(),
            samples=pl.col("samples").sum(),
            sampled_leaks=pl.col("sampled_leaks").sum(),
        ).row(0, named=True),
        "audit": audit,
        "assurance": None,
    }
    if not run.is_legacy:
        categories = set(counted.filter(pl.col("known").fill_null(True))["category"])
        certified_parts |= {
            "assurance": summary["assurance"],
            "categories": sorted(categories),
            "categories_unknown": sorted(set(rows["category"]) - categories),
            "facts_left_out": run.result("prepare").get("left_out_facts", 0),
        }
    return Results.model_validate(summary | certified_parts)


def compare(certified: Results, recomputed: Results) -> tuple[list[str], list[str]]:
    """Where the two differ, and what this release checks that the certificate could not."""
    then, now = _by_name(certified.model_dump()), _by_name(recomputed.model_dump())
    newer = [
        f"This release also checks {name!r}, which gives: {now['checks'].pop(name)['verdict']}."
        for name in list(now["checks"])
        if name not in then["checks"] and not certified.assurance and not name.startswith(_CHECKS)
    ]
    if then["audit"] and now["audit"]:
        listed, findings = then["audit"]["findings"], now["audit"]["findings"]
        now["audit"]["findings"] = {
            name: entry for name, entry in findings.items() if name in listed or entry["required"]
        }
    return list(_differences(then, now, "results")), newer


def _by_name(value: Any) -> Any:
    """Lists of named things as mappings, without their prose."""
    if isinstance(value, dict):
        return {key: _by_name(part) for key, part in value.items() if key not in PROSE}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        named = {str(part.get("name", at)): _by_name(part) for at, part in enumerate(value)}
        return named if len(named) == len(value) else {"repeated names": True}
    return value or {} if isinstance(value, list) else value


def _differences(then: Any, now: Any, place: str) -> Iterator[str]:
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        then, now = dict(enumerate(then)), dict(enumerate(now))
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then | now:
            yield from _differences(then.get(key), now.get(key), f"{place}.{key}")
    elif isinstance(then, float) and isinstance(now, float):
        if not math.isclose(then, now, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE):
            yield f"{place} is certified as {then:.6g}, but the evidence gives {now:.6g}"
    elif then != now:
        yield f"{place} is certified as {str(then)[:80]}, but the evidence gives {str(now)[:80]}"
