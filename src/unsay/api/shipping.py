"""Exporting a run's model, and measuring it again where the export is not the same model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from unsay.api.evaluation import evaluate
from unsay.api.types import Result, StrPath
from unsay.core.errors import InputError, UnsayError, unknown
from unsay.core.files import remove
from unsay.core.progress import warn
from unsay.reporting.page import write_report
from unsay.store.run import Run

if TYPE_CHECKING:
    from unsay.shipping.retest import Retest

Format = Literal["adapter", "gguf"]
MAX_QUERIES = 1000

_PURGED = (
    "The export differs from the measured model by rounding, which can undo unlearning, and the "
    "run's prompts were purged. Measure it on the request's table with `unsay evaluate`."
)
_NO_SERVER = (
    "Rounding can undo unlearning, and this file was not measured: llama-server is not on PATH. "
    "Run the two commands before you ship it."
)


def export(
    directory: StrPath,
    *,
    format: Format,
    out: StrPath,
    like: StrPath | None = None,
    server: StrPath | None = None,
    max_queries: int = MAX_QUERIES,
) -> Result:
    """Write a run's measured model as a PEFT adapter or a GGUF file.

    Args:
        directory: The run directory.
        format: `adapter`, a LoRA adapter on the original, or `gguf`.
        out: The folder or file to write. It must not exist.
        like: For `gguf`, the original's GGUF file.
        server: For `gguf`, the program `llama-server`, if it is not on PATH.
        max_queries: The most forget prompts on which the export is measured again.

    Returns:
        The export's `path` and `verdict`, the `run_verdict`, `notes`, and what was written. An
        export that was measured again has `residual_access`, `retained_access`, `checks` and
        `report`. One that could not be has the verdict `not run`, and the `commands` that do it.
    """
    path = Path(out).absolute()
    _check_arguments(Path(directory), format, path, like, server, max_queries)
    with Run.locked(Path(directory).resolve(), create=False) as run:
        run.require("after", f"unsay evaluate {directory}")
        if like is None:
            result = _export_adapter(run, path, max_queries)
        else:
            result = _export_gguf(run, path, Path(like), server, max_queries)
        verdict = write_report(run)["verdict"]
    for note in result["notes"]:
        warn(note)
    return {
        "format": format,
        "path": str(path),
        "verdict": verdict,
        "run_verdict": verdict,
    } | result


def _check_arguments(
    directory: Path,
    format: str,
    out: Path,
    like: StrPath | None,
    server: StrPath | None,
    max_queries: int,
) -> None:
    if format not in get_args(Format):
        raise unknown("format", format, get_args(Format))
    if format == "gguf" and like is None:
        raise InputError("--format gguf needs --like, the original's GGUF file")
    if format == "adapter" and (like is not None or server is not None):
        raise InputError("--like and --server go with --format gguf")
    if max_queries < 1:
        raise InputError("--max-queries must be 1 or more")
    if out.exists() or out.is_symlink():
        raise InputError(f"--out {out} exists, and nothing is overwritten; choose another")
    for name in ("model", "private"):
        if out.resolve().is_relative_to((directory / name).resolve()):
            raise InputError(f"--out {out} is inside the run's {name} folder; choose another")


def _export_adapter(run: Run, out: Path, max_queries: int) -> Result:
    from unsay.shipping.adapter import REMOVABLE, TOLERANCE, write_adapter
    from unsay.shipping.retest import Retest
    from unsay.shipping.update import Update

    is_lora = run.done("unlearn") and run.settings.weights == "lora"
    written = write_adapter(Update.of(run), out, run.settings.lora_rank if is_lora else None)
    if written["error"] <= TOLERANCE:
        return written | {"notes": [REMOVABLE]}
    if run.record.purged:
        return written | {"verdict": "not run", "notes": [REMOVABLE, _PURGED]}
    rounded = (
        "The run's model was rounded when it was saved, and no adapter holds that rounding, so "
        "the adapter was measured by itself. With --export-dtype fp32, the two are the same model."
    )
    with _removing(out, on=BaseException):
        measured = _measure(Retest(run, out, max_queries), str(out))
    return written | measured | {"notes": [REMOVABLE, rounded]}


def _export_gguf(
    run: Run, out: Path, like: Path, server: StrPath | None, max_queries: int
) -> Result:
    from unsay.shipping.gguf_file import GgufFile
    from unsay.shipping.retest import Retest
    from unsay.shipping.server import find_server, serving
    from unsay.shipping.update import Update

    program = find_server(None if server is None else str(server))
    original, update = GgufFile(like), Update.of(run)
    written, encoder = original.write_updated(update, out), update.original.encoder
    del original, update  # Measuring loads the original again.
    if run.record.purged:
        return written | {"verdict": "not run", "notes": [*written["notes"], _PURGED]}
    retest = Retest(run, out, max_queries)
    if not encoder.chat:
        retest.ask_as_base_model(encoder)
    if not program:
        notes = [*written["notes"], _NO_SERVER]
        return written | {"verdict": "not run", "commands": retest.commands(), "notes": notes}
    try:
        with (
            _removing(out, on=KeyboardInterrupt),
            serving(program, retest.server_arguments, retest.folder / "server.log") as served,
        ):
            return written | _measure(retest, *served)
    except UnsayError as error:
        serve, ask = retest.commands()
        raise UnsayError(
            f"{out} was written, but not measured: {error}. Before you ship it, run `{serve}` "
            f"and then `{ask}`"
        ) from error


@contextmanager
def _removing(out: Path, on: type[BaseException]) -> Iterator[None]:
    """An export whose measurement broke off would be in the way of the same command."""
    try:
        yield
    except on:
        remove(out)
        raise


def _measure(retest: "Retest", target: str, served_model: str | None = None) -> Result:
    before = retest.run.record.inputs["model"].name
    summary = evaluate(
        target,
        retest.facts,
        retest.out,
        before=before,
        served_model=served_model,
        **retest.settings,
    )
    kept = (
        "verdict",
        "sources",
        "residual_access",
        "retained_access",
        "replies",
        "checks",
        "report",
    )
    return {name: summary[name] for name in kept}
