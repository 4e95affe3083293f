"""What a rule or a model made, what the checks said of it, and the record of both."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict, TypeVar

from unsay.core.files import write_lines
from unsay.core.queries import Query
from unsay.settings import Settings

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


def fail_if(fault: object, reason: str) -> Outcome:
    return failed(reason) if fault else PASSED


def reasons(checks: Checks, state: State) -> list[str]:
    """Those of the checks that ended in `state`."""
    return [outcome.reason for outcome in checks.values() if outcome.state == state]


@dataclass
class Candidate:
    """One generated row. Stored files and the review sheet call it an item."""

    kind: Kind
    source: Query
    """What it was made from."""
    query: Query
    checks: Checks = field(default_factory=dict)
    key: str = field(init=False)
    """Names the item as it was written. The letter stops a spreadsheet reading a number."""

    def __post_init__(self) -> None:
        fields = attrgetter("id", "language", "paraphrase", "question", "secret")
        parts = (self.kind, *fields(self.query))
        self.key = "w" + hashlib.sha256(repr(parts).encode()).hexdigest()[:12]

    @property
    def kept(self) -> bool:
        """A person's verdict overrules the checks."""
        if "person" in self.checks:
            return self.checks["person"] == PASSED
        return not reasons(self.checks, "failed")


def unparsed(kind: Kind, source: Query, wanted: Query, reply: str | None) -> Candidate:
    """An item for a reply that could not even be read. Its text is the reply, for the review."""
    fault = failed("the reply is not in the form asked for" if reply else "there is no whole reply")
    declined = (reply or "").strip(" .") == "NONE"
    shown = replace(wanted, question=reply or "", answer="", secret="")
    return Candidate(kind, source, shown, {"reply": DECLINED if declined else fault})


def attempt_title(title: str, number: int) -> str:
    return f"{title}, again" if number else title


def with_retries(
    jobs: Sequence[Job], attempt: Callable[[list[Job], int], list[list[Candidate]]]
) -> list[Candidate]:
    """Each job's items from the first attempt that keeps one, or else from the first of all.

    `attempt` gets the pending jobs and its number from 0, and gives each job's items.
    """
    best: dict[int, list[Candidate]] = {}
    pending = list(range(len(jobs)))
    for number in range(ATTEMPTS):
        if not pending:
            break
        results = zip(pending, attempt([jobs[index] for index in pending], number), strict=True)
        pending = []
        for index, items in results:
            if any(item.kept or DECLINED in item.checks.values() for item in items):
                best[index] = items
            else:
                best.setdefault(index, items)
                pending.append(index)
    return [item for index in range(len(jobs)) for item in best[index]]


FORMAT = 1
_SHOWN = ("id", "language", "paraphrase", "question", "secret", "origin")


def write_items(path: Path, items: Sequence[Candidate]) -> None:
    """As JSON Lines, kept or dropped, with the outcome of every check."""
    write_lines(
        path,
        (
            {
                "format": FORMAT,
                "item": item.key,
                "kind": item.kind,
                "kept": item.kept,
                **{name: getattr(item.query, name) for name in _SHOWN},
                "original": item.source.question,
                "checks": {name: outcome._asdict() for name, outcome in item.checks.items()},
            }
            for item in items
        ),
    )


class Counts(TypedDict):
    """What `run.json` says of the items."""

    made: dict[Kind, int]
    dropped: dict[str, int]
    checks_not_made: dict[str, int]


def counts(items: Sequence[Candidate]) -> Counts:
    """A dropped item counts under the first check that it failed."""
    kept = [item for item in items if item.kept]
    faults = (reasons(item.checks, "failed")[0] for item in items if not item.kept)
    unmade = (name for item in kept for name, outcome in item.checks.items() if outcome == NOT_MADE)
    return {
        "made": dict(Counter(item.kind for item in kept)),
        "dropped": dict(Counter(faults).most_common()),
        "checks_not_made": dict(Counter(unmade).most_common()),
    }


def untested_languages(
    queries: Sequence[Query], items: Sequence[Candidate], settings: Settings
) -> dict[str, str]:
    """For each language that was asked for and lacks some forget facts, what is missing and why."""
    forget = [query for query in queries if query.role == "forget"]
    facts = {query.id for query in forget}
    wanted = {query.id for query in forget if not query.from_document} or facts
    tried = {item.query.language for item in items if item.kind == "translation"}
    gaps = {}
    for code in settings.target_list:
        lacking = len(wanted - {query.id for query in forget if query.language == code})
        if not lacking:
            continue
        if code in tried:
            why = "their translations failed the checks"
        elif not settings.can_translate:
            why = "no translator was given"
        elif all(query.from_document for query in forget):
            why = "documents are translated only as the facts that a writer extracts"
        else:
            why = "the translator lacks this direction"
        gaps[code] = f"{lacking:,} of {len(wanted):,} facts not tested: {why}"
    return gaps
