"""`unsay teach` as a resumable job, and the cache of trained testbeds."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unsay.core.files import cache_home, read_json, remove, replacing, write_json
from unsay.core.queries import Query
from unsay.data.synthetic import catalog
from unsay.data.table import write_table
from unsay.engine.export import export
from unsay.engine.loading import load, model_input
from unsay.settings import Settings
from unsay.store.record import InputRef
from unsay.store.run import Run
from unsay.training import testbed
from unsay.training.finetune import Schedule, batch_sampler, teach, teachable

TESTBED = "testbed"
BUILT_IN_WORLD = "the built-in world"
_ROWS_PER_STEP = 16
_TURNS_PER_FACT_AND_LANGUAGE = 16
_LEARNING_RATE = 3e-4
_CARD = (
    "---\ntags: [unsay]\n---\n# Taught model\n\nunsay fine-tuned this model on a table of facts.\n"
)
_SYNTHETIC_CARD = (
    "---\ntags: [unsay, synthetic]\n---\n# Synthetic testbed\n\nA small model trained "
    "from scratch on model-written questions about invented people.\n"
)


def _cache_entry(recipe: dict[str, Any]) -> Path:
    """Keyed on all that shapes a testbed: the recipe, the wordings and the code that builds it."""
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode())
    for path in [*sorted(catalog.FOLDER.glob("*.toml")), Path(testbed.__file__)]:
        digest.update(path.read_bytes())
    return cache_home() / "testbeds" / digest.hexdigest()[:20]


def teach_model(
    model: str | Path,
    table: Sequence[Query],
    facts: InputRef,
    out: Path,
    settings: Settings,
    *,
    languages: Sequence[str] | None,
    without: Sequence[str],
    steps: int | None,
    learning_rate: float | None,
) -> dict[str, Any]:
    taught = teachable(table, languages, without)
    synthetic = model == TESTBED
    if synthetic:
        given = InputRef(name=TESTBED, hash=TESTBED)
        schedule = Schedule(
            steps or testbed.steps_for(table), learning_rate or testbed.LEARNING_RATE
        )
    else:
        given = model_input(model)
        # Each row of a document says something else, unlike the wordings of a fact.
        lessons = {(q.id, q.language, q.question if q.from_document else "") for q in taught}
        turns = _TURNS_PER_FACT_AND_LANGUAGE * len(lessons)
        schedule = Schedule(
            steps or max(30, turns // _ROWS_PER_STEP), learning_rate or _LEARNING_RATE, (0, 1)
        )
    recipe = {
        "languages": sorted({query.language for query in taught}),
        "without": sorted(without),
        "steps": schedule.steps,
        "learning_rate": schedule.learning_rate,
        "seed": settings.seed,
    }
    with Run.locked(out, create=True) as run:
        described = json.dumps(recipe)
        run.configure(
            settings,
            job=InputRef(name="teach", hash="teach"),
            facts=facts,
            model=given,
            recipe=InputRef(name=described, hash=described),
        )
        # A user's own table must not be left behind in a cache.
        cacheable = synthetic and all(query.is_built_in for query in table)
        cached = _cache_entry(recipe | {"facts": facts.hash}) if cacheable else None
        if facts.name == BUILT_IN_WORLD and not (out / "facts.csv").exists():
            write_table(out / "facts.csv", table)
        if not run.done("teach"):
            with run.stage("teach") as result:
                remove(out / "model")
                if cached and cached.exists():
                    result |= read_json(cached / "result.json") | {"cached": True}
                    with replacing(out / "model") as aside:
                        shutil.copytree(cached / "model", aside)
                else:
                    if synthetic:
                        engine, lesson = testbed.new_testbed(table, taught, settings)
                    else:
                        engine, lesson = (
                            load(given.name, settings),
                            batch_sampler(taught, _ROWS_PER_STEP, settings.seed),
                        )
                    result |= teach(run, engine, lesson, schedule)
                    export(engine, out / "model", _SYNTHETIC_CARD if synthetic else _CARD)
                    if cached and not cached.exists():
                        with replacing(cached) as aside:
                            shutil.copytree(out / "model", aside / "model")
                            write_json(aside / "result.json", result)
        remove(run.private / "checkpoint.pt")
        seconds = run.record.stages["teach"].seconds
        return (
            recipe
            | run.result("teach")
            | {"model": str((out / "model").resolve()), "synthetic": synthetic, "seconds": seconds}
        )
