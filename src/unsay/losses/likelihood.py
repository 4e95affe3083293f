"""Losses on the likelihood of an answer."""

from torch import Tensor
from torch.nn.functional import softplus

from unsay.scores import Scores

# Keeps the odds finite where fp32 rounds a probability to 1.
_LEAST_DOUBT = 1e-5


def npo(forget: Scores, *, beta: float) -> Tensor:
    """Negative preference optimisation: (2 / beta) softplus(beta (log p - log p_original))."""
    assert forget.reference is not None
    return 2 / beta * softplus(beta * (forget.total - forget.reference.total))


def npo_odds(forget: Scores, *, beta: float) -> Tensor:
    """NPO on log-odds, against the original's odds or even odds, whichever is lower.

    The gradient of log p vanishes as p nears 1, so plain NPO stalls on just the facts that a
    model knows best. That of log(p / (1 - p)) does not.
    """
    assert forget.reference is not None
    start = log_odds(forget.reference.total).clamp(max=0)
    return 2 / beta * softplus(beta * (log_odds(forget.total) - start))


def log_odds(log_probability: Tensor) -> Tensor:
    return log_probability - ((1 - log_probability.exp()) + _LEAST_DOUBT).log()


def negative_log_likelihood(scores: Scores) -> Tensor:
    """Per token, so that a script that needs more tokens weighs no more."""
    return -scores.mean


FORGET_LOSSES = {"npo": npo, "npo-odds": npo_odds}
