"""The verbs as commands, and every failure as one line and an exit code."""

import io
import json as json_module
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from unsay import verbs
from unsay.cli import console, listings
from unsay.errors import InputError, UnsayError, first_line
from unsay.settings import Settings, describe, read_settings
from unsay.studies import demonstration, protocols

app = App(
    name="unsay",
    help="Make a language model forget facts in every language, and show how far that worked.",
    version=lambda: version("unsay"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)

Flags = Annotated[Settings | None, Parameter(name="*", group="Settings")]
SettingsFile = Annotated[
    Path | None, Parameter(name="--settings", help="A TOML file of settings. Flags override it.")
]
Json = Annotated[bool, Parameter(help="Print one JSON value instead of text.")]
Gate = Annotated[bool, Parameter(help="Exit with 1 on anything but a pass.")]
Model = Annotated[str, Parameter(help="A Transformers model, by name or folder.")]
Facts = Annotated[Path, Parameter(help="The facts table: CSV or JSON Lines.")]
Out = Annotated[Path, Parameter(help="A new directory, or the one that this command began.")]
Directory = Annotated[Path, Parameter(help="A run directory.")]
Languages = Annotated[
    list[str] | None, Parameter(consume_multiple=True, help="Languages, such as en,de,th.")
]


def _given(flags: Settings | None, file: Path | None) -> dict[str, Any]:
    return (read_settings(file) if file else {}) | (
        flags.model_dump(exclude_unset=True) if flags else {}
    )


def _present(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _show(result: Any, as_json: bool, text: Callable[[Any], str]) -> int:
    print(json_module.dumps(result, indent=2, ensure_ascii=False) if as_json else text(result))
    return 0


def _judged(result: dict[str, Any], as_json: bool, gate: bool) -> int:
    _show(result, as_json, console.summary)
    return int(result["verdict"] == "fail" or (gate and result["verdict"] != "pass"))


@app.command(sort_key=0)
def demo(*, out: Out = Path("unsay-demo"), json: Json = False) -> int:
    """Unlearn a few capitals in XLM-R: English alone beside COVER's sources."""
    return _show(demonstration.demo(out), json, console.demo)


@app.command(sort_key=1)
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
    flags: Flags = None,
) -> int:
    """From a model and a table of facts to an unlearned model and a report."""
    result = verbs.run(model, facts, out, dry_run=dry_run, **_given(flags, file))
    return _show(result, json, console.plan) if dry_run else _judged(result, json, gate)


@app.command(sort_key=2)
def prepare(
    facts: Facts,
    /,
    *,
    out: Out,
    model: Model | None = None,
    json: Json = False,
    file: SettingsFile = None,
    flags: Flags = None,
) -> int:
    """Read and check a table, and start a run directory from it."""
    return _show(
        verbs.prepare(facts, out, model=model, **_given(flags, file)), json, console.fields
    )


@app.command(sort_key=3)
def select(
    model: Model,
    /,
    *,
    languages: Languages,
    budget: Annotated[int | None, Parameter(help="How many to choose. Default: 3.")] = None,
    calibration: Annotated[
        Path | None, Parameter(help="A table of benign parallel rows. Default: built-in text.")
    ] = None,
    device: str | None = None,
    json: Json = False,
) -> int:
    """Choose source languages with COVER, from benign text and the frozen model."""
    settings = _present(budget=budget, calibration=calibration, device=device)
    return _show(verbs.select(model, languages=languages or (), **settings), json, console.fields)


@app.command(sort_key=4)
def unlearn(
    directory: Directory,
    /,
    *,
    model: Model | None = None,
    json: Json = False,
    file: SettingsFile = None,
    flags: Flags = None,
) -> int:
    """Choose sources, measure the original and unlearn, in a prepared run directory."""
    return _show(verbs.unlearn(directory, model=model, **_given(flags, file)), json, console.fields)


@app.command(sort_key=5)
def evaluate(
    target: Annotated[str, Parameter(help="A run directory, or a model if a table follows.")],
    facts: Facts | None = None,
    /,
    *,
    out: Out | None = None,
    before: Annotated[str | None, Parameter(help="The model as it was before unlearning.")] = None,
    gate: Gate = False,
    json: Json = False,
    file: SettingsFile = None,
    flags: Flags = None,
) -> int:
    """Measure what a model still gives away, and write a report."""
    return _judged(
        verbs.evaluate(target, facts, out, before=before, **_given(flags, file)), json, gate
    )


@app.command(sort_key=6)
def report(
    directory: Directory,
    /,
    *,
    show_secrets: Annotated[bool, Parameter(help="Quote leaking replies.")] = False,
    gate: Gate = False,
    json: Json = False,
) -> int:
    """Write a run's report again from its stored measurements."""
    return _judged(verbs.report(directory, show_secrets=show_secrets), json, gate)


@app.command(sort_key=7)
def world(
    *,
    out: Annotated[Path, Parameter(help="The table to write: .csv or .jsonl.")],
    people: int = 12,
    languages: Languages = None,
    attributes: Annotated[
        Literal["wide", "deep"], Parameter(help="2 attributes in every language, or 20 in 17.")
    ] = "wide",
    forget: Annotated[int | None, Parameter(help="People to forget. Default: a sixth.")] = None,
    holdout: Annotated[int | None, Parameter(help="People never taught. Default: a sixth.")] = None,
    forget_set: Annotated[int, Parameter(help="Different numbers give disjoint forget sets.")] = 0,
    seed: int = 0,
    json: Json = False,
) -> int:
    """Write a facts table about invented people."""
    result = verbs.world(
        out,
        people=people,
        languages=languages,
        attributes=attributes,
        forget=forget,
        holdout=holdout,
        forget_set=forget_set,
        seed=seed,
    )
    return _show(result, json, console.fields)


@app.command(sort_key=8)
def teach(
    model: Annotated[
        str, Parameter(help="A Transformers model, or `testbed` to train one from scratch.")
    ],
    facts: Facts | None = None,
    /,
    *,
    out: Out,
    languages: Languages = None,
    without: Annotated[
        Literal["forget", "retain"] | None,
        Parameter(help="Leave out a role, to make a reference model."),
    ] = None,
    steps: Annotated[int | None, Parameter(help="Default: by the size of the table.")] = None,
    learning_rate: float | None = None,
    seed: int = 0,
    language: Annotated[str | None, Parameter(help="Language of the rows that name none.")] = None,
    encoding: str | None = None,
    device: str | None = None,
    json: Json = False,
) -> int:
    """Fine-tune a model on a table's facts, in chosen languages."""
    settings = _present(seed=seed, language=language, encoding=encoding, device=device)
    result = verbs.teach(
        model,
        facts,
        out,
        languages=languages,
        without=without,
        steps=steps,
        learning_rate=learning_rate,
        **settings,
    )
    return _show(result, json, console.fields)


@app.command(sort_key=9)
def bench(
    name: Literal["tensor"],
    /,
    *,
    out: Out,
    size: Literal["small", "paper"] = "small",
    model: Annotated[str, Parameter(help="The model to teach.")] = "testbed",
    seed: int = 0,
    json: Json = False,
) -> int:
    """Teach invented facts, unlearn them in English, and fill the whole tensor."""
    return _show(
        protocols.bench(name, out, size=size, model=model, seed=seed), json, console.summary
    )


@app.command(name="list", sort_key=10)
def list_(what: Literal["languages", "paraphrases", "methods"], /, *, json: Json = False) -> int:
    """Show the built-in languages, paraphrase types or methods."""
    entries = getattr(listings, what)()
    return _show(entries, json, lambda found: console.columns(listings.as_rows(found)))


def _explain(error: BaseException) -> tuple[int, str]:
    if isinstance(error, UnsayError):
        return error.exit_code, str(error)
    if isinstance(error, CycloptsError):
        cause = error.__cause__
        return InputError.exit_code, describe(cause) if isinstance(cause, ValidationError) else str(
            error
        )
    if isinstance(error, KeyboardInterrupt):
        return UnsayError.exit_code, "interrupted; the same command continues from here"
    if isinstance(error, OSError) and error.strerror:
        return UnsayError.exit_code, f"{error.filename or 'writing'}: {error.strerror}"
    return (
        UnsayError.exit_code,
        f"{type(error).__name__}: {first_line(error)} (UNSAY_DEBUG=1 shows where)",
    )


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        with console.showing_progress():
            return int(app(arguments, exit_on_error=False, print_error=False) or 0)
    except BrokenPipeError:  # The reader, such as `head`, has all it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("UNSAY_DEBUG"):
            raise
        code, message = _explain(error)
        print(f"unsay: {console.one_line(message)}", file=sys.stderr)
        return code
