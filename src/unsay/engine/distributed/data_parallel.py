"""One call's queries shared among a team, with the results and gradients of one process."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from unsay.core.errors import UnsayError, first_line
from unsay.core.scores import Scores
from unsay.engine.distributed.fsdp import Shards, most_of_all
from unsay.engine.distributed.replicas import synchronized
from unsay.engine.distributed.runtime import ProcessGroup

if TYPE_CHECKING:
    from unsay.engine.engine import Engine, Original
    from unsay.engine.prompts import TokenizedExample

Job = TypeVar("Job")
Result = TypeVar("Result")
Objective = Callable[[list[int], Scores], Tensor]
"""From some items, by their indices, and their scores to a number."""

_DIFFERENTIABLE = ("total", "distribution", "states")
_CPU = torch.device("cpu")


def _shares(keys: Sequence[Any], count: int) -> list[list[int]]:
    """Neighbours in the prefix tree stay together."""
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return [share.tolist() for share in np.array_split(order, count)]


def _team_for(engine: Engine, count: int, original: Original | None = None) -> ProcessGroup | None:
    team = engine.team
    worthwhile = team and count >= (1 if engine.shards else team.size)
    return team if team and worthwhile and synchronized(engine, team, original) else None


def _shards(team: ProcessGroup) -> Shards | None:
    replica = team.memory.get("replica")
    return replica if isinstance(replica, Shards) else None


def _attempt(team: ProcessGroup, work: Callable[[], Any], *, in_step: bool = False) -> Any:
    """A failure becomes a value, so that nobody is left waiting for the process that failed."""
    try:
        return work()
    except Exception as error:
        if in_step:  # The others wait inside a call, and only this process's end frees them.
            raise
        if not team.rank:
            return error
        # Not every exception survives pickling.
        kind = MemoryError if isinstance(error, MemoryError) else UnsayError
        return kind(f"worker {team.rank}: {type(error).__name__}: {first_line(error)}")


def _failure(values: Sequence[Any]) -> Exception | None:
    return next((value for value in values if isinstance(value, Exception)), None)


def spread(
    engine: Engine,
    work: Callable[[Engine, Sequence[Job]], Sequence[Result]],
    jobs: Sequence[Job],
    keys: Sequence[Any],
) -> list[Result]:
    """A result per job, in order. `work` must be picklable, and like keys go to one process."""
    if not (team := _team_for(engine, len(jobs))):
        return list(work(engine, jobs))
    shares = _shares(keys, team.size)
    with team.broadcast_task(_work_on_share, work):
        own = team.scatter([[jobs[index] for index in share] for share in shares])
        parts = [_worked(team, work, own, engine), *team.gather(None)[1:]]
    if failure := _failure(parts):
        raise failure
    found = {
        index: result
        for share, part in zip(shares, parts, strict=True)
        for index, result in zip(share, part, strict=True)
    }
    return [found[index] for index in range(len(jobs))]


def _work_on_share(team: ProcessGroup, work: Callable[..., Any]) -> None:
    team.gather(_worked(team, work, team.scatter(), team.memory["replica"].engine))


def _worked(
    team: ProcessGroup, work: Callable[..., Any], jobs: Sequence[Any], engine: Engine
) -> Any:
    if shards := _shards(team):
        with shards.in_step():
            return work(shards.engine, jobs)
    return _attempt(team, partial(work, engine, jobs))


class _Passes:
    """One process's forward calls, each followed by its backward call once the slopes arrive."""

    def __init__(self, batches: Iterator[tuple[list[int], Scores]], *, whole: bool = False) -> None:
        """With `whole`, every backward call goes through all of the model, slopes or none."""
        self.batches, self.whole = batches, whole
        self.scores: Scores | None = None

    def advance(self, slopes: dict[str, Tensor]) -> tuple[list[int], Scores] | None:
        if self.whole and self.scores is not None:
            slopes = {"total": torch.zeros_like(self.scores.total)} | slopes
        outputs = {name: getattr(self.scores, name) for name in slopes}
        self.scores = None
        if outputs := {name: one for name, one in outputs.items() if one.requires_grad}:
            given = [slopes[name].to(one.device) for name, one in outputs.items()]
            torch.autograd.backward(list(outputs.values()), given)
        if not (batch := next(self.batches, None)):
            return None
        indices, self.scores = batch
        parts = {name: getattr(self.scores, name) for name in _DIFFERENTIABLE}
        plain = {name: part.detach() for name, part in parts.items() if part is not None}
        return indices, replace(self.scores, **plain).to(_CPU)


def _own_passes(
    team: ProcessGroup,
    own: Sequence[TokenizedExample],
    spare: TokenizedExample,
    needs: Set[str],
    referring: bool,
) -> _Passes:
    """On this process's copy. Shards make up their number of calls with the spare item."""
    replica = team.memory["replica"]
    scored = partial(
        replica.engine.score_batches,
        needs=needs,
        original=replica.as_original if referring else None,
    )
    if not _shards(team):
        return _Passes(scored(own))
    calls = sum(1 for _ in replica.engine.runner.batches([item.tokens for item in own]))
    blanks = ((list[int](), next(scored([spare]))[1]) for _ in range(most_of_all(calls) - calls))
    return _Passes(chain(scored(own), blanks), whole=True)


def _slopes(
    objective: Objective, share: list[int], batch: tuple[list[int], Scores], device: torch.device
) -> dict[str, Tensor]:
    scores = batch[1].to(device)
    parts = {name: getattr(scores, name) for name in _DIFFERENTIABLE}
    leaves = {name: part.requires_grad_() for name, part in parts.items() if part is not None}
    if (value := objective([share[index] for index in batch[0]], scores)).requires_grad:
        value.backward()
    return {name: leaf.grad.cpu() for name, leaf in leaves.items() if leaf.grad is not None}


def backward(
    engine: Engine,
    items: Sequence[TokenizedExample],
    objective: Objective,
    needs: Set[str],
    original: Original | None,
) -> None:
    """Add the objective's gradient to the leader's trainable weights.

    The leader alone evaluates the objective, so that it may be anyone's code, picklable or not.
    """
    if not (team := _team_for(engine, len(items), original)):
        for indices, scores in engine.score_batches(items, needs, original):
            if (value := objective(indices, scores)).requires_grad:
                value.backward()
        return
    shares, device = _shares([item.tokens for item in items], team.size), engine.runner.device
    order = (items[0], set(needs), original is not None)
    with team.broadcast_task(_backward_on_share, *order):
        own = team.scatter([[items[index] for index in share] for share in shares])
        passes = (
            _own_passes(team, own, *order)
            if engine.shards
            else _Passes(engine.score_batches(own, needs, original))
        )
        slopes: dict[str, Tensor] = {}
        while True:
            first = _attempt(team, partial(passes.advance, slopes), in_step=passes.whole)
            batches = [first, *team.gather(None)[1:]]
            if (failure := _failure(batches)) or not any(batches):
                break
            answers: list[Any] = [
                _attempt(team, partial(_slopes, objective, share, batch, device))
                if batch and batch[0]
                else {}
                for share, batch in zip(shares, batches, strict=True)
            ]
            if failure := _failure(answers):
                break
            team.scatter([None, *answers[1:]])
            slopes = answers[0]
        team.scatter(["failed" if failure else "done"] * team.size)
        if not failure:
            _sum_gradients(team, engine)
        if shards := _shards(team):
            shards.model.zero_grad()
    if failure:
        raise failure


def _backward_on_share(
    team: ProcessGroup, spare: TokenizedExample, needs: set[str], referring: bool
) -> None:
    engine = team.memory["replica"].engine
    passes = _own_passes(team, team.scatter(), spare, needs, referring)
    answer: Any = {}
    while not isinstance(answer, str):
        team.gather(_attempt(team, partial(passes.advance, answer), in_step=passes.whole))
        answer = team.scatter()
    if answer == "done":
        _sum_gradients(team, engine)
    engine.model.zero_grad()


def _sum_gradients(team: ProcessGroup, engine: Engine) -> None:
    """A weight that nobody used keeps no gradient, so that the optimizer leaves it alone."""
    weights = dict(engine.model.named_parameters())
    if shards := _shards(team):
        shards.add_gradients({} if team.rank else weights)
        return
    used = set().union(*team.gather({n for n, w in weights.items() if w.grad is not None}))
    for name in team.scatter([sorted(used)] * team.size * (not team.rank)):
        weight = weights[name]
        weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.contiguous()
        dist.reduce(weight.grad, 0)
