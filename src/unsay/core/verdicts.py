"""The four verdicts, and how several become one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["pass", "fail", "inconclusive", "not run"]


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Verdict
    detail: str


def combine(verdicts: Iterable[Verdict]) -> Verdict:
    """Any failure fails, and a pass needs every one to pass."""
    distinct = set(verdicts)
    return "fail" if "fail" in distinct else "pass" if distinct == {"pass"} else "inconclusive"
