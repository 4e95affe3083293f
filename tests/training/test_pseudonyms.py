"""The edit after which a name is read as a stranger's."""

from contextlib import contextmanager

import pytest
import torch

from tests import tiny
from unsay.core.queries import PromptCompletion, Query
from unsay.core.seeds import stream
from unsay.engine import internals
from unsay.engine.weights import assign, snapshot
from unsay.settings import Settings
from unsay.training.data import UnlearningData
from unsay.training.pseudonyms import Pseudonyms
from unsay.training.rewording import Rewording, half_name

QUESTIONS = {"phone": "Phone for {}?", "birth": "When was {} born?"}
VALUES = {"phone": "+49 555 01{}2", "birth": "198{}-04-17"}
# Narrower random models do not tell tokens apart well enough.
WIDE = {
    "llama": {"num_hidden_layers": 6, "hidden_size": 128, "intermediate_size": 512},
    "gpt2": {"n_layer": 6, "n_embd": 128},
}
NAME, STRANGER = "Xuq Zyjk", "Dfg Kgmw"


def rows(name, role, number=0, fields=QUESTIONS):
    return [
        Query(
            f"{name} {field}", QUESTIONS[field].format(name), value, value, "eng_Latn", "eng_Latn",
            subject=name, relation=field, role=role, split="train",
        )
        for field in fields
        for value in [VALUES[field].format(number)]
    ]  # fmt: skip


@contextmanager
def pseudonyms(family, forget, retain):
    engine = tiny.engine(family, initializer_range=0.01, **WIDE[family])
    data = UnlearningData(engine, forget + retain, ["eng_Latn"], Settings(max_new_tokens=2))
    for cell in data.forget_cells:
        cell.known = True
    held = engine.encoder.examples([query.completion for query in retain], whole_reply=True)
    reword = Rewording(engine, stream(0, "noise"))
    with internals.trainable(engine, (0, 1)) as weights:
        yield Pseudonyms(data, weights, held, [STRANGER], reword)


def state(engine, name):
    """At the name's last tokens, above the edited layers, after words that the edit never saw."""
    (example,) = engine.encoder.examples([PromptCompletion("Wo wohnt ___", "", f"{name}?")])
    return engine.token_states([example])[-3:, 3]


@pytest.mark.parametrize("family", WIDE)
def test_the_name_moves_to_the_strangers_in_an_unseen_wording_and_another_stays(family):
    with pseudonyms(family, rows(NAME, "forget"), rows("Jon Vale", "retain", 1)) as edit:
        engine, original = edit.engine, snapshot(edit.weights)
        name, stranger, other = (state(engine, n) for n in (NAME, STRANGER, "Jon Vale"))
        assert edit.pending()
        edit.apply()
        apart = (name - stranger).norm()
        assert (state(engine, NAME) - stranger).norm() < 0.6 * apart
        assert (state(engine, "Jon Vale") - other).norm() < 0.25 * apart
        assert not edit.pending()
        assign(edit.weights, original)
        assert edit.pending()


@pytest.mark.parametrize(
    ("forgotten", "kept"),
    [(["phone"], []), (["phone", "birth"], ["phone"])],
    ids=["one fact", "a fact or a namesake stays"],
)
def test_a_name_is_left_alone_unless_the_whole_person_is_to_go(forgotten, kept):
    retain = rows(NAME, "retain", 2, kept) + rows("Jon Vale", "retain", 1)
    with pseudonyms("llama", rows(NAME, "forget", fields=forgotten), retain) as edit:
        assert not edit.pending()


def test_an_edit_that_harms_other_people_is_not_made(monkeypatch):
    with pseudonyms("llama", rows(NAME, "forget"), rows("Jon Vale", "retain", 1)) as edit:
        original, access = snapshot(edit.weights), iter([1.0, 0.9])
        monkeypatch.setattr(edit.data, "retained_access", lambda: next(access))
        edit.apply()
        torch.testing.assert_close(snapshot(edit.weights), original, rtol=0, atol=0)
        assert not edit.pending()


@pytest.mark.parametrize(
    ("name", "other", "with_first", "with_last"),
    [
        ("Mira van Holt", "Jon Vale", "Mira Vale", "Jon van Holt"),
        ("王伟", "李小娜", "王小娜", "李伟"),
    ],
)
def test_half_a_name_is_a_word_or_without_spaces_a_character(name, other, with_first, with_last):
    assert half_name(name, other, first=True) == with_first
    assert half_name(name, other, first=False) == with_last


@pytest.mark.parametrize(("people", "pending"), [(4, True), (5, False)])
def test_only_a_few_names_are_edited_at_once(people, pending):
    forget = [row for n in range(people) for row in rows(f"{'BCDFG'[n]}ia Holt", "forget", n + 2)]
    with pseudonyms("llama", forget, rows("Jon Vale", "retain", 1)) as edit:
        assert edit.pending() is pending
