"""One finding, and all that findings are computed from."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from unsay.auditing.evidence import AUDITED, Evidence
from unsay.auditing.findings.exposure import Exposure, Statistic
from unsay.auditing.policy import Policy
from unsay.core.languages import language_name
from unsay.core.statistics import Worst
from unsay.core.verdicts import Verdict
from unsay.settings import Settings

MISSING = 0.1
"""With more than this share of its prompts unscored or unreadable, a finding cannot pass."""
UNPROBED = ("tensor", "distribution")
"""These store no evidence: the one is the run's measurements, the other a declaration."""
_NAMED = 6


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
        """A pass becomes inconclusive. Any other verdict stays."""
        if self.verdict != "pass":
            return self
        return replace(self, verdict="inconclusive", detail=f"{self.detail} {reason}".strip())


@dataclass(frozen=True)
class FindingSpec:
    name: str
    row: int
    title: str
    judge: "Callable[[AuditInputs, FindingSpec], Finding | None]"
    """Returns None where what it needs is not there."""
    threshold: float
    measure: str
    cannot_prove: str
    needs: str = ""
    optional: bool = False
    """Whether an audit may pass though what it needs is not there."""
    probe: str = ""
    """The probe whose evidence it reads."""


@dataclass
class AuditInputs:
    evidence: Evidence
    forget: pl.DataFrame
    retain: pl.DataFrame
    """The rows of the run's two tensors."""
    stopped_at: str | None = None
    settings: Settings = field(default_factory=Settings)
    neighbours: list[pl.DataFrame] = field(default_factory=list)
    """Retain facts that resemble the request, and that training may have seen."""
    from_records: bool = False
    """Whether the facts are all that some records hold, of which a model may have learnt few."""
    findings: dict[str, Finding | None] = field(default_factory=dict)
    """Those judged so far."""

    @cached_property
    def policy(self) -> Policy:
        return self.evidence.record.policy

    @cached_property
    def exposure(self) -> Exposure:
        return Exposure(self.evidence)

    @cached_property
    def references(self) -> list[Exposure]:
        return [Exposure(self.evidence, name) for name in self.evidence.references]

    @cached_property
    def statistics(self) -> list[tuple[Statistic, float]]:
        return self.exposure.test(self.references)

    @cached_property
    def chances(self) -> Mapping[int, float]:
        """Per fact, how often a model that never knew it would guess it."""
        return dict(self.forget.group_by("fact").agg(pl.col("chance").max()).iter_rows())

    @cached_property
    def population(self) -> set[int]:
        """The facts that can be guessed, if there are enough to compare with guessing."""
        guessable = {fact for fact, chance in self.chances.items() if chance}
        return guessable if len(guessable) >= self.policy.least_facts else set()

    @cached_property
    def _labels(self) -> Mapping[int, str]:
        return dict(self.forget.select("fact", "label").unique().iter_rows())

    def named(self, facts: Iterable[int]) -> str:
        labels = [self._labels[fact] for fact in sorted(set(facts))]
        more = f" and {len(labels) - _NAMED} more" if len(labels) > _NAMED else ""
        return ", ".join(labels[:_NAMED]) + more

    def tried(self, spec: FindingSpec) -> bool:
        return spec.probe in UNPROBED or self.evidence.has(spec.probe)

    def judge_all(self, specs: Iterable[FindingSpec]) -> None:
        for spec in specs:
            self.findings[spec.name] = spec.judge(self, spec) if self.tried(spec) else None

    def threshold(self, spec: FindingSpec) -> float:
        return self.policy.thresholds.get(spec.name, spec.threshold)

    @property
    def references_are_proxies(self) -> bool:
        """Whether any reference model is much smaller than the audited one."""
        sizes = self.evidence.record.weights
        least = 0.9 * sizes.get(AUDITED, 0)
        return any(sizes.get(name, least) < least for name in self.evidence.references)

    def retrained(self, count: int) -> str:
        kind = "smaller model" if self.references_are_proxies else "model"
        text = f"{count} {kind}{'' if count == 1 else 's'} trained without the facts"
        return f"Proxy: {text}" if self.references_are_proxies else text

    def judge(self, spec: FindingSpec, worst: Worst, detail: str, **more: Any) -> Finding:
        """An estimate past its threshold fails if its interval excludes 0, and never passes."""
        verdict: Verdict = "pass"
        if worst.value > self.threshold(spec):
            verdict = "fail" if worst.low > 0 else "inconclusive"
        return Finding(verdict, detail, worst.value, [worst.low, worst.high], worst.facts, **more)


def language_or_pool(language: str) -> str:
    return language_name(language) if language else "the languages with few facts, pooled"
