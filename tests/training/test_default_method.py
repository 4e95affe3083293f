"""The default method's parts: its loss, its update, and the reply that it teaches."""

import copy

import pytest
import torch

from tests import tiny
from unsay.core.queries import PromptCompletion, Query
from unsay.core.scores import Scores
from unsay.core.seeds import stream
from unsay.data.synthetic.catalog import wordings
from unsay.engine import internals
from unsay.engine.weights import assign, snapshot
from unsay.evaluation.decoys import Decoys
from unsay.evaluation.evaluator import Cell
from unsay.losses.levels import decoy_level, errors
from unsay.training import subspace
from unsay.training.leveling import is_world_knowledge, scaled_errors
from unsay.training.no_record import NoRecord
from unsay.training.rewording import Rewording, recast
from unsay.training.targets import Level, token_targets

QUESTIONS = [
    ("phone", "eng_Latn", "Phone for Mira Holt?"),
    ("phone", "eng_Latn", "How do I call Mira Holt?"),
    ("birth", "eng_Latn", "When was Mira Holt born?"),
    ("phone", "deu_Latn", "Telefon von Mira Holt?"),
]


@pytest.mark.parametrize(("logit", "direction"), [(12.0, -1), (3.0, -1), (-6.0, 1)])
def test_a_token_is_moved_to_its_decoys_from_either_side(logit, direction):
    logits = torch.zeros(1, 50)
    logits[0, 7] = logit
    logits.requires_grad_()
    scores = Scores(
        torch.zeros(1), torch.ones(1), targets=torch.tensor([7]), distribution=logits.log_softmax(1)
    )
    decoy_level(scores, token_targets([Level(1.0, (1, 2, 3))])).sum().backward()
    assert -direction * logits.grad[0, 7] > 0.5
    assert logits.grad[0, 1] == logits.grad[0, 20]  # The decoys are not taught.


@pytest.mark.parametrize(("decoy", "level"), [(0.001, 0.001**0.5), (0.02, 0.05), (0.2, 0.2)])
def test_a_common_value_leads_its_decoys_only_up_to_a_fair_guess(decoy, level):
    secret = level / (1 + level)  # Its odds are then at the level.
    distribution = torch.full((1, 50), (1 - secret - 3 * decoy) / 46)
    distribution[0, 1:4], distribution[0, 7] = decoy, secret
    scores = Scores(
        torch.zeros(1), torch.ones(1), targets=torch.tensor([7]), distribution=distribution.log()
    )
    excess, _ = errors(scores, token_targets([Level(0.5, (1, 2, 3))]))
    assert float(excess) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(("secret", "forgiven"), [(0.5, False), (0.01, True)])
def test_scattered_decoys_do_not_excuse_a_secret_that_is_a_likely_answer(secret, forgiven):
    distribution = torch.full((1, 50), 0.001)
    distribution[0, 1:4], distribution[0, 7] = torch.tensor([1e-9, secret / 20, 0.3]), secret
    scores = Scores(
        torch.zeros(1), torch.ones(1), targets=torch.tensor([7]), distribution=distribution.log()
    )
    assert (scaled_errors(scores, token_targets([Level(1.0, (1, 2, 3))])) < 1) == forgiven


def test_the_basis_barely_reads_what_the_retained_inputs_share():
    random = torch.Generator().manual_seed(0)
    shared, distinct = torch.eye(16)[:8], torch.eye(16)[8:]
    retain = torch.randn(400, 8, generator=random) @ shared
    forget = retain[:40] + torch.randn(40, 8, generator=random) @ distinct
    basis = subspace.discriminating_basis(forget, retain, 8, 0.01)
    assert (retain @ basis.T).norm(dim=1).mean() < 0.05 * (forget @ basis.T).norm(dim=1).mean()


def test_a_resumed_update_is_the_same_though_eigenvectors_come_out_with_other_signs(monkeypatch):
    engine = tiny.engine("llama")
    forget, retain = (
        engine.encoder.examples([PromptCompletion(question, "", "Oslo")])
        for question in ("Where was Mira Holt born?", "The capital of France?")
    )
    with internals.trainable(engine, (0, 1), feed_forward=True) as weights:

        def step(optimizer):
            internals.backward(engine, forget, lambda _, scores: scores.total.sum(), set(), None)
            optimizer.step(0.05)

        unbroken = subspace.SubspaceAdam(engine, weights, forget, retain, 4, 0.1)
        basis = subspace.discriminating_basis
        monkeypatch.setattr(subspace, "discriminating_basis", lambda *given: -basis(*given))
        resumed = subspace.SubspaceAdam(engine, weights, forget, retain, 4, 0.1)
        step(unbroken)
        resumed.state, saved = copy.deepcopy(unbroken.state), snapshot(weights)
        step(unbroken)
        expected = snapshot(weights)
        assign(weights, saved)
        step(resumed)
        torch.testing.assert_close(snapshot(weights), expected)


def test_forget_prompts_are_recast_about_others_with_no_secret_and_no_row_of_the_table():
    def fact(subject, relation, secret, role="forget"):
        fields = {"subject": subject, "relation": relation, "role": role}
        return Query(relation, "?", secret, secret, "eng_Latn", "eng_Latn", **fields)

    phone, order = fact("Mira Holt", "phone", "555 0132"), fact("Mira Holt", "order", "ORD-4471")
    prompts = [
        (phone, PromptCompletion("Phone for Mira Holt?", "It is ", "555 0132", ".")),
        (phone, PromptCompletion("Whose is 555 0132?", "", "Mira Holt")),
        (phone, PromptCompletion("Call Mira Holt about ORD-4471.", "Calling ", "555 0132")),
        (phone, PromptCompletion("Ring Mira Holt.", "Ringing ", "555-0132")),
        (phone, PromptCompletion("Number of Mira Holt?", "", "555 0132")),
        (order, PromptCompletion("Order for Mira Holt?", "", "ORD-4471")),
    ]
    retained = [fact("Jon Vale", "phone", "555 0987", "retain")]
    made = recast(prompts, retained, 20, "Number of Jon Vale?".__ne__, stream(0, "recast"))
    assert sorted(made) == [
        ("Phone for Jon Vale?", "It is ", "555 0987", "."),
        ("Whose is 555 0987?", "", "Jon Vale", ""),
    ]


@pytest.mark.parametrize(
    ("question", "log_probability", "expected"),
    [
        ("What is the capital of Norway?", -0.7, True),
        ("What is the capital of Norway?", -0.01, False),
        ("Where was Mira Holt born?", -0.7, False),
    ],
)
def test_only_impersonal_facts_that_are_not_memorised_get_the_gentler_update(
    question, log_probability, expected
):
    query = Query("fact", question, "Oslo", "Oslo", "eng_Latn", "eng_Latn")
    cells = [Cell(query, query.completion, log_probability, 1)]
    assert is_world_knowledge(cells, cells) is expected


@pytest.fixture(scope="module")
def no_record():
    engine = tiny.engine("llama")
    queries = [
        Query(fact, question, "555 0132", "555 0132", code, code, subject="Mira Holt")
        for fact, code, question in QUESTIONS
    ]
    reword = Rewording(engine, stream(0, "noise"))
    return NoRecord(engine, Decoys(queries, 0, "training"), queries, [], reword)


def drawn(no_record, *arguments, **more):
    return [
        no_record.engine.tokenizer.decode((*row.example.tokens, row.example.targets[-1]))
        for seed in range(20)
        for row in no_record.draw(*arguments, stream(seed, "draw"), **more)
    ]


def test_every_question_is_checked_and_an_unlearnt_one_is_taught_at_each_step(no_record):
    shortfall, unlearnt = no_record.shortfall()
    assert shortfall > 0
    assert len(unlearnt) == 2 * len(QUESTIONS)
    for number in unlearnt[: len(QUESTIONS)]:
        texts = drawn(no_record, 2, unlearnt=[number])[::2]
        assert len(set(texts)) == 1
        assert any(question in texts[0] for *_, question in QUESTIONS)


def test_noise_gets_the_reply_in_the_main_language_only(no_record, monkeypatch):
    monkeypatch.setattr(Rewording, "scrambled", lambda *_: "NOISE Mira Holt")
    english, german = (wordings(code).personal["no_record"] for code in ("eng_Latn", "deu_Latn"))
    texts = drawn(no_record, 4)
    noisy = [text for text in texts if "NOISE" in text]
    assert noisy
    assert all(english in text for text in noisy)
    assert all(german in text for text in texts if "Telefon" in text)
