"""The default method's loss: each token to a level, and each distribution to a wanted one."""

import math
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from unsay.core.scores import Scores
from unsay.losses.base import loss

_HUBER_WIDTH = 2.0
# A street or a diagnosis that other people have is a fair guess for anyone, up to this probability.
FAIR_GUESS = math.log(0.05)
LENS_DEPTHS = (1 / 2, 2 / 3, 5 / 6)
_LENS_WEIGHT = 0.4


@dataclass(frozen=True)
class TokenTargets:
    """What is wanted at each scored token. All are [tokens], or [tokens, count]."""

    decoys: Tensor
    """Tokens that might have stood there. Their median log-probability is read."""
    relative: Tensor
    """The level is this multiple of that median, plus `level`."""
    level: Tensor
    least_error: Tensor
    """0 where being below the level is no error, and minus infinity where it is."""
    most_error: Tensor
    """Likewise for being above it."""
    level_weight: Tensor
    lens_leads: Tensor
    """The token's lead over its decoys at each of `LENS_DEPTHS`, or NaN."""
    top_tokens: Tensor
    top_probabilities: Tensor
    """The likeliest part of the wanted distribution."""
    divergence_weight: Tensor

    @classmethod
    def cat(cls, parts: list[Self], device: torch.device) -> Self:
        return cls(*(
            torch.cat([getattr(part, field.name) for part in parts]).to(device)
            for field in fields(cls)
        ))  # fmt: skip


def errors(scores: Scores, targets: TokenTargets) -> tuple[Tensor, Tensor]:
    """Per token: how far its log-odds are above its level, and the KL divergence that is left.

    Log-odds still have a gradient where the probability is 1. The decoys give the level and get no
    gradient, since raising them would teach the model the training decoys.
    """
    assert scores.distribution is not None and scores.targets is not None
    wanted, count = targets.top_probabilities, targets.top_tokens.shape[1]
    asked = torch.cat([targets.top_tokens, targets.decoys, scores.targets[:, None]], 1)
    read = scores.distribution.gather(1, asked)
    top, decoys, token = read[:, :count], read[:, count:-1].detach(), read[:, -1]
    odds = token - (1e-7 - token.expm1()).log()
    # The median of few decoys may be high by chance. A secret is left likely only if all are.
    ceiling = decoys.amin(1).clamp(min=FAIR_GUESS)
    level = targets.relative * decoys.quantile(0.5, 1) + targets.level
    excess = odds - level.minimum(ceiling).where(targets.relative > 0, level)
    # All other tokens count as one.
    rest, rest_now = (
        (1 - shares.sum(1)).clamp(min=1e-6) for shares in (wanted, top.exp() * (wanted > 0))
    )
    divergence = (wanted * (wanted.clamp(min=1e-12).log() - top)).sum(1)
    excess = excess.clamp(targets.least_error, targets.most_error)
    return excess, divergence + rest * (rest / rest_now).log()


def lens_level(leads: Tensor, wanted: Tensor, least_error: Tensor) -> Tensor:
    """Per token, summed over depths."""
    excess = (leads - wanted).maximum(least_error[:, None])
    zeros = torch.zeros_like(excess)
    return _LENS_WEIGHT * smooth_l1_loss(excess, zeros, beta=_HUBER_WIDTH, reduction="none").sum(1)


@loss(needs={"distribution"})
def decoy_level(scores: Scores, targets: TokenTargets) -> Tensor:
    """Per token. Two-sided, since a secret that sinks below its decoys is marked by that."""
    excess, divergence = errors(scores, targets)
    distance = smooth_l1_loss(excess, torch.zeros_like(excess), beta=_HUBER_WIDTH, reduction="none")
    return targets.level_weight * distance + targets.divergence_weight * divergence
