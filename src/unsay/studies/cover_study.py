"""`unsay bench cover`: COVER against other ways to choose sources."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from unsay.studies.contest import Contest, Rules, Standings
from unsay.studies.forget_sets import forget_sets
from unsay.studies.publishing import publish
from unsay.studies.sharing import workers
from unsay.studies.study import Study
from unsay.studies.workbench import release_model

_EVERY_RIVAL = ("strongest", "english", "scripts", "best-singles", "repair", "all")
_PAPER = Rules((1, 2, 3, 4, 8), 30, (0, 1, 2), _EVERY_RIVAL, singles=200)
_RULES = {
    ("testbed", "small"): Rules((1, 2, 4, 8), rivals=_EVERY_RIVAL, singles=32),
    ("testbed", "paper"): _PAPER,
    ("pretrained", "small"): Rules(),
    ("pretrained", "paper"): _PAPER,
}


def cover_study(
    study: Study,
    *,
    data: Path | None = None,
    budgets: Sequence[int] | None = None,
    seeds: Sequence[int] | None = None,
) -> dict[str, Any]:
    standings, notes = Standings(), []
    with workers(study.devices) as pool:
        for model in study.models:
            rules = study.sized(_RULES, model)
            rules = replace(rules, budgets=budgets or rules.budgets, seeds=seeds or rules.seeds)
            sets, note = forget_sets(study, model, data, pool)
            for number, one in enumerate(sets, 1):
                Contest(one.bench, one.matching, rules, one.trials, pool).play(
                    standings, model=Path(model).name, **{"forget set": number}
                )
            notes.append(
                f"{note} The levels are a source residual access of {one.matching.source_level} "
                f"and a retained access of {one.matching.retained_level}. Training seeds: "
                f"{', '.join(map(str, rules.seeds))}."
            )
            release_model()
    return publish(study.out, "COVER against other choices of sources", notes, standings.sheets())
