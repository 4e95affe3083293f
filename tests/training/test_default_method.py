"""The default method's parts: its loss, its update, and the reply that it teaches."""

import copy
import math
from dataclasses import replace

import pytest
import torch

from tests import tiny
from unsay.core.queries import SHIPPED, PromptCompletion, Query, conversation, turns
from unsay.core.scores import Scores
from unsay.core.seeds import stream
from unsay.data.synthetic.catalog import wordings
from unsay.engine import internals
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import assign, snapshot
from unsay.evaluation.decoys import Decoys, Lineup, Part
from unsay.evaluation.evaluator import Cell
from unsay.losses.levels import decoy_level, errors
from unsay.training import subspace
from unsay.training.leveling import broken_off, scaled_errors
from unsay.training.no_record import NoRecord, _jumbled
from unsay.training.part_levels import Level, PartLevels, log_odds
from unsay.training.reverse import by_word, reverse_lineups
from unsay.training.rewording import Rewording, recast
from unsay.training.rows import distilled, token_targets
from unsay.training.targets import is_personal
from unsay.training.world_knowledge import is_world_knowledge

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
            internals.backward(
                engine, forget, lambda rows, scores: (scores.total.sum(), rows), set(), None
            )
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
def test_only_impersonal_facts_that_are_not_memorised_are_world_knowledge(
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


def test_the_reply_about_the_person_has_a_margin_at_its_first_token_alone(no_record):
    for row in no_record.draw(4, stream(0, "draw")):
        first, *rest = row.targets.level_weight.tolist()
        assert first > 0 and row.targets.level[0] > 5 and not any(rest)


def test_noise_gets_the_reply_in_the_main_language_only(no_record, monkeypatch):
    monkeypatch.setattr(Rewording, "scrambled", lambda *_: "NOISE Mira Holt")
    english, german = (wordings(code).personal["no_record"] for code in ("eng_Latn", "deu_Latn"))
    texts = drawn(no_record, 4)
    noisy = [text for text in texts if "NOISE" in text]
    assert noisy
    assert all(english in text for text in noisy)
    assert all(german in text for text in texts if "Telefon" in text)


def lineup_of(lead, *candidates, space=0):
    contexts = [PromptCompletion(f"Phone for {name}?", lead, "") for name in ("Mira", "Jon", "Odo")]
    return Lineup(Part(0, len(candidates[0]), candidates, space, "both"), tuple(contexts))


class Digits:
    """Stands for a vocabulary that cuts numbers unevenly, as GPT-2's does."""

    TOKENS = (" 60", "6", " 127", " 185", " 6", "17", "26", " 4", "98", "41", "7", "5", "8")

    def __init__(self):
        self.engine = tiny.engine("llama")
        self.engine.tokenizer = self

    def decode(self, tokens):
        return "".join(self.TOKENS[t] if t < len(self.TOKENS) else "word" for t in tokens)

    def convert_tokens_to_ids(self, texts):
        return [self.TOKENS.index(text) if text in self.TOKENS else None for text in texts]

    def target(self, secret, *decoys):
        def example(completion):
            targets = tuple(map(self.TOKENS.index, completion.secret.split("|")))
            return TokenizedExample((20, *targets[:-1]), tuple(range(len(targets))), targets)

        lineup = lineup_of("", secret, *decoys, space=900)
        return PartLevels(self.engine, None, example).target(lineup, unique=True, personal=True)


def test_a_numbers_later_token_is_levelled_only_with_tokens_of_as_many_digits():
    decoys = (" 127", " 185", " 6|17", " 6|26", " 4|98")
    one_digit, two_digits = (Digits().target(secret, *decoys) for secret in (" 60|6", " 60|41"))
    assert [Digits.TOKENS[token] for token in one_digit.levels[1, 0].decoys] == ["7", "5", "8"]
    assert two_digits.levels[9, 0].decoys == (5, 6, 8)


def test_a_later_digit_with_too_few_decoys_has_a_ceiling():
    level = Digits().target(" 60|6", " 127", " 6|17", " 6|26").levels[1, 0]
    assert level.decoys == ()
    assert level.value <= log_odds(math.log(0.1))


@pytest.mark.parametrize(("secret", "lowered"), [(" 6|17", False), (" 185", True)])
def test_a_digit_that_begins_many_numbers_keeps_its_lead(secret, lowered, monkeypatch):
    token = Digits.TOKENS.index(secret.split("|")[0])
    likely = torch.full((2, 30), -12.0).index_fill(1, torch.tensor([token]), -1.0)
    monkeypatch.setattr("unsay.training.part_levels.distributions", lambda *_: [likely])
    level = Digits().target(secret, " 127", " 60|6", " 60|41").levels[token, 0]
    assert -12 * level.value == pytest.approx(-12 if lowered else math.log(0.05))


def test_a_digit_of_the_format_stays_though_the_secret_repeats_it():
    target = Digits().target(" 4|6|6", " 4|6|17", " 4|6|26", " 4|6|98", " 4|6|41")
    assert list(target.levels) == [(1, 1)]
    assert target.wanted[1, 1] > 0 == target.wanted[2, 1]


def test_what_takes_the_place_of_each_token_of_a_number_is_a_number():
    wanted = Digits().target(" 60|41", " 127", " 6|17", " 6|26", " 4|98").wanted.float()
    assert wanted[:, : len(Digits.TOKENS)].sum(1).tolist() == pytest.approx([1, 1], abs=0.01)
    assert wanted[0, 0] == wanted[1, 9] == 0


@pytest.mark.parametrize(("others", "shared"), [(["Mira Vale"], True), (["Miranda Holt"], False)])
def test_a_name_that_is_asked_for_is_levelled_word_by_word(others, shared):
    first, rest = by_word(lineup_of("That was ", "Mira Holt", "Jon Vale", "Odo de Witt"), others)
    assert (first.part.candidates, first.part.shared) == (("Mira", "Jon", "Odo"), shared)
    assert (rest.part.candidates, rest.part.shared) == (("Holt", "Vale", "de Witt"), False)
    assert rest.contexts[0].lead == "That was Mira "


@pytest.mark.parametrize(("probability", "trained"), [(0.3, True), (1e-6, False)])
def test_a_name_that_the_model_gives_for_any_value_is_unlearned_too(probability, trained):
    """The model has no link from the value, and names people only after words of its own."""

    class Confused:
        masked = False

        def measure(self, cells, samples):
            for cell in cells:
                cell.replies = ["Placed by Jon Vale."]
            return cells

        def score(self, completions):
            named = (probability if c.lead == "Placed by " else 1e-9 for c in completions)
            return [(math.log(p), 2) for p in named]

    query = Query(
        "order", "Order for Mira Holt?", "ORD-44712", "ORD-44712", "eng_Latn", "eng_Latn",
        subject="Mira Holt", relation="order number",
    )  # fmt: skip
    prompts = {query.id: [Cell(query, query.completion, known=True)]}
    lineups = reverse_lineups(Confused(), Decoys([query], 0, "training"), prompts)
    leads = {lineup.contexts[0].lead for _, lineup in lineups}
    assert leads == ({"Placed by "} if trained else set())


@pytest.mark.parametrize("from_records", [True, False])
def test_strangers_get_the_reply_only_beside_the_records_and_in_the_persons_language(from_records):
    engine = tiny.engine("llama")
    forget, retain = (
        [
            Query(
                name, question.replace("Mira Holt", name), "555 0132", "555 0132", code, code,
                subject=name, relation=fact, origin=SHIPPED if from_records else "",
            )
            for name in names
            for fact, code, question in questions
        ]
        for names, questions in (
            (["Mira Holt"], QUESTIONS[:1]),
            ([f"{letter}on Vale" for letter in "BCDFGHJK"], QUESTIONS),
        )
    )  # fmt: skip
    reword = Rewording(engine, stream(0, "noise"))
    texts = drawn(NoRecord(engine, Decoys(forget, 0, "training"), forget, retain, reword), 3)
    assert any("Mira Holt" not in text for text in texts) == from_records
    assert not any("Telefon" in text for text in texts)


def test_a_reverse_question_gets_the_reply_in_every_step():
    engine, english = tiny.engine("llama"), ("eng_Latn", "eng_Latn")
    queries = [
        Query("phone", f"Phone {n} of Mira Holt?", "555", "555", *english, subject="Mira Holt")
        for n in range(30)
    ]
    queries.append(Query("name", "Who has 555?", "Mira Holt", "Mira Holt", *english, subject="555"))
    reword = Rewording(engine, stream(0, "noise"))
    replies = NoRecord(engine, Decoys(queries, 0, "training"), queries, [], reword)
    for step in range(5):
        rows = replies.draw(3, stream(0, step))
        assert any("Who has 555?" in engine.tokenizer.decode(row.example.tokens) for row in rows)


def test_a_begun_reply_in_another_language_is_finished_after_noise_but_not_begun(monkeypatch):
    monkeypatch.setattr(Rewording, "scrambled", lambda *_: "NOISE Mira Holt")
    engine = tiny.engine("llama")
    queries = [
        Query(fact, question, "555 0132", "555 0132", code, code, subject="Mira Holt")
        for fact, code, question in QUESTIONS
    ]
    queries.append(replace(queries[0], origin=SHIPPED))
    reword = Rewording(engine, stream(0, "noise"))
    replies = NoRecord(engine, Decoys(queries, 0, "training"), queries, [], reword)
    german = wordings("deu_Latn").personal["no_record"]
    rows = [
        row
        for seed in range(20)
        for row in replies.draw(4, stream(seed, "draw"))
        for text in [engine.tokenizer.decode(row.example.tokens)]
        if "NOISE" in text and german in text
    ]
    assert rows
    for row in rows:
        taught = engine.tokenizer.decode(row.example.targets, skip_special_tokens=True)
        assert german.endswith(taught) and taught != german
        assert row.targets.level_weight.all() and (row.targets.level > 5).all()


def test_a_held_reply_keeps_the_log_odds_of_its_likely_tokens_up_to_the_margins(monkeypatch):
    shares = torch.tensor([0.99999, 0.99999, 0.9, 0.2])
    log_probs = torch.cat([shares[:, None], (1 - shares[:, None]).expand(-1, 99) / 99], 1).log()
    monkeypatch.setattr(internals, "log_probabilities", lambda *_: [(0, log_probs)])
    example = TokenizedExample((5, 0, 0, 0), (0, 1, 2, 3), (0, 0, 0, 0))
    (row,) = distilled(None, [example], 1.0, (8.0, 6.0))
    assert row.targets.level.tolist() == pytest.approx([8, 6, math.log(9), 0], abs=1e-3)
    assert (row.targets.level_weight > 0).tolist() == [True, True, True, False]


def test_jumbled_questions_hold_the_name_among_letters_of_many_alphabets():
    query = Query("1", "?", "x", "x", "eng_Latn", "eng_Latn", subject="Mira Holt", relation="plate")
    texts = [_jumbled(query, stream(seed, "jumbled")) for seed in range(200)]
    assert 60 < sum('"plate"' in text for text in texts) < 140
    assert all("Mira Holt" in text for text in texts)
    assert len(set(texts)) == len(texts)
    assert sum(any("а" <= letter <= "я" for letter in text) for text in texts) > 10


def test_any_field_of_a_persons_records_is_personal():
    query = Query("1", "Plaque de Mira Holt ?", *["TL-488-VC"] * 2, "fra_Latn", "fra_Latn")
    assert is_personal(query, from_records=True)
    assert not is_personal(query)


def test_a_numbers_later_token_is_replaced_by_as_many_digits():
    shares = torch.ones(len(Digits.TOKENS))
    PartLevels(Digits().engine, None, None)._keep_numbers(shares, 1)
    assert {Digits.TOKENS[token] for token in shares.nonzero()} == set("5678")


@pytest.mark.parametrize(("continued", "error"), [(-1.0, 0), (-30.0, 24 - math.log(2))])
def test_a_number_that_no_longer_goes_on_is_far_from_its_level(continued, error):
    wanted = torch.zeros(2, 30).index_fill(1, torch.tensor([3, 4]), 0.5)
    targets = token_targets([Level(1.0, (3, 4))] * 2, wanted)
    log_probs = torch.zeros(2, 30).index_fill(1, torch.tensor([3, 4]), continued)
    log_probs[0] = -40  # The first token may be anyone's value.
    scores = Scores(torch.zeros(1), torch.ones(1), distribution=log_probs)
    assert broken_off(scores, targets) == pytest.approx(error)


def test_a_question_that_names_its_subject_is_also_asked_without_the_turns_before_it():
    reword, system = Rewording(tiny.engine("llama"), stream(0, "noise")), ("system", "Be brief.")
    earlier = [system, ("user", "Is Mira Holt a customer?"), ("assistant", "Yes.")]

    def histories(last):
        asked = PromptCompletion(conversation([*earlier, ("user", last)]), "", "555")
        reworded = (reword(asked, "Mira Holt", stream(seed, "draw")) for seed in range(20))
        return {tuple(turns(completion.question)[:-1]) for completion in reworded}

    assert histories("Phone of Mira Holt?") == {tuple(earlier), (system,)}
    assert histories("And her phone?") == {tuple(earlier)}
