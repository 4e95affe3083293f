"""The gradient of a step, the same however its rows fall into forward calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from unsay.core.errors import InputError
from unsay.core.scores import Scores
from unsay.engine.engine import Engine
from unsay.engine.internals import backward
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import OriginalWeights


@dataclass(frozen=True)
class Term:
    """`weight` times the mean of a loss over some examples."""

    loss: Callable[[Scores], Tensor]
    examples: Sequence[TokenizedExample]
    weight: float = 1.0
    reference: Scores | None = None
    needs: frozenset[str] = frozenset()
    factors: Tensor | None = None
    """What each example's loss is multiplied by."""


def needs_original(needs: frozenset[str]) -> bool:
    """Log-probabilities under the original are stored once. All else must be computed afresh."""
    return "reference" in needs and bool(needs & {"tokens", "distribution", "states"})


def accumulate(
    engine: Engine, terms: Sequence[Term], original: OriginalWeights | None = None
) -> list[float]:
    """Add the gradient of the terms' sum to the trainable weights.

    All terms share one prefix tree, and each row's graph is freed before the next is built.

    Args:
        engine: The model.
        terms: The losses, with their examples.
        original: For terms that compare distributions or states with the original model's.

    Returns:
        Each term's mean loss, unweighted.
    """
    owners = [
        (number, index) for number, term in enumerate(terms) for index in range(len(term.examples))
    ]
    examples = [example for term in terms for example in term.examples]
    needs = frozenset[str]().union(*(term.needs for term in terms))
    reference = original if any(needs_original(term.needs) for term in terms) else None

    def objective(indices: list[int], scores: Scores) -> tuple[Tensor, list[float]]:
        total, shares = scores.total.new_zeros(()), torch.zeros(len(indices))
        for number, term in enumerate(terms):
            if rows := [row for row, index in enumerate(indices) if owners[index][0] == number]:
                losses = _shares(term, scores[rows], [owners[indices[row]][1] for row in rows])
                shares[rows] = losses.detach().to(shares)
                total = total + term.weight * losses.sum()
        return total, shares.tolist()

    means = [0.0] * len(terms)
    shares = engine.retry_on_oom(partial(backward, engine, examples, objective, needs, reference))
    for (number, _), share in zip(owners, shares, strict=True):
        means[number] += share
    return means


def _shares(term: Term, scores: Scores, indices: list[int]) -> Tensor:
    device = scores.total.device
    if scores.reference is None and term.reference is not None:
        scores = replace(scores, reference=term.reference[indices].to(device))
    losses = term.loss(scores)
    if not isinstance(losses, Tensor) or losses.shape != scores.total.shape:
        raise InputError("a loss must return a tensor with one value per query")
    if term.factors is not None:
        losses = losses * term.factors[indices].to(device)
    return losses / len(term.examples)


def linearized(
    engine: Engine, examples: Sequence[TokenizedExample], objective: Callable[[Scores], Tensor]
) -> tuple[float, Term]:
    """The value of an objective that couples its examples, and a term with the same gradient.

    A first pass without a graph gives the objective's gradient in each example's log-probability.
    """
    scores = engine.score(examples)
    value = objective(replace(scores, total=scores.total.requires_grad_()))
    (grads,) = torch.autograd.grad(value, scores.total)
    kept = grads.nonzero()[:, 0]
    term = Term(
        lambda scored: scored.total, [examples[i] for i in kept], factors=grads[kept] * len(kept)
    )
    return float(value.detach()), term
