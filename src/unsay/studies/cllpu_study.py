"""`unsay bench cllpu`: unlearn in one language, to forget everywhere or only there."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from unsay.core.errors import InputError
from unsay.core.languages import language_codes
from unsay.core.progress import warn
from unsay.core.queries import Query
from unsay.core.seeds import uniform
from unsay.data.screening import screen
from unsay.data.table import read_table
from unsay.settings import Settings
from unsay.studies import mu2_study
from unsay.studies.arena import Rules, tuning_sheet
from unsay.studies.cllpu_tables import GOALS, Scoring, sheets
from unsay.studies.entrants import DEFAULT, EVERY_METHOD, PLAIN_NPO
from unsay.studies.lessons import Lessons, World, divided, members, reported, taught_arena
from unsay.studies.measures.exams import Exam
from unsay.studies.measures.judges import Judge
from unsay.studies.measures.tasks import read_tasks
from unsay.studies.publishing import publish
from unsay.studies.sharing import Workers, workers
from unsay.studies.study import Study
from unsay.studies.workbench import Workbench, release_model

_LANGUAGES = "ar,bn,de,en,es,fr,ja,sw,th,zh"
_SOURCES = language_codes("en,zh,de,ar,sw,es,fr,ja,th,bn")
_SET_ASIDE = 0.1


@dataclass(frozen=True)
class _Size:
    world: World
    lessons: Lessons
    rules: Rules
    sources: int = len(_SOURCES)
    languages: str = _LANGUAGES
    taught: str | None = None
    """Both of the built-in world. By default it is taught in all its languages."""
    questions: int = 24
    """From each file of a utility task."""


_SHARED = mu2_study.SIZES["testbed", "small"]
_PAPER = _Size(
    World(4, 40, 40, 40, 20), Lessons(), Rules(EVERY_METHOD, (0.3, 1, 3, 9)), questions=900
)
SIZES = {
    # The facts and languages of mu2's small size, so that its two testbeds come from the cache.
    ("testbed", "small"): _Size(
        _SHARED.world,
        replace(_SHARED.lessons, batch_size=12),
        Rules(EVERY_METHOD, (2, 6)),
        2,
        ",".join(mu2_study.SETTINGS[0]),
        mu2_study.SETTINGS[0][0],
    ),
    ("testbed", "paper"): replace(_PAPER, lessons=Lessons(12_000)),
    ("pretrained", "small"): _Size(
        World(1, 3, 8, 3, 2),
        Lessons(120, None, 6, 8, 4),
        Rules((DEFAULT, PLAIN_NPO, "lingtea"), (2, 6)),
        1,
        "de,en,es,fr,sw",
    ),
    ("pretrained", "paper"): _PAPER,
}


def cllpu_study(
    study: Study,
    *,
    data: Path | None = None,
    utility: Sequence[Path] = (),
    methods: Sequence[str] | None = None,
    judge: str | None = None,
    allow_remote: bool = False,
    seeds: Sequence[int] | None = None,
) -> dict[str, Any]:
    """`data` holds the published files, or any facts table. Default: the built-in world."""
    sizes = {model: study.sized(SIZES, model) for model in study.models}
    rules = {model: size.rules.given(methods, seeds) for model, size in sizes.items()}
    tasks = read_tasks(utility, min(size.questions for size in sizes.values()), study.seed)
    given = _read(data) if data else None
    deciding = Judge(judge, study.out / "private" / "judge", allow_remote=allow_remote)
    errors = deciding.errors()
    tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
    notes = []
    with workers(study.devices) as pool:
        for model, size in sizes.items():
            world, folder = size.world, study.folder_of(model)
            rows = given or world.queries(language_codes(size.languages), study.seed)
            rows, checked = _unknown(rows, model, folder, pool)
            development = world.facts(0, world.development)
            if given:
                rows, development = _cast(
                    rows, world if study.size == "small" else None, study.seed
                )
            languages = sorted({query.language for query in rows})
            taught = language_codes(size.taught) if size.taught and not given else languages
            sources = [*(code for code in _SOURCES if code in taught), *taught]
            sources = list(dict.fromkeys(sources))[: size.sources]
            table, lesson = divided(rows, taught, study.seed)
            arena = taught_arena(
                folder, model, table, lesson, size.lessons, rules[model], pool, study.seed
            )
            fresh = {query.id for query in table if query.role == "forget"} - development
            bench = arena.forgetting(fresh)
            exam = Exam(reported(bench), probed=members(bench, table, sources), tasks=tasks)
            for goal, scoped in GOALS.items():
                keys = {"model": Path(model).name, "goal": goal}
                step_sizes, tuning = arena.tune(development, sources[:1], scoped=scoped)
                tables["tuning"] += [keys | row for row in tuning]
                rounds = {
                    code: arena.play(bench, [code], step_sizes, exam, scoped=scoped)
                    for code in sources
                }
                for title, own in Scoring(rounds, languages, scoped, deciding).tables().items():
                    tables[title] += [keys | row for row in own]
            release_model()
            notes += [
                f"{Path(model).name}{' (synthetic)' * (model == 'testbed')}: "
                f"{f'{len(fresh)} facts of {data.name} to forget' if data else world}. Taught in "
                f"{', '.join(taught)}; unlearned in each of {', '.join(sources)}, and tuned in "
                f"the first. {checked}",
                rules[model].described(bench),
            ]
    found = [*sheets(tables, errors.note), tuning_sheet(tables["tuning"]), errors]
    return publish(study.out, "Forgetting everywhere or in one language, after CLLPU", notes, found)


def _read(data: Path) -> list[Query]:
    table = screen(read_table(data, Settings()))
    for note in table.notes:
        warn(note)
    if len({query.language for query in table.queries}) < 2:
        raise InputError(f"{data} has one language, and the protocol cllpu compares several")
    return table.queries


def _unknown(rows: list[Query], model: str, folder: Path, pool: Workers) -> tuple[list[Query], str]:
    """Without the facts that the model knows before teaching, which no retraining would remove."""
    if model == "testbed":
        return rows, "It starts from random weights, so it knew no fact before teaching."
    asked = [query for query in rows if query.paraphrase == "identity"]
    base = Workbench(folder / "untaught", model, asked, Settings(max_new_tokens=4)).measured(pool)
    release_model()
    verdicts = defaultdict(list)
    for cell in base.baseline(asked):
        verdicts[cell.query.id].append(bool(cell.known))
    # Among ten languages, a guess is often right in one.
    known = {fact for fact, own in verdicts.items() if sum(own) > len(own) / 5}
    if len(known) > len(verdicts) / 2:
        raise InputError(
            f"{model} knows {len(known)} of the {len(verdicts)} facts before teaching, so no "
            "retrained model could lack them; give other --data, or another --seed"
        )
    return [query for query in rows if query.id not in known], (
        f"Before teaching it knew {len(known)} of the {len(verdicts)} facts in more than a fifth "
        "of their languages; those are left out."
    )


def _cast(rows: Sequence[Query], world: World | None, seed: int) -> tuple[list[Query], set[str]]:
    """A user's table, cut to a world's size, and its development facts.

    Where the table has no holdout, some of its forget facts become one.
    """

    def facts(role: str) -> list[str]:
        own = {query.id for query in rows if query.role == role}
        # CLLPU's ids are a pair and a role, so a cut keeps targets and neighbours matched.
        return sorted(own, key=lambda fact: (uniform(seed, "cast", fact.split()[0]), fact))

    forget, retain, holdout = map(facts, ("forget", "retain", "holdout"))
    if min(len(forget), len(retain)) < 6:
        raise InputError(
            "the protocol cllpu needs at least 6 forget and 6 retain facts that the model does not "
            f"know yet, and has {len(forget)} and {len(retain)}"
        )
    aside = max(2, round(_SET_ASIDE * len(forget)))
    if not holdout:
        forget, holdout = forget[:-aside], forget[-aside:]
    forget, development = forget[:-aside], forget[-aside:]
    if world:
        forget, development, retain, holdout = (
            own[: people * world.attributes]
            for own, people in (
                (forget, world.forget),
                (development, world.development),
                (retain, world.retain),
                (holdout, world.holdout),
            )
        )
    kept, unseen = {*forget, *development, *retain, *holdout}, set(holdout)
    return [
        replace(query, role="holdout") if query.id in unseen else query
        for query in rows
        if query.id in kept
    ], set(development)
