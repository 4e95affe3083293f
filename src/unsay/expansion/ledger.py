"""The record of what was made: item by item in private, and as counts in public."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from unsay.core.files import write_lines
from unsay.core.queries import Query
from unsay.expansion.items import NOT_MADE, Candidate, reasons
from unsay.settings import Settings

FORMAT = 1
_SHOWN = ("id", "language", "paraphrase", "question", "secret", "origin")


def write_items(path: Path, items: Sequence[Candidate]) -> None:
    write_lines(
        path,
        (
            {
                "format": FORMAT,
                "item": item.key,
                "kind": item.kind,
                "kept": item.kept,
                **{name: asdict(item.query)[name] for name in _SHOWN},
                "original": item.source.question,
                "checks": {name: outcome._asdict() for name, outcome in item.checks.items()},
            }
            for item in items
        ),
    )


def counts(items: Sequence[Candidate]) -> dict[str, Any]:
    """A dropped item counts under the first check that it failed."""
    kept = [item for item in items if item.kept]
    faults = (reasons(item.checks, "failed")[0] for item in items if not item.kept)
    unmade = (name for item in kept for name, found in item.checks.items() if found == NOT_MADE)
    return {
        "made": dict(Counter(item.kind for item in kept)),
        "dropped": dict(Counter(faults).most_common()),
        "checks_not_made": dict(Counter(unmade).most_common()),
    }


def gaps(
    queries: Sequence[Query], items: Sequence[Candidate], settings: Settings
) -> dict[str, str]:
    """For each language that was asked for and lacks some forget facts, what is missing and why."""
    forget = [query for query in queries if query.role == "forget"]
    facts = {query.id for query in forget}
    wanted = {query.id for query in forget if not query.from_document} or facts
    tried = {item.query.language for item in items if item.kind == "translation"}
    found = {}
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
        found[code] = f"{lacking:,} of {len(wanted):,} facts not tested: {why}"
    return found
