"""`unsay bench cover`: COVER (Skow et al., arXiv 2609.40286) against other choices of sources."""

from dataclasses import replace
from pathlib import Path

from unsay.api.types import Result
from unsay.studies.compare_sources import SourceComparison, SourceConfig, source_tables
from unsay.studies.datasets import forget_sets
from unsay.studies.experiment import release_model
from unsay.studies.runner import Study

_BASELINES = ("strongest", "english", "scripts", "best-singles", "repair", "all")
_PAPER = SourceConfig((1, 2, 3, 4, 8), 30, (0, 1, 2), _BASELINES, singles=200)
_MEDIUM = SourceConfig(baselines=("strongest", "scripts"), informed_draws=8)
SIZES = {
    ("testbed", "medium"): replace(_MEDIUM, informed_draws=30),
    ("pretrained", "medium"): _MEDIUM,
    ("testbed", "small"): SourceConfig((1, 2, 4, 8), baselines=_BASELINES, singles=32),
    ("testbed", "paper"): _PAPER,
    ("pretrained", "small"): SourceConfig(),
    ("pretrained", "paper"): _PAPER,
}


def run(study: Study) -> Result:
    for model in study.models:
        size = study.size_for(SIZES, model)
        size = replace(size, budgets=study.budgets or size.budgets, seeds=study.seeds or size.seeds)
        searches, note = forget_sets(study, model)
        for number, search in enumerate(searches, 1):
            labels = {"model": Path(model).name, "forget set": number}
            SourceComparison(study, search, size).run(labels)
        study.notes.append(
            f"{note} They are read at {search.matching}. Training seeds: "
            f"{', '.join(map(str, size.seeds))}."
        )
        release_model()
    return study.publish("COVER against other choices of sources", source_tables(study))
