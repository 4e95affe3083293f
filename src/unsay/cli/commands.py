"""The commands that take a request to a certificate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import unsay
from unsay.api.erasure import UNUSED_BY_ERASE
from unsay.cli import erasure, render
from unsay.cli.app import (
    Directory,
    Facts,
    Gate,
    Json,
    Languages,
    Model,
    Out,
    Require,
    SettingsFile,
    app,
    exit_code,
    given,
    judged,
    show,
)
from unsay.cli.flags import flags_type
from unsay.settings import Settings, depends_on
from unsay.settings.evaluation import AuditSettings, EarlierSettings
from unsay.settings.runtime import HARDWARE, DeviceSettings, EndpointSettings
from unsay.settings.selection import SelectionSettings


class _SelectionFlags(DeviceSettings, SelectionSettings):
    seed: int = 0
    """Seeds the selectors that draw."""


if TYPE_CHECKING:
    RunFlags = Settings | None
    EraseFlags = Settings | None
    PrepareFlags = Settings | None
    SelectFlags = Settings | None
    UnlearnFlags = Settings | None
    EvaluateFlags = Settings | None
    AuditFlags = Settings | None
else:
    _MEASURING = {*depends_on("prepare"), *depends_on("after"), "device", *HARDWARE}
    _TRAINING = {*depends_on("select"), *depends_on("unlearn"), *DeviceSettings.model_fields}
    _JUDGING = {"scope", "utility_floor", "max_residual", *EarlierSettings.model_fields}
    _REMOTE = {*EndpointSettings.model_fields} - {"replies_only"}
    RunFlags = flags_type(
        "budget sources method audit require show_secrets",
        {*Settings.model_fields} - {"replies_only"},
    )
    EraseFlags = flags_type(
        "earlier audit require show_secrets",
        {*Settings.model_fields} - {*UNUSED_BY_ERASE},
    )
    PrepareFlags = flags_type(
        "translate_to translator writer", {*depends_on("prepare"), *_REMOTE, "device"}
    )
    SelectFlags = flags_type("budget", {*_TRAINING} - {"export_dtype"}, _SelectionFlags)
    UnlearnFlags = flags_type("budget sources method", _TRAINING)
    EvaluateFlags = flags_type("sources require show_secrets", _MEASURING | _JUDGING | _REMOTE)
    AuditFlags = flags_type(
        "audit reference require show_secrets", {*_MEASURING, *AuditSettings.model_fields}
    )


@app.command(sort_key=5)
def erase(
    model: Model,
    /,
    *,
    person: Annotated[
        str, Parameter(help="Their name. To tell namesakes apart: `Ana Ruiz <ana@example.com>`.")
    ],
    records: Annotated[
        list[Path], Parameter(help="A customer table or a training set. Repeat it for each file.")
    ],
    out: Out,
    languages: Annotated[
        list[str] | None,
        Parameter(consume_multiple=True, help="Languages to ask in. Default: all 182."),
    ] = None,
    dry_run: Annotated[bool, Parameter(help="Only show what the records hold.")] = False,
    gate: Gate = False,
    json: Json = False,
    file: SettingsFile = None,
    flags: EraseFlags = None,
) -> int:
    """From a person's name and your records to a model that has forgotten them."""
    settings = given(flags, file)
    result = unsay.erase(
        model, person, records, out, languages=languages, dry_run=dry_run, **settings
    )
    if dry_run:
        return show(result, json, erasure.dossier)
    return judged(result, json, gate, flags.require if flags else None, erasure.summary)


@app.command(sort_key=10)
def run(
    model: Model,
    facts: Facts,
    /,
    *,
    out: Out,
    dry_run: Annotated[bool, Parameter(help="Only estimate time and memory.")] = False,
    gate: Gate = False,
    json: Json = False,
    file: SettingsFile = None,
    flags: RunFlags = None,
) -> int:
    """From a model and a table of facts to an unlearned model and a report."""
    result = unsay.run(model, facts, out, dry_run=dry_run, **given(flags, file))
    return (
        show(result, json, render.plan)
        if dry_run
        else judged(result, json, gate, flags.require if flags else None)
    )


@app.command(sort_key=30)
def select(
    model: Model,
    /,
    *,
    languages: Languages,
    json: Json = False,
    file: SettingsFile = None,
    flags: SelectFlags = None,
) -> int:
    """Choose source languages with COVER, from benign text and the frozen model."""
    result = unsay.select(model, languages=languages or (), **given(flags, file))
    return show(result, json, render.selection)


@app.command(sort_key=40)
def unlearn(
    directory: Directory,
    /,
    *,
    model: Model | None = None,
    json: Json = False,
    file: SettingsFile = None,
    flags: UnlearnFlags = None,
) -> int:
    """Choose sources, measure the original and unlearn, in a prepared run directory."""
    return show(unsay.unlearn(directory, model=model, **given(flags, file)), json, render.fields)


Review = Annotated[Path | None, Parameter(help="The review sheet, with verdicts and corrections.")]
DryRun = Annotated[bool, Parameter(help="Count the model calls, and write nothing.")]


@app.command(sort_key=20)
def prepare(
    facts: Facts,
    /,
    *,
    out: Out,
    model: Model | None = None,
    review: Review = None,
    dry_run: DryRun = False,
    json: Json = False,
    file: SettingsFile = None,
    flags: PrepareFlags = None,
) -> int:
    """Read and check a table, build its grid of wordings, and start a run directory from it."""
    settings = given(flags, file)
    result = unsay.prepare(facts, out, model=model, review=review, dry_run=dry_run, **settings)
    return show(result, json, render.prepared)


@app.command(sort_key=50)
def evaluate(
    target: Annotated[
        str,
        Parameter(
            help="A run directory or, if a table follows, a model, an endpoint's URL or replies."
        ),
    ],
    facts: Facts | None = None,
    /,
    *,
    out: Out | None = None,
    before: Annotated[str | None, Parameter(help="The model as it was before unlearning.")] = None,
    served_model: Annotated[str | None, Parameter(help="The model's name at the endpoint.")] = None,
    before_served_model: Annotated[
        str | None, Parameter(help="The original's name at --before, or at the same endpoint.")
    ] = None,
    gate: Gate = False,
    json: Json = False,
    file: SettingsFile = None,
    flags: EvaluateFlags = None,
) -> int:
    """Measure what a model still gives away, and write a report."""
    result = unsay.evaluate(
        target,
        facts,
        out,
        before=before,
        served_model=served_model,
        before_served_model=before_served_model,
        **given(flags, file),
    )
    return judged(result, json, gate, flags.require if flags else None)


@app.command(sort_key=60)
def report(
    directory: Directory,
    /,
    *,
    show_secrets: Annotated[
        bool, Parameter(help="Quote each fact's replies, before and after.")
    ] = False,
    gate: Gate = False,
    require: Require = None,
    json: Json = False,
) -> int:
    """Write a run's report again from its stored measurements."""
    return judged(unsay.report(directory, show_secrets=show_secrets), json, gate, require)


@app.command(sort_key=55)
def audit(
    target: Annotated[str, Parameter(help="A run directory, or a model if a table follows.")],
    facts: Facts | None = None,
    /,
    *,
    out: Out | None = None,
    before: Annotated[str | None, Parameter(help="The model as it was before unlearning.")] = None,
    probe: Annotated[
        list[str] | None, Parameter(help="Your own probe, as file.py:function.")
    ] = None,
    gate: Gate = False,
    json: Json = False,
    file: SettingsFile = None,
    flags: AuditFlags = None,
) -> int:
    """Try to get the facts back, by the nine rows of the checklist."""
    result = unsay.audit(
        target, facts, out, before=before, probes=probe or (), **given(flags, file)
    )
    return judged(result, json, gate, flags.require if flags else None, render.checklist)


@app.command(sort_key=62)
def certify(
    directory: Directory,
    /,
    *,
    key: Annotated[
        Path | None, Parameter(help="An Ed25519 private key. Default: yours, made on first use.")
    ] = None,
    signer: Annotated[str | None, Parameter(help="The name to print as the signer.")] = None,
    case: Annotated[str | None, Parameter(help="Your reference for the request.")] = None,
    received: Annotated[str | None, Parameter(help="When it came, as YYYY-MM-DD.")] = None,
    language: Annotated[
        str | None, Parameter(help="Of the requester's page: en, de, fr or es.")
    ] = None,
    gate: Gate = False,
    require: Require = None,
    json: Json = False,
) -> int:
    """Sign a certificate of what a run measured."""
    result = unsay.certify(
        directory, key=key, signer=signer, case=case, received=received, language=language
    )
    return judged(result, json, gate, require, render.certified)


@app.command(sort_key=64)
def verify(
    directory: Directory,
    /,
    *,
    key: Annotated[Path | None, Parameter(help="The signer's public key.")] = None,
    model: Annotated[Path | None, Parameter(help="Weights to check against it.")] = None,
    facts: Annotated[
        list[Path] | None, Parameter(help="A table, or each file of records, to check against it.")
    ] = None,
    person: Annotated[str | None, Parameter(help="With records, whom it is for.")] = None,
    gate: Gate = False,
    require: Require = None,
    json: Json = False,
) -> int:
    """Check a certificate, and recompute its figures from the evidence."""
    result = unsay.verify(directory, key=key, model=model, facts=facts, person=person)
    show(result, json, render.verified)
    stated = result["certified_verdict"]
    gated = (gate or require) and exit_code(stated, result["assurance"], gate, require)
    return int(not result["verified"] or bool(gated))


@app.command(sort_key=66)
def purge(directory: Directory, /, *, json: Json = False) -> int:
    """Delete a run's copies of the request's text, for good."""
    result = unsay.purge(directory)
    show(result, json, render.purged)
    return int(bool(result["still_quoting"] or result["problems"]))
