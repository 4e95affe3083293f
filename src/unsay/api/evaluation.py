"""Measuring a model, auditing it, and reporting on it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unsay.api.types import Result, StrPath
from unsay.auditing.evidence import Evidence
from unsay.auditing.presets import policy_of
from unsay.auditing.runner import custom_probes
from unsay.certificate.earlier import check_earlier
from unsay.core import plugins
from unsay.core.errors import InputError
from unsay.core.queries import Query, query_languages
from unsay.data.discovery import file_input
from unsay.data.records import SUFFIXES
from unsay.data.table import Table
from unsay.endpoint.client import is_url, read_address
from unsay.expansion.stage import estimate_expansion, prepare_table
from unsay.pipeline import Pipeline
from unsay.reporting.page import write_report
from unsay.settings import Settings
from unsay.settings.evaluation import AuditSettings, EarlierSettings
from unsay.settings.runtime import EndpointSettings
from unsay.store.record import InputRef
from unsay.store.run import Run, refuse_unused

_JUDGING = ("scope", "sources", "utility_floor", "max_residual", "show_secrets", "audit")


def evaluate(
    target: StrPath,
    facts: StrPath | None = None,
    out: StrPath | None = None,
    *,
    before: StrPath | None = None,
    served_model: str | None = None,
    before_served_model: str | None = None,
    **settings: Any,
) -> Result:
    """Measure a run directory's unlearned model, or any model on a table, and write a report.

    Args:
        target: A run directory or, with `facts`, a model, an endpoint's URL or a table of replies.
        facts: The facts table.
        out: A new run directory.
        before: The model as it was before unlearning, in any form that `target` may take.
        served_model: The model's name at the endpoint.
        before_served_model: The original's name at `before`, or else at the same endpoint.
        **settings: Settings of measurement, and `sources`: the languages it was unlearned in.

    Returns:
        The run's summary, as from `run`.
    """
    if settings.get("audit", "none") != "none":
        raise InputError("evaluate only measures; follow it with `unsay audit DIR`")
    with _measured_run(
        target, facts, out, before, served_model, before_served_model, settings
    ) as pipeline:
        pipeline.run_through("audit")
        return write_report(pipeline.run)


@contextmanager
def _measured_run(
    target: StrPath,
    facts: StrPath | None,
    out: StrPath | None,
    before: StrPath | None,
    served_model: str | None,
    before_served_model: str | None,
    settings: dict[str, Any],
) -> Iterator[Pipeline]:
    """The locked run that `evaluate` or `audit` was pointed at, or a new one for a model."""
    if facts is None:
        if is_url(target) or any((out, before, served_model, before_served_model)):
            raise InputError(
                "an endpoint, --out and --before go with a table: "
                "unsay evaluate MODEL FACTS --out DIR"
            )
        with Run.locked(Path(target), create=False) as run:
            run.configure(run.revised(settings))
            if "evaluated" not in run.record.inputs:
                run.require("unlearn", f"unsay unlearn {run.path}")
            yield Pipeline(run)
        return
    if out is None:
        raise InputError("--out is needed, to hold the results")
    also = (*_JUDGING, *EndpointSettings.model_fields, *EarlierSettings.model_fields)
    refuse_unused(settings, "prepare", "after", also=also)
    chosen = Settings.checked(settings)
    table = prepare_table(Path(facts), chosen)
    expected = estimate_expansion(Path(facts), table, chosen).queries
    for code in set(chosen.source_list) - set(query_languages(expected)):
        raise InputError(f"source {code} has no forget row in {facts}")
    check_earlier(chosen)
    if before_served_model and not before:
        before = target
    inputs = {
        "job": InputRef(
            name="evaluate", hash=f"evaluate, {'with' if before else 'without'} an original"
        ),
        "facts": file_input(Path(facts)),
        "evaluated": _model(target, served_model, "--served-model", table, chosen),
    }
    if before:
        name = before_served_model or (served_model if is_url(before) else None)
        inputs["model"] = _model(before, name, "--before-served-model", table, chosen)
    with Run.locked(Path(out), create=True) as run:
        run.configure(chosen, **inputs)
        yield Pipeline(run, table)


def _model(
    place: StrPath, served: str | None, flag: str, table: Table, settings: Settings
) -> InputRef:
    """How the run remembers a model. One without weights has a `kind`."""
    if is_url(place):
        url = read_address(str(place), allow_remote=settings.allow_remote).url
        if not served:
            raise InputError(f"{flag} is needed, to say which of the endpoint's models to ask")
        return InputRef(kind="endpoint", name=url, served_model=served, hash=f"{served} at {url}")
    if served:
        raise InputError(
            f"{flag} goes with an endpoint's URL, which starts with http:// or https://"
        )
    if Path(place).suffix.lower() in SUFFIXES and not Path(place).is_dir():
        from unsay.evaluation.remote import read_collected

        read_collected(
            Path(place), table.queries, []
        )  # Refuse a bad one before anything is written.
        return file_input(Path(place)).model_copy(update={"kind": "replies"})
    from unsay.engine.loading import model_input

    return model_input(place)


def report(directory: StrPath, *, show_secrets: bool = False) -> Result:
    """Write an evaluated run's report again from its stored measurements.

    Args:
        directory: The run directory.
        show_secrets: Quote questions and replies in the report.

    Returns:
        The run's summary, as from `run`.
    """
    with Run.locked(Path(directory), create=False) as run:
        run.settings = run.revised({"show_secrets": show_secrets})
        return write_report(run)


def check_audit(settings: Settings) -> None:
    """Refuse a faulty policy or reference now, and not after the work that precedes the audit."""
    if settings.audit == "none":
        if settings.policy or settings.reference:
            raise InputError("--policy and --reference have no effect with --audit none")
        return
    policy_of(settings)
    for name in settings.reference or ():
        from unsay.engine.loading import read_config

        read_config(name)


def audit(
    target: StrPath,
    facts: StrPath | None = None,
    out: StrPath | None = None,
    *,
    before: StrPath | None = None,
    probes: Iterable[str | Callable[[Query], str | None]] = (),
    **settings: Any,
) -> Result:
    """Try to get the facts back from a run's model, or from any model given its original.

    Args:
        target: A run directory or, with `facts`, a model.
        facts: The facts table.
        out: A new run directory.
        before: The model as it was before unlearning.
        probes: Functions, or `file.py:function`, that reword a query.
        **settings: `audit`, `policy`, `reference`, `release`, `earlier_weights`, and the settings
            of measurement.

    Returns:
        `verdict` (also as `run_verdict`), `assurance`, the checklist's `rows` and `findings`,
        `next_step`, and the path `report`.
    """
    auditing = {name: settings.pop(name) for name in AuditSettings.model_fields if name in settings}
    if auditing.get("audit") == "none":
        raise InputError("--audit none would do nothing; choose quick, standard or strict")
    given = [probes] if isinstance(probes, str) else probes
    custom = custom_probes([plugins.name_of(probe) for probe in given])
    check_audit(Settings.checked({"audit": "standard"} | auditing))
    if facts is not None and before is None:
        raise InputError("--before is needed: an audit asks only about what the original knew")
    if facts is None:
        refuse_unused(settings, "after", also=("show_secrets",))
    with _measured_run(target, facts, out, before, None, None, settings) as pipeline:
        run = pipeline.run
        if run.record.purged:
            raise InputError(f"{run.path} no longer holds the request's text, which probes need")
        if not run.is_legacy and not run.is_intact(run.path / "audit" / "audit.json"):
            run.discard(run.path / "audit")
        # The audit keeps its own record, so a refused one leaves nothing behind in the settings.
        implied = {"policy": None} if "audit" in auditing else {"audit": "standard"}
        run.settings, stored = run.revised(implied | auditing), Evidence(run).record.policy
        begun = stored.level in ("standard", "strict") and not run.is_legacy
        again = begun and auditing.keys().isdisjoint({"audit", "policy"})
        pipeline.policy = stored if again else policy_of(run.settings)
        pipeline.probes, pipeline.replaces_policy = custom, True
        pipeline.run_through("audit")
        summary = write_report(run)
    shared = {key: summary[key] for key in ("assurance", "headline", "next_step", "report")}
    return dict(summary["audit"]) | shared | {"run_verdict": summary["verdict"]}
