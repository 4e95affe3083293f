"""Declaring a loss: what it needs from the engine, and which options it takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from unsay.core.errors import unknown
from unsay.core.scores import Need, Scores

if TYPE_CHECKING:
    from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., "Tensor"])


def loss(*, needs: Iterable[Need] = ()) -> Callable[[Function], Function]:
    """Mark a function from `Scores` to one value per query as a loss.

    `needs` names the fields of `Scores` that it reads beyond the log-probabilities. Its keyword
    arguments, which need defaults, become the method's options.
    """
    wanted = frozenset([needs] if isinstance(needs, str) else needs)
    for name in wanted - set(get_args(Need)):
        raise unknown("need", name, get_args(Need))

    def mark(function: Function) -> Function:
        vars(function)["needs"] = wanted
        return function

    return mark


def needs_of(function: Callable[..., Tensor]) -> frozenset[str]:
    """The fields of `Scores` that a loss declared."""
    return frozenset(getattr(function, "needs", ()))


def options_of(function: Callable[..., Any]) -> dict[str, Any]:
    """A loss's arguments that have defaults, with those defaults."""
    parameters = inspect.signature(function).parameters.values()
    return {
        option.name: option.default for option in parameters if option.default is not option.empty
    }


def block_states(scores: Scores, depth: float) -> Tensor:
    """The output [tokens, width] of the block at a fraction of the model's depth."""
    assert scores.states is not None
    blocks = scores.states.shape[1] - 1
    return scores.states[:, min(blocks, max(1, round(depth * blocks)))]
