"""One call's queries shared among processes, with the results and gradients of one process."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import nullcontext
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from accelerate.utils import reduce
from torch import Tensor

from unsay.core.errors import InputError, UnsayError, first_line
from unsay.core.processes import Group
from unsay.core.scores import Scores
from unsay.engine import shards
from unsay.engine.distributed.fsdp import in_step
from unsay.engine.forward import Runner, is_hooked
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import OriginalWeights

Job = TypeVar("Job")
Result = TypeVar("Result")
Objective = Callable[[list[int], Scores], tuple[Tensor, Sequence[Result]]]
"""From some examples, by their indices, and their scores to a number and a result for each."""


class Scorer(Protocol):
    """What this module needs of an `Engine`."""

    model: Any
    runner: Runner
    group: Group | None

    def score_batches(
        self,
        examples: Sequence[TokenizedExample],
        needs: Set[str] = ...,
        original: OriginalWeights | None = ...,
    ) -> Iterator[tuple[list[int], Scores]]: ...


def _shared(
    engine: Scorer, group: Group, work: Callable[[list[int]], Sequence[Result]], keys: Sequence[Any]
) -> list[Result]:
    """Each process works on its share of the indices, and all get every result."""
    order = sorted(range(len(keys)), key=keys.__getitem__)  # Neighbours in the prefix tree.
    shares = [share.tolist() for share in np.array_split(np.array(order, int), group.size)]
    failure, cause, outcome = None, None, list[Any]()
    try:
        outcome = list(work(shares[group.rank]))
    except Exception as error:
        if engine.runner.sharded:  # The others wait inside a call, until this process ends.
            raise
        # Not every exception survives pickling.
        failure, kind = error, InputError if isinstance(error, InputError) else UnsayError
        cause = kind(f"process {group.rank}: {type(error).__name__}: {first_line(error)}")
    causes, parts = zip(*group.gather(hash(tuple(keys)), (cause, outcome)), strict=True)
    if any(causes):
        raise failure or next(filter(None, causes))
    results = dict(zip(order, (result for part in parts for result in part), strict=True))
    return [results[index] for index in range(len(keys))]


def map_sharded(
    engine: Scorer,
    work: Callable[[Any, Sequence[Job]], Sequence[Result]],
    jobs: Sequence[Job],
    keys: Sequence[Any],
) -> list[Result]:
    """A result per job, in order. `keys` are made of integers, and like ones go to one process.

    A hook may keep what it sees, so under one every process does all the jobs.
    """
    if not (group := engine.group) or is_hooked(engine.model):
        return list(work(engine, jobs))

    def on_share(share: list[int]) -> Sequence[Result]:
        with in_step(engine.model, group) if engine.runner.sharded else nullcontext():
            return work(engine, [jobs[index] for index in share])

    return _shared(engine, group, on_share, keys)


def backward(
    engine: Scorer,
    examples: Sequence[TokenizedExample],
    objective: Objective[Result],
    needs: Set[str],
    original: OriginalWeights | None,
) -> list[Result]:
    """Leave the objective's gradient on weights that had none. Returns its result per example."""
    group, sharded = engine.group, engine.runner.sharded
    scored = partial(engine.score_batches, needs=needs, original=original)

    def on_share(share: list[int]) -> list[Result]:
        results: dict[int, Result] = {}
        chosen, blanks = [examples[index] for index in share], 0
        if group and sharded:
            calls = sum(1 for _ in engine.runner.batches([example.tokens for example in chosen]))
            blanks = max(group.gather("backward calls", calls)) - calls
        for places, scores in scored(chosen):
            indices = [share[place] for place in places]
            value, measured = objective(indices, scores)
            results.update(zip(indices, measured, strict=True))
            if sharded:  # Every process must go back through every layer.
                value = value + 0 * scores.total.sum()
            if value.requires_grad:
                value.backward()
        for _ in range(blanks):
            if (blank := 0 * next(scored(examples[:1]))[1].total.sum()).requires_grad:
                blank.backward()
        return [results[index] for index in share]

    if not group:
        return on_share(list(range(len(examples))))
    results = _shared(engine, group, on_share, [example.tokens for example in examples])
    sum_grads(group, dict(engine.model.named_parameters()))
    return results


def sum_grads(group: Group, weights: Mapping[str, Tensor]) -> None:
    """A weight that no process used keeps no gradient, so that the optimizer leaves it alone."""
    used = {name for name, weight in weights.items() if weight.grad is not None}
    for name in sorted(set().union(*group.gather("gradients", used))):
        weight = weights[name]
        grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        if shards.is_sharded(grad):
            grad.mul_(group.size)  # FSDP has taken the mean.
        else:
            weight.grad = reduce(grad.contiguous(), "sum")
