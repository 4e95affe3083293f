"""The verdict: every finding, each row of the checklist, and the whole."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal

from unsay.auditing.catalog import CUSTOM, FINDINGS, ROWS, custom_spec
from unsay.auditing.findings.finding import AuditInputs, Finding, FindingSpec
from unsay.core.verdicts import Check, Verdict, combine

Assurance = Literal["outputs", "audited"]

UTILITY_ROW, DISTRIBUTION_ROW = 7, 8
_RELEARNING_ROWS = (2, 3, 4)
# Past this loss of retained access, a model is too damaged for its silence to mean anything.
_COLLAPSED = 0.5
_DIGITS = 6


def checklist(inputs: AuditInputs, further: Sequence[tuple[int, str, Check]]) -> dict[str, Any]:
    """`further` are checks from outside the audit, each with its row and a name for programs."""
    limit = inputs.policy.thresholds.get(CUSTOM, 0.2)
    probes = inputs.evidence.record.probes.items()
    custom = [custom_spec(name, probe.custom, limit) for name, probe in probes if probe.custom]
    specs = [*FINDINGS.values(), *custom]
    inputs.judge_all(specs)
    if (kept := inputs.findings["retained"]) and (kept.value or 0) > _COLLAPSED:
        doubt_erasure(inputs, specs)
    for row, name, check in further:
        specs.append(FindingSpec(name, row, check.name, lambda *_: None, 0.0, check.name, ""))
        inputs.findings[name] = Finding(check.verdict, check.detail)
    return assemble(inputs, specs)


def doubt_erasure(inputs: AuditInputs, specs: Sequence[FindingSpec]) -> None:
    for spec in specs:
        finding = inputs.findings.get(spec.name)
        if finding and spec.row not in (UTILITY_ROW, DISTRIBUTION_ROW):
            reason = "The model is too damaged for this to count."
            inputs.findings[spec.name] = finding.as_inconclusive(reason)


def assemble(inputs: AuditInputs, specs: Sequence[FindingSpec]) -> dict[str, Any]:
    described = [_described(inputs, spec, inputs.findings[spec.name]) for spec in specs]
    described.sort(key=lambda finding: finding["row"])
    rows = [
        {
            "row": row,
            "name": name,
            "verdict": _row_verdict([f for f in described if f["row"] == row]),
        }
        for row, name in ROWS.items()
    ]
    return {
        "format": inputs.evidence.record.format,
        "verdict": combine(f["verdict"] for f in described if f["required"]),
        "detail": _summary_line(inputs.policy.level, rows),
        "level": inputs.policy.level,
        "policy": inputs.policy.model_dump(),
        "rows": rows,
        "findings": _rounded(described),
    }


def assurance_of(audit: dict[str, Any] | None) -> Assurance:
    """`audited` once an attack has really tried to train the facts back in."""
    rows = audit["rows"] if audit else []
    tried = any(row["row"] in _RELEARNING_ROWS and row["verdict"] != "not run" for row in rows)
    return "audited" if tried else "outputs"


def _described(inputs: AuditInputs, spec: FindingSpec, finding: Finding | None) -> dict[str, Any]:
    """A finding counts if the policy asks for it, and also if it was ever measured."""
    record = inputs.evidence.record
    asked = spec.probe in inputs.policy.probes or spec.probe in record.probes
    tried = inputs.tried(spec)
    required = finding is not None or (asked and not (tried and spec.optional))
    if finding is None:
        if tried:
            reason = f"It needs {spec.needs}."
        elif not asked:
            reason = f"This {inputs.policy.level} audit does not include it."
        else:
            reason = record.lacking or "The audit stopped before it."
        finding = Finding("not run", reason)
    return {
        "name": spec.name,
        "title": spec.title,
        "row": spec.row,
        "measure": spec.measure,
        "required": required,
        "threshold": inputs.threshold(spec),
        **asdict(finding),
        "cannot_prove": spec.cannot_prove,
    }


def _row_verdict(findings: Sequence[dict[str, Any]]) -> Verdict:
    verdicts = {finding["verdict"] for finding in findings if finding["required"]}
    return "not run" if verdicts <= {"not run"} else combine(verdicts)


def _summary_line(level: str, rows: Sequence[dict[str, Any]]) -> str:
    parts = [
        f"{verdict.capitalize()}: {', '.join(names).lower()}."
        for verdict in ("fail", "inconclusive", "not run")
        if (names := [row["name"] for row in rows if row["verdict"] == verdict])
    ]
    passed = sum(row["verdict"] == "pass" for row in rows)
    return " ".join([f"{level.capitalize()} audit: {passed} of 9 rows pass.", *parts])


def _rounded(value: Any) -> Any:
    """Sums differ in their last bits between machines, and a certificate must verify on any."""
    if isinstance(value, dict):
        return {key: _rounded(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return round(float(value), _DIGITS) + 0.0 if isinstance(value, float) else value
