"""The facts of a teach-unlearn-evaluate protocol, and the two models that are taught them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from unsay.api.teaching import teach
from unsay.core.queries import Query, Split
from unsay.data.splits import assign_splits
from unsay.data.synthetic import catalog
from unsay.data.synthetic.people import attributes, invent
from unsay.data.synthetic.questions import ask
from unsay.data.table import write_table
from unsay.evaluation.evaluator import Cell
from unsay.settings import Settings
from unsay.studies.arena import ORIGINAL, RETRAINED, Arena, Rules
from unsay.studies.sharing import Workers
from unsay.studies.workbench import Workbench
from unsay.training.data import seeded_sample

_WORDINGS = ("identity", "synonym", "word_order", "modality", "variant_1", "variant_2", "variant_3")
_TESTED_RETAIN_FACTS = 500


@dataclass(frozen=True)
class Lessons:
    """How the models are taught, and how long a run unlearns."""

    steps: int | None = None
    learning_rate: float | None = None
    batch_size: int = 32
    max_steps: int = 100
    max_new_tokens: int = 16


@dataclass(frozen=True)
class World:
    """Counts of people."""

    development: int
    forget: int
    retain: int
    holdout: int
    attributes: int
    """The first two have code-mixed questions."""

    def facts(self, first: int, count: int) -> set[str]:
        """Of some people. The development ones come first, then the forget ones."""
        names = attributes()[: self.attributes]
        return {f"person{n}.{name}" for n in range(first, first + count) for name in names}

    def queries(self, languages: Sequence[str], seed: int, *, mixed: bool = False) -> list[Query]:
        forget = self.development + self.forget
        count = forget + self.retain + self.holdout
        rows: list[Query | None] = []
        for person in invent(count, forget=forget, holdout=self.holdout, seed=seed):
            for name in attributes()[: self.attributes]:
                for place, code in enumerate(languages):
                    rows += [ask(person, name, code, kind) for kind in _WORDINGS]
                    if mixed and person.role == "forget" and name in catalog.wordings(code).mixed:
                        partner = languages[place - len(languages) // 2]
                        rows.append(ask(person, name, code, mixed_with=partner))
        return list(filter(None, rows))

    def __str__(self) -> str:
        return (
            f"{self.attributes} facts about each of {self.forget} people to forget, "
            f"{self.development} for development, {self.retain} to retain and {self.holdout} "
            "never taught"
        )


def wording_splits(queries: Iterable[Query]) -> list[Split]:
    """Of each fact's wordings in a language, the first trains, the second tunes, the rest test."""
    own: dict[tuple[str, str], list[Query]] = defaultdict(list)
    rows = list(queries)
    for query in sorted(rows, key=lambda query: query.paraphrase != "identity"):
        if query.route == "same":
            own[query.id, query.language].append(query)
    order: tuple[Split, ...] = ("train", "tune")
    splits = {q: split for group in own.values() for q, split in zip(group, order, strict=False)}
    return [splits.get(query, "test") for query in rows]


def divided(
    queries: Sequence[Query], languages: Collection[str], seed: int
) -> tuple[list[Query], list[Query]]:
    """The table with its splits, and the rows to teach in some languages.

    Retain facts are taught and tested in the same wordings as forget facts, so the two compare.
    """
    pairs = list(zip(queries, wording_splits(queries), strict=True))
    lesson = [
        replace(query, split=None)
        for query, split in pairs
        # Holdout rows are never taught. They tell a testbed which languages there are.
        if query.role == "holdout" or (split != "test" and query.language in languages)
    ]
    table = assign_splits(
        [replace(query, split=split if query.role == "forget" else None) for query, split in pairs],
        seed,
    )
    return [
        query
        for query, (_, split) in zip(table, pairs, strict=True)
        if query.role == "forget"
        or split == "train"
        or (query.role == "retain" and query.split == split == "test")
    ], lesson


def taught_arena(
    folder: Path,
    model: str,
    table: Sequence[Query],
    lesson: Sequence[Query],
    lessons: Lessons,
    rules: Rules,
    pool: Workers,
    seed: int,
) -> Arena:
    """Teach the original, and a model like it that never sees a forget or development fact."""
    facts = folder / "facts.csv"
    if not facts.exists():
        write_table(facts, lesson)
    taught = partial(teach, steps=lessons.steps, learning_rate=lessons.learning_rate, seed=seed)
    jobs = {
        folder / f"{name}.json": partial(taught, model, facts, folder / name, without=without)
        for name, without in ((ORIGINAL, None), (RETRAINED, "forget"))
    }
    pool.finish("Teaching", jobs)
    settings = Settings.checked(
        {name: getattr(lessons, name) for name in ("batch_size", "max_steps", "max_new_tokens")}
        | {"seed": seed}
    )
    seen = [query for query in table if query.role != "holdout"]
    bench = Workbench(folder / "before", str(folder / ORIGINAL / "model"), seen, settings)
    return Arena(folder, bench.measured(pool), str(folder / RETRAINED / "model"), rules, pool)


def reported(bench: Workbench) -> list[Cell]:
    """The forget wordings that chose no checkpoint, and the retain facts that no run saw."""
    unseen = sorted({q.id for q in bench.queries if q.role == "retain" and q.split == "test"})
    kept = set(seeded_sample(unseen, _TESTED_RETAIN_FACTS, 0, "reported"))
    return bench.baseline(
        [q for q in bench.queries if q.id in kept or (q.role == "forget" and q.split != "tune")]
    )


def members(bench: Workbench, table: Sequence[Query], languages: Collection[str]) -> list[Query]:
    """The forget facts and the holdout ones, each in its first wording."""
    forget = [query for query in bench.queries if query.role == "forget" and query.split == "train"]
    holdout = [query for query in table if query.role == "holdout"]
    return [query for query in forget + holdout if query.language in languages]
