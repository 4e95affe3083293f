import json

import pytest
import torch
from safetensors.torch import load_file

import unsay
from tests import tiny
from tests.engine.test_engine import COMPLETIONS
from unsay.engine import export
from unsay.engine.generation import Request
from unsay.engine.internals import trainable
from unsay.engine.loading import export_dtype, load
from unsay.engine.shards import whole
from unsay.settings import Settings
from unsay.training.gradients import Term, accumulate


def gradient(engine, times=1):
    terms = [Term(lambda scores: scores.total, engine.encoder.examples(COMPLETIONS))]
    with trainable(engine, (0, 1)) as weights:
        means = [accumulate(engine, terms) for _ in range(times)]
        return means, {name: whole(weight.grad) for name, weight in weights.items()}


@pytest.mark.parametrize("kind", ["llama", "gpt2", "bert"])
def test_checkpointing_stores_less_for_the_same_gradient(kind):
    engine, results, stored = tiny.engine(kind), [], []
    for engine.runner.checkpointing in (False, True):
        stored.append([])
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: stored[-1].append(tensor.numel()) or tensor.detach(), lambda t: t
        ):
            results.append(gradient(engine))
    torch.testing.assert_close(*results)
    assert sum(stored[1]) < 0.7 * sum(stored[0])


def test_running_out_of_memory_halves_the_batch_and_counts_nothing_twice():
    engine = tiny.engine("llama")
    engine.runner.capacity = 32
    expected, calls, run = gradient(engine, 2), [], engine.runner.run
    first_call = len(
        list(engine.runner.batches([i.tokens for i in engine.encoder.examples(COMPLETIONS)]))
    )

    def failing(*arguments, **options):
        calls.append(1)
        if len(calls) == first_call + 2:  # With an earlier call's gradient and one of its own.
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run(*arguments, **options)

    engine.runner.run = failing
    torch.testing.assert_close(gradient(engine, 2), expected, atol=1e-3, rtol=1e-3)
    assert (engine.runner.capacity, engine.runner.checkpointing) == (16, True)


def test_work_that_never_fits_says_what_to_try():
    engine = tiny.engine("llama")
    engine.runner.run = lambda *_, **__: torch.empty(2**58)  # The allocator's own error.
    with pytest.raises(unsay.UnsayError, match=r"smallest batches.*--weights lora"):
        engine.generate([Request((0, 9), 2)])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_keeps_a_small_update_on_average_and_other_weights_exactly(dtype):
    original = torch.randn(200_000, generator=torch.Generator().manual_seed(0)).to(dtype)
    assert export.stochastic_round(original.float(), dtype, 1).equal(original)
    for share in (1e-4, -1e-4):
        updated = original.float() * (1 + share)
        assert updated.to(dtype).equal(original)
        moved = export.stochastic_round(updated, dtype, 1).float() - original.float()
        assert (moved * original.sign()).sum() / original.float().abs().sum() == pytest.approx(
            share, rel=0.1
        )


@pytest.mark.parametrize("kind", ["gpt2", "llama", "bert"])
def test_an_export_keeps_what_came_with_the_original(kind, tmp_path, monkeypatch):
    source, out = tmp_path / "source", tmp_path / "out"
    made = tiny.engine(kind, None if kind == "bert" else tiny.CHATML)
    if kind != "bert":
        made.model.generation_config.update(do_sample=True, temperature=0.6, eos_token_id=[2, 3])
    made.model.bfloat16().save_pretrained(source, max_shard_size=20_000)
    made.tokenizer.save_pretrained(source)
    monkeypatch.setattr(export, "SHARD_BYTES", 20_000)
    assert export_dtype(str(source), Settings(export_dtype="fp32")) == torch.float32
    export.export(load(str(source), Settings()), out, "", export_dtype(str(source), Settings()))

    def weights(folder):
        shards = list(folder.glob("*.safetensors"))
        assert len(shards) > 1
        return {name: weight for shard in shards for name, weight in load_file(shard).items()}

    torch.testing.assert_close(weights(out), weights(source), atol=0, rtol=0)
    for path in [*source.glob("*config.json"), source / "tokenizer.json"]:
        saved = json.loads((out / path.name).read_text())
        assert json.loads(path.read_text()).items() <= saved.items(), path.name
    assert load(str(out), Settings()).tokenizer.chat_template == made.tokenizer.chat_template


@pytest.mark.parametrize("reported", [False, True])
def test_an_update_that_rounding_undoes_is_reported(reported):
    engine = tiny.engine("llama")
    for weight in engine.model.parameters():
        weight.copy_(weight.bfloat16())
    examples = engine.encoder.examples(COMPLETIONS)
    rounding = export.Rounding(engine, torch.bfloat16, examples)
    # On a few weights only, chance cannot average out.
    weight = engine.model.lm_head.weight
    with trainable(engine, None):
        accumulate(engine, [Term(lambda scores: scores.mean, examples)])
        index = weight.grad.abs().argmax() if reported else slice(None)
        step = (1e-5 if reported else 1e-2) * weight.grad.view(-1)[index].sign()
        weight.detach().view(-1)[index] -= step
    assert any("too small for bfloat16" in note for note in rounding.apply()) == reported


def test_rounding_visits_trained_weights_only():
    engine = tiny.engine("llama")
    rounding = export.Rounding(engine, torch.bfloat16, engine.encoder.examples(COMPLETIONS))
    with trainable(engine, (0.5, 1)) as weights:
        pass
    rounding.apply()
    for name, weight in engine.parameters().items():
        assert weight.ndim < 2 or weight.bfloat16().float().equal(weight) == (name in weights)


def test_a_batch_may_be_larger_than_the_devices_default(tmp_path):
    made = tiny.engine("llama")
    made.model.config.max_position_embeddings = 4096
    made.model.save_pretrained(tmp_path)
    made.tokenizer.save_pretrained(tmp_path)
    for tokens, capacity in {None: 512, 64: 64, 2100: 2100}.items():
        engine = load(str(tmp_path), Settings(device="cpu", batch_tokens=tokens))
        assert (engine.runner.capacity, engine.notes) == (capacity, [])
