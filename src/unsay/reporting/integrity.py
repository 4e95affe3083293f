"""Whether a run's evidence is whole. Every report and certificate comes through here."""

from unsay.core.errors import InputError
from unsay.core.files import model_hash
from unsay.core.verdicts import Check
from unsay.store.run import Run

EVIDENCE = ("measurements", "audit")


def require_unchanged(run: Run) -> None:
    """Refuse a run whose settings, prompts, weights or audit are not those that were measured."""
    run.require_fixed(run.settings)
    run.require_queries_intact()
    require_audit_record(run)
    tested, measured = run.tested_model, run.result("after").get("weights")
    if measured and measured != tested.hash:
        raise InputError(f"model {tested.name} changed while it was being measured; start again")
    folder = run.path / "model"
    made = "evaluated" not in run.record.inputs and folder.is_dir()
    if made and tested.hash and model_hash(folder) != tested.hash:
        raise InputError(f"{folder} has changed since it was measured")


def require_audit_record(run: Run) -> None:
    path = run.path / "audit" / "audit.json"
    orphaned = not path.exists() and any(path.parent.glob("*/*.parquet"))
    if orphaned or run.gaps("audit/audit.json"):
        raise InputError(
            f"{path} is missing or has changed; `unsay audit {run.path}` runs the audit again"
        )


def evidence_check(run: Run) -> Check:
    """What was measured, against what was planned."""
    gaps, name = run.gaps(*EVIDENCE), "Evidence is whole"
    if not gaps:
        return Check(name, "pass", "Everything that was planned was measured.")
    more = f" and {len(gaps) - 3} more" if gaps[3:] else ""
    detail = f"Missing, changed, or with failed requests: {', '.join(gaps[:3])}{more}."
    return Check(name, "inconclusive", detail)
