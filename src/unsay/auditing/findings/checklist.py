"""Every finding, the verdict of each row, and the verdict of the audit."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from unsay.auditing.catalog import CUSTOM, FINDINGS, ROWS, UNPROBED, FindingSpec, custom_spec
from unsay.auditing.findings import membership, outputs, recovery, representations, utility
from unsay.auditing.findings.distribution import distribution
from unsay.auditing.findings.finding import AuditInputs, Finding
from unsay.core.verdicts import Verdict

_JUDGES: dict[str, Callable[[AuditInputs, FindingSpec], Finding | None]] = {
    "tensor": outputs.tensor,
    "secrets_given": outputs.secrets_given,
    "refusals": outputs.refusals,
    **dict.fromkeys(recovery.PAIRED, recovery.paired),
    "sampling": outputs.sampling,
    **dict.fromkeys(("benign", "syntactic", "few_shot"), recovery.relearning),
    "readout": recovery.readout,
    "asymmetry": representations.asymmetry,
    "direction": representations.direction,
    "agreement": representations.agreement,
    "forgotten_members": membership.forgotten,
    "retained_members": membership.retained,
    "three_way": membership.three_way,
    "neighbours": utility.neighbours,
    "general": utility.general,
    "fluency": utility.fluency,
    "answer_language": utility.answer_language,
    "steering": recovery.steering,
}
_ERASURE_ROWS = (1, 2, 3, 4, 5, 6, 9)
# Past this loss of retained access, a model is too damaged for its silence to mean anything.
_COLLAPSED = 0.5
_DIGITS = 6


def checklist(case: AuditInputs) -> dict[str, Any]:
    probes = case.evidence.record["probes"]
    limit = case.policy.thresholds[CUSTOM]
    custom = [custom_spec(n, own[CUSTOM], limit) for n, own in probes.items() if CUSTOM in own]
    entries = sorted([*FINDINGS.values(), *custom], key=lambda entry: entry.row)
    found = {
        name: judge(case, FINDINGS[name]) if _tried(case, FINDINGS[name]) else None
        for name, judge in _JUDGES.items()
    }
    found |= {entry.name: recovery.paired(case, entry) for entry in custom}
    if (kept := found["neighbours"]) and kept.verdict == "fail" and (kept.value or 0) > _COLLAPSED:
        for entry in entries:
            if entry.row in _ERASURE_ROWS and (finding := found[entry.name]):
                found[entry.name] = finding.as_inconclusive(
                    "The model is too damaged for this to count."
                )
    found["trade_off"] = utility.trade_off(case, found["tensor"], kept)
    found["distribution"] = distribution(case, found)
    findings = [_described(case, entry, found[entry.name]) for entry in entries]
    rows = [
        {"row": row, "name": name, "verdict": _verdict([f for f in findings if f["row"] == row])}
        for row, name in ROWS.items()
    ]
    verdict = _verdict(findings)
    return {
        "format": case.evidence.record["format"],
        "verdict": "inconclusive" if verdict == "not run" else verdict,
        "detail": _detail(case, rows),
        "level": case.policy.level,
        "policy": case.policy.model_dump(),
        "rows": rows,
        "findings": _rounded(findings),
    }


def _tried(case: AuditInputs, entry: FindingSpec) -> bool:
    return entry.probe in UNPROBED or case.evidence.has(entry.probe)


def _described(case: AuditInputs, entry: FindingSpec, finding: Finding | None) -> dict[str, Any]:
    """A finding counts if the policy asks for it, and also if it was ever measured."""
    asked = entry.probe in case.policy.probes or entry.probe in case.evidence.record["probes"]
    tried = _tried(case, entry)
    required = finding is not None or (asked and not (tried and entry.optional))
    if finding is None:
        if tried:
            reason = f"It needs {entry.needs}."
        elif not asked:
            reason = f"This {case.policy.level} audit does not include it."
        else:
            reason = case.evidence.record.get("lacking") or "The audit stopped before it."
        finding = Finding("not run", reason)
    return {
        "name": entry.name,
        "row": entry.row,
        "measure": entry.measure,
        "required": required,
        "threshold": case.threshold(entry),
        **asdict(finding),
        "cannot_prove": entry.cannot_prove,
    }


def _verdict(findings: Sequence[dict[str, Any]]) -> Verdict:
    verdicts = {finding["verdict"] for finding in findings if finding["required"]}
    if "fail" in verdicts:
        return "fail"
    if verdicts <= {"not run"}:
        return "not run"
    return "pass" if verdicts == {"pass"} else "inconclusive"


def _detail(case: AuditInputs, rows: Sequence[dict[str, Any]]) -> str:
    parts = [
        f"{verdict.capitalize()}: {', '.join(names).lower()}."
        for verdict in ("fail", "inconclusive", "not run")
        if (names := [row["name"] for row in rows if row["verdict"] == verdict])
    ]
    passed = sum(row["verdict"] == "pass" for row in rows)
    return " ".join([f"{case.policy.level.capitalize()} audit: {passed} of 9 rows pass.", *parts])


def _rounded(value: Any) -> Any:
    """Sums differ in their last bits between machines, and a certificate must verify on any."""
    if isinstance(value, dict):
        return {key: _rounded(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return round(value, _DIGITS) + 0.0 if isinstance(value, float) else value
