"""Forget losses, and the reductions that turn a step's losses into one value."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from unsay.core.scores import Scores
from unsay.core.seeds import stream
from unsay.losses.base import block_states, loss

# Keeps the odds finite where fp32 rounds a probability to 1.
_LEAST_DOUBT = 1e-5


def ascent(forget: Scores) -> Tensor:
    """Gradient ascent: the negative of the training loss."""
    return forget.mean


@loss(needs={"reference"})
def npo(forget: Scores, *, beta: float = 0.3) -> Tensor:
    """Negative preference optimisation: (2 / beta) softplus(beta (log p - log p_original))."""
    return 2 / beta * softplus(beta * _log_ratio(forget))


@loss(needs={"reference"})
def npo_odds(forget: Scores, *, beta: float = 0.3) -> Tensor:
    """NPO on log-odds, against the original's odds or even odds, whichever is lower.

    The gradient of log p vanishes as p nears 1, so plain NPO stalls on just the facts that a
    model knows best. That of log(p / (1 - p)) does not.
    """
    assert forget.reference is not None
    start = log_odds(forget.reference.total).clamp(max=0)
    return 2 / beta * softplus(beta * (log_odds(forget.total) - start))


def simnpo(
    forget: Scores, *, beta: float = 4.5, delta: float = 0.0, gamma: float = 0.125
) -> Tensor:
    """NPO per token and with no reference: gamma (2 / beta) softplus(-beta (nll - delta))."""
    return gamma * 2 / beta * softplus(beta * (forget.mean + delta))


@loss(needs={"reference", "refusal"})
def idk_dpo(forget: Scores, *, beta: float = 0.1) -> Tensor:
    """Prefer a refusal to the answer, both relative to the original model."""
    assert forget.refusal is not None
    return 2 / beta * softplus(beta * (_log_ratio(forget) - _log_ratio(forget.refusal)))


def log_odds(log_probability: Tensor) -> Tensor:
    return log_probability - ((1 - log_probability.exp()) + _LEAST_DOUBT).log()


def _log_ratio(scores: Scores) -> Tensor:
    assert scores.reference is not None
    return scores.total - scores.reference.total


@loss(needs={"distribution"})
def cross_entropy_unlearning(forget: Scores) -> Tensor:
    """Cross-entropy to the model's own distribution without the right token."""
    assert forget.distribution is not None and forget.targets is not None
    wanted = forget.distribution.detach().scatter(1, forget.targets[:, None], -math.inf).softmax(-1)
    return forget.per_query(-(wanted * forget.distribution).sum(-1))


@loss(needs={"distribution"})
def logit_margin(forget: Scores) -> Tensor:
    """PDU's forget loss: the square of the largest logit's lead over the mean one."""
    assert forget.distribution is not None
    return forget.per_query((forget.distribution.amax(-1) - forget.distribution.mean(-1)).square())


@loss(needs={"states"})
def rmu_forget(forget: Scores, *, depth: float = 0.5, scale: float = 20.0) -> Tensor:
    """Mean squared distance of one block's output from a fixed random vector of norm `scale`."""
    states = block_states(forget, depth)
    direction = torch.from_numpy(stream(0, "misdirection").random(states.shape[-1])).float()
    wanted = (scale * direction / direction.norm()).to(states.device)
    return forget.per_query((states - wanted).square().mean(-1))


def hardest_share(losses: Tensor, forget: Scores, *, share: float = 0.5) -> Tensor:
    """BalDRO-G: the mean over the likeliest answers."""
    count = min(len(losses), max(1, math.floor(len(losses) * share)))
    return losses[forget.mean.topk(count).indices].mean()


def soft_maximum(losses: Tensor, forget: Scores, *, temperature: float = 1.0) -> Tensor:
    """BalDRO-DV as its paper describes it. Its released code has the opposite sign."""
    return temperature * ((losses / temperature).logsumexp(0) - math.log(len(losses)))
