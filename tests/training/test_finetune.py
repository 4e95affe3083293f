from itertools import islice

import pytest
import torch

from tests import tiny
from tests.training.test_training import ROWS
from unsay.training import checkpoint
from unsay.training.finetune import FinetuneConfig, finetune


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_a_resumed_run_yields_the_losses_and_weights_of_an_unbroken_one(
    lora_rank, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    config, path = FinetuneConfig(5, 1e-2, lora_rank=lora_rank), tmp_path / "checkpoint.pt"
    unbroken, killed, resumed = (tiny.engine("llama") for _ in range(3))
    examples, asked = unbroken.encoder.examples(ROWS), []
    losses = list(finetune(unbroken, lambda step: examples, config))
    assert len(losses) == 5 and losses[-1] < losses[0]
    assert list(islice(finetune(killed, lambda step: examples, config, path), 2)) == losses[:2]
    assert list(finetune(resumed, lambda s: asked.append(s) or examples, config, path)) == losses
    assert asked == [2, 3, 4]
    torch.testing.assert_close(resumed.parameters(), unbroken.parameters(), atol=0, rtol=0)
    assert not any(weight.requires_grad for weight in resumed.parameters().values())
