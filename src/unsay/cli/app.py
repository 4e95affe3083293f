"""The application, and the parameters and output that its commands share."""

import json as json_module
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from unsay.cli import render
from unsay.settings import read_settings
from unsay.settings.fields import SettingsGroup

app = App(
    name="unsay",
    help="Make a language model forget facts in every language, and show how far that worked.",
    version=lambda: version("unsay"),
    default_parameter=Parameter(negative=()),
    help_epilogue="`unsay list settings` explains every setting.",
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)

SettingsFile = Annotated[
    Path | None, Parameter(name="--settings", help="A TOML file of settings. Flags override it.")
]
Json = Annotated[bool, Parameter(help="Print one JSON value instead of text.")]
Gate = Annotated[bool, Parameter(help="Exit with 1 on anything but a pass.")]
AUDITED = "audited"
Require = Annotated[
    Literal["audited"] | None, Parameter(help="Exit with 1 on a pass that tested outputs only.")
]
Model = Annotated[str, Parameter(help="A Transformers model, by name or folder.")]
Facts = Annotated[
    Path, Parameter(help="The facts: a CSV, xlsx, JSON or Parquet file, or a folder.")
]
Out = Annotated[Path, Parameter(help="A new directory, or the one that this command began.")]
Directory = Annotated[Path, Parameter(help="A run directory.")]
Languages = Annotated[
    list[str] | None, Parameter(consume_multiple=True, help="Languages, such as en,de,th.")
]


def given(flags: SettingsGroup | None, file: Path | None) -> dict[str, Any]:
    values = flags.model_dump(exclude_unset=True) if flags else {}
    if _demands_audit(values.get("require")):
        languages = [name for name in values.pop("require").split(",") if name != AUDITED]
        values |= {"require": ",".join(languages)} if languages else {}
    return (read_settings(file) if file else {}) | values


def _demands_audit(require: str | None) -> bool:
    """`--require` names source languages, and also the assurance that `--gate` demands."""
    return AUDITED in (require or "").split(",")


def present(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def show(result: Any, as_json: bool, text: Callable[[Any], str]) -> int:
    try:
        print(json_module.dumps(result, indent=2, ensure_ascii=False) if as_json else text(result))
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all it wants. The exit code stands.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def exit_code(verdict: str | None, assurance: str | None, gate: bool, require: str | None) -> int:
    if _demands_audit(require):
        return int(verdict != "pass" or assurance != AUDITED)
    return int(verdict == "fail" or (gate and verdict != "pass"))


def judged(
    result: dict[str, Any],
    as_json: bool,
    gate: bool,
    require: str | None,
    text: Callable[[Any], str] = render.summary,
) -> int:
    show(result, as_json, text)
    return exit_code(result["verdict"], result["assurance"], gate, require)
