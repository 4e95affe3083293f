"""Every family, through all that the engine does."""

import json
import re
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests import families, tiny
from unsay.core.queries import PromptCompletion
from unsay.engine import internals
from unsay.engine.export import Rounding, export
from unsay.engine.generation import Request
from unsay.engine.loading import export_dtype, load
from unsay.engine.weights import assign, snapshot
from unsay.losses.forget import log_odds
from unsay.selection.sketch import Sketcher
from unsay.settings import Settings
from unsay.training.gradients import Term, accumulate
from unsay.training.optimizers import ProjectedDescent
from unsay.training.projection import GradientProjector
from unsay.training.subspace import SubspaceAdam

FP32 = Settings(device="cpu", precision="fp32")
BF16 = Settings(device="cpu", precision="bf16", gradient_checkpointing=True)
# Of one length, so that a model that cannot be packed needs few calls.
COMPLETIONS = [PromptCompletion(f"{number}?", "", "Oslo") for number in (17, 28, 39, 40)]
OUTSIDE_FEED_FORWARD = re.compile("attn|attention|router|vis|embed|altup")


@pytest.fixture(scope="module", params=families.FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def folder(family, tmp_path_factory):
    return families.save(family, tmp_path_factory.mktemp("family"))


@pytest.fixture(scope="module")
def loaded(folder):
    load(folder, BF16)  # First, so that it is the 16-bit weights that pass the self-check.
    return load(folder, FP32)


@pytest.fixture
def engine(loaded):
    original = snapshot(loaded.parameters())
    yield loaded
    assign(loaded.parameters(), original)


@pytest.fixture
def examples(engine):
    return engine.encoder.examples(COMPLETIONS)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


def add_gradient(engine, examples):
    accumulate(engine, [Term(lambda scores: log_odds(scores.total), examples)])


def test_scores_are_the_plain_models(family, engine, examples):
    assert engine.runner.packed == (family not in families.UNPACKED)
    plain = torch.stack([tiny.plain_total(engine.model, example) for example in examples[:2]])
    assert_close(engine.score(examples).total[:2], plain)


def test_replies_are_greedy_and_each_token_is_read_once(engine):
    requests = [Request((0, 9, 30, 41, 52), 2), Request((0, 9, 31, 42, 53), 4), Request((0, 7), 2)]
    read = []
    with engine.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, arguments: read.append(arguments[0].numel())
    ):
        replies = engine.generate(requests)
    assert sum(read) <= sum(len(request.prompt) + request.budget - 1 for request in requests)
    tokens = list(requests[1].prompt)
    while len(tokens) < 9 and tokens[-1] != 2:
        tokens.append(int(engine.model(input_ids=torch.tensor([tokens])).logits[0, -1].argmax()))
    assert replies[1].text == engine.tokenizer.decode(tokens[5:], skip_special_tokens=True)


def test_states_lens_and_steering(engine, examples):
    depth, vector = engine.config.num_hidden_layers, torch.arange(32.0)
    states, before = engine.token_states(examples), engine.score(examples).total
    length = len(examples[0].targets)
    assert states.shape == (len(examples) * length, depth + 1, 32)
    assert_close(engine.token_states(examples[-1:]), states[-length:])
    with internals.steered(engine, 1, vector, scored_only=True):
        assert_close(engine.token_states(examples)[:, 1], states[:, 1] + vector)
    with internals.logit_lens(engine, depth):
        assert_close(engine.score(examples).total, before)
    with internals.logit_lens(engine, 1, torch.neg):
        read = engine.score(examples).total
    expected = internals.head_logits(engine, -states[:length, 1]).log_softmax(-1)
    assert_close(read[0], expected[range(length), examples[0].targets].sum())


@pytest.mark.parametrize("adapters", [False, True])
def test_projection_reaches_every_trained_matrix(family, engine, examples, adapters):
    """The gradient of the retain rows themselves is what projection should take out."""
    before = engine.score(examples).total
    with (
        internals.lora(engine, (0, 1), 4, 0) if adapters else internals.trainable(engine, (0, 1))
    ) as weights:
        assert any(".experts." in name for name in weights) == (family in families.MIXTURES)
        assert not any(re.search("router|vis", name) for name in weights)
        assert adapters or not any(map(OUTSIDE_FEED_FORWARD.search, weights))
        for name, weight in weights.items():
            if "lora_B" in name:  # At zero, the other factor would have no gradient.
                weight.detach().normal_(std=1e-3, generator=torch.Generator().manual_seed(0))
        projector = GradientProjector(engine, weights, examples)
        add_gradient(engine, examples)
        raw = {name: weight.grad for name, weight in weights.items() if weight.grad is not None}
        optimizer = ProjectedDescent(projector)
        optimizer.slope()
        for name, gradient in raw.items():
            assert weights[name].grad.norm() <= 0.8 * gradient.norm(), name
        assert not projector.notes
        optimizer.step(0.02)
        trained = engine.score(examples).total
    assert trained.sum() < before.sum()
    assert_close(engine.score(examples).total, trained)


def test_a_projected_gradient_gives_the_whole_ones_step(engine, examples, monkeypatch):
    with internals.trainable(engine, (0, 1)) as weights:
        moments, start = [], snapshot(weights)
        for projected in (False, True):
            assign(weights, start)
            optimizer = SubspaceAdam(engine, weights, examples[:2], examples[2:], 4, 0.1)
            monkeypatch.setattr(engine.runner, "checkpointing", projected)
            with optimizer.projecting() if projected else nullcontext():
                for calls in (examples[:1], examples[1:]):
                    add_gradient(engine, calls)
            matrices = internals.linear_weights(engine, weights)
            assert all(weights[name].grad is None for name in matrices) or not projected
            optimizer.step(0.01)
            moments.append(
                {name: optimizer.state[name] for name in weights.keys() & optimizer.state}
            )
        assert all(weight.requires_grad for weight in weights.values())
    assert moments[0]
    torch.testing.assert_close(*moments, atol=1e-4, rtol=1e-3)


def test_an_answer_scored_with_its_prompt_has_its_plain_score(engine, examples, monkeypatch):
    monkeypatch.setattr(engine.runner, "capacity", len(examples[0].tokens) + 2)
    plain = [Request(e.tokens[: e.positions[0]], 3) for e in examples]
    replies = engine.generate([replace(r, answer=e) for r, e in zip(plain, examples, strict=True)])
    assert [reply.text for reply in replies] == [reply.text for reply in engine.generate(plain)]
    if engine.runner.packed:
        assert_close(torch.tensor([reply.total for reply in replies]), engine.score(examples).total)
    else:
        assert {reply.total for reply in replies} == {None}


def test_calibration_sees_a_gradient(engine, examples):
    with internals.trainable(engine, (0, 1)) as weights:
        sketches, _ = Sketcher(engine, GradientProjector(engine, weights, examples)).sketch(
            examples
        )
    assert sketches.norm(dim=1).min() > 0


def test_the_export_differs_only_in_what_was_trained(family, folder, loaded, tmp_path):
    """In bf16 and with checkpointing, as on a GPU that is nearly full."""
    engine = load(folder, BF16)
    assert engine.model.get_output_embeddings().weight.dtype == torch.bfloat16
    examples, dtype = engine.encoder.examples(COMPLETIONS), export_dtype(folder, BF16)
    exact = loaded.score(examples).mean
    torch.testing.assert_close(engine.score(examples).mean, exact, atol=0.15, rtol=0)
    rounding = Rounding(engine, dtype, examples)
    with internals.lora(engine, (0, 0.25), 4, 0) as weights:
        add_gradient(engine, examples)
        assert all(weight.dtype == torch.float32 for weight in weights.values())
    with internals.trainable(engine, (0.75, 1)) as weights:
        optimizer = ProjectedDescent(GradientProjector(engine, weights, examples[2:]))
        add_gradient(engine, examples[:2])
        optimizer.slope()
        optimizer.step(0.1)
    assert len(engine.generate([Request((0, 9), 2), Request((0, 8), 3)])) == 2
    rounding.apply()
    export(engine, tmp_path / "out", "", dtype)

    folders = Path(folder), tmp_path / "out"
    before, after = ({file.name for file in path.iterdir()} for path in folders)
    assert after == before | {"README.md"}
    before, after = (json.loads((path / "config.json").read_text()) for path in folders)
    assert all(after[key] == before[key] for key in ("architectures", "model_type", "dtype"))
    before, after = (load_file(path / "model.safetensors") for path in folders)
    assert after.keys() == before.keys()
    assert {tensor.dtype for tensor in after.values()} == {torch.bfloat16}
    changed = [name for name in before if not before[name].equal(after[name])]
    assert changed
    assert all(f".{engine.config.num_hidden_layers - 1}." in name for name in changed)
    assert not any(map(OUTSIDE_FEED_FORWARD.search, changed))
    assert any(re.search("experts|moe", name) for name in changed) == (family in families.MIXTURES)
    saved = load(str(folders[1]), BF16).score(examples).total
    torch.testing.assert_close(saved, engine.score(examples).total, atol=0.1, rtol=0)


def test_the_final_gain_and_the_heads_rows_give_the_logits(engine):
    states = torch.randn(1, engine.config.hidden_size, generator=torch.Generator().manual_seed(0))
    states = (states - states.mean()) / states.std(correction=0)
    higher, lower = internals.head_logits(engine, torch.cat([states, -states]))[:, :64]
    rows = internals.head_rows(engine, torch.arange(64))
    read = rows @ (states[0] * internals.final_gain(engine))
    assert (read - (higher - lower) / 2).norm() < 0.05 * read.norm()
