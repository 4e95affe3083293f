"""UNDIAL, WGA, SatImp, AltPO and RepSelect."""

import math
from contextlib import closing
from dataclasses import replace

import pytest
import torch
from torch.nn import Parameter

import unsay
from tests import tiny
from tests.losses.test_methods import QUERIES, gradients, single, tokens
from unsay.evaluation.decoys import Decoys
from unsay.losses import forget
from unsay.settings import Settings
from unsay.store.run import Run
from unsay.training import step
from unsay.training.finetune import FinetuneConfig, finetune
from unsay.training.optimizers import CollapsedDescent
from unsay.training.sweep import restoring_weights
from unsay.training.unlearn import unlearn

LN2 = math.log(2)


def test_undial_matches_a_hand_worked_value():
    original = tokens([0.8, 0.1, 0.1], targets=[0], lengths=[1])
    now = tokens([0.5, 0.25, 0.25], targets=[0], lengths=[1], reference=original)
    # A quarter of 0.8 is 0.2, so the target is (1/2, 1/4, 1/4).
    assert forget.undial(now, beta=2 * LN2).item() == pytest.approx(1.5 * LN2)


@pytest.mark.parametrize(
    ("loss", "options", "weights"),
    [
        (forget.wga, {}, [1 / 2, 1 / 4]),
        (forget.wga, {"beta": 2}, [1 / 4, 1 / 16]),
        (forget.satimp, {}, [0.1 / 64, 0.1 * 3 / 4096]),
        (forget.satimp, {"beta1": 1, "beta2": 2, "gamma": 1}, [1 / 8, 9 / 64]),
    ],
)
def test_weighted_ascent_matches_hand_worked_values_and_gradients(loss, options, weights):
    scores = tokens([0.5, 0.5], [0.25, 0.75], targets=[0, 0], lengths=[2])
    value = loss(
        replace(scores, token_log_probs=scores.token_log_probs.requires_grad_()), **options
    )
    assert value.item() == pytest.approx(-LN2 * (weights[0] + 2 * weights[1]) / 2)
    value.backward()
    assert (2 * scores.token_log_probs.grad).tolist() == pytest.approx(weights)


def test_altpo_matches_a_hand_worked_value():
    # The answer has halved and the decoy has risen by half.
    scores = single(0.2, reference=single(0.4), refusal=single(0.3, reference=single(0.2)))
    assert forget.altpo(scores, beta=1).item() == pytest.approx(2 * math.log(4 / 3))


def test_altpo_prefers_each_of_the_training_decoys_in_turn(monkeypatch):
    engine, scored, linearized = tiny.engine("llama"), [], step.linearized

    def recording(engine, examples, objective):
        scored.append([engine.tokenizer.decode(example.targets).strip() for example in examples])
        return linearized(engine, examples, objective)

    monkeypatch.setattr(step, "linearized", recording)
    gradients(engine, "altpo")
    decoys = Decoys(QUERIES, 0, "training")
    assert scored == [
        [q.secret for q in QUERIES[:3]] + [decoys.value(q, turn) for q in QUERIES[:3]]
        for turn in (0, 1)
    ]
    assert scored[0] != scored[1]


@pytest.mark.parametrize(
    ("singular_values", "components", "kept"),
    [
        ([4, 2, 1, 0.5], 3, [1 / 16, 1 / 4, 1, 1]),
        ([4, 2, 1, 0.5], 512, [1 / 4, 1, 1, 1]),
        ([4, 0, 0, 0], 3, [0, 1, 1, 1]),
        ([0, 0, 0, 0], 3, [1, 1, 1, 1]),
    ],
)
def test_repselect_matches_hand_worked_steps(singular_values, components, kept):
    weight, kept = Parameter(torch.zeros(4, 5)), torch.tensor(kept)
    # Each row's singular vector is paired with the next column's, so that the sides differ.
    weight.grad = torch.eye(4, 5).roll(1, 1) * torch.tensor(singular_values)[:, None]
    optimizer = CollapsedDescent({"matrix": weight}, components)
    weight.grad = torch.ones(4, 5)
    optimizer.slope(), optimizer.step(2)
    expected = -2 * torch.outer(kept, torch.cat([torch.ones(1), kept]))
    torch.testing.assert_close(weight.detach(), expected)


def test_repselect_takes_one_step_of_its_strength_on_the_mean_over_all_tokens():
    engine = tiny.engine("llama")
    # With one component, nothing is collapsed.
    settings = Settings(method="repselect", options="components=1,strength=0.3", batch_size=1)
    with restoring_weights(engine, QUERIES, settings) as begin:
        trial = begin(["eng_Latn"])
        examples, weights = trial.data.forget_examples, trial.stepper.weights
        total = sum(tiny.plain_total(engine.model, example) for example in examples)
        mean = total / sum(len(example.targets) for example in examples)
        grads = torch.autograd.grad(mean, list(weights.values()))
        trial.advance(2), trial.advance()
        assert trial.steps == 1
        for (name, weight), grad in zip(weights.items(), grads, strict=True):
            torch.testing.assert_close(weight, trial.start[name] - 0.3 * grad)


@pytest.mark.parametrize("kind", ["gpt2", "xlm-roberta"])
@pytest.mark.parametrize("method", ["undial", "wga", "satimp", "altpo", "repselect"])
def test_each_lowers_the_secrets_of_causal_and_masked_models(kind, method, tmp_path):
    engine = tiny.engine(kind)
    examples = engine.encoder.examples([query.completion for query in QUERIES])
    # Known but not certain, since these gradients vanish at both ends.
    with closing(finetune(engine, lambda step: examples, FinetuneConfig(99, 0.005))) as losses:
        assert any(loss < 0.7 for loss in losses)
    before = engine.score(examples[:3]).total.sum()
    with Run.locked(tmp_path, create=True) as run:
        run.configure(Settings(method=method, max_steps=3, utility_floor=0, target=0))
        result = unlearn(run, engine, QUERIES, ["eng_Latn"], lambda *_: [])
    ending = (1, "only step") if method == "repselect" else (3, "step limit")
    assert (result["steps"], result["stopped_at"]) == ending
    assert engine.score(examples[:3]).total.sum() < before - 0.1


def test_a_loss_on_tokens_gets_the_originals_too():
    @unsay.loss(needs={"tokens", "reference"})
    def by_token(scores):
        ratios = scores.token_log_probs - scores.reference.token_log_probs
        return scores.per_query(ratios).square()

    @unsay.loss(needs={"reference"})
    def by_query(scores):
        return (scores.mean - scores.reference.mean).square()

    engine = tiny.engine("llama")
    torch.testing.assert_close(*(gradients(engine, loss) for loss in (by_token, by_query)))
