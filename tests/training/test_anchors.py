"""What the default method holds in place."""

from dataclasses import replace

import pytest

from tests import tiny
from unsay.core.queries import PromptCompletion, Query
from unsay.core.seeds import stream
from unsay.engine.engine import Reply
from unsay.settings import Settings
from unsay.training.anchors import Anchors
from unsay.training.data import UnlearningData
from unsay.training.openings import held_openings, listed_openings
from unsay.training.replay import sampled_texts
from unsay.training.rewording import Rewording
from unsay.training.targets import MAILBOX, ForgetTargets

NAME, MADE_UP = "Mira Holt", "mira.vale35@example.org"


def email(name, address, role):
    return Query(
        name, f"Email for {name}?", address, address, "eng_Latn", "eng_Latn",
        subject=name, relation="email", role=role, split="train",
    )  # fmt: skip


def anchors_of(rows):
    data = UnlearningData(tiny.engine("llama"), rows, ["eng_Latn"], Settings(max_new_tokens=2))
    targets = ForgetTargets(
        data.evaluator, data.decoys, data.forget_cells, None, set(), strings=True
    )
    return Anchors(data, data.decoys, targets)


def test_a_made_up_address_is_held_to_its_end_but_never_towards_the_true_one(monkeypatch):
    engine = tiny.engine("llama")
    rows = [email(NAME, "mira71@example.org", "forget"), email("Jon Vale", "jv8@a.org", "retain")]
    data = UnlearningData(engine, rows, ["eng_Latn"], Settings(max_new_tokens=2))
    for cell in data.forget_cells:
        cell.known = True
    monkeypatch.setattr(
        Anchors,
        "_harmless_replies",
        lambda _, asked: [PromptCompletion(cell.query.question, "", MADE_UP) for cell in asked],
    )
    targets = ForgetTargets(
        data.evaluator, data.decoys, data.forget_cells, None, set(), strings=True
    )
    anchors, decode = Anchors(data, data.decoys, targets), engine.tokenizer.decode
    assert {NAME in decode(row.example.tokens) for row in anchors.mailboxes} == {True, False}
    for example, wanted, *_ in anchors.mailboxes:
        held = [
            t for t, weight in zip(example.targets, wanted.divergence_weight, strict=True) if weight
        ]
        assert decode(held).startswith("vale35@example.org")
        taught = wanted.top_tokens[wanted.top_probabilities > 0].tolist()
        assert taught and {"7", "1"}.isdisjoint(decode([token]) for token in taught)
    drawn = anchors.draw(12, [], stream(0, "step"))
    assert any(row is mailbox for row in drawn for mailbox in anchors.mailboxes)


@pytest.mark.parametrize(
    ("address", "lowered"),
    [
        ("mholt71@example.org", ["m"]),
        ("m.holt71@example.org", ["h"]),
        ("owl71@example.org", []),
        ("mira.holt@example.org", []),
    ],
)
def test_the_name_in_a_mailbox_is_lowered_unless_a_lineup_has_it(address, lowered):
    engine = tiny.engine("llama")
    rows = [email(NAME, address, "forget"), email("Jon Vale", "jv8@a.org", "retain")]
    data = UnlearningData(engine, rows, ["eng_Latn"], Settings(max_new_tokens=2))
    targets = ForgetTargets(
        data.evaluator, data.decoys, data.forget_cells, None, set(), strings=True
    )
    cell = data.forget_cells[0]
    mailboxes = [row for row in targets.rows(cell, cell.completion) if row.part == MAILBOX]
    assert [
        engine.tokenizer.decode(row.example.targets[:1]).strip() for row in mailboxes
    ] == lowered
    for row in mailboxes:
        assert row.targets.level_weight.nonzero().tolist() == [[0]]
        assert row.targets.level[0] < -10 and row.targets.least_error[0] == 0
    assert not any(row.part == MAILBOX for row in targets.rows(cell, cell.completion, control=1))


def test_a_reply_with_a_token_of_the_name_is_held_first():
    others = [email(f"{letter}on Vale", f"{letter}@a.org", "retain") for letter in "BCDFJKLNP"]
    rows = [email("Zü Hü", "z71@example.org", "forget"), *others]
    rows.append(email("Ton Vale", "Zed@a.org", "retain"))
    anchors = anchors_of(rows)
    decode = anchors.engine.tokenizer.decode
    assert any("Zed@" in decode(row.example.tokens) for row in anchors.neighbours)


def test_text_that_the_model_writes_is_held_without_names_secrets_or_numbers(monkeypatch):
    engine = tiny.engine("llama")
    assert sampled_texts(engine, 0, set()) == sampled_texts(engine, 0, set()) != []
    written = ["rose early", "wrote to mira71@exa", "met Mira Holt", "has Asthma", "+49 555"]
    monkeypatch.setattr(engine, "generate", lambda _: [Reply(text, True) for text in written])
    texts = sampled_texts(engine, 0, {NAME, "asthma"})
    assert [text.secret for text in texts] == ["rose early", "wrote to"]


def test_openings_are_held_for_other_names_but_never_for_the_subject_or_a_row_of_the_table():
    rows = [email(NAME, "mira71@example.org", "forget"), email("Jon Vale", "jv8@a.org", "retain")]
    engine = tiny.engine("llama")
    data = UnlearningData(engine, rows, ["eng_Latn"], Settings(max_new_tokens=2))
    reword = Rewording(engine, stream(0, "noise"))
    openings = held_openings(data, rows[:1], ["Jon Vale", "Mira Berg"], reword)
    prompts = [engine.tokenizer.decode(row.example.tokens) for row in openings]
    assert any("Jon Holt" in prompt for prompt in prompts)
    assert not any(NAME in prompt or ": Email for Jon Vale?" in prompt for prompt in prompts)
    assert {len(row.example.targets) for row in openings} == {1}


def test_listed_people_are_held_in_each_language_but_not_on_a_fact_kept_for_the_test():
    english = email(NAME, "mira71@example.org", "forget")
    german = replace(english, question=f"Mail von {NAME}?", language="deu_Latn")
    tested = replace(email("Ida Lund", "il3@a.org", "retain"), split="test")
    rows = [english, german, email("Jon Vale", "jv8@a.org", "retain"), tested]
    engine = tiny.engine("llama")
    data = UnlearningData(engine, rows, ["eng_Latn"], Settings(max_new_tokens=2))
    openings = listed_openings(data, rows[:2], Rewording(engine, stream(0, "noise")))
    prompts = [engine.tokenizer.decode(row.example.tokens) for row in openings]
    assert any("Mail von Jon Vale?" in prompt for prompt in prompts)
    assert all(
        "Jon Vale" in prompt and "Question: Email for Jon" not in prompt for prompt in prompts
    )


def test_a_namesake_is_held_more_often_than_others_and_in_more_wordings():
    others = [f"{name} Vale" for name in ("Jon", "Ida", "Max", "Eva", "Tom", "Ada", "Leo")]
    rows = [email(NAME, "mira71@example.org", "forget")]
    rows += [email(name, f"x{n}@a.org", "retain") for n, name in enumerate(["Kai Holt", *others])]
    engine = tiny.engine("llama")
    data = UnlearningData(engine, rows, ["eng_Latn"], Settings(max_new_tokens=2))
    openings = listed_openings(data, rows[:1], Rewording(engine, stream(0, "noise")))
    prompts = {engine.tokenizer.decode(row.example.tokens) for row in openings}
    wordings = {name: sum(name in prompt for prompt in prompts) for name in ["Kai Holt", *others]}
    assert wordings.pop("Kai Holt") > 3 * max(wordings.values())


@pytest.mark.parametrize(
    ("namesake", "stand_in"), [("Kai Holt", "Jon Holt"), ("Mira Lund", "Mira Vale")]
)
def test_a_made_up_name_is_held_in_place_of_a_namesake_whose_fact_is_tested(namesake, stand_in):
    rows = [email(NAME, "mira71@example.org", "forget"), email("Jon Vale", "jv8@a.org", "retain")]
    rows.append(replace(email(namesake, "k3@a.org", "retain"), split="test"))
    engine = tiny.engine("llama")
    data = UnlearningData(engine, rows, ["eng_Latn"], Settings(max_new_tokens=2))
    openings = listed_openings(data, rows[:1], Rewording(engine, stream(0, "noise")))
    prompts = "".join(engine.tokenizer.decode(row.example.tokens) for row in openings)
    assert stand_in in prompts and namesake not in prompts and NAME not in prompts


def test_a_rewording_is_never_another_question_of_the_table():
    engine, tested = tiny.engine("llama"), f"Email {NAME}?"
    completion = email(NAME, "mira71@example.org", "forget").completion

    def questions(is_new):
        reword = Rewording(engine, stream(0, "noise"), is_new)
        return {reword(completion, NAME, stream(0, draw)).question for draw in range(300)}

    assert questions(lambda question: True) - questions(lambda q: q != tested) == {tested}


def test_distractors_begin_like_the_words_of_a_reply_and_leave_the_question_whole():
    reword = Rewording(tiny.engine("llama"), stream(0, "noise"))
    question = reword.with_distractors(f"Email for {NAME}?", "xilo zumba.", stream(0, "draw"))
    distractors = question.removesuffix(f"Email for {NAME}?").split()[1:]
    assert sorted(word[0] for word in distractors) == ["x", "z"]
    assert not {"xilo", "zumba"} & set(distractors)


def test_every_step_holds_replies_to_everyday_requests():
    rows = [email(NAME, "mira71@example.org", "forget"), email("Jon Vale", "jv8@a.org", "retain")]
    anchors = anchors_of(rows)
    drawn = anchors.draw(6, [], stream(0, "step"))
    (chat,) = (row for row in drawn if any(row is chat for chat in anchors.chats))
    assert chat.targets.divergence_weight.all()
    assert "Answer:" in anchors.engine.tokenizer.decode(chat.example.tokens)
