"""One family for each way in which experts are stored and multiplied."""

from collections import defaultdict
from contextlib import nullcontext

import pytest
import torch

from tests import families
from tests.engine.test_families import COMPLETIONS, FP32, add_gradient, assert_close
from unsay.engine import internals
from unsay.engine.experts import observing_experts
from unsay.engine.loading import load
from unsay.training import projection


@pytest.fixture(scope="module", params=["Qwen3 MoE", "gpt-oss", "Llama 4"])
def engine(request, tmp_path_factory):
    return load(families.save(request.param, tmp_path_factory.mktemp("experts")), FP32)


def test_what_is_observed_makes_up_each_experts_gradient(engine):
    rebuilt = defaultdict(float)

    def observe(name, input, output, owners):
        def add(grads):
            rows = torch.nn.functional.one_hot(owners, 4).float()
            pair = (vectors.detach().flatten(0, -2) for vectors in (grads, input))
            rebuilt[name] += torch.einsum("te,to,ti->eoi", rows, *pair)

        output.register_hook(add)
        return output

    with internals.trainable(engine, (0, 1)) as weights:
        experts = internals.expert_weights(engine, weights)
        with observing_experts(experts, observe):
            add_gradient(engine, engine.encoder.examples(COMPLETIONS))
        assert len(experts) == 4
        for name, stack in experts.items():
            assert_close(rebuilt[name], stack.matrices(weights[name].grad))


def test_an_adapters_factors_multiply_to_each_experts_update(engine):
    name = next(name for name in engine.parameters() if name.endswith("experts.down_proj"))
    stack, weight = internals.expert_weights(engine, [name])[name], engine.parameters()[name]
    before, factors = weight.clone(), {}
    with internals.lora(engine, (0, 0.5), 2, 0) as weights:
        for key, factor in internals.expert_weights(engine, weights).items():
            if factor.is_last:
                factors[factor.sides] = factor.matrices(weights[key].detach().normal_(std=0.1))
    assert_close(stack.matrices(weight - before), 2 * factors[False, True] @ factors[True, False])


def test_experts_that_cannot_be_observed_are_reported(engine, monkeypatch):
    monkeypatch.setattr(projection, "observing_experts", lambda *_: nullcontext())
    with internals.trainable(engine, (0, 1)) as weights:
        examples = engine.encoder.examples(COMPLETIONS)
        (note,) = projection.GradientProjector(engine, weights, examples).notes
    assert "cannot observe this model's experts" in note
