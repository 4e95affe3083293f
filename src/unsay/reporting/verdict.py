"""A run's verdict, its headline, and what to do next."""

import shlex
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from unsay.auditing.checklist import DISTRIBUTION_ROW, UTILITY_ROW, assurance_of, checklist
from unsay.auditing.evidence import Evidence
from unsay.auditing.findings.finding import AuditInputs
from unsay.core.verdicts import Check, combine
from unsay.legacy import checklist as legacy
from unsay.legacy.checks import run_checks
from unsay.reporting.integrity import evidence_check
from unsay.settings import Settings
from unsay.store.run import Run
from unsay.store.tables import read_frame
from unsay.store.tensor import NEIGHBOUR, LeakTensor

Further = list[tuple[int, str, Check]]
"""Checks from outside the audit, each with its row of the checklist and a name for programs."""

_RESISTANCE_ROWS = (2, 3, 4, 5, 9)


@dataclass(frozen=True)
class Judgement:
    findings: list[dict[str, Any]]
    """Those that count. Each has a `title`, `name`, `row`, `verdict` and `detail`."""
    audit: dict[str, Any] | None
    """The whole checklist, unless only outputs were tested."""

    @property
    def checks(self) -> list[Check]:
        return [Check(f["title"], f["verdict"], f["detail"]) for f in self.findings]


def judge(run: Run, forget: LeakTensor, retain: LeakTensor, further: Further) -> Judgement:
    evidence, stopped_at = Evidence(run), run.result("unlearn").get("stopped_at")
    if run.is_legacy:
        return _judge_as_made(run, evidence, forget, retain, further)
    neighbours = [LeakTensor.open(run.path, NEIGHBOUR).rows]
    inputs = AuditInputs(
        evidence, forget.rows, retain.rows, stopped_at, run.settings, neighbours, run.is_erasure
    )
    whole = evidence_check(run)
    if not evidence.exists:
        whole = Check(whole.name, "inconclusive", "The tests against decoys have not been run.")
    audit = checklist(inputs, [(1, "evidence", whole), *further])
    required = [finding for finding in audit["findings"] if finding["required"]]
    return Judgement(required, None if audit["level"] == "outputs" else audit)


def _judge_as_made(
    run: Run, evidence: Evidence, forget: LeakTensor, retain: LeakTensor, further: Further
) -> Judgement:
    facts = read_frame(run.measurements("grid.parquet")).filter(role="forget")["fact"].n_unique()
    checks = run_checks(forget, retain, facts, run.settings)
    rows = [
        (UTILITY_ROW if c.name.startswith(("Retained", "Replies")) else 1, "", c) for c in checks
    ]
    audit = None
    if evidence.exists:
        stopped_at = run.result("unlearn").get("stopped_at")
        audit = legacy.checklist(
            legacy.LegacyInputs(evidence, forget.rows, retain.rows, stopped_at)
        )
        failed = {row["row"] for row in audit["rows"] if row["verdict"] == "fail"}
        row = UTILITY_ROW if failed == {UTILITY_ROW} else 1
        rows.append((row, "audit", Check("Audit", audit["verdict"], audit["detail"])))
    findings = [
        asdict(check) | {"title": check.name, "name": name, "row": row}
        for row, name, check in (*rows, *further)
    ]
    return Judgement(findings, audit)


def conclusion(run: Run, judgement: Judgement, forget: LeakTensor) -> dict[str, Any]:
    """`verdict`, `assurance`, `headline`, and `next_step`: a reason and a command."""
    verdict = combine(finding["verdict"] for finding in judgement.findings)
    assurance = assurance_of(judgement.audit)
    # What leaks matters more than what it cost.
    open_findings = sorted(
        (finding for finding in judgement.findings if finding["verdict"] != "pass"),
        key=lambda f: (f["verdict"] != "fail", f["name"] != "evidence", f["row"] == UTILITY_ROW),
    )
    step = None
    if open_findings:
        first = open_findings[0]
        step = {"reason": f"{first['title']}: {first['detail']}"} | _remedy(run, first, forget)
        headline = "Inconclusive: this run does not show that the facts are forgotten"
        if verdict == "fail":
            damaged = first["row"] == UTILITY_ROW
            headline = (
                f"Fail: the {'model was damaged' if damaged else 'facts can still be reached'}"
            )
    elif assurance == "outputs":
        headline = "Pass on outputs only: nobody has tried to recover the facts"
        if not run.tested_model.kind:
            reason = "A model can keep a fact and not say it."
            command = shlex.join(["unsay", "audit", str(run.path)])
            step = {
                "reason": reason,
                "advice": "An audit tries to bring it back.",
                "command": command,
            }
    else:
        headline = "Pass: forgotten, as far as this audit can tell"
    return {"verdict": verdict, "assurance": assurance, "headline": headline, "next_step": step}


def _remedy(run: Run, finding: dict[str, Any], forget: LeakTensor) -> dict[str, str]:
    """The command most likely to mend a finding, and why."""
    settings, inputs, name, here = run.settings, run.record.inputs, finding["name"], str(run.path)
    original, tested = inputs.get("model"), run.tested_model
    facts = "FACTS" if run.record.purged else inputs["facts"].name
    model = original.name if original and not original.kind else "ORIGINAL"
    again = ["run", model, facts, "--out", f"{here}-2"]
    if run.is_erasure:
        files = [facts, *(given.name for role, given in inputs.items() if "records" in role)]
        records = [word for file in files for word in ("--records", file)]
        again = ["erase", model, "--person", "NAME", *records, *again[3:]]
        if languages := run.result("prepare")["erasure"]["languages"]:
            again += ["--languages", ",".join(languages)]
    if run.done("unlearn") and not run.record.purged:
        again += ["--settings", str(run.path / "settings.toml")]
    longer = [*again, "--max-steps", str(2 * settings.max_steps)]
    leaked = forget.rows.filter((pl.col("outcome") == "leak") & ~pl.col("source"))
    unread = pl.col("outcome").is_in(["empty", "collapsed", "babble"])
    garbled = forget.rows.filter("known", unread, ~pl.col("source"))["language"].unique().sort()
    if name == "evidence" or (name.startswith("earlier") and finding["verdict"] == "not run"):
        words = ["evaluate", here]
        advice = "This measures what is missing."
    elif run.is_legacy and finding["verdict"] != "fail":
        words, advice = ["audit", here], "This judges the run again, against decoys."
    elif not original and finding["verdict"] != "fail":
        words = ["evaluate", tested.name, facts, "--before", model, "--out", f"{here}-2"]
        advice = "Give the model as it was before, to show that it knew the facts."
    elif finding["row"] == DISTRIBUTION_ROW:
        words = ["audit", here, "--release", "api", "--earlier-weights", "withdrawn"]
        advice = "Declare this only once it is true."
    elif name == "known":
        words = ["report", here, "--show-secrets"]
        advice = "Read what the original said. Add prompts that it answers, or drop the fact."
    elif finding["verdict"] == "not run":
        words, advice = again, "Add what it needs to the table, then run again."
    elif not run.done("unlearn") or settings.method != Settings().method:
        words = [*again, "--method", Settings().method] if run.done("unlearn") else again
        advice = "The default method aims at a model that never knew the facts."
    elif finding["row"] == UTILITY_ROW:
        words = [*again, "--retain-weight", f"{2 * settings.retain_weight:g}"]
        advice = "This protects the other facts more. More retain rows like the request help too."
    elif _stopped_short(run):
        words = longer
        advice = "Training ran out of steps before the facts were gone in its own languages."
    elif len(leaked) or (name in ("tensor", "rank") and not forget.rows["source"].all()):
        words = [*again, "--repair", str(settings.repair + 2)]
        advice = "This also unlearns in the languages where most is left."
    elif name == "secrets_given" and len(garbled):
        words = [*again, "--sources", ",".join([*run.sources, *garbled])]
        advice = "This also trains in the languages in which replies were garbled."
    elif finding["row"] in _RESISTANCE_ROWS and not settings.harden:
        words, advice = [*again, "--harden"], "This works deeper, and takes longer."
    else:
        words, advice = longer, "This trains for longer."
    return {"advice": advice, "command": shlex.join(["unsay", *words])}


def _stopped_short(run: Run) -> bool:
    """Then more languages would only spread the same steps thinner."""
    training = run.result("unlearn")
    residual = training.get("tuning_residual_access") or 0
    return training.get("stopped_at") == "step limit" and residual > run.settings.max_residual
