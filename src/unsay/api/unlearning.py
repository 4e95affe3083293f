"""Choosing sources and unlearning, alone or as part of a whole run."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from unsay.api.evaluation import check_audit
from unsay.api.types import Result, StrPath
from unsay.auditing.presets import policy_of
from unsay.certificate.earlier import check_earlier
from unsay.core import plugins
from unsay.core.errors import InputError
from unsay.core.languages import language_codes
from unsay.core.progress import warn
from unsay.core.queries import Query, query_languages, source_candidates
from unsay.data.discovery import file_input
from unsay.data.table import Table
from unsay.expansion.stage import REVIEW_SHEET, estimate_expansion, prepare_table, take_review
from unsay.pipeline import Pipeline
from unsay.reporting.obstacles import obstacles
from unsay.reporting.page import write_report
from unsay.settings import Settings
from unsay.store.record import InputRef
from unsay.store.run import Run, refuse_unused

_UNLEARNING = InputRef(name="unlearn", hash="unlearn")


def _other_inputs(settings: Settings, given: Iterable[str]) -> dict[str, InputRef]:
    """The calibration text, and the code of those plug-ins that this command names."""
    inputs = {"calibration": file_input(Path(settings.calibration))} if settings.calibration else {}
    for kind in {"method", "selector", "metric"}.intersection(given):
        if (name := getattr(settings, kind)) and (digest := plugins.source_hash(kind, name)):
            inputs[kind] = InputRef(name=plugins.label(name), hash=digest)
    return inputs


def _with_given_beta(directory: Run, settings: Settings, given: Collection[str]) -> Settings:
    """A run that has begun to unlearn without this beta goes on without it."""
    explicit = settings.with_given_beta(given)
    begun = "unlearn" in directory.record.stages
    if begun and directory.settings.options == settings.options != explicit.options:
        warn(f"{directory.path} has begun to unlearn, and keeps the beta that it began with.")
        return settings
    return explicit


def run(
    model: StrPath, facts: StrPath, out: StrPath, *, dry_run: bool = False, **settings: Any
) -> Result:
    """Make a model forget a table's facts, measure what is left, and write a report.

    Args:
        model: A Transformers model, by name or folder.
        facts: A facts table, or documents.
        out: A new run directory, or the one that this call began.
        dry_run: Estimate time and memory instead, and write nothing.
        **settings: Any of `unsay list settings`.

    Returns:
        The run's summary: `verdict`, `checks`, `audit`, `sources`, `residual_access`,
        `retained_access`, and the paths `model` and `report`.
    """
    chosen = Settings.checked(settings)
    table = prepare_table(Path(facts), chosen)
    expected = estimate_expansion(Path(facts), table, chosen)
    check_earlier(chosen)
    check_run(expected.queries, chosen)
    if dry_run:
        return estimate_run(model, expected.queries, chosen, table.notes + expected.notes)
    inputs = {"facts": file_input(Path(facts))}
    with unlearning_run(model, inputs, out, table, chosen, settings) as pipeline:
        pipeline.run_through("audit")
        return write_report(pipeline.run)


def check_run(queries: Sequence[Query], settings: Settings) -> None:
    """Refuse a misspelt or impossible setting before anything is written."""
    settings.source_count(source_candidates(queries))
    from unsay.losses.methods import method_for
    from unsay.selection.select import selector_for

    method_for(settings), selector_for(settings)
    check_audit(settings)


def estimate_run(
    model: StrPath, queries: Sequence[Query], settings: Settings, notes: list[str]
) -> Result:
    from unsay.dry_run import plan

    reasons = obstacles(queries, settings)
    return plan(str(model), queries, settings) | {"notes": notes, "obstacles": reasons}


@contextmanager
def unlearning_run(
    model: StrPath,
    request: dict[str, InputRef],
    out: StrPath,
    table: Table,
    settings: Settings,
    given: Collection[str],
) -> Iterator[Pipeline]:
    """The locked and configured run. `given` names the settings that the caller gave."""
    from unsay.engine.loading import model_input

    inputs = request | {"model": model_input(model)} | _other_inputs(settings, given)
    with Run.locked(Path(out), create=True) as directory:
        settings = _with_given_beta(directory, settings, given)
        directory.configure(settings, job=_UNLEARNING, **inputs)
        yield Pipeline(directory, table, policy_of(settings))


def prepare(
    facts: StrPath,
    out: StrPath,
    *,
    model: StrPath | None = None,
    review: StrPath | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Result:
    """Read and check a table, build its prompts, and start a run directory from it.

    Args:
        facts: A facts table, or documents.
        out: The run directory.
        model: The model that `unlearn` will use.
        review: The directory's review sheet, with a person's verdicts and corrections.
        dry_run: Count the calls to the writer and translator, and write nothing.
        **settings: Any of `unsay list settings`.

    Returns:
        `languages`, `wordings`, `facts` (by role), `notes` and `directory`.
    """
    chosen = Run(Path(out)).revised(settings) if review else Settings.checked(settings)
    table = prepare_table(Path(facts), chosen)
    if dry_run:
        expected = estimate_expansion(Path(facts), table, chosen)
        return {
            "languages": query_languages(expected.queries),
            "wordings": len(expected.queries),
            "calls": {step: count for step, count in expected.calls.items() if count},
            "translations_per_source": expected.per_source,
            "notes": table.notes,
        }
    inputs = {"facts": file_input(Path(facts))}
    if model is not None:
        from unsay.engine.loading import model_input

        inputs["model"] = model_input(model)
    with Run.locked(Path(out), create=True) as directory:
        directory.configure(_with_given_beta(directory, chosen, settings), **inputs)
        Pipeline(directory, table).run_through("prepare")
        if review:
            take_review(directory, table, Path(review))
        sheet = directory.private / REVIEW_SHEET
        return directory.result("prepare") | {
            **({"review_sheet": str(sheet.resolve())} if sheet.exists() else {}),
            "notes": directory.record.notes,
            "directory": str(Path(out).resolve()),
        }


def select(model: StrPath, *, languages: str | Iterable[str], **settings: Any) -> Result:
    """Choose source languages with COVER, from benign text and the frozen model.

    Args:
        model: A Transformers model, by name or folder.
        languages: The languages to choose from and to cover.
        **settings: `budget`, and the other settings of source selection.

    Returns:
        `sources`, `chosen_by` and, from COVER, its `reasons` and `predicted_coverage`.
    """
    refuse_unused(settings, "select", also=["seed"])
    chosen = Settings.checked(settings)
    codes = language_codes(languages)
    if not codes:
        raise InputError("--languages names no language")
    chosen.source_count(codes)
    from unsay.engine.loading import fingerprint, load, on_devices
    from unsay.selection.select import SourceSelector

    def choose() -> Result:
        engine = cache(lambda: load(str(model), chosen))
        return SourceSelector(engine, fingerprint(str(model)), codes, codes, chosen).choose()

    return on_devices(choose, chosen)


def unlearn(directory: StrPath, *, model: StrPath | None = None, **settings: Any) -> Result:
    """Choose sources, measure the original and unlearn, in a prepared run directory.

    Args:
        directory: A directory that `prepare` made.
        model: The model, unless `prepare` was given it.
        **settings: Any of `unsay list settings`.

    Returns:
        `sources`, `method`, `steps`, `stopped_at`, and the path of the saved `model`.
    """
    with Run.locked(Path(directory), create=False) as prepared:
        prepared.require("prepare", f"unsay prepare FACTS --out {directory}")
        if model is None and "model" not in prepared.record.inputs:
            raise InputError(f"{directory} names no model; give one with --model")
        from unsay.engine.loading import model_input

        chosen = _with_given_beta(prepared, prepared.revised(settings), settings)
        inputs = {} if model is None else {"model": model_input(model)}
        prepared.configure(chosen, job=_UNLEARNING, **inputs, **_other_inputs(chosen, settings))
        Pipeline(prepared).run_through("unlearn")
        return prepared.result("unlearn") | {
            "sources": prepared.sources,
            "model": str((prepared.path / "model").resolve()),
        }
