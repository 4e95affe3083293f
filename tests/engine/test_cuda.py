"""GPUs against the CPU."""

import pytest
import torch

import unsay
from tests import tiny
from tests.engine.test_engine import COMPLETIONS
from tests.engine.test_memory_and_export import gradient
from unsay.engine.distributed.replicas import FsdpConfig
from unsay.engine.distributed.runtime import process_group
from unsay.engine.engine import Engine
from unsay.engine.generation import Request

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(("devices", "fsdp"), [(1, False), (2, False), (2, True)])
@pytest.mark.parametrize("kind", [*tiny.CAUSAL, *tiny.MASKED])
def test_scores_gradients_and_replies_are_those_of_the_cpu(kind, devices, fsdp):
    if torch.cuda.device_count() < devices:
        pytest.skip("needs two CUDA devices")
    plain = tiny.engine(kind)
    model = tiny.engine(kind).model.to("cpu" if fsdp else "cuda")
    engine = Engine(model, plain.tokenizer, masked=plain.masked)
    engine.group = process_group(devices, torch.device("cuda"))
    engine.fsdp = FsdpConfig("cuda", bf16=False) if fsdp else None
    assert not engine.notes
    torch.testing.assert_close(
        gradient(engine), gradient(plain), atol=1e-3, rtol=1e-3, check_device=False
    )
    examples = plain.encoder.examples(COMPLETIONS)
    if not plain.masked:
        requests = [Request(example.tokens, 3 + index) for index, example in enumerate(examples)]
        assert engine.generate(requests) == plain.generate(requests)
    engine.runner.bf16, engine.fsdp = True, engine.fsdp and FsdpConfig("cuda", bf16=True)
    torch.testing.assert_close(
        engine.score(examples).total, plain.score(examples).total, atol=0.2, rtol=0.03
    )


def test_a_whole_run_forgets(taught, facts, tmp_path):
    result = unsay.run(taught, facts, tmp_path, budget=2, device="cuda")
    assert result["ways_back"]["trained_wordings"]["residual_access"]["value"] <= 0.1
    assert result["retained_access"]["value"] >= 0.8
