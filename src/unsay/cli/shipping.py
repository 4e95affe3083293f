"""`unsay export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import unsay
from unsay.api.shipping import MAX_QUERIES, Format
from unsay.api.types import Result
from unsay.cli import render
from unsay.cli.app import Directory, Gate, Json, app, show


@app.command(sort_key=65)
def export(
    directory: Directory,
    /,
    *,
    format: Annotated[Format, Parameter(help="A PEFT adapter on the original, or a GGUF file.")],
    out: Annotated[Path, Parameter(help="The folder or file to write. It must not exist.")],
    like: Annotated[Path | None, Parameter(help="The original's GGUF file.")] = None,
    server: Annotated[
        str | None, Parameter(help="The llama-server that measures it. Default: the one on PATH.")
    ] = None,
    max_queries: Annotated[
        int, Parameter(help="The most forget prompts on which it is measured again.")
    ] = MAX_QUERIES,
    gate: Gate = False,
    json: Json = False,
) -> int:
    """Write a run's model as an adapter or as GGUF, and measure it again if it was rounded."""
    result = unsay.export(
        directory, format=format, out=out, like=like, server=server, max_queries=max_queries
    )
    show(result, json, _text)
    return int(result["verdict"] == "fail" or (gate and result["verdict"] != "pass"))


def _text(result: Result) -> str:
    shown = ("path", "rank", "matrices", "error", "tensors", "run_verdict")
    parts = [render.fields({name: result[name] for name in shown if name in result})]
    if "report" in result:
        parts += ["The export, measured again:", render.summary(result)]
    elif result["verdict"] == "not run":
        parts += ["Verdict on the export: not run", *result.get("commands", ())]
    return "\n\n".join(parts)
