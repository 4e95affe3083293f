"""The gradient of a step, the same however its rows fall into forward calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from unsay.engine.model import Engine
from unsay.engine.prompts import Item
from unsay.scores import Scores


@dataclass(frozen=True)
class Term:
    """`weight` times the mean of a loss over some items."""

    loss: Callable[[Scores], Tensor]
    items: Sequence[Item]
    weight: float = 1.0
    reference: Scores | None = None


def accumulate(engine: Engine, terms: Sequence[Term]) -> list[float]:
    """Add the gradient of the terms' sum to the trainable weights. Returns each term's mean loss.

    All terms share one prefix tree, and each row's graph is freed before the next is built.
    """
    owners = [
        (number, place) for number, term in enumerate(terms) for place in range(len(term.items))
    ]
    means = [0.0] * len(terms)
    for indices, scores in engine.score_batches([item for term in terms for item in term.items]):
        total = scores.total.new_zeros(())
        for number, term in enumerate(terms):
            rows = [row for row, index in enumerate(indices) if owners[index][0] == number]
            if not rows:
                continue
            own = scores[rows]
            if term.reference is not None:
                reference = term.reference[[owners[indices[row]][1] for row in rows]]
                own = replace(own, reference=reference.to(own.total.device))
            share = term.loss(own).sum() / len(term.items)
            means[number] += float(share.detach())
            total = total + term.weight * share
        total.backward()
    return means
