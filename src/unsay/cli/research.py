"""The commands for experiments: the demo, invented facts, teaching and studies."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import unsay
from unsay.cli import erasure, render
from unsay.cli.app import Facts, Json, Languages, Out, app, present, show
from unsay.core.errors import InputError
from unsay.studies import protocols


@app.command(sort_key=0)
def demo(
    job: Annotated[
        Literal["languages", "person"],
        Parameter(help="Capitals in English alone beside COVER's sources, or a bot's customer."),
    ] = "languages",
    /,
    *,
    out: Out = Path("unsay-demo"),
    json: Json = False,
) -> int:
    """Show a job from start to end, on a small model."""
    return show(unsay.demo(out, job=job), json, erasure.demo if job == "person" else render.demo)


@app.command(sort_key=90)
def bench(
    name: Annotated[str, Parameter(help=f"One of {', '.join(protocols.PROTOCOLS)}.")],
    /,
    *,
    out: Out,
    size: Literal["small", "medium", "paper"] = "small",
    model: Annotated[
        list[str] | None, Parameter(help="A model, or `testbed`. Repeat it for several.")
    ] = None,
    data: Annotated[Path | None, Parameter(help="The protocol's data: see its page.")] = None,
    utility: Annotated[
        list[Path] | None, Parameter(help="SQuAD-layout or Belebele files, or folders of them.")
    ] = None,
    methods: Annotated[str | None, Parameter(help="Methods to compare, such as npo,rmu.")] = None,
    judge: Annotated[
        str | None, Parameter(help="What judges replies: `aliases`, a model, or MODEL@URL.")
    ] = None,
    allow_remote: Annotated[
        bool, Parameter(help="Allow a judge that is not on this machine.")
    ] = False,
    budgets: Annotated[str | None, Parameter(help="Budgets to try, such as 1,3.")] = None,
    languages: Annotated[
        str | None, Parameter(help="The languages of the news, such as en,ru,ha,ky.")
    ] = None,
    seeds: Annotated[str | None, Parameter(help="Seeds of training, such as 0,1,2.")] = None,
    seed: Annotated[int, Parameter(help="Seeds the world, teaching and the splits.")] = 0,
    devices: Annotated[int, Parameter(help="Workers: one a GPU, or sharing the cores.")] = 1,
    json: Json = False,
) -> int:
    """Run a resumable study, and write its tables and page."""
    options = present(
        data=data,
        utility=utility,
        judge=judge,
        languages=languages,
        allow_remote=allow_remote or None,
        methods=methods and methods.split(","),
        budgets=_numbers("--budgets", budgets, 1),
        seeds=_numbers("--seeds", seeds, 0),
    )
    result = unsay.bench(name, out, size=size, model=model, seed=seed, devices=devices, **options)
    single_run = protocols.PROTOCOLS[name].single_run
    return show(result, json, render.summary if single_run else render.study)


@app.command(sort_key=95)
def compare(
    *directories: Annotated[Path, Parameter(help="Runs on one table.")], json: Json = False
) -> int:
    """Test each run against the first, paired on facts."""
    return show(unsay.compare(*directories), json, render.comparison)


def _numbers(flag: str, text: str | None, least: int) -> list[int] | None:
    if text is None:
        return None
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) >= least for part in parts):
        raise InputError(f"{flag} takes whole numbers from {least} up, joined by commas")
    return list(dict.fromkeys(map(int, parts)))


@app.command(sort_key=70)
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
    result = unsay.world(
        out,
        people=people,
        languages=languages,
        attributes=attributes,
        forget=forget,
        holdout=holdout,
        forget_set=forget_set,
        seed=seed,
    )
    return show(result, json, render.fields)


@app.command(sort_key=80)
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
    settings = present(seed=seed, language=language, encoding=encoding, device=device)
    result = unsay.teach(
        model,
        facts,
        out,
        languages=languages,
        without=without,
        steps=steps,
        learning_rate=learning_rate,
        **settings,
    )
    return show(result, json, render.fields)
