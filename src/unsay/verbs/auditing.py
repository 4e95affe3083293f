"""Trying to get the facts back."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from unsay import plugins
from unsay.auditing.plan import custom_probes, run_audit
from unsay.errors import InputError
from unsay.findings.evidence import Evidence
from unsay.findings.policy import PRESETS, policy_of
from unsay.queries import Query
from unsay.reporting.page import write_report
from unsay.rundir import Run, refuse_unused
from unsay.settings import Settings
from unsay.settings.auditing import Auditing
from unsay.verbs.evaluating import evaluate
from unsay.verbs.kinds import Place, Result


def check_audit(settings: Settings) -> None:
    """Refuse a faulty policy or reference now, and not after the work that precedes the audit."""
    if settings.audit == "none":
        if settings.policy or settings.reference:
            raise InputError("--policy and --reference have no effect with --audit none")
        return
    policy_of(settings)
    for name in settings.reference or ():
        from unsay.engine.loading import read_config

        read_config(name)


def conclude(run: Run) -> Result:
    """Audit a measured run as its settings ask, and write its report."""
    if run.settings.audit != "none":
        policy, evidence, rank = policy_of(run.settings), Evidence(run.path), list(PRESETS).index
        # Repeating `unsay run` must not put its quick audit in the place of a later, harder one.
        harder = evidence.exists and rank(evidence.policy.level) > rank(policy.level)
        run_audit(run, evidence.policy if harder else policy, {})
    return write_report(run)


def audit(
    target: Place,
    facts: Place | None = None,
    out: Place | None = None,
    *,
    before: Place | None = None,
    probes: Iterable[str | Callable[[Query], str | None]] = (),
    **settings: Any,
) -> Result:
    """Try to get the facts back from a run's model, or from any model given its original.

    `verdict` is the audit's own, and `run_verdict` that of the report, which adds the tensor's
    checks. Each of `probes` is a function, or `file.py:function`, that rewords a query.
    """
    own = {name: settings.pop(name) for name in Auditing.model_fields if name in settings}
    if own.get("audit") == "none":
        raise InputError("--audit none would do nothing; choose quick, standard or strict")
    given = [probes] if isinstance(probes, str) else probes
    custom = custom_probes([plugins.name_of(probe) for probe in given])
    check_audit(Settings.checked({"audit": "standard"} | own))
    if facts is not None and before is None:
        raise InputError("--before is needed: an audit asks only about what the original knew")
    if facts is None:
        refuse_unused(settings, "after", also=("show_secrets",))
    if facts or out or before or not Run.existing(Path(target)).done("after"):
        evaluate(target, facts, out, before=before, **settings)
    with Run.locked(Path(out or target), create=False) as run:
        run.configure(run.revised(settings))
        # The audit keeps its own record, so a refused one leaves nothing behind in the settings.
        implied = {"policy": None} if "audit" in own else {"audit": "standard"}
        run.settings, evidence = run.revised(implied | own), Evidence(run.path)
        begun = evidence.exists and evidence.policy.level != "quick"
        again = begun and own.keys().isdisjoint({"audit", "policy"})
        run_audit(run, evidence.policy if again else policy_of(run.settings), custom)
        summary = write_report(run)
    return dict(summary["audit"]) | {"run_verdict": summary["verdict"], "report": summary["report"]}
