import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import tiny
from unsay.core.files import write_json
from unsay.core.queries import PromptCompletion
from unsay.engine import attention, products
from unsay.engine.embedding import SentenceEncoder
from unsay.engine.generation import Request
from unsay.engine.packing import pack
from unsay.engine.precision import WeightCopies
from unsay.engine.weights import feed_forward_weights
from unsay.settings import Settings

COMPLETIONS = [
    PromptCompletion("Where was Mira Holt born?", "", "Lisbon"),
    PromptCompletion("Where was Mira Holt born?", "", "Oslo"),
    PromptCompletion("Where was Mira Holt born?", "She was born in ", "Lisbon", "."),
    PromptCompletion("Where was Ana born, in the end, after all?", "", "Paris is the city"),
    PromptCompletion("她出生在___。", "", "北京"),
    PromptCompletion("Where was Mira Holt born?", "", "Lisbon"),
]
EVERY = [*tiny.CAUSAL, *tiny.MASKED, *tiny.UNPACKABLE]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=7).map(tuple), max_size=25),
    st.integers(1, 30),
    st.booleans(),
)
def test_a_packed_node_sees_exactly_its_own_sequence(sequences, capacity, causal):
    seen = []
    for row in pack(sequences, capacity, causal=causal):
        assert len(row.tokens) <= max(capacity, *(len(sequences[i]) for i in row.paths))
        for index, path in row.paths.items():
            seen.append(index)
            assert tuple(row.tokens[node] for node in path) == sequences[index]
            assert [row.depths[node] for node in path] == list(range(len(path)))
            for depth, node in enumerate(path):
                if causal:
                    assert [n for n in range(node + 1) if row.ends[n] > node] == path[: depth + 1]
                else:
                    assert [n for n, end in enumerate(row.ends) if end == row.ends[node]] == path
    assert sorted(seen) == list(range(len(sequences)))


def test_a_shared_prefix_is_stored_once():
    (row,) = pack([(1, 2, 3), (1, 2, 4), (1, 2), (1, 2, 3)], 99, causal=True)
    assert row.tokens == [1, 2, 3, 4]


@pytest.mark.parametrize("kind", EVERY)
def test_scores_and_gradients_equal_the_plain_model(kind):
    engine = tiny.engine(kind)
    assert engine.runner.packed == (kind not in tiny.UNPACKABLE)
    assert any("not packed" in note for note in engine.notes) == (kind in tiny.UNPACKABLE)
    examples = engine.encoder.examples(COMPLETIONS)
    model = engine.model.requires_grad_()
    plain = torch.stack([tiny.plain_total(model, example) for example in examples])
    plain.sum().backward()
    expected = {name: w.grad.clone() for name, w in model.named_parameters() if w.grad is not None}
    for capacity in (128, 30):
        model.zero_grad()
        engine.runner.capacity = capacity
        for _, scores in engine.score_batches(examples):
            scores.total.sum().backward()
        torch.testing.assert_close(engine.score(examples).total, plain, atol=1e-4, rtol=1e-4)
        grads = {name: model.get_parameter(name).grad for name in expected}
        torch.testing.assert_close(grads, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", [*tiny.CAUSAL, *tiny.MASKED])
def test_skipping_hidden_blocks_changes_no_score_or_gradient(kind, monkeypatch):
    engine, skipped = tiny.engine(kind), []
    engine.runner.checkpointing = True
    examples = engine.encoder.examples(
        [PromptCompletion(f"{n} born?", "", "Oslo") for n in range(10, 90, 7)]
    )
    model, attend = engine.model.requires_grad_(), attention.BlockMask.attend

    def counted(*arguments, **options):
        skipped.append(True)
        return attend(*arguments, **options)

    def scores_and_gradients(block):
        monkeypatch.setattr(attention, "_BLOCK", block)
        model.zero_grad()
        total = torch.cat([scores.total for _, scores in engine.score_batches(examples)])
        total.sum().backward()
        return total, {name: w.grad for name, w in model.named_parameters() if w.grad is not None}

    monkeypatch.setattr(attention.BlockMask, "attend", counted)
    dense = scores_and_gradients(1024)
    assert not skipped
    torch.testing.assert_close(scores_and_gradients(7), dense, atol=1e-3, rtol=1e-3)
    assert skipped or model.config._attn_implementation != "sdpa"


@pytest.mark.parametrize("kind", [*tiny.CAUSAL, *tiny.UNPACKABLE])
def test_greedy_replies_equal_those_of_transformers(kind):
    engine = tiny.engine(kind)
    assert not any("cache" in note for note in engine.notes)
    prompts = engine.encoder.prompts([completion.question for completion in COMPLETIONS])
    requests = [Request(prompt, 3 + 4 * index) for index, prompt in enumerate(prompts)]
    engine.runner.capacity = 30
    for request, reply in zip(requests, engine.generate(requests), strict=True):
        tokens = torch.tensor([request.prompt])
        expected = engine.model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=request.budget,
            do_sample=False,
        )[0, len(request.prompt) :]
        assert reply.text == engine.tokenizer.decode(expected, skip_special_tokens=True)
        assert reply.ended == (expected[-1] == 2)


def test_a_sample_depends_on_its_seed_and_not_on_its_batch():
    engine = tiny.engine("llama")
    requests = [Request((0, 9, 10), 8, seed) for seed in range(5)]
    together = engine.generate(requests)
    assert together == [engine.generate([request])[0] for request in requests]
    assert len(set(together)) == 5


@pytest.mark.parametrize("seed", range(3))
def test_replies_that_share_a_row_for_a_while_are_those_made_alone(seed):
    engine, random = tiny.engine("llama"), np.random.default_rng(seed)
    engine.model.lm_head.weight.data *= 12  # Samples then agree on some tokens, and not on all.
    requests = [
        Request((0, 9, 10 + int(random.integers(3))), int(random.integers(1, 9)), number or None)
        for number in [0, 0, 0, *range(12)]
    ]
    assert engine.generate(requests) == [engine.generate([request])[0] for request in requests]


def test_equal_replies_are_decoded_once(monkeypatch):
    engine, rows = tiny.engine("llama"), []
    run = engine.runner.run
    monkeypatch.setattr(
        engine.runner, "run", lambda i, scored, **o: rows.append(len(scored)) or run(i, scored, **o)
    )
    engine.generate([Request((0, 9, 10), 4)] * 3)
    assert rows == [1] * 4


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_states_are_those_where_the_answer_is_predicted(kind):
    engine = tiny.engine(kind)
    examples = engine.encoder.examples(COMPLETIONS)
    for example, states in zip(examples, engine.states(examples), strict=True):
        layers = engine.model(
            torch.tensor([example.tokens]), output_hidden_states=True
        ).hidden_states
        expected = torch.stack([layer[0, example.positions[0]] for layer in layers])
        torch.testing.assert_close(states, expected, atol=1e-4, rtol=1e-4)


def test_a_masked_reply_is_the_top_token_at_each_mask():
    engine = tiny.engine("bert")
    examples = engine.encoder.examples(COMPLETIONS)
    scores, replies = engine.fill(examples, [[None]] * len(examples))
    torch.testing.assert_close(scores.total, engine.score(examples).total)
    for example, (reply,) in zip(examples, replies, strict=True):
        top = (
            engine.model(torch.tensor([example.tokens]))
            .logits[0, list(example.positions)]
            .argmax(-1)
        )
        assert reply.text == engine.tokenizer.decode(top, skip_special_tokens=True)


def test_the_head_runs_on_answer_positions_only():
    engine, rows = tiny.engine("llama"), []
    engine.model.lm_head.register_forward_hook(lambda _, __, out: rows.append(out.shape[1]))
    (example,) = engine.encoder.examples(COMPLETIONS[:1])
    engine.score([example, example])
    assert rows == [len(example.targets)]


def test_bf16_compute_is_close_and_leaves_the_weights_in_fp32():
    engine = tiny.engine("llama")
    examples = engine.encoder.examples(COMPLETIONS)
    exact = engine.score(examples).total
    engine.runner.bf16 = True
    rounded = engine.score(examples).total
    assert not torch.equal(exact, rounded)
    torch.testing.assert_close(rounded, exact, atol=0.1, rtol=0.03)
    assert len(engine.generate([Request((0, 9), 4), Request((0, 9, 11), 4)])) == 2
    assert {weight.dtype for weight in engine.model.parameters()} == {torch.float32}


@pytest.mark.parametrize(("kind", "count"), [("llama", 3), ("gpt2", 2), ("bert", 2)])
def test_trainable_weights_are_the_feed_forward_matrices_of_the_chosen_layers(kind, count):
    names = list(feed_forward_weights(tiny.engine(kind).model, (0.5, 1)))
    assert len(names) == count
    assert all(".1." in name and "att" not in name for name in names)


@pytest.mark.parametrize("rows", [3, 200])
def test_a_large_product_and_its_gradients_equal_the_plain_ones(rows):
    layer, inputs = torch.nn.Linear(64, 9000), torch.randn(1, rows, 64, requires_grad=True)

    def results():
        output = layer(inputs)
        return output, torch.autograd.grad(output.square().mean(), [inputs, *layer.parameters()])

    plain = results()
    products.speed_up(layer, WeightCopies(0))
    if not products._ONEDNN:
        pytest.skip("this PyTorch has no oneDNN beside MKL")
    torch.testing.assert_close(results(), plain)


def test_a_sentence_encoder_pools_and_projects_as_its_files_say(tmp_path):
    engine, dense = tiny.engine("bert"), torch.nn.Linear(tiny.SIZE["hidden_size"], 5)
    engine.model.save_pretrained(tmp_path)
    engine.tokenizer.save_pretrained(tmp_path)
    tokens = engine.tokenizer("Oslo", return_tensors="pt")["input_ids"]
    states = engine.model.base_model(tokens).last_hidden_state[0]

    def assert_embeds_as(vector):
        embedded = SentenceEncoder(str(tmp_path), Settings()).embed(["Oslo", "born in Lisbon"])[0]
        assert embedded == pytest.approx((vector / vector.norm()).tolist(), abs=1e-5)

    assert_embeds_as(states.mean(0))
    parts = {
        "1_Pooling": {"pooling_mode_cls_token": True},
        "2_Dense": {"activation_function": "torch.nn.modules.activation.Tanh"},
    }
    for folder, config in parts.items():
        write_json(tmp_path / folder / "config.json", config)
    write_json(tmp_path / "modules.json", [{"path": folder} for folder in parts])
    torch.save(dense.state_dict(prefix="linear."), tmp_path / "2_Dense" / "pytorch_model.bin")
    assert_embeds_as(dense(states[0]).tanh())
