"""From a table and settings to source languages, keeping the forget facts away from COVER."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from unsay.engine.model import Engine
from unsay.errors import InputError
from unsay.intake.table import read_table
from unsay.queries import Query
from unsay.selection.calibrate import calibrate, parallel_rows
from unsay.selection.cover import choose
from unsay.settings import Settings
from unsay.worlds.benign import benign_queries

_LEAST_FACTS = 4


def calibration_rows(
    languages: Sequence[str],
    retain: Sequence[Query],
    built_in: Sequence[Query] | None,
    settings: Settings,
) -> tuple[str, dict[str, list[Query]]]:
    """The text's name, and its rows by language. Cosines across two texts would not compare."""

    def usable(queries: Sequence[Query]) -> dict[str, list[Query]]:
        rows = parallel_rows(query for query in queries if query.language in languages)
        return {code: own for code, own in rows.items() if len(own) >= _LEAST_FACTS}

    if settings.calibration:
        given = read_table(Path(settings.calibration), Settings()).queries
        return "the given text", usable(given)
    own = usable(retain)
    if len(own) == len(languages):
        return "the retain rows", own
    ours = usable(list(benign_queries(languages)) if built_in is None else built_in)
    return ("the retain rows", own) if len(own) >= len(ours) else ("built-in text", ours)


def select_sources(
    engine: Callable[[], Engine],
    languages: Sequence[str],
    candidates: Sequence[str],
    settings: Settings,
    retain: Sequence[Query] = (),
    built_in: Sequence[Query] | None = None,
) -> dict[str, Any]:
    """Choose among `candidates` so as to cover `languages`."""
    budget = settings.source_count(candidates)
    if settings.sources:
        return {"sources": settings.source_list, "chosen_by": "the user"}
    if budget == len(candidates):
        return {"sources": list(candidates), "chosen_by": "the budget, which admits every language"}
    text, rows = calibration_rows(languages, retain, built_in, settings)
    _require(budget, [code for code in candidates if code in rows])
    transfer = calibrate(engine(), dict(rows), settings)
    eligible = _require(budget, [code for code in candidates if code in transfer.languages])
    return choose(transfer, eligible, budget) | {
        "chosen_by": "COVER",
        "calibration": text,
        "uncalibrated": [code for code in languages if code not in transfer.languages],
        "knowledge": dict(
            zip(transfer.languages, transfer.knowledge.round(4).tolist(), strict=True)
        ),
    }


def _require(budget: int, calibrated: list[str]) -> list[str]:
    if len(calibrated) < budget:
        raise InputError(
            f"only {len(calibrated)} of the languages have {_LEAST_FACTS} or more parallel benign "
            f"rows to calibrate on, fewer than the budget of {budget}; "
            "give --calibration or --sources"
        )
    return calibrated
