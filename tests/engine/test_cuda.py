"""GPUs against the CPU."""

from functools import partial

import pytest
import torch

import unsay
from tests import tiny
from tests.engine.test_devices import pair
from tests.engine.test_engine import COMPLETIONS
from tests.engine.test_memory_and_export import gradient
from unsay.engine.distributed.runtime import run_on_devices
from unsay.engine.generation import Request

CUDA = torch.device("cuda")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, and --cuda")


@pytest.mark.parametrize(("devices", "fsdp"), [(1, False), (2, False), (2, True)])
@pytest.mark.parametrize("kind", [*tiny.CAUSAL, *tiny.MASKED])
def test_scores_gradients_and_replies_are_those_of_the_cpu(kind, devices, fsdp):
    if torch.cuda.device_count() < devices:
        pytest.skip("needs two CUDA devices")
    run_on_devices(partial(compare_with_the_cpu, kind, fsdp), devices, CUDA, fsdp=fsdp)


def compare_with_the_cpu(kind, fsdp):
    plain, engine = pair(kind, fsdp, CUDA)
    assert not engine.notes
    torch.testing.assert_close(
        gradient(engine), gradient(plain), atol=1e-3, rtol=1e-3, check_device=False
    )
    examples = plain.encoder.examples(COMPLETIONS)
    if not plain.masked:
        requests = [Request(example.tokens, 3 + index) for index, example in enumerate(examples)]
        assert engine.generate(requests) == plain.generate(requests)
    engine.runner.bf16 = True
    torch.testing.assert_close(
        engine.score(examples).total, plain.score(examples).total, atol=0.2, rtol=0.03
    )


def test_a_whole_run_forgets(taught, facts, tmp_path):
    result = unsay.run(taught, facts, tmp_path, budget=2, device="cuda")
    assert result["ways_back"]["trained_wordings"]["residual_access"]["value"] <= 0.1
    assert result["retained_access"]["value"] >= 0.8
