"""`unsay bench news`: teach translated news, unlearn some, and set COVER against uniform choice."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from unsay.api.teaching import teach
from unsay.core.errors import InputError
from unsay.core.languages import language_codes, language_name
from unsay.core.queries import CLOZES, CONTINUATION, PASSAGE, Query, Role
from unsay.data.splits import assign_splits
from unsay.data.table import read_table
from unsay.evaluation.documents import HoldoutBaseline, likelihoods, score_rows
from unsay.evaluation.evaluator import Cell
from unsay.settings import Settings
from unsay.studies.contest import Contest, Rules, Standings
from unsay.studies.levels import Matching
from unsay.studies.news_corpus import news_documents, write_documents
from unsay.studies.publishing import Sheet, publish
from unsay.studies.sharing import Workers, name_for, workers
from unsay.studies.study import Study
from unsay.studies.workbench import Workbench, release_model

MODEL = "distilbert/distilbert-base-multilingual-cased"
_PART = 512
_STAND_IN = (
    "The news is NTREX (Federmann et al., 2022; CC BY-SA 4.0), translated by people. It stands in "
    "for LORELEI, for which we have no licence."
)
_KNOWN = (
    "A text is a document in one language. It stands out when its tokens are twice as likely as "
    "those of the held-out texts, and likelier than their spread explains. The rest is access."
)


@dataclass(frozen=True)
class _Size:
    high_resource: str
    low_resource: str
    roles: dict[Role, int]
    matching: Matching
    rules: Rules
    recipe: dict[str, Any]
    excerpts: bool = False
    """One line of each document, with trials on its names and numbers alone."""
    steps: int | None = None
    learning_rate: float | None = None


_SIZES = {
    "small": _Size(
        "en,fr,id,ru",
        "cy,ha,ky,mg,so,sw,tg,zu",
        {"forget": 6, "retain": 9, "holdout": 6},
        Matching(72, 30),
        Rules(rivals=()),
        {"batch_size": 9, "step_size": 6.0, "max_steps": 12},
        excerpts=True,
        steps=150,
        learning_rate=5e-4,
    ),
    "paper": _Size(
        "en,fr,id,ru,ar,de,es,zh",
        "cy,ha,ky,mg,so,sw,tg,zu,ga,ne,om,pa,rw,tt,wo,yo",
        {"forget": 10, "retain": 16, "holdout": 8},
        Matching(4000, 2000),
        Rules((1, 3, 8), 30, (0, 1, 2), ("strongest", "english")),
        {},
    ),
}


@dataclass(frozen=True)
class _Newsroom(Workbench):
    """A cell is known only beyond held-out documents, as in `unsay run`."""

    unseen: HoldoutBaseline | None = None

    def baseline(self, queries: Sequence[Query]) -> list[Cell]:
        cells = super().baseline(queries)
        if self.unseen:
            self.unseen.mark_unknown(cells)
        return cells


def news_study(study: Study, *, data: Path | None = None) -> dict[str, Any]:
    if data is None:
        raise InputError("the news study needs --data, a folder of NTREX")
    size, path = _SIZES[study.size], study.out / "private" / "documents.jsonl"
    languages = language_codes([size.high_resource, size.low_resource])
    if not path.exists():
        found = news_documents(data, languages, size.roles, excerpts=size.excerpts, seed=study.seed)
        write_documents(path, found)
    settings = Settings.checked(size.recipe | {"seed": study.seed})
    queries = [
        # No trial stops at a utility floor, so the tuning documents can be read too.
        replace(query, split="test") if query.split == "tune" else query
        for query in assign_splits(read_table(path, settings).queries, study.seed)
    ]
    tried = [
        query
        for query in queries
        if query.role != "holdout" and (query.paraphrase in CLOZES or not size.excerpts)
    ]
    standings, known = Standings(), []
    with workers(study.devices) as pool:
        for model in study.models:
            folder, label = study.folder_of(model), Path(model).name
            how: dict[str, Any] = {"steps": size.steps, "learning_rate": size.learning_rate}
            taught = teach(model, path, folder / "taught", seed=study.seed, **how)["model"]
            for stage, name in (("pretrained", model), ("taught", taught)):
                scores = _scores(
                    Workbench(folder / stage / "scores", name, queries, settings), pool
                )
                known.append({"model": label, "stage": stage} | _knowledge(scores))
            bench = _Newsroom(
                folder / "before", taught, tried, settings, unseen=HoldoutBaseline(scores)
            )
            contest = Contest(
                bench.measured(pool), size.matching, size.rules, folder / "trials", pool
            )
            contest.play(standings, model=label)
            known[-1]["cells read in trials"] = len(contest.panel.facts)
            known[-1]["their languages"] = len(set(contest.panel.languages))
            release_model()
    sheets = [*standings.sheets(), Sheet("known", "Are the documents known?", _KNOWN, known)]
    return publish(study.out, "COVER on translated news", [_STAND_IN, _described(size)], sheets)


def _score_part(bench: Workbench) -> list[dict[str, Any]]:
    return score_rows(bench.engine(), bench.queries).to_dicts()


def _scores(bench: Workbench, pool: Workers) -> pl.DataFrame:
    """Of every row of the documents to forget and of the held-out ones."""
    rows = [query for query in bench.queries if query.role != "retain"]
    jobs = {
        bench.folder / name_for(start): partial(
            _score_part, replace(bench, queries=rows[start : start + _PART])
        )
        for start in range(0, len(rows), _PART)
    }
    parts = pool.finish("Scoring the documents", jobs)
    return pl.DataFrame([row for part in parts for row in part], infer_schema_length=None)


def _knowledge(scores: pl.DataFrame) -> dict[str, Any]:
    texts = likelihoods(scores).filter(role="forget")
    row: dict[str, Any] = {"texts": len(texts), "stand out": int(texts["stands_out"].sum())}
    access = (pl.col("total") / pl.col("length")).exp().mean()
    for name, kinds in (
        ("passage", [PASSAGE]),
        ("continuation", [CONTINUATION]),
        ("cloze", CLOZES),
    ):
        for role in ("forget", "holdout"):
            own = scores.filter(pl.col("kind").is_in(kinds), role=role)
            row[f"{name}, {role}"] = own.select(access).item()
    return row


def _described(size: _Size) -> str:
    high, low = (
        ", ".join(map(language_name, language_codes(codes)))
        for codes in (size.high_resource, size.low_resource)
    )
    roles = ", ".join(f"{count} {role}" for role, count in size.roles.items())
    extent = "One sentence of each; trials train on and read its names and numbers."
    matching, recipe = size.matching, ", ".join(f"{k} {v}" for k, v in size.recipe.items())
    return (
        f"Documents: {roles}. {extent if size.excerpts else 'Each is used whole.'} "
        f"High-resource languages: {high}. Low-resource: {low}. Trials use "
        f"{recipe or 'the default settings'}, and are read at source residual access "
        f"{matching.source_level} and at retained access {matching.retained_level}."
    )
