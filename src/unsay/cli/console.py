"""What the command prints. Results go to standard output, all else to standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import regex
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from unsay.core import progress


def one_line(message: str) -> str:
    """Users' text cannot break the line or steer the terminal."""
    return regex.sub(r"[\p{Cc}\s]+", " ", message).strip()


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"note: {one_line(record.getMessage())}", file=sys.stderr)


@contextmanager
def _bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    console, started = Console(stderr=True), time.monotonic()
    columns = (TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    if not console.is_terminal:
        print(f"{title} ...", file=sys.stderr, flush=True)
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.advance(task, done)
    print(f"{title}: done in {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    logger, handler, token = logging.getLogger("unsay"), _Notes(), progress.display.set(_bar)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        progress.display.reset(token)
