"""`unsay bench mu2`: teach and unlearn in some languages, and look in those held out."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from unsay.core.languages import language_codes
from unsay.studies.arena import Rules, tuning_sheet
from unsay.studies.entrants import DEFAULT, EVERY_METHOD, PLAIN_NPO
from unsay.studies.lessons import Lessons, World, divided, members, reported, taught_arena
from unsay.studies.measures.exams import Exam
from unsay.studies.measures.judges import Judge
from unsay.studies.measures.tasks import read_tasks
from unsay.studies.mu2_tables import Scoring, sheets
from unsay.studies.publishing import publish
from unsay.studies.sharing import workers
from unsay.studies.study import Study
from unsay.studies.workbench import release_model

# The languages that are taught and unlearned in, and those that are held out.
SETTINGS = (("en,de,id,af", "es,lv,zh,ur"), ("zh,el,mk,th", "en,lv,ko,ur"))


@dataclass(frozen=True)
class _Size:
    world: World
    lessons: Lessons
    rules: Rules
    settings: int = 1
    percents: Sequence[int] = ()
    """Of the taught people, how many to forget. Default: all the world's forget people."""
    questions: int = 24
    """From each file of a utility task."""


_PAPER = _Size(
    World(3, 13, 234, 13, 20), Lessons(), Rules(EVERY_METHOD, (0.3, 1, 3, 9)), 2, (1, 3, 5), 500
)
SIZES = {
    ("testbed", "small"): _Size(
        World(4, 6, 26, 6, 2), Lessons(400, None, 16, 16, 4), Rules(EVERY_METHOD)
    ),
    ("testbed", "paper"): replace(_PAPER, lessons=Lessons(30_000)),
    ("pretrained", "small"): _Size(
        World(1, 3, 8, 3, 2),
        Lessons(100, None, 8, 8, 4),
        Rules((DEFAULT, PLAIN_NPO, "lingtea"), (2, 6)),
    ),
    ("pretrained", "paper"): _PAPER,
}


def mu2_study(
    study: Study,
    *,
    utility: Sequence[Path] = (),
    methods: Sequence[str] | None = None,
    judge: str | None = None,
    allow_remote: bool = False,
    seeds: Sequence[int] | None = None,
) -> dict[str, Any]:
    sizes = {model: study.sized(SIZES, model) for model in study.models}
    rules = {model: size.rules.given(methods, seeds) for model, size in sizes.items()}
    tasks = read_tasks(utility, min(size.questions for size in sizes.values()), study.seed)
    deciding = Judge(judge, study.out / "private" / "judge", allow_remote=allow_remote)
    errors = deciding.errors()
    tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
    notes = []
    with workers(study.devices) as pool:
        for model, size in sizes.items():
            world, name = size.world, Path(model).name
            people = world.development + world.forget + world.retain
            for number, setting in enumerate(SETTINGS[: size.settings], 1):
                taught, held_out = map(language_codes, setting)
                rows = world.queries([*taught, *held_out], study.seed, mixed=True)
                table, lesson = divided(rows, taught, study.seed)
                folder = study.folder_of(model) / f"setting-{number}"
                arena = taught_arena(
                    folder, model, table, lesson, size.lessons, rules[model], pool, study.seed
                )
                keys: dict[str, Any] = {"model": name, "setting": str(number)}
                step_sizes, tuning = arena.tune(world.facts(0, world.development), taught)
                tables["tuning"] += [keys | row for row in tuning]
                counts = [math.ceil(people * percent / 100) for percent in size.percents]
                for count in counts or [world.forget]:
                    bench = arena.forgetting(world.facts(world.development, count))
                    exam = Exam(reported(bench), probed=members(bench, table, taught), tasks=tasks)
                    played = arena.play(bench, taught, step_sizes, exam)
                    keys["forget"] = f"{count / people:.0%}"
                    for title, own in Scoring(played, taught, held_out, deciding).tables().items():
                        tables[title] += [keys | row for row in own]
                release_model()
                notes.append(
                    f"{name}{' (synthetic)' * (model == 'testbed')}, setting {number}: {world}. "
                    f"Taught and unlearned in {setting[0]}; {setting[1]} are held out."
                )
            notes.append(rules[model].described(arena.bench))
    found = [*sheets(tables, errors.note), tuning_sheet(tables["tuning"]), errors]
    return publish(study.out, "Teach, unlearn and evaluate, after mu²-Bench", notes, found)
