"""Retain losses: what keeps the rest of a model as it was."""

from torch import Tensor

from unsay.core.scores import Scores
from unsay.losses.base import block_states, loss


def negative_log_likelihood(scores: Scores) -> Tensor:
    """Per token, so that a script that needs more tokens weighs no more."""
    return -scores.mean


@loss(needs={"reference", "distribution"})
def kl_retain(retain: Scores) -> Tensor:
    """KL(original || model), on answer tokens only."""
    return retain.per_query(_divergences(retain))


@loss(needs={"reference", "distribution"})
def lingtea_retain(retain: Scores) -> Tensor:
    """LingTea's retain loss: imitate the original where it is sure, else learn the text."""
    assert retain.reference is not None
    sure = _of_targets(retain.reference).exp()
    return retain.per_query(sure * _divergences(retain) - (1 - sure) * _of_targets(retain))


def _of_targets(scores: Scores) -> Tensor:
    assert scores.distribution is not None and scores.targets is not None
    return scores.distribution.gather(1, scores.targets[:, None])[:, 0]


def _divergences(scores: Scores) -> Tensor:
    assert scores.reference is not None and scores.reference.distribution is not None
    assert scores.distribution is not None
    original = scores.reference.distribution
    return (original.exp() * (original - scores.distribution)).sum(-1)


@loss(needs={"reference", "states"})
def rmu_retain(retain: Scores, *, depth: float = 0.5) -> Tensor:
    """Mean squared distance of one block's output from the original's."""
    assert retain.reference is not None
    moved = block_states(retain, depth) - block_states(retain.reference, depth)
    return retain.per_query(moved.square().mean(-1))
