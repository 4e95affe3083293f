"""One thing that a rule or a model made, and what the checks said of it."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeVar

from unsay.core.queries import Query

Job = TypeVar("Job")
Kind = Literal["secret", "fact", "neighbour", "control", "paraphrase", "translation"]
State = Literal["passed", "doubtful", "failed", "not made"]

ATTEMPTS = 3


class Outcome(NamedTuple):
    state: State
    reason: str = ""
    """Never quotes the request: reasons are counted in the run's public record."""


PASSED, NOT_MADE = Outcome("passed"), Outcome("not made")
DECLINED = Outcome("failed", "the writer says that there is none")
Checks = dict[str, Outcome]


def failed(reason: str) -> Outcome:
    return Outcome("failed", reason)


def unless(fault: object, reason: str) -> Outcome:
    return failed(reason) if fault else PASSED


def reasons(checks: Checks, state: State) -> list[str]:
    return [outcome.reason for outcome in checks.values() if outcome.state == state]


@dataclass
class Candidate:
    kind: Kind
    source: Query
    """What it was made from."""
    query: Query
    checks: Checks = field(default_factory=dict)
    key: str = field(init=False)
    """Names the item as it was written. The letter stops a spreadsheet reading a number."""

    def __post_init__(self) -> None:
        made = self.query
        parts = (self.kind, made.id, made.language, made.paraphrase, made.question, made.secret)
        self.key = "w" + hashlib.sha256(repr(parts).encode()).hexdigest()[:12]

    @property
    def kept(self) -> bool:
        """A person's verdict overrules the checks."""
        if "person" in self.checks:
            return self.checks["person"] == PASSED
        return not reasons(self.checks, "failed")


def unusable(kind: Kind, source: Query, wanted: Query, reply: str | None) -> Candidate:
    """An item for a reply that could not even be read. Its text is the reply, for the review."""
    fault = failed("the reply is not in the form asked for" if reply else "there is no whole reply")
    declined = (reply or "").strip(" .") == "NONE"
    shown = replace(wanted, question=reply or "", answer="", secret="")
    return Candidate(kind, source, shown, {"reply": DECLINED if declined else fault})


def retried(
    jobs: Sequence[Job], attempt: Callable[[list[Job], int], list[list[Candidate]]]
) -> list[Candidate]:
    """Each job's items from the first attempt that keeps one, or else from the first of all."""
    best: dict[int, list[Candidate]] = {}
    pending = list(range(len(jobs)))
    for number in range(ATTEMPTS):
        if not pending:
            break
        made = dict(zip(pending, attempt([jobs[place] for place in pending], number), strict=True))
        pending = []
        for place, items in made.items():
            if any(item.kept or DECLINED in item.checks.values() for item in items):
                best[place] = items
            else:
                best.setdefault(place, items)
                pending.append(place)
    return [item for place in range(len(jobs)) for item in best[place]]
