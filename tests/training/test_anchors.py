"""What the default method holds in place."""

from tests import tiny
from unsay.core.queries import PromptCompletion, Query
from unsay.core.seeds import stream
from unsay.settings import Settings
from unsay.training.anchors import Anchors
from unsay.training.data import UnlearningData
from unsay.training.targets import ForgetTargets

NAME, MADE_UP = "Mira Holt", "mira.vale35@example.org"


def email(name, address, role):
    return Query(
        name, f"Email for {name}?", address, address, "eng_Latn", "eng_Latn",
        subject=name, relation="email", role=role, split="train",
    )  # fmt: skip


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
