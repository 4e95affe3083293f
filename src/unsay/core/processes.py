"""Work that is done once, though several processes run the same code: writing, above all."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar

from unsay.core.errors import UnsayError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Group(Protocol):
    """The processes that run one job side by side."""

    rank: int
    size: int

    def gather(self, purpose: Any, value: Any = None) -> list[Any]:
        """Every process's value, in every process. All must call it, with an equal `purpose`."""


group: ContextVar[Group | None] = ContextVar("group", default=None)
"""None outside such a job, and within a `main_only` function."""


def is_launched() -> bool:
    """Whether torchrun or `accelerate launch` started this process, and others beside it."""
    return "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def main_only(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The first process calls it once all have come this far. All get its result, or its error."""

    @wraps(function)
    def shared(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if not (processes := group.get()):
            return function(*arguments, **options)
        processes.gather(function.__qualname__)
        outcome: Any = None
        if processes.rank == 0:
            token = group.set(None)
            try:
                outcome = function(*arguments, **options)
            except UnsayError as error:
                outcome = error
            finally:
                group.reset(token)
        result: Result = processes.gather(function.__qualname__, outcome)[0]
        if isinstance(result, UnsayError):
            raise outcome or result
        return result

    return shared
