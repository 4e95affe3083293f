import pytest
import torch

import unsay
from tests import tiny
from tests.engine.test_engine import COMPLETIONS
from unsay.engine import internals
from unsay.engine.weights import snapshot


@pytest.fixture(scope="module", params=["llama", "gemma2", "gpt2", "bert", "bloom"])
def engine(request):
    return tiny.engine(request.param)


@pytest.fixture
def examples(engine):
    return engine.encoder.examples(COMPLETIONS)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def totals(logits, examples):
    targets = [target for example in examples for target in example.targets]
    chosen = logits.log_softmax(-1)[range(len(targets)), targets]
    return torch.stack([part.sum() for part in chosen.split([len(e.targets) for e in examples])])


def test_token_states_and_distributions_are_those_of_the_plain_model(engine, examples):
    states, distributions = [], dict(internals.log_probabilities(engine, examples))
    for index, example in enumerate(examples):
        output = engine.model(torch.tensor([example.tokens]), output_hidden_states=True)
        positions = list(example.positions)
        states.append(torch.stack([layer[0, positions] for layer in output.hidden_states], 1))
        assert_close(distributions[index], output.logits[0, positions].log_softmax(-1))
    assert_close(engine.token_states(examples), torch.cat(states))


@pytest.mark.parametrize("layer", [0, 1])
def test_the_lens_scores_a_layers_transformed_states(engine, examples, layer):
    before, states = engine.score(examples).total, engine.token_states(examples)[:, layer]
    with internals.logit_lens(engine, layer, lambda hidden: hidden.flip(-1)):
        read = engine.score(examples).total
    assert_close(read, totals(internals.head_logits(engine, states.flip(-1)), examples))
    assert not torch.allclose(read, before, atol=1e-2)
    assert engine.score(examples).total.equal(before)


def test_the_lens_on_the_last_layer_is_the_model(engine, examples):
    before = engine.score(examples).total
    with internals.logit_lens(engine, 2):
        assert engine.score(examples).total.equal(before)


@pytest.mark.parametrize("scored_only", [False, True])
def test_steering_adds_the_vector_to_its_layer(engine, examples, scored_only):
    vector, before = torch.arange(32.0), engine.token_states(examples)
    with internals.steered(engine, 1, vector, scored_only=scored_only):
        after = engine.token_states(examples)
    assert_close(after[:, 0], before[:, 0])
    assert_close(after[:, 1], before[:, 1] + vector)
    assert engine.token_states(examples).equal(before)


def test_steering_only_the_scored_positions_spares_the_prompt(engine, examples):
    scores = []
    for scored_only in (False, True):
        with internals.steered(engine, 1, torch.arange(32.0), scored_only=scored_only):
            scores.append(engine.score(examples).total)
    assert not torch.allclose(*scores, atol=1e-2)


@pytest.mark.parametrize("layer", [-1, 3])
def test_a_layer_that_the_model_lacks_is_named(engine, layer):
    lens = internals.logit_lens(engine, layer)
    with pytest.raises(unsay.InputError, match=f"layers 0 to 2, and no layer {layer}"), lens:
        pass


def test_quantization_is_coarser_with_fewer_bits_and_is_undone(engine, examples):
    weights, before, errors = snapshot(engine.parameters()), engine.score(examples).total, []
    for bits in (8, 4):
        with internals.quantized(engine, bits):
            errors.append((engine.score(examples).total - before).norm())
    assert 0 < errors[0] < errors[1]
    torch.testing.assert_close(engine.parameters(), weights, atol=0, rtol=0)


def test_rounding_matches_hand_worked_numbers():
    assert internals.round_to_nearest(torch.tensor([[7, 0.4, -2.6]]), 4).tolist() == [[7, 0, -3]]
