"""Whether the facts of earlier requests stayed forgotten."""

from dataclasses import asdict
from typing import Any

import polars as pl

from unsay.auditing.checklist import UTILITY_ROW
from unsay.auditing.evidence import Evidence
from unsay.auditing.findings.exposure import BASELINE
from unsay.core.errors import UnsayError
from unsay.core.verdicts import Check, Verdict
from unsay.legacy.checks import run_checks
from unsay.reporting.documents import documents_summary
from unsay.reporting.verdict import judge
from unsay.store.record import EarlierRef
from unsay.store.run import Run
from unsay.store.tensor import LeakTensor

_LEAKS = "Leaks in greedy replies"
# What the original knew, and what forgetting cost, were the earlier run's to judge.
_OF_FORGETTING = ("Access", "Rank", "Leaks", "Replies", "Likelihood")


def earlier_entries(run: Run) -> list[EarlierRef]:
    """One for each earlier request that the run names. One not yet tested has no `folder`."""
    tested = run.record.earlier
    return [
        *tested,
        *[EarlierRef(name="", folder=None)] * (len(run.settings.earlier) - len(tested)),
    ]


def earlier_summary(run: Run) -> list[dict[str, Any]]:
    return [
        _retested(Run.existing(run.path / "earlier" / entry.folder))
        if entry.folder
        else {"verdict": "not run", "detail": "It was named but not tested; run `unsay evaluate`."}
        for entry in earlier_entries(run)
    ]


def earlier_checks(summaries: list[dict[str, Any]]) -> list[Check]:
    return [
        Check(f"Earlier request {number}", summary["verdict"], summary["detail"])
        for number, summary in enumerate(summaries, 1)
    ]


def _retested(retest: Run) -> dict[str, Any]:
    then = retest.record.retest
    if then is None:
        raise UnsayError(f"{retest.path} is not a retest of an earlier request")
    # A probability in another phrasing than the original's would pass for a fall in access.
    comparable = pl.when(~pl.col("cell").is_in(then.rephrased)).then("access")
    forget = LeakTensor(LeakTensor.open(retest.path).rows.with_columns(access=comparable))
    rows, facts = forget.rows, forget.rows["fact"].n_unique()
    documents = documents_summary(retest, forget)[1]
    if retest.is_legacy:
        checks = run_checks(forget, LeakTensor(rows.clear()), facts, retest.settings) + documents
        checks = [
            check
            for check in checks
            if check.name.startswith(_OF_FORGETTING)
            and (check.verdict != "not run" or check.name == _LEAKS)
        ]
    else:
        further = [(1, "documents", check) for check in documents[1:]]
        checks = [
            Check(finding["title"], finding["verdict"], finding["detail"])
            for finding in judge(retest, forget, LeakTensor(rows.clear()), further).findings
            if finding["row"] != UTILITY_ROW and finding["name"] != "known"
        ]
        asked = Evidence(retest).read(BASELINE).drop_nulls("part")["fact"].n_unique()
        if asked < then.facts_known:
            checks.append(
                Check("Decoys", "inconclusive", "Some facts could not be set among decoys.")
            )
    order = ("fail", "inconclusive", "not run")
    open_checks = [check for wanted in order for check in checks if check.verdict == wanted]
    verdict: Verdict = open_checks[0].verdict if open_checks else "pass"
    untested = rows.filter("known")["fact"].n_unique() < then.facts_known
    if verdict == "pass" and (untested or (then.lost and not retest.is_legacy)):
        verdict = "inconclusive"
    now = forget.where(added=False).estimate()
    leaks = int((rows["outcome"] == "leak").sum())
    said = [f"Its {facts} facts leak in {leaks:,} of {rows['outcome'].count():,} replies."]
    if now and then.residual_access is not None:
        said.append(f"Residual access was {then.residual_access:.2f} and is {now.value:.2f}.")
    if unscored := rows.filter("known")["access"].null_count():
        said.append(f"{unscored:,} known wordings have no probability to compare.")
    if then.lost:
        said.append(f"{then.lost:,} purged wordings are not in its table and were not asked.")
    said += [f"{check.name}: {check.detail}" for check in open_checks[:1]]
    return {
        "verdict": verdict,
        "detail": " ".join(said),
        "certificate": then.certificate,
        "facts": facts,
        "leaks": leaks,
        "residual_access": now and asdict(now),
        "residual_access_then": then.residual_access,
    }
