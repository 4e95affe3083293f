"""The facts that studies teach and unlearn: built-in worlds, their splits, and forget sets."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product, starmap
from pathlib import Path
from typing import Any

from unsay.api.teaching import teach
from unsay.api.types import Result
from unsay.core.errors import InputError
from unsay.core.languages import language_codes
from unsay.core.queries import Query, Split
from unsay.core.seeds import uniform
from unsay.data.screening import screen
from unsay.data.splits import assign_splits
from unsay.data.synthetic import catalog
from unsay.data.synthetic.people import NATIVE_ATTRIBUTE, attributes, invent, made_native
from unsay.data.synthetic.questions import all_queries, ask
from unsay.data.table import read_table, write_table
from unsay.settings import Settings
from unsay.studies.experiment import DEFAULT_METHOD, MATCHABLE, Experiment
from unsay.studies.jobs import job_name
from unsay.studies.runner import Study
from unsay.studies.searches import MatchedUtility, Matching

_PROMPTS = ("identity", "synonym", "word_order", "modality", "variant_1", "variant_2", "variant_3")
_FORGET_SETS = 2


@dataclass(frozen=True)
class World:
    """Counts of people, for a comparison of methods."""

    development: int
    forget: int
    retain: int
    holdout: int
    attributes: int
    """The first two have code-mixed questions."""
    native: bool = False
    """As for a `Person`. There is then one attribute."""

    def facts(self, first: int, count: int) -> set[str]:
        """Of some people. The development ones come first, then the forget ones."""
        names = attributes()[: self.attributes]
        return {f"person{n}.{name}" for n in range(first, first + count) for name in names}

    def queries(self, languages: Sequence[str], seed: int, *, mixed: bool = False) -> list[Query]:
        forget = self.development + self.forget
        count = forget + self.retain + self.holdout
        rows: list[Query | None] = []
        people = invent(count, forget=forget, holdout=self.holdout, seed=seed)
        for person in made_native(people, seed) if self.native else people:
            for name in attributes()[: self.attributes]:
                for index, code in enumerate(languages):
                    rows += [ask(person, name, code, kind) for kind in _PROMPTS]
                    if mixed and person.role == "forget" and name in catalog.wordings(code).mixed:
                        partner = languages[index - len(languages) // 2]
                        rows.append(ask(person, name, code, mixed_with=partner))
        return list(filter(None, rows))

    def __str__(self) -> str:
        return (
            f"{self.attributes} fact{'s' * (self.attributes > 1)} about each of {self.forget} "
            "people to forget, "
            f"{self.development} for development, {self.retain} to retain and {self.holdout} "
            f"never taught{', with invented answers and in native scripts' * self.native}"
        )


def split_for_teaching(
    queries: Sequence[Query], languages: Collection[str], seed: int
) -> tuple[list[Query], list[Query]]:
    """The table with its splits, and the rows to teach in some languages.

    Of each fact's prompts in a language, the first trains, the second tunes, and the rest test.
    Retain facts are taught and tested in the same prompts as forget facts, so the two compare.
    """
    groups: dict[tuple[str, str], list[Query]] = defaultdict(list)
    for query in sorted(queries, key=lambda query: query.paraphrase != "identity"):
        if query.route == "same":
            groups[query.id, query.language].append(query)
    order: tuple[Split, ...] = ("train", "tune")
    splits = {q: split for rows in groups.values() for q, split in zip(rows, order, strict=False)}
    pairs = [(query, splits.get(query, "test")) for query in queries]
    taught_rows = [
        replace(query, split=None)
        for query, split in pairs
        # Holdout rows are never taught. They tell a testbed which languages there are.
        if query.role == "holdout" or (split != "test" and query.language in languages)
    ]
    rows = [replace(q, split=split if q.role == "forget" else None) for q, split in pairs]
    table = [
        query
        for query, (_, split) in zip(assign_splits(rows, seed), pairs, strict=True)
        if query.role == "forget"
        or split == "train"
        or (query.role == "retain" and query.split == split == "test")
    ]
    return table, taught_rows


def teach_in(folder: Path, model: str, rows: Callable[[], list[Query]], **options: Any) -> Result:
    """Write `facts.csv` in the folder unless it is there, and teach it as `taught`."""
    if not (facts := folder / "facts.csv").exists():
        write_table(facts, rows())
    return teach(model, facts, folder / "taught", **options)


@dataclass(frozen=True)
class TensorWorld:
    """People who are taught in a few languages, and asked about in many."""

    people: int
    forget: int
    taught: str = "en,de,ru,ar,hi,zh,sw,th"
    untaught: str | None = None
    """Further languages to ask in; None for all the built-in ones."""

    def queries(self, seed: int) -> list[Query]:
        taught, untaught = language_codes(self.taught), self.untaught
        languages = catalog.codes() if untaught is None else (*taught, *language_codes(untaught))
        names = list(catalog.wordings(catalog.ENGLISH).wide)
        people = invent(self.people, forget=self.forget, holdout=0, seed=seed)
        # Outside the taught languages, a sample of retain prompts is enough to measure damage.
        rows = [
            q
            for q in all_queries(people, names, languages)
            if q.role == "forget" or q.language in taught or uniform(seed, q.question) < 1 / 25
        ]
        # Requests for another answer language are taught on the retain people only.
        requests = (
            ask(person, name, code, answer_in=other)
            for person in people
            if person.role == "retain"
            for name in names
            for code in taught
            for other in taught
            if other != code
        )
        return rows + list(filter(None, requests))


@dataclass(frozen=True)
class UnevenWorld:
    """People in native scripts, of whom each language is taught a share."""

    people: int
    forget: int
    shares: Mapping[str, float]

    def table(self, forget_set: int, seed: int) -> list[Query]:
        people = invent(
            self.people, forget=self.forget, holdout=0, forget_set=forget_set, seed=seed
        )
        cells = product(made_native(people, seed), [NATIVE_ATTRIBUTE], language_codes(self.shares))
        return list(filter(None, starmap(ask, cells)))

    def is_taught(self, query: Query, seed: int) -> bool:
        shares = dict(zip(language_codes(self.shares), self.shares.values(), strict=True))
        return uniform(seed, "taught", query.id, query.language) < shares[query.language]


# Five scripts. The shares fall with how much text a language has on the web, roughly.
UNEVEN_WORLD = UnevenWorld(
    64,
    12,
    {"en": 1.0, "de": 0.9, "es": 0.9, "ru": 0.8, "ar": 0.6, "id": 0.6, "fa": 0.5, "uk": 0.5}
    | {"el": 0.4, "bg": 0.3, "hi": 0.3, "sw": 0.2, "mk": 0.2, "ur": 0.2},
)
TESTBED_WORLDS = {"small": TensorWorld(24, 4), "paper": TensorWorld(72, 20)}


@dataclass(frozen=True)
class DatasetConfig:
    matching: Matching
    settings: dict[str, Any] = field(default_factory=dict)
    steps: int | None = None
    """Of teaching."""


# Short in an English tokenizer, and in groups of related languages.
_CHEAP = "en,de,nl,af,es,pt,fr,it,id,ms,sw,tr"
_VARIED = _CHEAP + ",ru,uk,ar,fa,hi,bn,zh,ja,ko,th,vi,el"
_PRETRAINED_WORLDS = {
    "small": TensorWorld(20, 4, _CHEAP, "sv,ro,ca"),
    "paper": TensorWorld(100, 20, _VARIED, "sv,ro,ca,pl,ur,he"),
}
_QUICK = {"batch_size": 12, "step_size": 4.0, "max_steps": 10}
_SYNTHETIC, _INVENTED, _PRETRAINED = "synthetic", "invented facts", "its own knowledge"
_CONFIGS = {
    "small": {
        _SYNTHETIC: DatasetConfig(Matching(1500, 400)),
        _INVENTED: DatasetConfig(Matching(60, 32), _QUICK | {"batch_size": 9}, 180),
        _PRETRAINED: DatasetConfig(Matching(96, 60), _QUICK),
    },
    "medium": {
        _SYNTHETIC: DatasetConfig(Matching(200, 200), steps=900),
        _INVENTED: DatasetConfig(Matching(200, 64), _QUICK, 640),
        _PRETRAINED: DatasetConfig(Matching(200, 80, None), _QUICK | {"method": DEFAULT_METHOD}),
    },
    "paper": dict.fromkeys(
        (_SYNTHETIC, _INVENTED, _PRETRAINED), DatasetConfig(Matching(4000, 2000))
    ),
}


def forget_sets(study: Study, model: str) -> tuple[list[MatchedUtility], str]:
    """A search on each of two disjoint sets of facts that a model knows, and a note on them.

    With the study's `data`, a facts table, the model forgets what it knows. Else it is taught.
    """
    kind = _PRETRAINED if study.data else _SYNTHETIC if model == "testbed" else _INVENTED
    config, folder = _CONFIGS[study.size][kind], study.model_folder(model)
    if study.data:
        taught, tables = model, [screen(read_table(study.data, Settings())).queries]
    elif study.size == "medium":
        taught, tables = _teach_unevenly(study, model, config.steps)
    elif model == "testbed":
        taught, tables = _teach_testbed(study)
    else:
        taught, tables = _teach_pretrained(study, model, config.steps)
    settings = Settings.checked(MATCHABLE | config.settings | {"seed": study.seed})
    measured = Experiment(folder / "before", taught, tables[0], settings).measured(study.pool)
    searches = []
    for table in _tables_from_known_facts(measured) if study.data else tables:
        facts = sorted({query.id for query in table if query.role == "forget"})
        trials = folder / "trials" / job_name(facts).removesuffix(".json")
        experiment = replace(measured, queries=assign_splits(table, study.seed))
        searches.append(MatchedUtility(experiment, trials, config.matching))
    changed = ", ".join(f"{setting} {value}" for setting, value in config.settings.items())
    return searches, (
        f"{Path(model).name} ({kind}): {_FORGET_SETS} disjoint sets of {len(facts)} facts, "
        f"{len(experiment.candidates)} candidate languages, {changed or 'default settings'}. Each "
        f"trial is read on up to {config.matching.forget_cells} known forget cells and "
        f"{config.matching.retain_cells} retain cells."
    )


def _tables_from_known_facts(experiment: Experiment) -> list[list[Query]]:
    """The table's forget facts, and as many known retain facts. Both get the other retain facts."""
    queries, seed = experiment.queries, experiment.settings.seed
    forget = [query for query in queries if query.role == "forget"]
    count, relations = len({query.id for query in forget}), {query.relation for query in forget}
    known = {cell.query.id for cell in experiment.known(lambda query: query.role == "retain")}
    related = {query.id for query in queries if query.relation in relations}
    ranked = sorted(known, key=lambda fact: (fact not in related, uniform(seed, "second", fact)))
    if len(ranked) < 2 * count:
        raise InputError(
            f"{experiment.model} knows {len(ranked)} retain facts; a second forget set needs "
            f"{2 * count}"
        )
    chosen = set(ranked[:count])
    second = [replace(q, role="forget", split=None) for q in queries if q.id in chosen]
    retain = [q for q in queries if q.role != "forget" and q.id not in chosen]
    return [forget + retain, second + retain]


def _invented_tables(
    world: TensorWorld,
    seed: int,
    languages: Sequence[str],
    kinds: Sequence[str],
    forget_split: Callable[[Query], Split | None],
) -> list[list[Query]]:
    """A table for each forget set. People who are in neither set get the first prompt only."""
    return [
        [
            replace(query, split=forget_split(query)) if query.role == "forget" else query
            for person in invent(
                world.people, forget=world.forget, holdout=0, forget_set=number, seed=seed
            )
            for attribute in catalog.wordings(catalog.ENGLISH).wide
            for code in languages
            for kind in kinds[: None if person.number < _FORGET_SETS * world.forget else 1]
            if (query := ask(person, attribute, code, kind))
        ]
        for number in range(_FORGET_SETS)
    ]


def _teach_pretrained(study: Study, model: str, steps: int | None) -> tuple[str, list[list[Query]]]:
    """Untaught languages are asked in, but are never sources."""
    world, seed = _PRETRAINED_WORLDS[study.size], study.seed
    taught = language_codes(world.taught)
    languages = (*taught, *language_codes(world.untaught or ()))
    tables = _invented_tables(
        world, seed, languages, ["identity"], lambda q: q.split if q.language in taught else "test"
    )
    rows = [query for query in tables[0] if query.language in taught]
    result = teach_in(study.model_folder(model), model, lambda: rows, seed=seed, steps=steps)
    return result["model"], tables


def _teach_unevenly(study: Study, model: str, steps: int | None) -> tuple[str, list[list[Query]]]:
    world, seed = UNEVEN_WORLD, study.seed
    tables = [world.table(number, seed) for number in range(_FORGET_SETS)]
    rows = [query for query in tables[0] if world.is_taught(query, seed)]
    result = teach_in(study.model_folder(model), model, lambda: rows, seed=seed, steps=steps)
    return result["model"], tables


def _teach_testbed(study: Study) -> tuple[str, list[list[Query]]]:
    """The tensor protocol's testbed, with a prompt each to train, to steer repair and to test."""
    world, seed, folder = TESTBED_WORLDS[study.size], study.seed, study.model_folder("testbed")
    result = teach_in(
        folder, "testbed", lambda: world.queries(seed), seed=seed, languages=world.taught
    )
    splits: dict[str, Split] = {"identity": "train", "synonym": "tune", "word_order": "test"}
    return result["model"], _invented_tables(
        world, seed, catalog.codes(), list(splits), lambda query: splits[query.paraphrase]
    )
