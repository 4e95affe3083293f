"""The default method's loss, on one token's logits."""

import pytest
import torch

from unsay.core.scores import Scores
from unsay.engine.prompts import TokenizedExample
from unsay.losses.levels import decoy_level
from unsay.training.part_levels import Level
from unsay.training.rows import taught, token_targets

SECRET, DECOYS = 0, (1, 2, 3, 4)


def loss_of(logits, targets):
    scores = Scores(
        torch.zeros(1),
        torch.ones(1),
        targets=torch.tensor([SECRET]),
        distribution=logits.log_softmax(-1)[None],
    )
    return decoy_level(scores, targets).sum()


def descended(secret, targets):
    logits = torch.zeros(64)
    logits[SECRET] = secret
    logits.requires_grad_()
    optimizer = torch.optim.SGD([logits], lr=0.5)
    for _ in range(80):
        optimizer.zero_grad()
        loss_of(logits, targets).backward()
        optimizer.step()
    return logits.detach()


@pytest.mark.parametrize("start", [15.0, -15.0])
def test_a_token_comes_to_its_decoys_from_either_side(start):
    logits = descended(start, token_targets([Level(1.0, DECOYS)]))
    assert abs(logits[SECRET] - logits[DECOYS[0]]) < 0.1


def test_training_decoys_are_not_raised_above_other_tokens():
    logits = descended(15.0, token_targets([Level(1.0, DECOYS)]))
    assert logits[1:].std() < 1e-4


def test_a_ceiling_lowers_a_token_and_never_raises_one():
    targets = token_targets([Level(-3.0)])
    assert descended(8.0, targets).log_softmax(-1)[SECRET].item() == pytest.approx(-3.05, abs=0.1)
    assert descended(-8.0, targets)[SECRET] == -8.0


def test_a_margin_raises_a_first_token_far_past_likely_and_never_lowers_one():
    example = TokenizedExample((5,), (0,), (SECRET,))
    plain, sure = (taught(example, 1.0, margin).targets for margin in (0.0, 10.0))
    assert descended(4.0, plain).log_softmax(-1)[SECRET] < -0.01
    assert descended(4.0, sure).log_softmax(-1)[SECRET] > -1e-4
    assert descended(18.0, sure)[SECRET].item() == pytest.approx(18.0, abs=1e-3)


def test_a_held_row_costs_nothing_until_its_distribution_moves():
    logits = torch.randn(64, generator=torch.Generator().manual_seed(0)) * 3
    targets = token_targets([None], logits.softmax(-1)[None])
    assert loss_of(logits, targets) == pytest.approx(0, abs=1e-4)
    assert loss_of(logits.roll(1), targets) > 1
