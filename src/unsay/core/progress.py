"""How long work reports itself. Silent unless a display is installed, as the command does."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def task(title: str, total: int) -> Iterator[Advance]:
    """Yield a function to call with each amount of work done."""
    show = display.get()
    if show is None:
        yield lambda done: None
    else:
        with show(title, total) as advance:
            yield advance


def warn(message: str) -> None:
    logging.getLogger("unsay").warning(message)
