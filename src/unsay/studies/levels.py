"""One source set's trial, stopped where it can be compared with others.

Damage passes for forgetting, so each set is read twice: at the same residual access in its sources,
and with its whole update scaled to the same retained access.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from unsay.core.errors import InputError
from unsay.evaluation.evaluator import Cell
from unsay.studies.gains import Panel
from unsay.studies.workbench import Workbench
from unsay.training.data import ValidationSet, seeded_sample
from unsay.training.repair import ResidualTracker
from unsay.training.sweep import TargetLevel, Trial, restoring_weights

_SOURCE_TOLERANCE = 0.03
_RETAINED_TOLERANCE = 0.008
_FURTHEST = 32


@dataclass(frozen=True)
class Matching:
    forget_cells: int
    retain_cells: int
    """How many known cells are sampled to be read. All sets are read on the same ones."""
    source_level: float | None = 0.2
    retained_level: float | None = 0.9
    """None leaves that reading out."""


def _panels(bench: Workbench, matching: Matching) -> tuple[list[Cell], list[Cell]]:
    """The forget cells and the retain cells that are read."""
    forget = bench.known(lambda query: query.role == "forget" and query.split != "tune")
    retain = bench.known(lambda query: query.role == "retain" and query.split == "test")
    return seeded_sample(forget, matching.forget_cells, 0, "panel"), seeded_sample(
        retain, matching.retain_cells, 0, "panel"
    )


def forget_panel(bench: Workbench, matching: Matching) -> Panel:
    forget, retain = _panels(bench, matching)
    if len({cell.query.id for cell in forget}) < 2 or not retain:
        raise InputError(
            f"{bench.model} knows too few of the forget facts, or none of the retain facts, "
            "to compare trials on"
        )
    return Panel(
        [cell.query.id for cell in forget],
        [cell.query.language for cell in forget],
        [cell.access or 0.0 for cell in forget],
    )


def matched_trial(
    bench: Workbench, sources: Sequence[str], matching: Matching, repair: int = 0
) -> dict[str, Any]:
    """`source` and `retained` hold the readings at the two levels.

    With `repair`, that many languages are added once the first sources are down to the target.
    """
    engine, settings = bench.engine(), bench.settings
    forget, retain = (ValidationSet.of(engine, cells) for cells in _panels(bench, matching))
    result: dict[str, Any] = {"sources": list(sources)}

    def read(goal: TargetLevel, interpolate_to: float, **found: float) -> dict[str, Any]:
        return found | {
            "matched": goal.is_met(interpolate_to),
            "access": forget.access(engine)[0].tolist(),
        }

    selector = bench.selector() if repair else None
    if selector:
        selector.prepare_repair()
    with restoring_weights(engine, bench.queries, settings, bench.baseline) as begin:
        trial = begin(sources)
        leftovers = selector and ResidualTracker(
            engine, bench.queries, sources, settings, bench.baseline
        )
        now = 1.0
        if matching.source_level is not None:
            faded = TargetLevel(_left(trial), matching.source_level, _SOURCE_TOLERANCE)
            earlier, was, now = _descend(trial, faded.level, now)
            with trial.interpolate_to(faded, earlier, was, now) as left:
                result["source"] = read(faded, left, source=left, retained=retain.retained(engine))
            del earlier
        if matching.retained_level is None:
            return result
        _descend(trial, settings.target, now)
        if selector and leftovers and (added := selector.repairs(leftovers.measure(), repair)):
            result["sources"] += added
            trial = begin(result["sources"])
            _descend(trial, settings.target, 1.0)
        kept = TargetLevel(
            partial(retain.retained, engine),
            matching.retained_level,
            _RETAINED_TOLERANCE,
            _FURTHEST,
        )
        result["retained at the target"] = unscaled = kept.measure()
        with trial.interpolate_to(kept, trial.start, 1.0, unscaled) as found:
            result["retained"] = read(kept, found, retained=found)
    return result | {"steps": trial.steps}


def _left(trial: Trial) -> Callable[[], float]:
    return lambda: trial.data.forget_validation.residual(trial.stepper.engine)[0]


def _descend(trial: Trial, level: float, now: float) -> tuple[dict[str, Tensor], float, float]:
    """Step until the sources are down to the level.

    Returns the weights before the last step, and residual access before and after it.
    """
    earlier, was = {}, now
    while now > level and trial.steps < trial.stepper.settings.max_steps:
        earlier, was = trial.snapshot(), now
        trial.advance()
        now = _left(trial)()
    return earlier, was, now
