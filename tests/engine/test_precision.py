"""Holding weights in 16 bits, and keeping bf16 copies of them, changes no result."""

import pytest
import torch

from tests import tiny
from tests.engine.test_engine import COMPLETIONS
from tests.engine.test_memory_and_export import gradient
from unsay.engine import internals, products
from unsay.engine.engine import Engine
from unsay.engine.generation import Request
from unsay.engine.loading import load
from unsay.engine.weights import assign, snapshot, swapped
from unsay.settings import Settings
from unsay.training.gradients import Term, accumulate


def scores(engine):
    return engine.score(engine.encoder.examples(COMPLETIONS)).total


def step(engine, weights):
    accumulate(engine, [Term(lambda scored: scored.total, engine.encoder.examples(COMPLETIONS))])
    torch.optim.AdamW(weights.values(), 0.01, fused=True).step()


def in_fp32(engine):
    weights = engine.parameters().items()
    return {name for name, w in weights if w.ndim > 1 and w.dtype == torch.float32}


def halved(kind, dtype, folder):
    """A 16-bit checkpoint as it is loaded, and with all of its weights in fp32."""
    made = tiny.engine(kind)
    made.model.to(dtype).save_pretrained(folder)
    made.tokenizer.save_pretrained(folder)
    wide = load(str(folder), Settings(device="cpu", precision="fp32"))
    wide.runner.bf16 = True
    return load(str(folder), Settings(device="cpu", precision="bf16")), wide


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", ["llama", "gpt2", "bert"])
def test_16_bit_weights_give_the_very_scores_and_gradients_of_fp32_ones(kind, dtype, tmp_path):
    engine, wide = halved(kind, dtype, tmp_path)
    assert not in_fp32(engine)
    assert scores(engine).equal(scores(wide))
    torch.testing.assert_close(gradient(engine), gradient(wide), atol=0, rtol=0)
    with internals.quantized(engine, 4), internals.quantized(wide, 4):
        # fp16 rounds the quantized values once more, before autocast does.
        tolerance = 0.3 if dtype == torch.float16 else 0
        torch.testing.assert_close(scores(engine), scores(wide), atol=tolerance, rtol=0)
    assert not in_fp32(engine)


@pytest.mark.parametrize("adapters", [False, True])
def test_only_what_was_trained_stays_in_fp32_until_it_is_put_back(adapters, tmp_path):
    engine, _ = halved("llama", torch.bfloat16, tmp_path)
    original, before = snapshot(engine.parameters()), scores(engine)
    layers = (0.5, 1)
    with (
        internals.lora(engine, layers, 4, 0) if adapters else internals.trainable(engine, layers)
    ) as weights:
        assert in_fp32(engine) == weights.keys()
        step(engine, weights)
    assert in_fp32(engine) == engine.trained
    assert all(".1." in name for name in engine.trained)
    trained, after = snapshot(engine.parameters()), scores(engine)
    assign(engine.parameters(), original)
    assert not in_fp32(engine)
    assert scores(engine).equal(before)
    assign(engine.parameters(), trained)
    torch.testing.assert_close(engine.parameters(), trained, atol=0, rtol=0)
    assert not after.equal(before)


@pytest.fixture(params=["llama", "gpt2"])
def copying(request, monkeypatch):
    """An engine that keeps copies, and one that does not."""
    monkeypatch.setattr(products, "_WORTH_A_COPY", 0)
    made = [tiny.engine(request.param) for _ in range(2)]
    engines = [Engine(engine.model, engine.tokenizer, bf16=True) for engine in made]
    engines[1].runner.copies.budget = 0
    return engines


def changes(engine):
    """Yields after each of the ways in which weights change."""
    yield
    original = snapshot(engine.parameters())
    with internals.trainable(engine, None) as weights:
        for _ in range(2):
            step(engine, weights)
            yield
        with swapped(weights, original):
            yield
        with internals.frozen(engine):
            yield
        step(engine, weights)
    yield
    with internals.lora(engine, (0, 1), 4, 0) as weights:
        step(engine, weights)
        yield
    yield
    with internals.quantized(engine, 4):
        yield
    for scale in (0.5, 0.25):
        with swapped(engine.parameters(), {name: scale * w for name, w in original.items()}):
            yield
    assign(engine.parameters(), original)
    yield


def test_a_copy_follows_every_change_of_its_weight(copying):
    for _ in zip(*map(changes, copying), strict=True):
        assert torch.equal(*map(scores, copying))
    assert copying[0].runner.copies.size > copying[1].runner.copies.size == 0


@pytest.mark.parametrize("training", [False, True])
def test_decoding_casts_the_head_once(copying, training):
    class Casts(torch.utils._python_dispatch.TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten._to_copy.default:
                self.count += args[0].shape == (len(copying[0].tokenizer), 32)
            return func(*args, **kwargs or {})

    counts = []
    for engine in copying:
        engine.model.requires_grad_(training)
        with Casts() as casts:
            engine.generate([Request((0, 9), 4)])
        counts.append(casts.count)
    assert counts == [1, 4]
    assert bool(copying[0].runner.copies.size) != training


def test_rows_are_padded_to_few_shapes_and_their_products_are_unchanged():
    weight, shapes = torch.randn(8, 5), set()

    def multiply(rows):
        shapes.add(len(rows))
        return rows @ weight

    with torch.autocast("cpu", torch.bfloat16):
        for count in range(1, 513):
            rows = torch.randn(1, count, 8)
            torch.testing.assert_close(products._in_usual_shape(multiply, rows), rows @ weight)
    assert len(shapes) < 25


@pytest.mark.parametrize("shape", [(8,), (0, 8), (2, 3, 8)])
def test_padding_takes_every_shape_that_a_linear_layer_does(shape):
    weight, rows = torch.randn(8, 5), torch.randn(shape)
    with torch.autocast("cpu", torch.bfloat16):
        product = products._in_usual_shape(lambda padded: padded @ weight, rows)
        assert product.shape == (*shape[:-1], 5)


@pytest.mark.skipif(not products._ONEDNN_BF16, reason="this processor has no bf16 products")
def test_a_blocked_copy_follows_every_change_of_its_weight(copying, monkeypatch):
    monkeypatch.setattr(products, "_LARGE", 0)
    for _ in zip(*map(changes, copying), strict=True):
        torch.testing.assert_close(*map(scores, copying), atol=0.02, rtol=0)
    assert any(kept.copy.is_mkldnn for kept in copying[0].runner.copies._copies.values())


@pytest.mark.parametrize("shape", [(3, 5), (800, 900)])
def test_the_faster_products_of_plain_matrices_are_exact(shape):
    rows = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    close = {"atol": 1e-3, "rtol": 1e-4}
    torch.testing.assert_close(products.matmul(rows.T, rows), rows.T @ rows, **close)
    torch.testing.assert_close(products.lower_gram(rows).tril(), (rows @ rows.T).tril(), **close)
