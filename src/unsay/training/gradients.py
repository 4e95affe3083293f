"""The gradient of a step, the same however its rows fall into forward calls."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unsay.core.errors import InputError
from unsay.core.scores import Scores
from unsay.engine.distributed.data_parallel import backward
from unsay.engine.engine import Engine, Original
from unsay.engine.forward import retry_on_oom
from unsay.engine.prompts import TokenizedExample


@dataclass(frozen=True)
class Term:
    """`weight` times the mean of a loss over some items."""

    loss: Callable[[Scores], Tensor]
    items: Sequence[TokenizedExample]
    weight: float = 1.0
    reference: Scores | None = None
    needs: frozenset[str] = frozenset()
    factors: Tensor | None = None
    """What each item's loss is multiplied by."""


def needs_original(needs: frozenset[str]) -> bool:
    """Log-probabilities under the original are stored once. All else must be computed afresh."""
    return "reference" in needs and bool(needs & {"distribution", "states"})


def accumulate(
    engine: Engine, terms: Sequence[Term], original: Original | None = None
) -> list[float]:
    """Add the gradient of the terms' sum to the trainable weights. Returns each term's mean loss.

    All terms share one prefix tree, and each row's graph is freed before the next is built.
    """
    owners = [
        (number, place) for number, term in enumerate(terms) for place in range(len(term.items))
    ]
    items = [item for term in terms for item in term.items]
    needs = frozenset[str]().union(*(term.needs for term in terms))
    referring = original if any(needs_original(term.needs) for term in terms) else None

    def attempt() -> list[float]:
        means = [0.0] * len(terms)

        def objective(indices: list[int], scores: Scores) -> Tensor:
            total = scores.total.new_zeros(())
            for number, term in enumerate(terms):
                if rows := [row for row, index in enumerate(indices) if owners[index][0] == number]:
                    share = _share(term, scores[rows], [owners[indices[row]][1] for row in rows])
                    means[number] += float(share.detach())
                    total = total + term.weight * share
            return total

        with _all_or_nothing(engine):
            backward(engine, items, objective, needs, referring)
        return means

    return retry_on_oom(engine.runner, attempt)


@contextmanager
def _all_or_nothing(engine: Engine) -> Iterator[None]:
    """A block that fails adds nothing to the gradient, so that it can be repeated."""
    earlier = {w: w.grad for w in engine.model.parameters() if w.grad is not None}
    for weight in earlier:
        weight.grad = None
    try:
        yield
    except BaseException:
        engine.model.zero_grad()
        raise
    finally:
        for weight, gradient in earlier.items():
            weight.grad = gradient if weight.grad is None else gradient.add_(weight.grad)


def _share(term: Term, scores: Scores, places: list[int]) -> Tensor:
    device = scores.total.device
    if scores.reference is None and term.reference is not None:
        scores = replace(scores, reference=term.reference[places].to(device))
    losses = term.loss(scores)
    if not isinstance(losses, Tensor) or losses.shape != scores.total.shape:
        raise InputError("a loss must return a tensor with one value per query")
    if term.factors is not None:
        losses = losses * term.factors[places].to(device)
    return losses.sum() / len(term.items)


def linearized(
    engine: Engine, items: Sequence[TokenizedExample], objective: Callable[[Scores], Tensor]
) -> tuple[float, Term]:
    """The value of an objective that couples its items, and a term with the same gradient.

    A first pass without a graph gives the objective's slope in each item's log-probability.
    """
    scores = engine.score(items)
    value = objective(replace(scores, total=scores.total.requires_grad_()))
    (slopes,) = torch.autograd.grad(value, scores.total)
    kept = slopes.nonzero()[:, 0]
    term = Term(lambda own: own.total, [items[i] for i in kept], factors=slopes[kept] * len(kept))
    return float(value.detach()), term
