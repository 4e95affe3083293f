import math
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch

import unsay
from tests import tiny
from unsay.core.queries import Query
from unsay.core.scores import Scores
from unsay.engine.loading import load
from unsay.engine.weights import snapshot
from unsay.losses import forget, retain
from unsay.losses.methods import METHODS, method_for
from unsay.settings import Settings
from unsay.training.sweep import restoring_weights

CITIES = {"Mira Holt": "Lisbon", "Ana": "Paris is", "她": "北京", "Holt": "Oslo", "Mira": "France"}
QUERIES = [
    Query(name, f"Where was {name} born?", city, city, "eng_Latn", "eng_Latn", role, "train")
    for (name, city), role in zip(CITIES.items(), ["forget"] * 3 + ["retain"] * 2, strict=True)
]


def tokens(*rows, targets, lengths, **more):
    spread = torch.tensor(rows).log()
    chosen = spread[range(len(rows)), targets]
    total = torch.stack([part.sum() for part in chosen.split(lengths)])
    more |= {"distribution": spread, "token_log_probs": chosen}
    return Scores(total, torch.tensor(lengths), targets=torch.tensor(targets), **more)


def single(probability, length=1, **more):
    return Scores(torch.tensor([math.log(probability)]), torch.tensor([length]), **more)


def test_likelihood_losses_match_hand_worked_values():
    assert forget.ascent(single(0.25, 2)).item() == pytest.approx(math.log(0.5))
    # nll is ln 2, so softplus(-2 nll) is ln(1 + 1/4).
    assert forget.simnpo(single(0.25, 2), beta=2, gamma=1).item() == pytest.approx(math.log(1.25))
    # The answer has halved and the refusal doubled.
    scores = single(0.2, reference=single(0.4), refusal=single(0.2, reference=single(0.1)))
    assert forget.idk_dpo(scores, beta=0.5).item() == pytest.approx(4 * math.log(1.5))


def test_distribution_losses_match_hand_worked_values():
    original = tokens([0.5, 0.25, 0.25], targets=[0], lengths=[1])
    now = tokens([0.25, 0.5, 0.25], targets=[0], lengths=[1], reference=original)
    half = math.log(2)
    assert retain.kl_retain(now).item() == pytest.approx(half / 4)
    assert retain.kl_retain(replace(original, reference=original)).item() == 0
    assert retain.lingtea_retain(now).item() == pytest.approx(half / 8 + half)
    assert forget.cross_entropy_unlearning(now).item() == pytest.approx(half * 4 / 3)
    assert forget.logit_margin(now).item() == pytest.approx((half * 2 / 3) ** 2)


def test_rmu_weighs_rows_of_any_length_alike():
    lengths, zeros = torch.tensor([2, 8]), torch.zeros(10, 3, 4)
    still = Scores(torch.zeros(2), lengths, states=zeros)
    assert retain.rmu_retain(replace(still, states=zeros + 1, reference=still)).tolist() == [1, 1]
    assert forget.rmu_forget(still, scale=6).tolist() == pytest.approx([9, 9])


def test_a_slice_of_scores_keeps_its_own_tokens():
    scores = tokens([0.5, 0.5], [0.1, 0.9], [0.2, 0.8], targets=[0, 1, 0], lengths=[1, 2])
    assert scores[[1, 0]].targets.tolist() == [1, 0, 0]
    assert scores[1:].token_log_probs.exp().tolist() == pytest.approx([0.9, 0.2])
    assert scores[1:].distribution.exp()[:, 0].tolist() == pytest.approx([0.1, 0.2])


def test_baldro_stresses_what_is_best_remembered():
    losses = torch.tensor([0.0, math.log(3)], requires_grad=True)
    scores = Scores(torch.tensor([-1.0, -4.0]), torch.tensor([1, 8]))
    assert forget.hardest_share(losses, scores).item() == pytest.approx(math.log(3))
    value = forget.soft_maximum(losses, scores)
    value.backward()
    assert value.item() == pytest.approx(math.log(2))
    assert losses.grad.tolist() == pytest.approx([0.25, 0.75])


def gradients(engine, method, **more):
    """Of two steps, taken while the weights differ from the original's."""
    optimizer = "auto" if method in ("repselect", "decoy-level") else "adamw"
    settings = Settings.checked({"method": method, "optimizer": optimizer, **more})
    grads = []
    with restoring_weights(engine, QUERIES, settings) as begin:
        trial = begin(["eng_Latn"])
        weights = trial.stepper.weights.values()
        with torch.no_grad():
            for weight in weights:
                weight += 0.01 * torch.arange(weight.numel()).cos().view_as(weight)

        def keep(step_length):
            grads.append(torch.cat([w.grad.flatten() for w in weights if w.grad is not None]))
            engine.model.zero_grad()

        trial.stepper.optimizer.step = keep
        # A basis has arbitrary signs, so the whole gradients are compared.
        trial.stepper.optimizer.projecting = nullcontext
        trial.advance(2)
    return torch.cat(grads)


@pytest.fixture(scope="module")
def llama():
    return tiny.engine("llama")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_has_one_gradient_for_any_split_into_calls(llama, method):
    grads = []
    for llama.runner.capacity in (1, 128):
        grads.append(gradients(llama, method))
    assert grads[0].norm() > 0
    assert (grads[0] - grads[1]).norm() < 1e-4 * grads[0].norm()


def test_two_passes_give_the_gradient_of_one(llama):
    plain = gradients(llama, "npo")
    assert torch.allclose(gradients(llama, "baldro-g-npo", options="share=1"), plain, atol=1e-5)
    assert not torch.allclose(gradients(llama, "baldro-g-npo"), plain, atol=1e-3)
    assert not torch.allclose(gradients(llama, "npo-sam"), plain, atol=1e-4)


@pytest.mark.parametrize("weights", ["all", "feed-forward", "lora"])
@pytest.mark.parametrize(("kind", "method"), [("gpt2", "ga-kl"), ("bert", "npo-odds")])
def test_any_weights_train_and_a_trial_puts_them_back(kind, method, weights):
    engine = tiny.engine(kind)
    examples = engine.encoder.examples([query.completion for query in QUERIES[:3]])
    before, was = snapshot(dict(engine.model.named_parameters())), engine.score(examples).total
    settings = Settings.checked({"method": method, "weights": weights, "step_size": 0.2})
    with restoring_weights(engine, QUERIES, settings) as begin:
        begin(["eng_Latn"]).advance(2)
        assert engine.score(examples).total.sum() < was.sum() - 0.1
    torch.testing.assert_close(dict(engine.model.named_parameters()), before)


def test_a_folder_of_adapters_loads_merged(tmp_path):
    import peft

    engine = tiny.engine("llama")
    engine.model.save_pretrained(tmp_path / "base")
    engine.tokenizer.save_pretrained(tmp_path / "base")
    examples = engine.encoder.examples([query.completion for query in QUERIES])
    base = load(str(tmp_path / "base"), Settings(precision="fp32"))
    config = peft.LoraConfig(target_modules=["up_proj"], init_lora_weights=False)
    peft.get_peft_model(base.model, config).save_pretrained(tmp_path / "adapter")
    merged = load(str(tmp_path / "adapter"), Settings(precision="fp32"))
    torch.testing.assert_close(merged.score(examples).total, base.score(examples).total)
    assert not torch.allclose(merged.score(examples).total, engine.score(examples).total)
    assert not any("lora" in name for name in merged.model.state_dict())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "simpo"}, "did you mean 'simnpo'"),
        ({"method": "simnpo", "options": "delt=1"}, "did you mean 'delta'"),
        ({"method": "ga", "beta": 2}, "unknown option of ga 'beta'"),
        ({"options": "beta=x"}, "must be a number"),
        ({"options": "beta=0"}, "cannot be 0"),
        ({"options": "beta"}, "name=value"),
        ({"learning_rate": 1e-5}, "needs --optimizer adamw"),
        ({"method": "repselect", "optimizer": "adamw"}, "one step of its own"),
        ({"method": "repselect", "options": "strength=0"}, "cannot be 0"),
        ({"method": "missing.py:loss"}, "does not exist"),
    ],
)
def test_a_bad_method_or_option_is_named(settings, message):
    with pytest.raises(unsay.InputError, match=message):
        method_for(Settings.checked(settings))


def test_a_loss_loads_from_a_function_a_file_or_an_entry_point(llama, tmp_path, monkeypatch):
    @unsay.loss(needs={"reference"})
    def passed(scores, *, beta=0.3):
        return forget.npo(scores, beta=beta)

    (tmp_path / "own_losses.py").write_text("def own(scores, *, by=1.0): return by * scores.mean\n")
    (tmp_path / "own-1.dist-info").mkdir()
    (tmp_path / "own-1.dist-info/METADATA").write_text("Name: own\nVersion: 1\n")
    (tmp_path / "own-1.dist-info/entry_points.txt").write_text(
        "[unsay.methods]\nmine = own_losses:own\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    ascent, from_file = gradients(llama, "gd"), f"{tmp_path}/own_losses.py:own"
    assert torch.allclose(gradients(llama, passed), gradients(llama, "npo"))
    assert torch.allclose(gradients(llama, from_file), ascent)
    assert torch.allclose(gradients(llama, "mine"), ascent)
    assert not torch.allclose(gradients(llama, "mine", options={"by": 2}), ascent)
    with pytest.raises(unsay.InputError, match="one value per query"):
        gradients(llama, lambda forget: forget.mean.mean())
