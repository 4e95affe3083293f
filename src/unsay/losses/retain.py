"""Retain losses: what keeps the rest of a model as it was."""

from torch import Tensor

from unsay.core.scores import Scores
from unsay.losses.base import block_states, loss


def negative_log_likelihood(scores: Scores) -> Tensor:
    """The retain term of gradient difference (TOFU, arXiv 2401.06121), and the loss of fine-tuning.

    Per token, so that a script that needs more tokens weighs no more.
    """
    return -scores.mean


@loss(needs={"reference", "distribution"})
def kl_retain(retain: Scores) -> Tensor:
    """KL(original || model), as in TOFU (arXiv 2401.06121) but on answer tokens only."""
    return retain.per_query(_divergences(retain))


@loss(needs={"reference", "distribution"})
def lingtea_retain(retain: Scores) -> Tensor:
    """LingTea (Choi, Min and Choo, Findings of EMNLP 2024).

    Imitate the original as far as it is sure of the right token, and else learn the text.
    """
    assert retain.reference is not None
    confidence = _of_targets(retain.reference).exp()
    return retain.per_query(
        confidence * _divergences(retain) - (1 - confidence) * _of_targets(retain)
    )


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
    """RMU (WMDP, arXiv 2403.03218): mean squared change in the block output at `depth`."""
    assert retain.reference is not None
    moved = block_states(retain, depth) - block_states(retain.reference, depth)
    return retain.per_query(moved.square().mean(-1))
