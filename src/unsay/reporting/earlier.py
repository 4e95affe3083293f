"""Whether the facts of earlier requests stayed forgotten."""

from dataclasses import asdict
from typing import Any

import polars as pl

from unsay.core.errors import UnsayError
from unsay.core.verdicts import Check, Verdict
from unsay.reporting.checks import run_checks
from unsay.reporting.documents import documents_summary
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
        Check(f"Earlier request {number}", found["verdict"], found["detail"])
        for number, found in enumerate(summaries, 1)
    ]


def _retested(retest: Run) -> dict[str, Any]:
    then = retest.record.retest
    if then is None:
        raise UnsayError(f"{retest.path} is not a retest of an earlier request")
    # A probability in another phrasing than the original's would pass for a fall in access.
    comparable = pl.when(~pl.col("cell").is_in(then.rephrased)).then("access")
    forget = LeakTensor(LeakTensor.open(retest.path).rows.with_columns(access=comparable))
    rows, facts = forget.rows, forget.rows["fact"].n_unique()
    checks = run_checks(forget, LeakTensor(rows.clear()), facts, retest.settings)
    checks += documents_summary(retest, forget)[1]
    checks = [check for check in checks if check.name.startswith(_OF_FORGETTING)]
    open_checks = [
        check
        for wanted in ("fail", "inconclusive", "not run")
        for check in checks
        if check.verdict == wanted and (wanted != "not run" or check.name == _LEAKS)
    ]
    verdict: Verdict = open_checks[0].verdict if open_checks else "pass"
    if verdict == "pass" and rows.filter("known")["fact"].n_unique() < then.facts_known:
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
