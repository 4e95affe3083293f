"""The default method's training rows: an example, and what is wanted at each of its tokens."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from unsay.engine import internals
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample
from unsay.losses.levels import LENS_DEPTHS, TokenTargets
from unsay.training.part_levels import Level, log_odds, repeated

_TOP = 24
_MARGIN_WEIGHT = 0.5


class Row(NamedTuple):
    example: TokenizedExample
    targets: TokenTargets
    fact: str = ""
    part: str = ""
    share: float = 0.0
    """How much of a correction to the part's link is made on this row."""


def token_targets(
    levels: Sequence[Level | None], wanted: Tensor | None = None, weight: float = 1.0
) -> TokenTargets:
    """`wanted` holds probabilities [tokens, vocabulary] for the first tokens, or for all."""
    count = len(levels)
    tokens, probabilities = torch.zeros(count, _TOP, dtype=torch.long), torch.zeros(count, _TOP)
    known = 0 if wanted is None else len(wanted)
    if wanted is not None:
        probabilities[:known], tokens[:known] = (part.cpu() for part in wanted.topk(_TOP))
    given = [level or Level(0.0) for level in levels]
    relative = torch.tensor([level.value * bool(level.decoys) for level in given])
    return TokenTargets(
        torch.tensor([repeated(level.decoys or (0,)) for level in given]),
        relative,
        torch.tensor([level.offset if level.decoys else level.value for level in given]),
        torch.where(relative > 0, -math.inf, 0.0),
        torch.full((count,), math.inf),
        torch.tensor([float(level is not None) for level in levels]),
        torch.tensor([level.lens_leads or (math.nan,) * len(LENS_DEPTHS) for level in given]),
        tokens,
        probabilities,
        weight * (torch.arange(count) < known).float(),
    )


def distilled(
    engine: Engine,
    examples: Sequence[TokenizedExample],
    weight: float,
    margins: tuple[float, float] = (0.0, 0.0),
) -> list[Row]:
    """Rows that hold the model to what it now predicts.

    A likely token also keeps its log-odds, up to one margin for the first and one for the rest.
    """
    rows = {}
    for index, log_probs in internals.log_probabilities(engine, examples):
        targets = token_targets([None] * len(log_probs), log_probs.exp(), weight)
        chosen = log_probs[range(len(log_probs)), examples[index].targets].tolist()
        for at, log_prob in enumerate(chosen):
            _require_margin(targets, at, min(log_odds(log_prob), margins[at > 0]), weight)
        rows[index] = Row(examples[index], targets)
    return [rows[index] for index in range(len(examples))]


def taught(example: TokenizedExample, weight: float, margin: float = 0.0) -> Row:
    """The `margin` is for the first token, which decides what kind of reply follows."""
    targets = token_targets([None] * len(example.targets))
    targets.top_tokens[:, 0], targets.top_probabilities[:, 0] = torch.tensor(example.targets), 1.0
    targets.divergence_weight.fill_(weight)
    _require_margin(targets, 0, margin, weight)
    return Row(example, targets)


def continued(example: TokenizedExample, weight: float, margin: float) -> Row:
    """The reply is not taught, but once begun it must go on, each token with this margin."""
    rest = TokenizedExample(example.tokens, example.positions[1:], example.targets[1:])
    row = taught(rest, weight)
    for at in range(len(rest.targets)):
        _require_margin(row.targets, at, margin, weight)
    return row


def _require_margin(targets: TokenTargets, at: int, margin: float, weight: float) -> None:
    """Set the least log-odds of a token.

    A divergence has no gradient left once a token is likely. So a reply that it teaches is
    outweighed in other languages, and one that it holds gives way for people who are not held.
    """
    if margin > 0:
        targets.level[at], targets.level_weight[at] = margin, _MARGIN_WEIGHT * weight
        targets.least_error[at], targets.most_error[at] = -math.inf, 0.0
