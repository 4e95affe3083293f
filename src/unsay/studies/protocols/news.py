"""`unsay bench news`: teach translated news, unlearn some, and set COVER against uniform choice.

After the low-resource news experiment of Skow et al. (arXiv 2609.40286), on NTREX.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from unsay.api.teaching import teach
from unsay.api.types import Result
from unsay.core.errors import InputError
from unsay.core.files import write_lines
from unsay.core.languages import language_codes, language_name
from unsay.core.queries import CLOZES, CONTINUATION, PASSAGE, Query, Role
from unsay.core.seeds import uniform
from unsay.data.documents.queries import rows_of
from unsay.data.documents.read import Document, Segment, holds_documents, read_documents
from unsay.data.splits import assign_splits
from unsay.data.table import read_table
from unsay.evaluation.documents import HoldoutBaseline, likelihoods, score_rows
from unsay.evaluation.evaluator import Cell, Evaluator
from unsay.evaluation.index import FactIndex
from unsay.settings import Settings
from unsay.studies.compare_sources import SourceComparison, SourceConfig, source_tables
from unsay.studies.experiment import MATCHABLE, ROWS_PER_JOB, Experiment, release_model
from unsay.studies.jobs import WorkerPool, job_name
from unsay.studies.runner import Study
from unsay.studies.searches import MatchedUtility, Matching
from unsay.studies.tables import ResultTable, Row

_CREDIT = (
    "The news is NTREX (Federmann et al., 2022; CC BY-SA 4.0), translated by people. It stands in "
    "for LORELEI, for which we have no licence."
)
_KNOWN_TABLE = ResultTable(
    "known",
    "Are the documents known?",
    "A text is a document in one language. It stands out when its tokens are twice as likely as "
    "those of the held-out texts, and likelier than their spread explains. The rest is access.",
)
_ROW_KINDS = {"passage": [PASSAGE], "continuation": [CONTINUATION], "cloze": list(CLOZES)}


@dataclass(frozen=True)
class _Size:
    languages: str
    roles: dict[Role, int]
    matching: Matching
    comparison: SourceConfig
    settings: dict[str, Any]
    excerpts: bool = False
    """One line of each document, with trials on its names and numbers alone."""
    steps: int | None = None
    learning_rate: float | None = None


SIZES = {
    "small": _Size(
        "en,fr,id,ru,cy,ha,ky,mg,so,sw,tg,zu",
        {"forget": 6, "retain": 9, "holdout": 6},
        Matching(72, 30),
        SourceConfig(baselines=()),
        {"batch_size": 9, "step_size": 6.0, "max_steps": 12},
        excerpts=True,
        steps=150,
        learning_rate=5e-4,
    ),
    "medium": _Size(
        "en,fr,id,ru,cy,ha,ky,mg,so,sw,tg,zu",
        {"forget": 16, "retain": 13, "holdout": 5},
        Matching(240, 100, None),
        SourceConfig(draws=12, seeds=(0, 1, 2)),
        # With fewer steps an update is scaled up so far that seeds differ as much as sources.
        {"batch_size": 12, "step_size": 6.0, "max_steps": 30},
        excerpts=True,
        steps=290,
        learning_rate=5e-4,
    ),
    "paper": _Size(
        "en,fr,id,ru,ar,de,es,zh,cy,ha,ky,mg,so,sw,tg,zu,ga,ne,om,pa,rw,tt,wo,yo",
        {"forget": 10, "retain": 16, "holdout": 8},
        Matching(4000, 2000),
        SourceConfig((1, 3, 8), 30, (0, 1, 2), ("strongest", "english")),
        {},
    ),
}


@dataclass(frozen=True)
class NewsExperiment(Experiment):
    """A cell is known only beyond held-out documents, as in `unsay run`."""

    holdout: HoldoutBaseline | None = None

    def baseline(self, queries: Sequence[Query]) -> list[Cell]:
        cells = super().baseline(queries)
        if self.holdout:
            self.holdout.mark_unknown(cells)
        return cells


def run(study: Study) -> Result:
    if study.data is None:
        raise InputError("the news study needs --data, a folder of NTREX")
    size, path, seed = SIZES[study.size], study.out / "private" / "documents.jsonl", study.seed
    languages = language_codes(study.languages or size.languages)
    if len(languages) <= (budget := max(size.comparison.budgets)):
        raise InputError(f"a budget of {budget} needs at least {budget + 1} --languages")
    if not path.exists():
        news = news_documents(study.data, languages, size.roles, excerpts=size.excerpts, seed=seed)
        rows = ({"id": d.id, "language": d.language, "role": d.role, "text": d.text} for d in news)
        write_lines(path, rows)
    settings = Settings.checked(MATCHABLE | size.settings | {"seed": seed})
    queries = [
        # No trial stops at a utility floor, so the tuning documents can be read too.
        replace(query, split="test") if query.split == "tune" else query
        for query in assign_splits(read_table(path, settings).queries, seed)
    ]
    seen = [query for query in queries if query.role != "holdout"]
    trial_rows = [query for query in seen if query.paraphrase in CLOZES or not size.excerpts]
    finetune = partial(teach, seed=seed, steps=size.steps, learning_rate=size.learning_rate)
    for model in study.models:
        folder, labels = study.model_folder(model), {"model": Path(model).name}
        taught, known = finetune(model, path, folder / "taught")["model"], []
        for stage, name in (("pretrained", model), ("taught", taught)):
            experiment = Experiment(folder / stage / "scores", name, queries, settings)
            scores = _score_documents(experiment, study.pool)
            known.append({"stage": stage} | _knowledge_row(scores))
        holdout = HoldoutBaseline(scores)
        experiment = NewsExperiment(folder / "before", taught, trial_rows, settings, None, holdout)
        search = MatchedUtility(experiment.measured(study.pool), folder / "trials", size.matching)
        comparison = SourceComparison(study, search, size.comparison)
        comparison.run(labels)
        known[-1]["cells read in trials"] = len(comparison.cells.facts)
        known[-1]["their languages"] = len(set(comparison.cells.languages))
        study.add_rows(labels, known=known)
        release_model()
    study.notes.extend([_CREDIT, _note(size, languages)])
    return study.publish("COVER on translated news", [*source_tables(study), _KNOWN_TABLE])


def news_documents(
    data: Path, languages: Sequence[str], roles: Mapping[Role, int], *, excerpts: bool, seed: int
) -> list[Document]:
    """The shortest documents, or the shortest excerpts, with their roles assigned by seed."""
    if not holds_documents(data):
        raise InputError(f"--data {data} is not an NTREX folder, with DOCUMENT_IDS.tsv in it")
    by_id: dict[str, list[Document]] = defaultdict(list)
    settings = Settings(document_languages=",".join(languages))
    for document in read_documents(data, settings).documents:
        by_id[document.id].append(document)
    stories = [story for story in by_id.values() if len(story) == len(languages)]
    slots = [role for role, count in roles.items() for _ in range(count)]
    if len(stories) < len(slots):
        raise InputError(
            f"--data {data} has {len(stories)} documents in all the study's languages; "
            f"it needs {len(slots)}"
        )
    chosen = sorted(map(_excerpt, stories) if excerpts else stories, key=_length)[: len(slots)]
    chosen.sort(key=lambda story: uniform(seed, "news", story[0].id))
    return [replace(d, role=role) for story, role in zip(chosen, slots, strict=True) for d in story]


def _length(translations: Sequence[Document]) -> int:
    return sum(len(document.text) for document in translations)


def _excerpt(translations: list[Document]) -> list[Document]:
    """The shortest line in which the most languages have a continuation and a cloze."""

    def cut(line: int) -> list[Document]:
        texts = (document.segments[line].text for document in translations)
        return [
            replace(document, text=text, segments=(Segment(text, 0, len(text)),))
            for document, text in zip(translations, texts, strict=True)
        ]

    def cost(excerpts: list[Document]) -> tuple[int, int]:
        rows = rows_of(excerpts, None, 0)
        with_cloze = {row.language for row in rows if row.paraphrase in CLOZES}
        continued = {row.language for row in rows if row.paraphrase == CONTINUATION}
        return -len(with_cloze & continued), _length(excerpts)

    lines = range(min(len(document.segments) for document in translations))
    return min(map(cut, lines), key=cost)


def _score_part(experiment: Experiment, queries: Sequence[Query]) -> list[Row]:
    evaluator = Evaluator(experiment.engine(), FactIndex((), 0), experiment.settings)
    return score_rows(evaluator, queries).to_dicts()


def _score_documents(experiment: Experiment, pool: WorkerPool) -> pl.DataFrame:
    """Every row of the documents to forget and of the held-out ones."""
    rows = [query for query in experiment.queries if query.role != "retain"]
    score = partial(_score_part, replace(experiment, queries=()))
    jobs = {
        experiment.folder / job_name(start): partial(score, rows[start : start + ROWS_PER_JOB])
        for start in range(0, len(rows), ROWS_PER_JOB)
    }
    parts = pool.run("Scoring the documents", jobs)
    return pl.DataFrame([row for part in parts for row in part], infer_schema_length=None)


def _knowledge_row(scores: pl.DataFrame) -> Row:
    texts = likelihoods(scores).filter(role="forget")
    access = (pl.col("total") / pl.col("length")).exp().mean()
    row: Row = {"texts": len(texts), "stand out": int(texts["stands_out"].sum())}
    for name, kinds in _ROW_KINDS.items():
        for role in ("forget", "holdout"):
            group = scores.filter(pl.col("kind").is_in(kinds), role=role)
            row[f"{name}, {role}"] = group.select(access).item()
    return row


def _note(size: _Size, languages: Sequence[str]) -> str:
    roles = ", ".join(f"{count} {role}" for role, count in size.roles.items())
    extent = "One sentence of each; trials train on and read its names and numbers."
    changed = ", ".join(f"{setting} {value}" for setting, value in size.settings.items())
    return (
        f"Documents: {roles}. {extent if size.excerpts else 'Each is used whole.'} "
        f"Languages: {', '.join(map(language_name, languages))}. Trials use "
        f"{changed or 'the default settings'}, and are read at {size.matching}."
    )
