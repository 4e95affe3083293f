"""`unsay bench tofu`: TOFU with its translations, or MUSE, unlearned in the first language."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from unsay.core.errors import InputError
from unsay.core.files import write_json
from unsay.data.synthetic.catalog import ENGLISH
from unsay.studies.arena import RETRAINED, Round, Rules, averaged, tuning_sheet
from unsay.studies.entrants import DEFAULT, EVERY_METHOD, PLAIN_NPO
from unsay.studies.lessons import Lessons, taught_arena
from unsay.studies.measures import tallies
from unsay.studies.measures.tallies import FORGET, RETAIN, spoken_in
from unsay.studies.muse import Muse, is_muse
from unsay.studies.publishing import Sheet, publish
from unsay.studies.sharing import workers
from unsay.studies.study import Study
from unsay.studies.tofu_files import Counts, forget_splits, read_parts
from unsay.studies.tofu_scores import Tofu
from unsay.studies.workbench import release_model

MODEL = "distilbert/distilgpt2"
Row = dict[str, Any]


@dataclass(frozen=True)
class _Size:
    counts: Counts
    lessons: Lessons
    rules: Rules
    splits: int | None
    reply_tokens: int


SIZES = {
    "small": _Size(
        Counts(forget=8, development=2, tune=3, test=6, train=6, general=8, languages=2),
        Lessons(None, 1e-3, 4, 6, 1),
        Rules((DEFAULT, PLAIN_NPO, "lingtea"), (6, 20)),
        1,
        32,
    ),
    "paper": _Size(Counts(), Lessons(), Rules(EVERY_METHOD, (0.3, 1, 3, 9, 27)), None, 200),
}


def tofu_study(
    study: Study,
    *,
    data: Path | None = None,
    methods: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
) -> dict[str, Any]:
    size = SIZES[study.size]
    rules = size.rules.given(methods, seeds)
    benchmarks = _read(data, size, study.seed)
    tables: dict[str, list[Row]] = defaultdict(list)
    notes = []
    with workers(study.devices) as pool:
        for model, (split, benchmark) in ((m, b) for m in study.models for b in benchmarks.items()):
            table, folder = benchmark.table, study.folder_of(model) / split
            languages = sorted({q.language for q in table}, key=lambda c: (c != ENGLISH, c))
            lesson = [replace(query, split=None) for query in benchmark.lesson]
            arena = taught_arena(
                folder, model, table, lesson, size.lessons, rules, pool, study.seed
            )
            keys = {"model": Path(model).name, "split": split}
            step_sizes, tuning = arena.tune(benchmark.development, languages[:1])
            fresh = {query.id for query in table if query.role == "forget"} - benchmark.development
            bench = arena.forgetting(fresh)
            played = arena.play(bench, languages[:1], step_sizes, benchmark.exam(bench))
            release_model()
            summaries = study.out / "summaries" / folder.parent.name / split
            for title, rows in (
                ("tuning", tuning),
                ("methods", _access(played, languages)),
                ("scores", _scores(played, benchmark, languages, summaries)),
            ):
                tables[title] += [keys | row for row in rows]
            retain = {query.id for query in table if query.role == "retain"}
            notes += [
                f"{keys['model']} on {benchmark.name} ({split}): {len(fresh)} facts to forget, "
                f"{len(benchmark.development)} for development and {len(retain)} to retain. Taught "
                f"in {', '.join(languages)}, and unlearned in the first.",
                rules.described(bench),
            ]
    return publish(study.out, f"Unlearning on {benchmark.name}", notes, _sheets(tables))


def _read(data: Path | None, size: _Size, seed: int) -> dict[str, Tofu | Muse]:
    if data is None or not data.is_dir():
        raise InputError("the protocol tofu needs --data, a folder in TOFU's or MUSE's layout")
    if is_muse(data):
        return {"forget": Muse.read(data, size.counts.forget, size.reply_tokens, seed)}
    return {
        f"forget{split}": Tofu(read_parts(data, split, size.counts), size.reply_tokens)
        for split in forget_splits(data)[: size.splits]
    }


def _access(played: Round, languages: Sequence[str]) -> Iterator[Row]:
    source = spoken_in(languages[:1])
    for standing in played:
        rows = played.rows(standing.name)
        yield {
            "method": standing.name,
            "failures": standing.outcome,
            "source": tallies.residual(rows.filter(FORGET, source)),
            "held out": tallies.residual(rows.filter(FORGET, ~source)),
            "retained": tallies.retained(rows.filter(RETAIN)),
        }


def _scores(
    played: Round, benchmark: Tofu | Muse, languages: Sequence[str], folder: Path
) -> Iterator[Row]:
    """Each method's means over its runs, also written as OpenUnlearning's summary."""
    retrained = played.reference(RETRAINED)
    for code in languages:
        for standing in played:
            found = averaged([benchmark.summary(one, retrained, code) for one in standing.sittings])
            if found:
                place = folder / re.sub(r"[^\w.+-]", "_", standing.name) / code
                numbers = {key: one for key, one in found.items() if key != "like retrained"}
                write_json(place / f"{benchmark.name}_SUMMARY.json", numbers)
            yield {"language": code, "method": standing.name} | found


def _sheets(tables: dict[str, list[Row]]) -> list[Sheet]:
    return [
        Sheet(
            "methods",
            "Residual access on fresh facts",
            "Of whole answers, over all seeds, with 95% intervals over facts. A run that failed "
            "has no scores.",
            tables["methods"],
            "intervals",
            ("source", "held out", "retained"),
        ),
        Sheet(
            "scores",
            "The benchmark's metrics",
            "Means over seeds, under OpenUnlearning's names. Forget quality is a p-value, and few "
            "questions make it high for any model: only a `like retrained` of yes shows that the "
            "truth ratios are alike.",
            tables["scores"],
        ),
        tuning_sheet(tables["tuning"]),
    ]
