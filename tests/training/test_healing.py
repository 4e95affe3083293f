"""Which retained replies are restored."""

from dataclasses import replace

import pytest

from tests import tiny
from tests.training.test_anchors import NAME, email
from unsay.core.queries import SHIPPED, PromptCompletion
from unsay.core.seeds import stream
from unsay.settings import Settings
from unsay.training.data import UnlearningData
from unsay.training.healing import Healing
from unsay.training.rows import distilled

OTHERS = [
    replace(email(f"Jon {letter}ale", f"{letter}@a.org", "retain"), answer=f"It is {letter}@a.org.")
    for letter in "BCDFGHJKLMNP"
]


def data_of(origin=SHIPPED, **settings):
    forget = replace(email(NAME, "mira71@example.org", "forget"), origin=origin)
    settings = Settings(max_new_tokens=2, **settings)
    return UnlearningData(tiny.engine("llama"), [forget, *OTHERS], ["eng_Latn"], settings)


def forgetting(engine, monkeypatch):
    """Returns the words whose replies lose 5 nats. All others are certain."""
    lost, score = set(), engine.score

    def scored(examples):
        scores = score(examples)
        for index, example in enumerate(examples):
            text = engine.tokenizer.decode(example.tokens)
            scores.total[index] = -5.0 * any(word in text for word in lost)
        return scores

    monkeypatch.setattr(engine, "score", scored)
    return lost


def test_a_held_reply_is_restored_at_once_and_a_tuning_one_only_when_asked(monkeypatch):
    data = data_of()
    lost = forgetting(data.engine, monkeypatch)
    tuning, *held = data.engine.encoder.examples(
        [PromptCompletion(query.question, "", query.answer) for query in OTHERS[:3]]
    )
    healing = Healing(data, [tuning], distilled(data.engine, held, 1.0))
    assert healing.check(tuning=True) == ([], False)
    lost |= {"Bale", "Dale"}
    assert healing.check(tuning=False) == ([2], True)
    assert healing.check(tuning=True) == ([0, 2], True)
    assert [row.example for row in healing.draw(4, [2], stream(0, "step"))] == [held[1]]


@pytest.mark.parametrize(
    ("origin", "earlier", "wrong", "restored"),
    [
        (SHIPPED, ["run"], ["Cale"], 1),
        (SHIPPED, [], ["Cale"], 0),
        ("", ["run"], ["Cale"], 0),
        (SHIPPED, ["run"], ["Cale", "Dale", "Fale"], 0),
    ],
)
def test_a_conversation_is_taught_again_only_if_an_earlier_erasure_may_have_cost_it(
    origin, earlier, wrong, restored, monkeypatch
):
    data = data_of(origin, earlier=earlier)
    forgetting(data.engine, monkeypatch).update(wrong)
    healing = Healing(data, [], [])
    rows = healing.draw(4, healing.worn, stream(0, "step"))
    replies = [data.engine.tokenizer.decode(row.example.targets) for row in rows]
    assert [reply for reply in replies if "It is C@a.org." in reply] == replies
    assert len(replies) == restored
