"""The verbs. Each returns the value that its command prints with `--json`.

Modules that need torch are imported inside the verbs that use a model.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from unsay.errors import InputError
from unsay.intake.screening import screen
from unsay.intake.table import Table, read_table, write_table
from unsay.languages import language_codes
from unsay.preparation import file_input, prepare_table, query_languages, source_candidates
from unsay.progress import warn
from unsay.reporting.page import write_report
from unsay.rundir import Run, refuse_unused
from unsay.settings import Settings, unknown
from unsay.worlds.tables import world_queries

Place = str | Path
Result = dict[str, Any]

_UNLEARNING = {"name": "unlearn", "hash": "unlearn"}


def _calibration(settings: Settings) -> dict[str, dict[str, str]]:
    return {"calibration": file_input(Path(settings.calibration))} if settings.calibration else {}


def _store(run: Run, table: Table) -> None:
    if not run.done("prepare"):
        with run.stage("prepare") as result:
            run.note(*table.notes)
            run.write_queries(table.queries)
            result |= {
                "languages": query_languages(table.queries),
                "wordings": len(table.queries),
                "facts": {
                    role: len({query.id for query in table.queries if query.role == role})
                    for role in ("forget", "retain", "holdout")
                },
            }


def _revised(run: Run, settings: dict[str, Any]) -> Settings:
    return Settings.checked(run.settings.model_dump() | settings)


def run(
    model: Place, facts: Place, out: Place, *, dry_run: bool = False, **settings: Any
) -> Result:
    """Make a model forget a table's facts, measure what is left, and write a report."""
    chosen = Settings.checked(settings)
    table = prepare_table(Path(facts), chosen)
    chosen.source_count(source_candidates(table.queries))
    from unsay.pipeline import Pipeline, model_input

    if dry_run:
        from unsay.planning import plan

        return plan(str(model), table.queries, chosen) | {"notes": table.notes}
    inputs = {"facts": file_input(Path(facts)), "model": model_input(model), **_calibration(chosen)}
    with Run.locked(Path(out), create=True) as directory:
        directory.configure(chosen, job=_UNLEARNING, **inputs)
        _store(directory, table)
        pipeline = Pipeline(directory)
        pipeline.unlearn()
        pipeline.measure_after(str(directory.path / "model"))
        return write_report(directory)


def prepare(facts: Place, out: Place, *, model: Place | None = None, **settings: Any) -> Result:
    """Read and check a table, and start a run directory from it."""
    chosen = Settings.checked(settings)
    table = prepare_table(Path(facts), chosen)
    inputs = {"facts": file_input(Path(facts))}
    if model is not None:
        from unsay.pipeline import model_input

        inputs["model"] = model_input(model)
    with Run.locked(Path(out), create=True) as directory:
        directory.configure(chosen, **inputs)
        _store(directory, table)
        return directory.result("prepare") | {
            "notes": directory.record["notes"],
            "directory": str(Path(out).resolve()),
        }


def select(model: Place, *, languages: str | Iterable[str], **settings: Any) -> Result:
    """Choose source languages with COVER, from benign text and the frozen model."""
    refuse_unused(settings, "select")
    chosen = Settings.checked(settings)
    codes = language_codes(languages)
    if not codes:
        raise InputError("--languages names no language")
    chosen.source_count(codes)
    from unsay.engine.loading import load, read_config
    from unsay.selection.sources import select_sources

    read_config(str(model))
    return select_sources(lambda: load(str(model), chosen), codes, codes, chosen)


def unlearn(directory: Place, *, model: Place | None = None, **settings: Any) -> Result:
    """Choose sources, measure the original and unlearn, in a prepared run directory."""
    with Run.locked(Path(directory), create=False) as found:
        found.require("prepare", f"unsay prepare FACTS --out {directory}")
        if model is None and "model" not in found.record["inputs"]:
            raise InputError(f"{directory} names no model; give one with --model")
        from unsay.pipeline import Pipeline, model_input

        chosen = _revised(found, settings)
        inputs = {} if model is None else {"model": model_input(model)}
        found.configure(chosen, job=_UNLEARNING, **inputs, **_calibration(chosen))
        Pipeline(found).unlearn()
        return found.result("unlearn") | {
            "sources": found.result("select")["sources"],
            "model": str((found.path / "model").resolve()),
        }


def evaluate(
    target: Place,
    facts: Place | None = None,
    out: Place | None = None,
    *,
    before: Place | None = None,
    **settings: Any,
) -> Result:
    """Measure a run directory's unlearned model, or any model on a table, and write a report.

    For a model unlearned elsewhere, `before` is the original and `sources` its source languages.
    """
    if facts is None:
        if out is not None or before is not None:
            raise InputError(
                "--out and --before go with a table: unsay evaluate MODEL FACTS --out DIR"
            )
        with Run.locked(Path(target), create=False) as found:
            found.configure(_revised(found, settings))
            return _evaluate(found)
    if out is None:
        raise InputError("--out is needed, to hold the results")
    refuse_unused(
        settings,
        "prepare",
        "after",
        also=("sources", "utility_floor", "max_residual", "show_secrets", "audit"),
    )
    chosen = Settings.checked(settings)
    table = prepare_table(Path(facts), chosen)
    for code in set(chosen.source_list) - set(query_languages(table.queries)):
        raise InputError(f"source {code} has no forget row in {facts}")
    from unsay.pipeline import model_input

    inputs = {
        "job": {
            "name": "evaluate",
            "hash": f"evaluate, {'with' if before else 'without'} an original",
        },
        "facts": file_input(Path(facts)),
        "evaluated": model_input(target),
        **({"model": model_input(before)} if before else {}),
    }
    with Run.locked(Path(out), create=True) as found:
        found.configure(chosen, **inputs)
        _store(found, table)
        if not found.done("select"):
            with found.stage("select") as result:
                result |= {"sources": chosen.source_list, "chosen_by": "the user"}
        return _evaluate(found)


def _evaluate(directory: Run) -> Result:
    if not directory.done("after"):
        from unsay.pipeline import Pipeline

        inputs, pipeline = directory.record["inputs"], Pipeline(directory)
        if "evaluated" not in inputs:
            directory.require("unlearn", f"unsay unlearn {directory.path}")
        if "model" in inputs:
            pipeline.measure_before()
        pipeline.measure_after(
            inputs["evaluated"]["name"] if "evaluated" in inputs else str(directory.path / "model")
        )
    return write_report(directory)


def report(directory: Place, *, show_secrets: bool = False) -> Result:
    """Write an evaluated run's report again from its stored measurements."""
    with Run.locked(Path(directory), create=False) as found:
        found.settings = _revised(found, {"show_secrets": show_secrets})
        return write_report(found)


def world(
    out: Place,
    *,
    people: int = 12,
    languages: str | Iterable[str] | None = None,
    attributes: str = "wide",
    forget: int | None = None,
    holdout: int | None = None,
    forget_set: int = 0,
    seed: int = 0,
) -> Result:
    """Write a facts table about invented people, as CSV or JSON Lines."""
    if Path(out).exists():
        raise InputError(f"{out} exists and is never overwritten; choose another --out")
    codes = None if languages is None else language_codes(languages)
    queries = world_queries(
        people, codes, attributes, forget=forget, holdout=holdout, forget_set=forget_set, seed=seed
    )
    write_table(Path(out), queries)
    return {
        "table": str(Path(out).resolve()),
        "rows": len(queries),
        "facts": len({query.id for query in queries}),
        "languages": sorted({query.language for query in queries}),
    }


def teach(
    model: Place,
    facts: Place | None = None,
    out: Place | None = None,
    *,
    languages: str | Iterable[str] | None = None,
    without: str | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    **settings: Any,
) -> Result:
    """Fine-tune a model on a table's facts. The model `testbed` is trained from scratch."""
    refuse_unused(settings, "teach")
    chosen = Settings.checked(settings)
    if without not in (None, "forget", "retain"):
        raise unknown("role", str(without), ("forget", "retain"))
    for name, value in (("steps", steps), ("learning_rate", learning_rate)):
        if value is not None and not value > 0:
            raise InputError(f"{name} must be above 0")
    if out is None:
        raise InputError("--out is needed, to hold the model")
    from unsay.tutoring import BUILT_IN_WORLD, TESTBED, teach_model

    if facts is not None:
        table, given = screen(read_table(Path(facts), chosen)), file_input(Path(facts))
    elif model == TESTBED:
        table = Table(world_queries(seed=chosen.seed), [])
        given = {"name": BUILT_IN_WORLD, "hash": f"seed {chosen.seed}"}
    else:
        raise InputError("a facts table is needed; `unsay world` writes one")
    for note in table.notes:
        warn(note)

    return teach_model(
        model,
        table.queries,
        given,
        Path(out),
        chosen,
        languages=None if languages is None else language_codes(languages),
        without=[without] if without else [],
        steps=steps,
        learning_rate=learning_rate,
    )
