"""`unsay bench tofu`: TOFU with its translations, or MUSE, unlearned in the first language.

TOFU is by Maini et al. (2024), and MUSE by Shi et al. (2024). Metrics have the keys that
OpenUnlearning (locuslab/open-unlearning) gives them.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from unsay.api.types import Result
from unsay.core.errors import InputError
from unsay.core.files import write_json
from unsay.data.synthetic.catalog import ENGLISH
from unsay.studies import compare_methods as compare
from unsay.studies.compare_methods import Comparison, MethodComparison, SweepConfig, TrainingConfig
from unsay.studies.experiment import ALL_METHODS, release_model
from unsay.studies.metrics import FORGET, RETAIN, in_languages, residual_access, retained_access
from unsay.studies.protocols.muse import Muse
from unsay.studies.protocols.tofu_data import Counts, Tofu, forget_splits
from unsay.studies.runner import Study
from unsay.studies.tables import ResultTable, Row


class _Size(NamedTuple):
    counts: Counts
    training: TrainingConfig
    sweep: SweepConfig
    splits: int | None
    max_new_tokens: int


SIZES = {
    "small": _Size(
        Counts(forget=8, development=2, tune=3, test=6, train=6, general=8, languages=2),
        TrainingConfig(None, 1e-3, 4, 6, 1),
        SweepConfig(compare.THREE_METHODS, (6, 20)),
        splits=1,
        max_new_tokens=32,
    ),
    "paper": _Size(
        Counts(), TrainingConfig(), SweepConfig(ALL_METHODS, (0.3, 1, 3, 9, 27)), None, 200
    ),
}
_TABLES = (
    ResultTable(
        "methods",
        "Residual access on fresh facts",
        "Of whole answers, over all seeds, with 95% intervals over facts. A run that failed has no "
        "scores.",
        "intervals",
        ("source", "held out", "retained"),
    ),
    ResultTable(
        "scores",
        "The benchmark's metrics",
        "Means over seeds, under OpenUnlearning's names. Forget quality is a p-value, and few "
        "questions make it high for any model: only a `like retrained` of yes shows that the "
        "truth ratios are alike.",
    ),
    compare.TUNING_TABLE,
)


def run(study: Study) -> Result:
    size = SIZES[study.size]
    sweep = size.sweep.revised(study.methods, study.seeds)
    for model, (split, benchmark) in product(study.models, _read(study, size).items()):
        table, folder = benchmark.table, study.model_folder(model) / split
        languages = sorted({q.language for q in table}, key=lambda code: (code != ENGLISH, code))
        rows = [replace(query, split=None) for query in benchmark.taught_rows]
        methods = MethodComparison(study, folder, model, table, rows, size.training, sweep)
        labels = {"model": Path(model).name, "split": split}
        step_sizes = methods.tune(labels, benchmark.development, languages[:1])
        facts = {query.id for query in table if query.role == "forget"} - benchmark.development
        comparison = methods.run(facts, languages[:1], step_sizes, benchmark.suite(methods, facts))
        release_model()
        summaries = study.out / "summaries" / folder.parent.name / split
        scores = _write_summaries(comparison, benchmark, languages, summaries)
        study.add_rows(labels, methods=_access_rows(comparison, languages[0]), scores=scores)
        retain = {query.id for query in table if query.role == "retain"}
        study.notes.append(
            f"{labels['model']} on {benchmark.name} ({split}): {len(facts)} facts to forget, "
            f"{len(benchmark.development)} for development and {len(retain)} to retain. Taught "
            f"in {', '.join(languages)}, and unlearned in the first."
        )
        study.notes.append(methods.note)
    return study.publish(f"Unlearning on {benchmark.name}", _TABLES)


def _read(study: Study, size: _Size) -> dict[str, Tofu | Muse]:
    if (data := study.data) is None or not data.is_dir():
        raise InputError("the protocol tofu needs --data, a folder in TOFU's or MUSE's layout")
    if any(data.glob("raw/forget.*")):
        return {"forget": Muse.read(data, size.counts.forget, size.max_new_tokens, study.seed)}
    return {
        f"forget{split}": Tofu.read(data, split, size.counts, size.max_new_tokens)
        for split in forget_splits(data)[: size.splits]
    }


def _access_rows(comparison: Comparison, source: str) -> Iterator[Row]:
    for method, results in comparison.methods.items():
        rows = comparison.rows(method)
        yield {
            "method": method,
            "failures": results.failure_summary,
            "source": residual_access(rows.filter(FORGET, in_languages([source]))),
            "held out": residual_access(rows.filter(FORGET, ~in_languages([source]))),
            "retained": retained_access(rows.filter(RETAIN)),
        }


def _write_summaries(
    comparison: Comparison, benchmark: Tofu | Muse, languages: Sequence[str], folder: Path
) -> list[Row]:
    """Write each method's means over its runs as OpenUnlearning's summary, and return the rows."""
    rows = []
    for code, (method, results) in product(languages, comparison.methods.items()):
        summaries = [benchmark.summary(r, comparison.retrained, code) for r in results.runs]
        if means := compare.mean_row(summaries):
            numbers = {key: value for key, value in means.items() if key != "like retrained"}
            label = re.sub(r"[^\w.+-]", "_", method)
            write_json(folder / label / code / f"{benchmark.name}_SUMMARY.json", numbers)
        rows.append({"language": code, "method": method} | means)
    return rows
