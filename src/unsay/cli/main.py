"""Every failure as one line and an exit code."""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from cyclopts import CycloptsError
from pydantic import ValidationError

from unsay.cli import commands, console, listings, research, shipping  # noqa: F401 - adds commands
from unsay.cli.app import app
from unsay.core.errors import InputError, UnsayError, first_line
from unsay.core.processes import is_launched
from unsay.settings import describe

_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")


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
    if _HUGE_PAGES.exists():
        # PyTorch reads it once. Page faults on fresh logits otherwise cost more than their softmax.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        if is_launched():
            from unsay.engine.distributed.runtime import join_launcher

            if not join_launcher():
                return 0
        with console.showing_progress():
            return int(app(arguments, exit_on_error=False, print_error=False) or 0)
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("UNSAY_DEBUG"):
            raise
        code, message = _explain(error)
        print(f"unsay: {console.one_line(message)}", file=sys.stderr)
        return code
