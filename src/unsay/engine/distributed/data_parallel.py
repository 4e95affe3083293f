"""One call's queries shared among processes, with the results and gradients of one process."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from unsay.core.errors import UnsayError, first_line
from unsay.core.scores import Scores
from unsay.engine.distributed.fsdp import Shards, all_reduce_max
from unsay.engine.distributed.replicas import Replica, Replicable, synchronized
from unsay.engine.distributed.runtime import ProcessGroup
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import OriginalWeights

Job = TypeVar("Job")
Result = TypeVar("Result")
Objective = Callable[[list[int], Scores], Tensor]
"""From some examples, by their indices, and their scores to a number."""

_DIFFERENTIABLE = ("total", "token_log_probs", "distribution", "states")
_CPU = torch.device("cpu")


def _shares(keys: Sequence[Any], count: int) -> list[list[int]]:
    """Neighbours in the prefix tree stay together."""
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return [share.tolist() for share in np.array_split(order, count)]


def _group_for(
    engine: Replicable, count: int, original: OriginalWeights | None = None
) -> ProcessGroup | None:
    group = engine.group
    worthwhile = group and count >= (1 if engine.fsdp else group.size)
    kind = Shards if engine.fsdp else Replica
    return group if group and worthwhile and synchronized(engine, group, kind, original) else None


def _shards(group: ProcessGroup) -> Shards | None:
    replica = group.memory.get("replica")
    return replica if isinstance(replica, Shards) else None


def _attempt(group: ProcessGroup, work: Callable[[], Any], *, in_step: bool = False) -> Any:
    """A failure becomes a value, so that nobody is left waiting for the process that failed."""
    try:
        return work()
    except Exception as error:
        if in_step:  # The others wait inside a call, and only this process's end frees them.
            raise
        if not group.rank:
            return error
        # Not every exception survives pickling.
        kind = MemoryError if isinstance(error, MemoryError) else UnsayError
        return kind(f"worker {group.rank}: {type(error).__name__}: {first_line(error)}")


def _failure(values: Sequence[Any]) -> Exception | None:
    return next((value for value in values if isinstance(value, Exception)), None)


def map_sharded(
    engine: Replicable,
    work: Callable[[Any, Sequence[Job]], Sequence[Result]],
    jobs: Sequence[Job],
    keys: Sequence[Any],
) -> list[Result]:
    """A result per job, in order. `work` must be picklable, and like keys go to one process."""
    if not (group := _group_for(engine, len(jobs))):
        return list(work(engine, jobs))
    shares = _shares(keys, group.size)
    with group.broadcast_task(_work_on_share, work):
        local = group.scatter([[jobs[index] for index in share] for share in shares])
        parts = [_worked(group, work, local, engine), *group.gather(None)[1:]]
    if failure := _failure(parts):
        raise failure
    results = {
        index: result
        for share, part in zip(shares, parts, strict=True)
        for index, result in zip(share, part, strict=True)
    }
    return [results[index] for index in range(len(jobs))]


def _work_on_share(group: ProcessGroup, work: Callable[..., Any]) -> None:
    group.gather(_worked(group, work, group.scatter(), group.memory["replica"].engine))


def _worked(
    group: ProcessGroup, work: Callable[..., Any], jobs: Sequence[Any], engine: Replicable
) -> Any:
    if shards := _shards(group):
        with shards.in_step():
            return work(shards.engine, jobs)
    return _attempt(group, partial(work, engine, jobs))


class _Passes:
    """One process's forward calls, each followed by its backward call once the grads arrive."""

    def __init__(self, batches: Iterator[tuple[list[int], Scores]], *, whole: bool = False) -> None:
        """With `whole`, every backward call goes through all of the model, grads or none."""
        self.batches, self.whole = batches, whole
        self.scores: Scores | None = None

    def advance(self, grads: dict[str, Tensor]) -> tuple[list[int], Scores] | None:
        if self.whole and self.scores is not None:
            grads = {"total": torch.zeros_like(self.scores.total)} | grads
        outputs = {name: getattr(self.scores, name) for name in grads}
        self.scores = None
        if outputs := {name: output for name, output in outputs.items() if output.requires_grad}:
            given = [grads[name].to(output.device) for name, output in outputs.items()]
            torch.autograd.backward(list(outputs.values()), given)
        if not (batch := next(self.batches, None)):
            return None
        indices, self.scores = batch
        parts = {name: getattr(self.scores, name) for name in _DIFFERENTIABLE}
        plain = {name: part.detach() for name, part in parts.items() if part is not None}
        return indices, replace(self.scores, **plain).to(_CPU)


def _local_passes(
    group: ProcessGroup,
    examples: Sequence[TokenizedExample],
    spare: TokenizedExample,
    needs: Set[str],
    with_reference: bool,
) -> _Passes:
    """On this process's copy. Shards make up their number of calls with the spare example."""
    replica = group.memory["replica"]
    scored = partial(
        replica.engine.score_batches,
        needs=needs,
        original=replica.as_original if with_reference else None,
    )
    if not _shards(group):
        return _Passes(scored(examples))
    calls = sum(1 for _ in replica.engine.runner.batches([example.tokens for example in examples]))
    blanks = ((list[int](), next(scored([spare]))[1]) for _ in range(all_reduce_max(calls) - calls))
    return _Passes(chain(scored(examples), blanks), whole=True)


def _score_grads(
    objective: Objective, share: list[int], batch: tuple[list[int], Scores], device: torch.device
) -> dict[str, Tensor]:
    scores = batch[1].to(device)
    parts = {name: getattr(scores, name) for name in _DIFFERENTIABLE}
    leaves = {name: part.requires_grad_() for name, part in parts.items() if part is not None}
    if (value := objective([share[index] for index in batch[0]], scores)).requires_grad:
        value.backward()
    return {name: leaf.grad.cpu() for name, leaf in leaves.items() if leaf.grad is not None}


def backward(
    engine: Replicable,
    examples: Sequence[TokenizedExample],
    objective: Objective,
    needs: Set[str],
    original: OriginalWeights | None,
) -> None:
    """Add the objective's gradient to the leader's trainable weights.

    The leader alone evaluates the objective, so that it may be anyone's code, picklable or not.
    """
    if not (group := _group_for(engine, len(examples), original)):
        for indices, scores in engine.score_batches(examples, needs, original):
            if (value := objective(indices, scores)).requires_grad:
                value.backward()
        return
    shares, device = (
        _shares([example.tokens for example in examples], group.size),
        engine.runner.device,
    )
    order = (examples[0], set(needs), original is not None)
    with group.broadcast_task(_backward_on_share, *order):
        local = group.scatter([[examples[index] for index in share] for share in shares])
        passes = (
            _local_passes(group, local, *order)
            if engine.fsdp
            else _Passes(engine.score_batches(local, needs, original))
        )
        grads: dict[str, Tensor] = {}
        while True:
            first = _attempt(group, partial(passes.advance, grads), in_step=passes.whole)
            batches = [first, *group.gather(None)[1:]]
            if (failure := _failure(batches)) or not any(batches):
                break
            answers: list[Any] = [
                _attempt(group, partial(_score_grads, objective, share, batch, device))
                if batch and batch[0]
                else {}
                for share, batch in zip(shares, batches, strict=True)
            ]
            if failure := _failure(answers):
                break
            group.scatter([None, *answers[1:]])
            grads = answers[0]
        group.scatter(["failed" if failure else "done"] * group.size)
        if not failure:
            _sum_gradients(group, engine)
        if shards := _shards(group):
            shards.model.zero_grad()
    if failure:
        raise failure


def _backward_on_share(
    group: ProcessGroup, spare: TokenizedExample, needs: set[str], with_reference: bool
) -> None:
    engine = group.memory["replica"].engine
    passes = _local_passes(group, group.scatter(), spare, needs, with_reference)
    answer: Any = {}
    while not isinstance(answer, str):
        group.gather(_attempt(group, partial(passes.advance, answer), in_step=passes.whole))
        answer = group.scatter()
    if answer == "done":
        _sum_gradients(group, engine)
    engine.model.zero_grad()


def _sum_gradients(group: ProcessGroup, engine: Replicable) -> None:
    """A weight that nobody used keeps no gradient, so that the optimizer leaves it alone."""
    weights = dict(engine.model.named_parameters())
    if shards := _shards(group):
        shards.add_gradients({} if group.rank else weights)
        return
    used = set().union(*group.gather({n for n, w in weights.items() if w.grad is not None}))
    for name in group.scatter(() if group.rank else [sorted(used)] * group.size):
        weight = weights[name]
        weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.contiguous()
        dist.reduce(weight.grad, 0)
