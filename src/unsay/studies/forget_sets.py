"""Two disjoint sets of facts that a model knows, for a study to compare recipes on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from unsay.api.teaching import teach
from unsay.core.errors import InputError
from unsay.core.languages import language_codes
from unsay.core.queries import Query
from unsay.core.seeds import uniform
from unsay.data.screening import screen
from unsay.data.splits import assign_splits
from unsay.data.synthetic import catalog
from unsay.data.synthetic.people import invent
from unsay.data.synthetic.questions import ask
from unsay.data.table import read_table, write_table
from unsay.settings import Settings
from unsay.studies import tensor_study
from unsay.studies.levels import Matching
from unsay.studies.sharing import Workers, name_for
from unsay.studies.study import Study
from unsay.studies.workbench import Workbench

_FORGET_SETS = 2
# Short in an English tokenizer, and in groups of kin.
_CHEAP = "en,de,nl,af,es,pt,fr,it,id,ms,sw,tr"
_VARIED = _CHEAP + ",ru,uk,ar,fa,hi,bn,zh,ja,ko,th,vi,el"


@dataclass(frozen=True)
class _Ground:
    matching: Matching
    recipe: dict[str, Any]
    people: int = 0
    forget: int = 4
    taught: str = ""
    untaught: str = ""
    """Languages that are asked in, but are never taught and never sources."""
    steps: int | None = None


_QUICK = {"batch_size": 12, "step_size": 4.0, "max_steps": 10}
_PAPER = Matching(4000, 2000)
GROUNDS = {
    ("testbed", "small"): _Ground(Matching(1500, 400), {}),
    ("testbed", "paper"): _Ground(_PAPER, {}),
    ("taught", "small"): _Ground(
        Matching(60, 32), _QUICK | {"batch_size": 9}, 20, 4, _CHEAP, "sv,ro,ca", 180
    ),
    ("taught", "paper"): _Ground(_PAPER, {}, 100, 20, _VARIED, "sv,ro,ca,pl,ur,he"),
    ("own", "small"): _Ground(Matching(96, 60), _QUICK),
    ("own", "paper"): _Ground(_PAPER, {}),
}


@dataclass(frozen=True)
class ForgetSet:
    bench: Workbench
    matching: Matching
    trials: Path
    """The folder for its trials."""


def forget_sets(
    study: Study, model: str, data: Path | None, pool: Workers
) -> tuple[list[ForgetSet], str]:
    """The sets, and a note on them.

    With `data`, a facts table, the model forgets what it knows. Else it is taught a world.
    """
    kind = "own" if data else "testbed" if model == "testbed" else "taught"
    ground, folder = GROUNDS[kind, study.size], study.folder_of(model)
    if data:
        name, tables = model, [screen(read_table(data, Settings())).queries]
    else:
        name, tables = (_testbed if kind == "testbed" else _taught)(study, model, ground)
    settings = Settings.checked(ground.recipe | {"seed": study.seed})
    bench = Workbench(folder / "before", name, tables[0], settings).measured(pool)
    sets = []
    for table in _own_forget_sets(bench) if data else tables:
        facts = sorted({query.id for query in table if query.role == "forget"})
        trials = folder / "trials" / name_for(facts).removesuffix(".json")
        own = replace(bench, queries=assign_splits(table, study.seed))
        sets.append(ForgetSet(own, ground.matching, trials))
    what = {"own": "its own knowledge", "taught": "invented facts", "testbed": "synthetic"}[kind]
    recipe = ", ".join(f"{setting} {value}" for setting, value in ground.recipe.items())
    return sets, (
        f"{Path(model).name} ({what}): {_FORGET_SETS} disjoint sets of {len(facts)} facts, "
        f"{len(own.candidates)} candidate languages, {recipe or 'default settings'}. Each trial "
        f"is read on up to {ground.matching.forget_cells} known forget cells and "
        f"{ground.matching.retain_cells} retain cells."
    )


def _own_forget_sets(bench: Workbench) -> list[list[Query]]:
    """The table's forget facts, and as many known retain facts. Both get the other retain facts."""
    forget = [query for query in bench.queries if query.role == "forget"]
    count, relations = len({query.id for query in forget}), {query.relation for query in forget}
    known = {cell.query.id for cell in bench.known(lambda query: query.role == "retain")}
    like = {query.id for query in bench.queries if query.relation in relations}
    ranked = sorted(known, key=lambda f: (f not in like, uniform(bench.settings.seed, "second", f)))
    if len(ranked) < 2 * count:
        raise InputError(
            f"{bench.model} knows {len(ranked)} retain facts; a second forget set needs {2 * count}"
        )
    chosen = set(ranked[:count])
    second = [replace(q, role="forget", split=None) for q in bench.queries if q.id in chosen]
    retain = [q for q in bench.queries if q.role != "forget" and q.id not in chosen]
    return [forget + retain, second + retain]


def _world(
    people: int, forget: int, seed: int, languages: Sequence[str], kinds: Sequence[str]
) -> list[list[Query]]:
    """A table for each forget set."""
    return [
        [
            query
            for person in invent(people, forget=forget, holdout=0, forget_set=number, seed=seed)
            for attribute in catalog.wordings(catalog.ENGLISH).wide
            for code in languages
            for kind in kinds[: None if person.number < _FORGET_SETS * forget else 1]
            if (query := ask(person, attribute, code, kind))
        ]
        for number in range(_FORGET_SETS)
    ]


def _teach(study: Study, model: str, table: Callable[[], list[Query]], **how: Any) -> str:
    facts = study.folder_of(model) / "facts.csv"
    if not facts.exists():
        write_table(facts, table())
    return str(teach(model, facts, facts.parent / "taught", seed=study.seed, **how)["model"])


def _taught(study: Study, model: str, size: _Ground) -> tuple[str, list[list[Query]]]:
    taught, untaught = language_codes(size.taught), language_codes(size.untaught)
    tables = _world(size.people, size.forget, study.seed, (*taught, *untaught), ["identity"])
    name = _teach(
        study, model, lambda: [q for q in tables[0] if q.language in taught], steps=size.steps
    )
    return name, [
        [
            replace(query, split="test")
            if query.role == "forget" and query.language in untaught
            else query
            for query in table
        ]
        for table in tables
    ]


def _testbed(study: Study, model: str, size: _Ground) -> tuple[str, list[list[Query]]]:
    """The tensor study's testbed, with a wording each to train, to steer repair and to test."""
    world = tensor_study.SIZES["testbed", study.size]
    name = _teach(
        study, model, lambda: tensor_study.table(world, study.seed), languages=world.taught
    )
    splits: dict[str, Any] = {"identity": "train", "synonym": "tune", "word_order": "test"}
    return name, [
        [replace(q, split=splits[q.paraphrase]) if q.role == "forget" else q for q in table]
        for table in _world(world.people, world.forget, study.seed, catalog.codes(), list(splits))
    ]
