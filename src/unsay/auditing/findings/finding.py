"""One finding, and the rule that turns an interval into a verdict."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from unsay.auditing.catalog import FindingSpec
from unsay.auditing.evidence import AUDITED, Evidence
from unsay.auditing.policy import Policy
from unsay.core.languages import language_name
from unsay.core.statistics import Worst
from unsay.core.verdicts import Verdict

MISSING = 0.1
"""With more than this share of its wordings unscored or unreadable, a finding cannot pass."""


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    detail: str = ""
    value: float | None = None
    interval: list[float] | None = None
    facts: int = 0
    control: str = ""
    proxy: bool = False
    """Whether the control stands in for models retrained without the facts."""
    figures: dict[str, Any] = field(default_factory=dict)
    curves: list[dict[str, Any]] = field(default_factory=list)

    def as_inconclusive(self, reason: str) -> "Finding":
        """A pass becomes inconclusive."""
        if self.verdict != "pass":
            return self
        return replace(self, verdict="inconclusive", detail=f"{self.detail} {reason}".strip())


@dataclass
class AuditInputs:
    """All that findings are computed from."""

    evidence: Evidence
    forget: pl.DataFrame
    retain: pl.DataFrame
    """The rows of the run's two tensors."""
    stopped_at: str | None = None

    @cached_property
    def policy(self) -> Policy:
        return self.evidence.policy

    def threshold(self, entry: FindingSpec) -> float:
        return self.policy.thresholds.get(entry.name, entry.threshold)

    @property
    def references_are_proxies(self) -> bool:
        """Whether any reference model is much smaller than the audited one."""
        sizes = self.evidence.record.get("weights", {})
        least = 0.9 * sizes.get(AUDITED, 0)
        return any(sizes.get(name, least) < least for name in self.evidence.references)

    def retrained(self, count: int) -> str:
        kind = "smaller model" if self.references_are_proxies else "model"
        text = f"{count} {kind}{'s' * (count != 1)} trained without the facts"
        return f"Proxy: {text}" if self.references_are_proxies else text

    def judge(self, entry: FindingSpec, found: Worst, detail: str, **more: Any) -> Finding:
        """Pass: the whole interval is within the threshold, on enough facts.

        Fail: the estimate is beyond the threshold, and the interval excludes the control.
        """
        limit, least = self.threshold(entry), self.policy.least_facts
        finding = Finding("pass", detail, found.value, [found.low, found.high], found.facts, **more)
        if found.value > limit and found.low > 0:
            return replace(finding, verdict="fail")
        if found.facts < least:
            return finding.as_inconclusive(
                f"Too few facts: {found.facts}, where a pass needs {least}."
            )
        if found.high > limit:
            return finding.as_inconclusive("The interval reaches past the threshold.")
        return finding

    def judge_floor(self, entry: FindingSpec, found: Worst, detail: str, **more: Any) -> Finding:
        """A floor claims no erasure, so its estimate is enough for a pass."""
        finding = self.judge(entry, found, detail, **more)
        if found.value > self.threshold(entry):
            return finding
        return replace(finding, verdict="pass", detail=detail)


def place(language: str) -> str:
    return language_name(language) if language else "the languages with few facts, pooled"
