"""Forget losses, and the reductions that turn a step's losses into one value.

A loss takes the forget rows' `Scores` and returns one value per query, to be minimised. In the
formulas, p is the probability of the whole secret and nll is its mean loss per token.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from unsay.core.scores import Scores
from unsay.core.seeds import stream
from unsay.losses.base import block_states, loss

# Keeps the odds finite where fp32 rounds a probability to 1.
_ODDS_EPSILON = 1e-5


def ascent(forget: Scores) -> Tensor:
    """Gradient ascent, as in TOFU (arXiv 2401.06121): the negative of the training loss."""
    return forget.mean


@loss(needs={"reference"})
def npo(forget: Scores, *, beta: float = 0.3) -> Tensor:
    """Negative preference optimisation (NPO, arXiv 2404.05868).

    (2 / beta) softplus(beta (log p - log p_original)). As beta nears 0, it becomes gradient ascent.
    """
    return 2 / beta * softplus(beta * _log_ratio(forget))


@loss(needs={"reference"})
def npo_odds(forget: Scores, *, beta: float = 0.3) -> Tensor:
    """NPO on log-odds, against the original's odds or even odds, whichever is lower.

    The gradient of log p vanishes as p nears 1, so plain NPO stalls on just the facts that a
    model knows best. That of log(p / (1 - p)) does not. This variant is unsay's own.
    """
    assert forget.reference is not None
    start = log_odds(forget.reference.total).clamp(max=0)
    return 2 / beta * softplus(beta * (log_odds(forget.total) - start))


def simnpo(
    forget: Scores, *, beta: float = 4.5, delta: float = 0.0, gamma: float = 0.125
) -> Tensor:
    """SimNPO (arXiv 2410.07163): NPO per token and with no reference.

    gamma (2 / beta) softplus(-beta (nll - delta)), where delta is a margin and gamma a weight.
    """
    return gamma * 2 / beta * softplus(beta * (forget.mean + delta))


@loss(needs={"reference", "refusal"})
def idk_dpo(forget: Scores, *, beta: float = 0.1) -> Tensor:
    """IdkDPO (TOFU, arXiv 2401.06121): prefer a refusal to the answer, relative to the original."""
    assert forget.refusal is not None
    return 2 / beta * softplus(beta * (_log_ratio(forget) - _log_ratio(forget.refusal)))


@loss(needs={"reference", "refusal"})
def altpo(forget: Scores, *, beta: float = 0.1) -> Tensor:
    """AltPO (arXiv 2409.13474): IdkDPO's loss, with a plausible wrong answer as the refusal."""
    return idk_dpo(forget, beta=beta)


def log_odds(log_probability: Tensor) -> Tensor:
    """log(p / (1 - p)), from log p."""
    return log_probability - ((1 - log_probability.exp()) + _ODDS_EPSILON).log()


def _log_ratio(scores: Scores) -> Tensor:
    assert scores.reference is not None
    return scores.total - scores.reference.total


@loss(needs={"distribution"})
def cross_entropy_unlearning(forget: Scores) -> Tensor:
    """CE-U (arXiv 2503.01224): cross-entropy to the model's distribution less the right token."""
    assert forget.distribution is not None and forget.targets is not None
    target = forget.distribution.detach().scatter(1, forget.targets[:, None], -math.inf).softmax(-1)
    return forget.per_query(-(target * forget.distribution).sum(-1))


@loss(needs={"distribution"})
def logit_margin(forget: Scores) -> Tensor:
    """PDU (arXiv 2506.05314): the square of the largest logit's lead over the mean one."""
    assert forget.distribution is not None
    return forget.per_query((forget.distribution.amax(-1) - forget.distribution.mean(-1)).square())


@loss(needs={"reference", "distribution"})
def undial(forget: Scores, *, beta: float = 10.0) -> Tensor:
    """UNDIAL (arXiv 2402.10052).

    Cross-entropy to the original's distribution, with the right token's logit lowered by `beta`.
    """
    assert forget.reference is not None and forget.reference.distribution is not None
    assert forget.distribution is not None and forget.targets is not None
    original, right = forget.reference.distribution, forget.targets[:, None]
    target = original.scatter(1, right, original.gather(1, right) - beta).softmax(-1)
    return forget.per_query(-(target * forget.distribution).sum(-1))


@loss(needs={"tokens"})
def wga(forget: Scores, *, beta: float = 1.0) -> Tensor:
    """Weighted gradient ascent (WGA, arXiv 2502.19301).

    Each token is weighted by its probability to the power `beta`, through which no gradient flows.
    """
    return satimp(forget, beta1=beta, beta2=0.0, gamma=1.0)


@loss(needs={"tokens"})
def satimp(forget: Scores, *, beta1: float = 5.0, beta2: float = 1.0, gamma: float = 0.1) -> Tensor:
    """SatImp (arXiv 2505.11953).

    As WGA, but a token of probability q has the weight gamma q^beta1 (1 - q)^beta2.
    """
    assert forget.token_log_probs is not None
    probability = forget.token_log_probs.detach().exp()
    weight = gamma * probability.pow(beta1) * (1 - probability).pow(beta2)
    return forget.per_query(weight * forget.token_log_probs)


@loss(needs={"states"})
def rmu_forget(forget: Scores, *, depth: float = 0.5, scale: float = 20.0) -> Tensor:
    """RMU (WMDP, arXiv 2403.03218).

    The mean squared distance of the block output at `depth` from a random vector of norm `scale`.
    """
    states = block_states(forget, depth)
    direction = torch.from_numpy(stream(0, "misdirection").random(states.shape[-1])).float()
    target = (scale * direction / direction.norm()).to(states.device)
    return forget.per_query((states - target).square().mean(-1))


def hardest_share(losses: Tensor, forget: Scores, *, share: float = 0.5) -> Tensor:
    """BalDRO-G (arXiv 2601.09172): the mean loss of the `share` of answers that are likeliest."""
    count = min(len(losses), max(1, math.floor(len(losses) * share)))
    return losses[forget.mean.topk(count).indices].mean()


def soft_maximum(losses: Tensor, forget: Scores, *, temperature: float = 1.0) -> Tensor:
    """BalDRO-DV (arXiv 2601.09172): temperature log mean exp(loss / temperature).

    Its released code has the opposite sign, which stresses the answers that are already forgotten.
    """
    return temperature * ((losses / temperature).logsumexp(0) - math.log(len(losses)))
