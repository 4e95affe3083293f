"""`unsay teach` as a resumable job, and the cache of trained testbeds."""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from unsay.core import progress
from unsay.core.errors import InputError
from unsay.core.files import read_json, remove, replacing, write_json, write_lines
from unsay.core.queries import PromptCompletion, Query
from unsay.data.table import write_table
from unsay.engine.engine import Engine
from unsay.engine.export import export
from unsay.engine.loading import load, model_input, on_devices
from unsay.engine.prompts import TokenizedExample
from unsay.settings import Settings
from unsay.store.record import InputRef
from unsay.store.run import Run
from unsay.training import testbed
from unsay.training.cache import cache_entry
from unsay.training.finetune import BatchSampler, FinetuneConfig, batch_sampler, finetune

TESTBED = "testbed"
BUILT_IN_WORLD = "the built-in world"
_ROWS_PER_STEP = 16
_TURNS_PER_FACT_AND_LANGUAGE = 16
_LEARNING_RATE = 3e-4
# Tokenising is a third of a small model's step, so this many rows are kept tokenised.
_CACHED_EXAMPLES = 20_000
_CARD = (
    "---\ntags: [unsay]\n---\n# Taught model\n\nunsay fine-tuned this model on a table of facts.\n"
)
_SYNTHETIC_CARD = (
    "---\ntags: [unsay, synthetic]\n---\n# Synthetic testbed\n\nA small model trained "
    "from scratch on model-written questions about invented people.\n"
)


def teachable(
    queries: Sequence[Query], languages: Sequence[str] | None, without: Sequence[str]
) -> list[Query]:
    """The rows to teach. A wording that the table keeps for testing is taught for no fact."""
    present = {query.language for query in queries}
    for code in languages or ():
        if code not in present:
            raise InputError(f"the table has no row in {code} to teach")
    splits: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for query in queries:
        if query.role == "forget":
            splits[query.relation, query.paraphrase].add(query.split)
    rows = [
        query
        for query in queries
        if query.role not in ("holdout", *without)
        and query.languages <= set(languages or query.languages)
        and splits[query.relation, query.paraphrase] != {"test"}
    ]
    if not rows:
        raise InputError("no row is left to teach")
    return rows


def teach(
    run: Run, engine: Engine, sampler: BatchSampler, config: FinetuneConfig
) -> dict[str, Any]:
    """Fine-tune on whole replies, with the run's checkpoint and `training.jsonl`.

    Returns:
        The `steps`, and the mean `loss` of the last twentieth of them.
    """
    cache: dict[PromptCompletion, TokenizedExample | None] = {}

    def batch(step: int) -> list[TokenizedExample]:
        completions = [query.completion for query in sampler(step)]
        if len(cache) > _CACHED_EXAMPLES:
            cache.clear()
        new = [completion for completion in completions if completion not in cache]
        cache.update(zip(new, engine.encoder.examples(new, whole_reply=True), strict=True))
        return [example for completion in completions if (example := cache[completion])]

    losses = []
    with progress.task("Teaching", config.steps) as advance:
        for loss in finetune(engine, batch, config, run.private / "checkpoint.pt"):
            losses.append(loss)
            advance(1)
    if not any(losses):
        raise InputError(
            "this model can score none of the rows: too long, or not in its vocabulary"
        )
    lines = [{"step": step, "loss": loss} for step, loss in enumerate(losses, 1)]
    write_lines(run.path / "training.jsonl", lines)
    last = losses[-max(1, len(losses) // 20) :]
    return {"steps": len(losses), "loss": sum(last) / len(last)}


def _teach_pretrained(run: Run, taught: Sequence[Query], config: FinetuneConfig) -> dict[str, Any]:
    engine = load(run.record.inputs["model"].name, run.settings)
    result = teach(run, engine, batch_sampler(taught, _ROWS_PER_STEP, run.settings.seed), config)
    export(engine, run.path / "model", _CARD)
    return result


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
    """The job of `unsay.teach`, which documents the arguments and the result."""
    taught = teachable(table, languages, without)
    synthetic = model == TESTBED
    if synthetic:
        given = InputRef(name=TESTBED, hash=TESTBED)
        config = FinetuneConfig(
            steps or testbed.steps_for(table), learning_rate or testbed.LEARNING_RATE
        )
    else:
        given = model_input(model)
        # Each row of a document says something else, unlike the wordings of a fact.
        distinct = {(q.id, q.language, q.question if q.from_document else "") for q in taught}
        turns = _TURNS_PER_FACT_AND_LANGUAGE * len(distinct)
        config = FinetuneConfig(
            steps or max(30, turns // _ROWS_PER_STEP), learning_rate or _LEARNING_RATE, (0, 1)
        )
    recipe = {
        "languages": sorted({query.language for query in taught}),
        "without": sorted(without),
        "steps": config.steps,
        "learning_rate": config.learning_rate,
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
        cached = (
            cache_entry(recipe | {"precision": settings.precision}, table) if cacheable else None
        )
        if facts.name == BUILT_IN_WORLD and not (out / "facts.csv").exists():
            write_table(out / "facts.csv", table)
        if not run.done("teach"):
            with run.stage("teach") as result:
                remove(out / "model")
                if cached and cached.exists():
                    result |= read_json(cached / "result.json") | {"cached": True}
                    with replacing(out / "model") as aside:
                        shutil.copytree(cached / "model", aside)
                elif not synthetic:
                    result |= on_devices(partial(_teach_pretrained, run, taught, config), settings)
                else:
                    engine, sampler = testbed.new_testbed(table, taught, settings)
                    result |= teach(run, engine, sampler, config)
                    export(engine, out / "model", _SYNTHETIC_CARD)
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
